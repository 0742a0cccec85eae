"""Top-p and top-k: the sampler and the trainer have one distribution, which is the usual one."""

import json
from collections import Counter

import pytest
import torch
from transformers import AutoModelForCausalLM, TopKLogitsWarper, TopPLogitsWarper

from rlcore.config import to_data, validate
from rlcore.engines.native.engine import NativeEngine
from rlcore.engines.native.unshared import UnsharedEngine
from rlcore.kinds.eval.config import evaluation_of
from rlcore.models.nucleus import cutoffs
from rlcore.models.policy import Policy
from rlcore.models.shortcuts import fit_policy
from rlcore.rundir import evaluations_at, last_ready
from rlcore.types import Nucleus, Request
from tests import tiny
from tests.support.runs import train
from tests.support.system import rollscope_here

NUCLEI = [Nucleus(top_p=0.6), Nucleus(top_k=5), Nucleus(0.8, 20)]


def usual(logits, temperature, nucleus):
    """Which tokens transformers keeps."""
    scores = logits.detach() / temperature
    scores = TopKLogitsWarper(nucleus.top_k)(None, scores) if nucleus.top_k else scores
    return TopPLogitsWarper(nucleus.top_p)(None, scores).isfinite()


@pytest.mark.parametrize("nucleus", [*NUCLEI, Nucleus(1e-9), Nucleus(0.9, 3000), Nucleus(0.5, 9000)], ids=str)
def test_the_nucleus_is_that_of_transformers_in_peaked_and_in_flat_rows(nucleus):
    spreads = torch.tensor([0.3, 1, 2, 4, 8])[:, None]
    logits = torch.randn(5, 5000, generator=torch.Generator().manual_seed(0)) * spreads
    assert torch.equal(logits >= cutoffs(logits, 0.7, nucleus), usual(logits, 0.7, nucleus))


def test_tokens_that_tie_at_the_edge_all_stay():
    logits = torch.tensor([[3.0, 1, 1, 1, 0, -torch.inf]])
    assert [cutoffs(logits, 1, each).item() for each in (Nucleus(top_k=2), Nucleus(top_p=0.72))] == [1, 1]


@pytest.mark.parametrize("nucleus", NUCLEI, ids=str)
def test_the_trainer_scores_a_token_within_the_nucleus_and_itself(nucleus):
    policy, stock, prompt = tiny.policy(), tiny.model(), (3, 4, 5)
    logits = stock(torch.tensor([prompt])).logits[0, -1:]
    ranked = logits[0].argsort(descending=True).tolist()
    tokens = [ranked[0], ranked[1], ranked[300], ranked[-1]]  # siblings, of which two are outside
    kept = usual(logits, 0.7, nucleus).repeat(4, 1)
    kept[range(4), tokens] = True
    textbook = torch.distributions.Categorical(logits=(logits / 0.7).masked_fill(~kept, -1e9))
    examples, results = tiny.examples([(prompt, (token,)) for token in tokens]), []
    for model, logprobs, entropies in (
        (policy.model, *policy.logprobs(examples, 0.7, nucleus, entropy_grad=True)),
        (stock, textbook.log_prob(torch.tensor(tokens)), textbook.entropy()),
    ):
        loss = (torch.tensor([1, -2, 0.5, 1]) * (logprobs + entropies)).sum()
        results.append([logprobs, entropies, *torch.autograd.grad(loss, list(model.parameters()))])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("kind", [NativeEngine, UnsharedEngine])
def test_each_request_of_a_batch_draws_from_its_own_nucleus(kind, tokenizer):
    model = tiny.with_logits({5: 0.0, 6: -0.5, 7: -1.0, 8: -1.5})  # 46%, 28%, 17% and 10%
    policy = fit_policy(model, torch.float32, 200) if kind is NativeEngine else Policy(model, torch.float32)
    engine = kind(policy, tokenizer, frozenset())
    nuclei = [Nucleus(), Nucleus(top_k=3), Nucleus(top_p=0.8), Nucleus(0.8, 3)]
    requests = [Request((3, 4), 100, 1.0, 2, nucleus=each) for each in nuclei]
    groups = dict(engine.generate([*requests, Request((3, 4), 1, 0.0, 1, nucleus=Nucleus(top_k=2))]))
    for index, size in enumerate((4, 3, 3, 2)):
        expected = dict(enumerate((-0.5 * torch.arange(size)).log_softmax(0).tolist(), start=5))
        drawn = [pair for each in groups[index] for pair in zip(each.token_ids, each.logprobs, strict=True)]
        assert dict(drawn) == pytest.approx(expected, abs=1e-4)
        for token, count in Counter(token for token, _ in drawn).items():
            assert count / len(drawn) == pytest.approx(torch.tensor(expected[token]).exp().item(), abs=0.1)
    assert groups[4][0].logprobs[0] == pytest.approx(-0.787, abs=1e-3)  # greedy has no nucleus


@pytest.fixture(scope="module")
def narrow(vary, lucky, tmp_path_factory):
    sets = [
        {"source": "sum_digits", "name": "greedy", "problems": 2},
        {"source": "sum_digits", "name": "own", "problems": 2, "samples": 2, "top_k": 0},
    ]
    config = vary(
        steps=2,
        sampling={"temperature": 1.5, "top_p": 0.9, "top_k": 3},
        algorithm={"kl_weight": 0.1, "epochs": 2, "updates_per_batch": 2},
        eval={"problems": 4, "samples": 2, "sets": sets},
    )
    return train(config, tmp_path_factory.mktemp("narrow"))


def test_a_run_trains_on_the_distribution_that_it_sampled(narrow, lucky):
    assert last_ready(narrow)["probe"]["nucleus_gap"] < 1e-4
    assert all(
        row["logprob_gap"] < 1e-3 and row["updates"] and not row["non_finite"] for row in narrow.metrics()
    )
    row, stock = next(narrow.rollouts()), AutoModelForCausalLM.from_pretrained(lucky.model.name)
    logits = stock(torch.tensor([row["prompt_ids"] + row["token_ids"]])).logits[
        0, len(row["prompt_ids"]) - 1 : -1
    ]
    expected = (logits / 1.5).masked_fill(~usual(logits, 1.5, Nucleus(0.9, 3)), -torch.inf).log_softmax(-1)
    assert row["logprobs"] == pytest.approx(expected[range(len(logits)), row["token_ids"]].tolist(), abs=1e-3)


def test_the_reference_has_a_nucleus_too(vary, tmp_path):
    sampling = {"temperature": 1.5, "top_k": 3}
    run = train(vary(steps=1, sampling=sampling, algorithm={"kl_weight": 1}, eval={"problems": 0}), tmp_path)
    assert [row["kl"] for row in run.metrics()] == [pytest.approx(0, abs=1e-8)]


def test_each_evaluation_records_its_own_nucleus(narrow):
    found = {name: (e.data["top_p"], e.data["top_k"]) for name, e in evaluations_at(narrow.path, 2).items()}
    assert found == {"": (0.9, 3), "greedy": (1, 0), "own": (0.9, 0)}


def test_another_nucleus_applies_to_what_is_sampled_and_is_pointed_out(narrow, tmp_path):
    result = rollscope_here(
        "eval", narrow.path, "--top-p", 0.5, "--out", tmp_path / "out", "--force", "--json"
    )
    found = {each["set"]: each["caveats"] for each in json.loads(result.stdout)["evaluations"]}
    changed = ["The top-p was 0.9 then and is 0.5 now, which may explain a change."]
    assert found == {None: changed, "greedy": [], "own": changed}
    greedy = validate(evaluation_of(to_data(narrow.config), samples=1))
    assert {greedy.nucleus_of(each) for each in (greedy.eval, *greedy.eval.sets)} == {Nucleus()}
