"""Supervised runs: their loss beside TRL's, their verdicts, and their checks."""

from contextlib import contextmanager

import pytest
import torch

from rlcore.algo.supervised import SupervisedObjective
from rlcore.config import to_data, validate
from rlcore.distributed.world import World
from rlcore.jobs.saved_weights import try_to_score
from rlcore.kinds.eval.config import evaluation_of, for_evaluating, only_graded
from rlcore.kinds.sft.run import open_student
from rlcore.models.tree import pack
from rlcore.preflight.sample import sample
from rlcore.preflight.static import inspect
from rlcore.rundir import evaluations_at, last_ready, read_rows
from rlcore.tasks.assignment import open_assignments
from rlcore.verifiers.registry import Verifiers
from tests import tiny
from tests.support.runs import begin, train, untimed, weights
from tests.support.system import rollscope


def changed(config, **tables):
    data = to_data(config)
    return validate(
        data | {key: data[key] | new if isinstance(new, dict) else new for key, new in tables.items()}
    )


def unheard(*_):
    pass


@contextmanager
def student_of(config):
    assignments = open_assignments(config, "demonstrations", {}, unheard)
    with (
        Verifiers(config) as verifiers,
        open_student(config, assignments, verifiers, World(), unheard, unheard) as own,
    ):
        yield own


def test_loss_and_gradients_are_trls(imitating, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    import datasets
    import trl

    base = str(tiny.save(tmp_path / "base", tiny.model(initializer_range=0.05)))
    config = changed(
        imitating, model={"name": base}, optimizer={"max_grad_norm": 0, "micro_batch_tokens": 100}
    )
    with student_of(config) as student:
        rows, trainer = student.mix.draw(5), student.trainer
    # TRL needs the replies marked in the template.
    words, turn = tiny.tokenizer(), "{{ m.content }}{{ eos_token }}"
    marked = f"{{% generation %}}{turn}{{% endgeneration %}}"
    words.chat_template = tiny.CHAT_TEMPLATE.replace(
        turn, f"{{% if m.role == 'assistant' %}}{marked}{{% else %}}{turn}{{% endif %}}"
    )
    theirs = trl.SFTTrainer(
        base,
        trl.SFTConfig(str(tmp_path), use_cpu=True, bf16=False, assistant_only_loss=True, report_to="none"),
        train_dataset=datasets.Dataset.from_list([row.problem.columns for row in rows]),
        processing_class=words,
    )
    loss = theirs.compute_loss(theirs.model, theirs.data_collator(list(theirs.train_dataset)))
    loss.backward()

    gradients, parameters = {}, dict(trainer.model.network.model.named_parameters())
    trainer.optimizer.register_step_pre_hook(
        lambda *_: gradients.update({name: each.grad.clone() for name, each in parameters.items()})
    )
    examples = [example for row in rows for example in row.examples]
    report, _ = trainer.update(examples, SupervisedObjective.of(examples), 1e-3)
    assert report.sums["loss"] == pytest.approx(loss.item(), abs=1e-5)
    wanted = {name: each.grad for name, each in theirs.model.named_parameters()}
    torch.testing.assert_close(gradients, wanted, atol=1e-5, rtol=0)


def test_demonstrations_are_judged_by_their_loss(imitator):
    first, last = (evaluations_at(imitator.path, step)[""].data for step in (0, 4))
    verdict = imitator.verdict()
    assert verdict["conclusion"] == "better"
    assert (-verdict["score"]["before"], -verdict["score"]["after"]) == pytest.approx(
        (first["loss"], last["loss"])
    )
    assert "engine" not in last_ready(imitator)
    assert "24 rows better" in (imitator.model_path / "README.md").read_text()
    score, why = try_to_score(imitator, 4, imitator.model_path, unheard)
    assert (why, score["evaluation"]["loss"]) == ("", pytest.approx(last["loss"]))
    graded = only_graded(for_evaluating(imitator.config), imitator.config, last_ready(imitator))
    assert validate(evaluation_of(graded, source="sum_digits")).tasks == ()


def test_a_resumed_run_is_identical(imitating, imitator, tmp_path):
    begin(imitating, tmp_path)
    resumed = train(imitating, tmp_path)
    assert untimed(resumed) == untimed(imitator)
    assert weights(resumed.model_path) == weights(imitator.model_path)


def test_problems_are_asked_and_held_out_as_grpo_does_it(lucky, trained, tmp_path):
    config = changed(lucky, kind="sft", steps=6, optimizer={"learning_rate": 3e-3}, eval={"every": 3})
    run = train(config, tmp_path)
    ours, grpos = (read_rows(each.path, evaluations_at(each.path, 0)[""]) for each in (run, trained))
    assert ours == grpos
    assert (run.verdict()["conclusion"], run.verdict()["led_by"]) == ("better", "accuracy")
    first, last = (evaluations_at(run.path, step)[""].data["loss"] for step in (0, 6))
    assert last < first


@pytest.mark.parametrize(("template", "chat"), [("boxed", True), ("boxed", False), ("rlzero_math", True)])
def test_a_solution_follows_the_very_prompt_that_grpo_samples_from(imitating, tmp_path, template, chat):
    base = str(tiny.save(tmp_path, tiny.model(), chat))
    tasks = [{"source": "arithmetic_chain", "template": template}]
    with student_of(changed(imitating, model={"name": base}, tasks=tasks, eval={"problems": 0})) as student:
        [row] = student.mix.draw(1)
    [example] = row.examples
    assert example.tokens[: example.trained[0]] == row.token_ids
    assert row.problem.solution in tiny.tokenizer().decode(example.tokens[example.trained[0] :])


def test_preflight_shades_a_row_and_names_those_that_are_too_long(imitating, tmp_path):
    [row] = inspect(imitating).prompts
    assert [part["text"] for part in row["sequences"][0] if part["trained"]] == [
        "Answer: 7</s>",
        "<i>Well</i>, 5</s>",
    ]
    found = {each.code: each for each in inspect(changed(imitating, sft={"max_tokens": 20})).findings}
    assert (found["rows_too_long"].severity, found["rows_too_long"].key) == ("error", "sft.max_tokens")


@pytest.mark.slow
def test_the_sample_times_an_update_and_problems_need_solutions(imitating):
    assert sample(imitating, unheard)["findings"][0]["code"] == "can_learn"
    unsolved = inspect(changed(imitating, tasks=[{"source": "constrained_writing"}])).findings
    assert "no_solutions" in [each.code for each in unsolved]


@pytest.mark.slow
def test_a_mix_judges_each_source_in_its_own_way(imitating, tmp_path):
    tasks = [*to_data(imitating)["tasks"], {"source": "sum_digits"}]
    held_out = {"problems": 7, "samples": 2}
    run = train(changed(imitating, tasks=tasks, steps=1, eval=held_out, sampling={"max_tokens": 2}), tmp_path)
    summary = evaluations_at(run.path, 1)[""].data
    assert (summary["n"], summary["samples"], summary["format_rate"]) == (3, 2, 0)
    assert summary["tasks"]["chats.jsonl"]["score_is"] == "loss"
    graded = validate(evaluation_of(only_graded(for_evaluating(run.config), run.config, last_ready(run))))
    assert (graded.task_labels, graded.eval.problems) == (["sum_digits"], 3)


def test_the_default_rate_suits_the_kind():
    assert tiny.config(kind="sft").optimizer.learning_rate == 2e-5
    assert tiny.config(kind="sft", lora={"rank": 8}).optimizer.learning_rate == 1e-4
    assert tiny.config(kind="sft", optimizer={"learning_rate": 1e-6}).optimizer.learning_rate == 1e-6
    assert tiny.config().optimizer.learning_rate == 1e-6


def test_a_prefix_that_fills_the_budget_is_still_shared():
    sequences = [(*range(100), *[own] * 10) for own in range(6)]
    assert pack(sequences, 30, free_prefix=True) == [[0, 1, 2], [3, 4, 5]]
    assert len(pack(sequences, 30)) == 6


@pytest.mark.slow
def test_check_prints_the_row_and_two_ranks_with_lora_train(imitating, tmp_path):
    config = changed(imitating, lora={"rank": 4}, hardware={"cpu_processes": 2}, steps=2)
    one = train(changed(config, hardware={"cpu_processes": 1}), tmp_path / "one")
    two = train(config, tmp_path / "two")
    assert [row["loss"] for row in two.metrics()] == pytest.approx(
        [row["loss"] for row in one.metrics()], abs=1e-4
    )
    assert "⟦Answer: 7</s>⟧" in rollscope("check", str(one.path / "config.toml")).stdout
