"""DPO: its loss beside TRL's, its verdict, and whole runs."""

import math
from copy import deepcopy
from itertools import product

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import rlcore
from rlcore import UserError
from rlcore.config import to_data, validate
from rlcore.distributed.world import World
from rlcore.jobs.ask import run_ask
from rlcore.jobs.merge import run_merge
from rlcore.kinds.dpo.run import batch_of, load
from rlcore.kinds.eval.config import evaluation_of, for_evaluating
from rlcore.preflight.sample import sample
from rlcore.preflight.static import inspect
from rlcore.report.page import report_html
from rlcore.rundir import current_events
from rlcore.stats.measures import Measure
from rlcore.stats.verdict import compare, describe
from rlcore.tasks.assignment import open_assignments
from tests import tiny
from tests.support.reward_models import changed
from tests.support.runs import interrupt_at, train, untimed, weights


def unheard(*_):
    pass


def trainer_and_pairs(config, count):
    mix, trainer = load(config, open_assignments(config, "pairs", {}, unheard), World(), unheard, unheard)
    return trainer, mix.draw(count)


def turn(role, content):
    return [{"role": role, "content": content}]


def stock_logprob(folder, question, reply):
    words = AutoTokenizer.from_pretrained(folder)
    prompt = words.apply_chat_template(turn("user", question), add_generation_prompt=True, return_dict=False)
    whole = words.apply_chat_template(turn("user", question) + turn("assistant", reply), return_dict=False)
    model = AutoModelForCausalLM.from_pretrained(folder)
    return tiny.plain_logprobs(model, prompt, whole[len(prompt) :], 1).sum().item()


def test_loss_and_gradients_are_trls(preferring, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    import datasets
    import trl

    base = str(tiny.save(tmp_path / "base", tiny.model(initializer_range=0.05)))
    config = changed(preferring, model={"name": base}, lora={"rank": 0}, optimizer={"max_grad_norm": 0})
    trainer, pairs = trainer_and_pairs(config, 5)
    rows = [
        {
            "prompt": turn("user", pair.problem.question),
            "chosen": turn("assistant", pair.preference.chosen),
            "rejected": turn("assistant", pair.preference.rejected),
        }
        for pair in pairs
    ]
    settings = trl.DPOConfig(
        str(tmp_path), beta=0.3, use_cpu=True, bf16=False, gradient_checkpointing=False, report_to=[]
    )
    theirs = trl.DPOTrainer(base, args=settings, train_dataset=datasets.Dataset.from_list(rows))
    batch, model = theirs.data_collator(list(theirs.train_dataset)), trainer.model.network.model
    # Away from the reference, or every reward would be 0.
    moved = {name: value + 0.02 * torch.randn_like(value) for name, value in model.state_dict().items()}
    for each in (model, theirs.model):
        each.load_state_dict(moved)
    ours = {}
    trainer.optimizer.register_step_pre_hook(
        lambda *_: ours.update({name: deepcopy(value.grad) for name, value in model.named_parameters()})
    )
    cases = [("sigmoid", 0), ("ipo", 0), ("hinge", 0), ("sigmoid", 0.5)]
    for (loss, sft_weight), micro_batch in product(cases, (1, 999)):
        config = changed(config, dpo={"beta": 0.3, "loss": loss, "sft_weight": sft_weight})
        trainer.micro_batch_tokens = micro_batch
        report, _ = trainer.update(*batch_of(config, trainer, pairs), 0)
        theirs.loss_types, theirs.loss_weights = [loss, "sft"], [1, sft_weight]
        theirs.model.zero_grad()
        (expected := theirs.compute_loss(theirs.model, batch)).backward()
        assert min(abs(each.chosen - each.rejected) for each in report.outputs) > 1e-3
        assert sum(each.loss for each in report.outputs) / 5 == pytest.approx(expected.item(), abs=1e-5)
        for name, value in theirs.model.named_parameters():
            torch.testing.assert_close(ours[name], value.grad, atol=1e-5, rtol=0)


def test_a_prompt_is_computed_once_by_the_one_model_of_a_lora_run(preferring):
    trainer, [pair] = trainer_and_pairs(preferring, 1)
    passes = []
    trainer.model.network.model.get_input_embeddings().register_forward_hook(
        lambda module, tokens, output: passes.append(tokens[0].numel())
    )
    trainer.update(*batch_of(preferring, trainer, [pair]), 0)
    prompt = pair.chosen.trained[0]
    assert len(passes) == 2  # the reference's, and the policy's
    assert max(passes) <= len(pair.chosen.tokens) + len(pair.rejected.tokens) - prompt


def test_it_learns_from_a_start_at_chance(preferrer):
    verdict, (first, *_, last) = preferrer.verdict(), current_events(preferrer.path, "eval")
    assert (verdict["conclusion"], verdict["before"], verdict["n"]) == ("better", 0.5, 40)
    assert verdict["after"] == last.data["accuracy"] > 0.8
    assert "chance" in verdict["summary"]
    assert 0 < verdict["interval"][0] < verdict["interval"][1] <= 0.5
    assert "pairs up" in describe(verdict)
    assert (first.data["accuracy"], first.data["margin"]) == (0.5, 0)
    assert first.data["length"]["versus"]["after"] == 0.5
    assert first.data["loss"] == pytest.approx(math.log(2))
    assert next(preferrer.metrics())["loss"] == pytest.approx(math.log(2), abs=1e-5)
    card = (preferrer.model_path / "README.md").read_text()
    assert all(words in card for words in ("steps of DPO", "text-generation", "PeftModel", "chance"))
    assert "Changed pairs" in report_html(preferrer)


@pytest.mark.parametrize(
    ("right", "conclusion"),
    [(100, "no clear change"), (110, "no clear change"), (120, "better"), (80, "worse")],
)
def test_a_model_that_ranks_by_chance_is_no_better_than_its_start(right, conclusion):
    def rows(scores):
        return [
            {"problem_id": str(i), "task": "pairs", "score": score, "correct": score == 1}
            for i, score in enumerate(scores)
        ]

    verdict = compare(
        rows([0.5] * 200), rows([1] * right + [0] * (200 - right)), {"pairs": Measure("ranking")}
    )
    assert (verdict["before"], verdict["after"], verdict["conclusion"]) == (0.5, right / 200, conclusion)


@pytest.mark.parametrize("rank", [0, 4])
def test_a_resumed_run_keeps_its_reference_and_its_numbers(rank, preferring, tmp_path):
    config = changed(preferring, steps=3, lora={"rank": rank}, eval={"problems": 2}, checkpoint={"every": 1})
    whole = train(config, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "resumed", on_event=interrupt_at("checkpoint", 2))
    resumed = train(config, tmp_path / "resumed")
    assert (untimed(resumed), list(resumed.evals())) == (untimed(whole), list(whole.evals()))
    assert rank or weights(resumed.model_path) == weights(whole.model_path)
    *_, row = resumed.evals()
    now, then = (
        stock_logprob(folder, row["question"], row["chosen"])
        for folder in (whole.model_path, config.model.name)
    )
    assert row["chosen_logprob"] == pytest.approx(now, abs=1e-3)
    assert row["chosen_score"] == pytest.approx(0.1 * (now - then), abs=1e-4)


def test_merged_weights_are_scored_against_the_runs_start(preferrer, tmp_path):
    request = {"folder": str(preferrer.model_path), "step": preferrer.config.steps, "dtype": "float32"}
    result = run_merge(request | {"out": str(tmp_path / "merged"), "directory": str(preferrer.path)}, unheard)
    assert (result["unscored"], result["warning"]) == ("", "")
    score = result["score"]
    assert score["verdict"]["conclusion"] == "better"
    for figure in ("accuracy", "margin", "loss"):
        assert score["evaluation"][figure] == pytest.approx(score["own_evaluation"][figure], abs=1e-4)


def test_its_model_can_be_asked_evaluated_and_trained_with_grpo(preferrer, tmp_path):
    config, model = preferrer.config, str(preferrer.model_path)
    asked = {"question": "Name one.", "task": 0, "max_tokens": 3, "temperature": 0, "seed": 0, "step": 1}
    assert len(run_ask(asked | {"config": to_data(config), "folder": model}, unheard)["answers"]) == 2
    with pytest.raises(UserError, match="Name some problems"):
        evaluation_of(for_evaluating(config))
    data = evaluation_of(for_evaluating(config), model=model, source="sum_digits", problems=2, max_tokens=2)
    assert len(list(train(validate(data), tmp_path / "eval").evals())) == 2
    small = {"prompts_per_step": 1, "group_size": 2, "max_tokens": 2}
    grpo = tiny.config(steps=1, model={"name": model}, sampling=small, eval={"problems": 0})
    assert len(list(train(grpo, tmp_path / "grpo").metrics())) == 1


def test_every_layout_gives_the_same_tokens(preferring, tmp_path):
    question, chosen, rejected = "Name one.", "Seven.", "No."
    user = turn("user", question)
    layouts = [
        {"prompt": question, "chosen": chosen, "rejected": rejected},
        {"prompt": user, "chosen": turn("assistant", chosen), "rejected": turn("assistant", rejected)},
        {"chosen": user + turn("assistant", chosen), "rejected": user + turn("assistant", rejected)},
        {
            "chosen": f"\n\nHuman: {question}\n\nAssistant: {chosen}",
            "rejected": f"\n\nHuman: {question}\n\nAssistant: {rejected}",
        },
    ]
    seen = set()
    for index, row in enumerate(layouts):
        source = tiny.write_rows(tmp_path / f"{index}.jsonl", [row])
        [preview] = inspect(changed(preferring, tasks=[{"source": source}], eval={"problems": 0})).prompts
        seen.add((preview["text"], preview["rejected"]))
    assert seen == {tuple(f"<s>user\n{question}</s>assistant\n{reply}</s>" for reply in (chosen, rejected))}


def test_overlong_pairs_and_other_data_get_one_message(preferring, tmp_path):
    [finding] = [
        each
        for each in rlcore.check(changed(preferring, dpo={"max_tokens": 40}))
        if each.code == "pairs_too_long"
    ]
    assert (finding.key, "left out, not cut" in finding.message) == ("dpo.max_tokens", True)
    with pytest.raises(UserError, match=r"over 5 tokens \(raise dpo.max_tokens\)"):
        train(changed(preferring, dpo={"max_tokens": 5}), tmp_path / "run")
    problems = [{"source": str(tiny.write_lucky_numbers(tmp_path / "problems.jsonl"))}]
    assert [each.code for each in rlcore.check(changed(preferring, tasks=problems))] == ["not_task_data"]


def test_a_sample_times_an_update(preferring):
    result = sample(preferring, unheard)
    assert result["findings"][0]["message"] == "An update on 8 pairs went through, with a loss of 0.69."
    assert result["estimate"]["run_seconds"] > 0


def test_rows_from_python_train_a_model_with_no_chat_template(preferring, tmp_path):
    import datasets

    rows = [{"prompt": f"Name {i}.", "chosen": "Seven.", "rejected": "" if i else "No."} for i in range(8)]
    data = to_data(preferring) | {"steps": 2, "tasks": [{"source": datasets.Dataset.from_list(rows)}]}
    data["model"]["name"] = str(tiny.save(tmp_path / "base", tiny.model("bloom"), chat=False))
    *_, last = train(data, tmp_path / "run").metrics()
    assert last["margin"] > 0
