"""Reward models: their scores, their loss, and whole runs."""

import math
from itertools import islice

import pytest
import torch
import transformers
from transformers import AutoModelForSequenceClassification

from rlcore import UserError
from rlcore.distributed.world import World
from rlcore.kinds.reward_model.run import batch_of, load
from rlcore.models.reward.encoding import Encoder
from rlcore.models.reward.frozen import FrozenScorer
from rlcore.rundir import current_events
from rlcore.stats.length_baselines import describe_baselines, length_baselines
from rlcore.tasks.assignment import open_assignments
from rlcore.tasks.generated import Generated
from rlcore.tasks.pairs import mix_pairs
from rlcore.tasks.writing import helpful_reply
from rlcore.types import Example
from tests import tiny
from tests.support.reward_models import changed, stock_score
from tests.support.runs import interrupt_at, train, untimed


def trainer_and_pairs(config, count=5):
    mix, trainer = load(config, open_assignments(config, "pairs", {}, print), World(), print, print)
    return trainer, mix.draw(count)


def save_base(folder, architecture):
    if architecture != "bert":
        return tiny.save(folder, tiny.model(architecture), chat=architecture != "gpt2")
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.BertConfig(
        vocab_size=tiny.VOCABULARY, pad_token_id=tiny.EOS, initializer_range=0.2, **shape
    )
    return tiny.save(folder, transformers.BertForMaskedLM(config), chat=False)


def test_it_learns_and_is_compared_with_length(ranker):
    verdict, last = ranker.verdict(), current_events(ranker.path, "eval")[-1].data
    assert (verdict["conclusion"], verdict["n"], verdict["after"]) == ("better", 40, 1)
    assert last["accuracy_interval"][0] > 0.9
    assert 0.3 < last["length"]["longer"]["accuracy"] < 0.7
    assert last["length"]["versus"]["conclusion"] == "better"
    first, *_, final = ranker.metrics()
    assert first["loss"] == pytest.approx(math.log(2), abs=0.01)
    assert final["loss"] < 0.65 < final["pair_accuracy"]
    assert final["margin"] == pytest.approx(final["chosen_score"] - final["rejected_score"])


@pytest.mark.parametrize(
    ("architecture", "rank"),
    [("llama", 0), ("llama", 4), ("gpt2", 4), ("bloom", 0), ("bert", 0), ("bert", 4)],
)
def test_the_saved_model_gives_transformers_the_same_scores(architecture, rank, ranking, tmp_path):
    base = str(save_base(tmp_path / "base", architecture))
    config = changed(ranking, steps=2, model={"name": base}, lora={"rank": rank}, eval={"problems": 2})
    run = train(config, tmp_path / "run")
    before, _, *rows = run.evals()
    assert rows[0]["chosen_score"] != pytest.approx(before["chosen_score"], abs=1e-3)
    for row in rows:
        for side in ("chosen", "rejected"):
            expected = stock_score(run.model_path, row["question"], row[side])
            assert row[f"{side}_score"] == pytest.approx(expected, abs=1e-5)
    assert current_events(run.path, "ready")[0].data["prefix_tree"] == (architecture in ("llama", "gpt2"))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_bfloat16_rounds_neither_a_score_nor_a_merged_adapter(architecture, device, ranking, tmp_path):
    model = {"name": str(save_base(tmp_path / "base", architecture)), "device": device, "dtype": "bfloat16"}
    config = changed(ranking, steps=1, model=model, lora={"rank": 2}, eval={"problems": 2})
    run = train(config, tmp_path / "run")
    scores = torch.tensor([row["chosen_score"] for row in run.evals()])
    assert not scores.equal(scores.bfloat16().float())
    stock = AutoModelForSequenceClassification.from_pretrained(run.model_path)
    assert stock.dtype == torch.float32
    scorer = FrozenScorer(run.model_path, Encoder(run.model_path), config)
    expected = stock(torch.tensor([[5, 6, 7]])).logits.item()
    assert scorer.scores([Example((5, 6, 7))], 0, False) == pytest.approx([expected], abs=1e-5)


def test_lora_trains_the_head_and_the_adapter_alone(ranking):
    trainer, pairs = trainer_and_pairs(changed(ranking, lora={"rank": 2}))
    before = {name: value.clone() for name, value in trainer.model.network.model.named_parameters()}
    trainer.update(*batch_of(ranking, pairs), 0.01)
    moved = {
        name
        for name, value in trainer.model.network.model.named_parameters()
        if not value.equal(before[name])
    }
    assert {name for name in moved if ".lora_" not in name} == {"score.weight"} != moved


@pytest.mark.parametrize("micro_batch", [1, 999])
@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_loss_and_gradient_are_bradley_terrys(architecture, micro_batch, ranking, tmp_path):
    config = changed(
        ranking,
        model={"name": str(save_base(tmp_path / "base", architecture))},
        reward_model={"margin": 0.3, "row_margins": True, "centering": 0.5},
        optimizer={"micro_batch_tokens": micro_batch, "max_grad_norm": 0},
    )
    trainer, pairs = trainer_and_pairs(config)
    trainer.model.network.model.score.weight.data *= 20
    trainer.save(tmp_path / "saved", tmp_path / "draft")
    gradients = []
    trainer.optimizer.register_step_pre_hook(
        lambda *_: gradients.extend(p.grad.clone() for p in trainer.model.network.model.parameters())
    )
    ranked = trainer.update(*batch_of(config, pairs), 0.01)[0].outputs

    stock, expected = AutoModelForSequenceClassification.from_pretrained(tmp_path / "saved"), 0
    stock.get_input_embeddings().padding_idx = (
        trainer.model.network.model.get_input_embeddings().padding_idx
    )  # has no gradient
    for pair in pairs:
        better, worse = (
            stock(torch.tensor([text.tokens])).logits[0, 0] for text in (pair.chosen, pair.rejected)
        )
        difference = better - worse - 0.3 - pair.preference.margin
        expected += (-torch.sigmoid(difference).log() + 0.5 * (better + worse) ** 2) / len(pairs)
    expected.backward()
    assert len({pair.preference.margin for pair in pairs}) > 1
    assert sum(each.loss for each in ranked) / len(pairs) == pytest.approx(expected.item(), abs=1e-5)
    torch.testing.assert_close(gradients, [p.grad for p in stock.parameters()], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom", "bert"])
def test_a_pairs_scores_do_not_depend_on_its_batch(architecture, ranking, tmp_path):
    trainer, pairs = trainer_and_pairs(
        changed(ranking, model={"name": str(save_base(tmp_path, architecture))}), 8
    )
    together = trainer.evaluate(*batch_of(ranking, pairs)).outputs
    assert len({len(pair.token_ids) for pair in pairs}) > 2
    size = max(abs(each.chosen) for each in together)
    for pair, expected in zip(pairs, together, strict=True):
        [alone] = trainer.evaluate(*batch_of(ranking, [pair])).outputs
        assert (alone.chosen, alone.rejected) == pytest.approx(
            (expected.chosen, expected.rejected), abs=1e-4 * size
        )


def test_a_pairs_prompt_is_computed_once_and_its_last_token_is_read_though_it_is_the_padding(ranking):
    trainer, [pair] = trainer_and_pairs(ranking, 1)
    widths = []
    trainer.model.network.model.get_input_embeddings().register_forward_hook(
        lambda *seen: widths.append(seen[2].shape[1])
    )
    trainer.evaluate(*batch_of(ranking, [pair]))
    prompt = trainer.model.tokenizer.apply_chat_template(
        [{"role": "user", "content": pair.problem.question}], add_generation_prompt=True, return_dict=False
    )
    assert len(widths) == 1
    assert widths[0] <= len(pair.chosen.tokens) + len(pair.rejected.tokens) - len(prompt)
    assert pair.chosen.tokens[-1] == tiny.tokenizer().pad_token_id == tiny.EOS


def test_a_resumed_run_is_the_run_left_alone(ranker, ranking, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(ranking, tmp_path, on_event=interrupt_at("step", 8))
    resumed = train(ranking, tmp_path)
    assert current_events(tmp_path, "ready")[-1].step == 6
    assert (untimed(resumed), list(resumed.evals())) == (untimed(ranker), list(ranker.evals()))


@pytest.mark.slow
def test_two_ranks_train_the_model_that_one_does(ranker, ranking, tmp_path):
    run = train(changed(ranking, hardware={"cpu_processes": 2}), tmp_path)
    assert current_events(tmp_path, "ready")[0].data["ranks"] == 2
    one, two = ([row["chosen_score"] for row in each.evals()] for each in (ranker, run))
    assert two == pytest.approx(one, abs=1e-3)


def test_a_trained_reward_model_is_continued_with_its_head(ranker, ranking, tmp_path):
    run = train(changed(ranking, steps=1, model={"name": str(ranker.model_path)}), tmp_path)
    assert run.verdict()["before"] == 1


def test_long_pairs_are_left_out_and_counted_and_no_held_out_prompt_is_trained_on(ranking, tmp_path):
    rows = [
        {"prompt": f"Number {i // 3}?", "chosen": f"7 {i}", "rejected": "3 " * (200 if i % 3 == 0 else 1)}
        for i in range(60)
    ]
    source = tiny.write_rows(tmp_path / "pairs.jsonl", rows)
    config = changed(
        ranking, tasks=[{"source": source}], reward_model={"max_tokens": 60}, eval={"problems": 6}
    )
    notices = []
    mix = mix_pairs(
        config,
        open_assignments(config, "pairs", {}, print),
        Encoder(tmp_path / config.model.name),
        notices.append,
    )
    drawn = mix.draw(100)
    assert mix.left_out >= 14
    assert "pairs are left out when the prompt and a reply are over 60 tokens" in notices[0]
    assert all(pair.preference.rejected == "3" for pair in drawn + mix.held_out)
    assert not {pair.problem.question for pair in drawn} & {pair.problem.question for pair in mix.held_out}


def test_the_wrong_kind_of_data_is_named(ranking, lucky, vary, tmp_path):
    for config, message in [
        (changed(ranking, tasks=[{"source": "sum_digits"}]), "makes problems to solve"),
        (changed(ranking, tasks=[{"source": lucky.tasks[0].source}]), "chosen"),
        (vary(tasks=[{"source": "helpful_replies"}]), "makes preference pairs"),
    ]:
        with pytest.raises(UserError, match=message):
            train(config, tmp_path)


def test_a_length_detector_is_not_better_than_length():
    rows = [
        {
            "chosen": "a" * chosen,
            "rejected": "b" * 5,
            "chosen_score": chosen,
            "rejected_score": 5,
            "correct": chosen > 5,
        }
        for chosen in [9] * 70 + [2] * 20 + [5] * 10
    ]
    length = length_baselines(rows)
    assert (length["longer"]["accuracy"], length["shorter"]["accuracy"]) == (0.75, 0.25)
    assert length["versus"]["conclusion"] != "better"
    assert length["correlation"] == pytest.approx(1)
    assert "right on 75% of the pairs, and the shorter on 25%" in describe_baselines(length)


def test_length_does_not_give_the_generated_pairs_away():
    pairs = [problem.preference for problem in islice(Generated(helpful_reply).shuffled("seed"), 2000)]
    for size in (len, lambda text: len(text.split())):
        longer = sum((size(p.chosen) > size(p.rejected)) - (size(p.chosen) < size(p.rejected)) for p in pairs)
        assert abs(longer) < 0.08 * len(pairs)
