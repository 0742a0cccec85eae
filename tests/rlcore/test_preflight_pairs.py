"""Preflight of a run that trains a reward model."""

import pytest

from rlcore import UserError
from rlcore.config import to_data
from rlcore.kinds.eval.config import evaluation_of
from rlcore.preflight.machine import Machine
from rlcore.preflight.sample import sample
from rlcore.preflight.static import inspect
from tests import tiny
from tests.support.findings import LAPTOP, found
from tests.support.reward_models import changed


def pairs(path, count=200, chosen="7", rejected="3"):
    rows = [{"prompt": f"Number {i}?", "chosen": chosen, "rejected": rejected} for i in range(count)]
    return [{"source": tiny.write_rows(path / "pairs.jsonl", rows)}]


def test_a_sound_run_shows_its_first_pair_as_the_model_reads_it(ranking):
    report = inspect(ranking, LAPTOP)
    assert {finding.severity for finding in report.findings} <= {"info"}
    [first] = report.prompts
    assert first["text"].startswith("<s>user\nName lucky number")
    assert "Answer: 7" in first["text"]
    assert first["rejected"].startswith("<s>user\nName lucky number")
    assert "Answer: 7" not in first["rejected"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"tasks": [{"source": "sum_digits"}]}, {"not_task_data": "error"}),
        ({"reward_model": {"max_tokens": 8}}, {"pairs_too_long": "error"}),
        ({"reward_model": {"row_margins": True}}, {}),
        ({"steps": 100}, {"many_epochs": "warning"}),
        ({"engine": {"kind": "vllm"}, "sampling": {"group_size": 4}}, {"idle_settings": "warning"}),
        (
            {"hardware": {"cpu_processes": 2}, "reward_model": {"pairs_per_step": 1}},
            {"idle_ranks": "warning"},
        ),
    ],
)
def test_settings(changes, expected, ranking):
    assert found(changed(ranking, **changes)) == expected


def test_data(ranking, tmp_path):
    assert found(changed(ranking, tasks=pairs(tmp_path), reward_model={"row_margins": True})) == {
        "no_margins": "warning"
    }
    assert found(changed(ranking, tasks=pairs(tmp_path, chosen="7!"))) == {
        "length_predicts_choice": "warning"
    }
    assert found(changed(ranking, tasks=pairs(tmp_path, 20), steps=2)) == {"few_held_out": "warning"}
    overlapping = [{"source": ranking.tasks[0].source, "problems": 10}]
    assert found(changed(ranking, eval={"sets": overlapping})) == {"eval_overlap": "warning"}


def test_models(ranking, tmp_path):
    assert found(ranking, Machine(10**5, 0, {})) == {"model_too_large": "error"}
    mamba = str(tiny.save(tmp_path, tiny.model("mamba")))
    assert found(changed(ranking, model={"name": mamba})) == {"unusable_model": "error"}


def test_a_policys_run_is_told_of_settings_for_pairs(vary):
    assert found(vary(reward_model={"margin": 1.0})) == {"idle_settings": "warning"}


def test_the_sample_times_an_update_and_foresees_the_disk(ranking, ranker):
    result = sample(ranking, lambda *_: None)
    cost = result["estimate"]
    assert [finding["code"] for finding in result["findings"]] == ["can_learn"]
    assert cost["run_seconds"] > ranking.steps * cost["step_seconds"] > 0
    assert cost["disk_bytes"] > sum(path.stat().st_size for path in ranker.path.rglob("*.safetensors"))


def test_an_evaluation_of_it_is_refused_with_the_way(ranking):
    with pytest.raises(UserError, match="evaluation set"):
        evaluation_of(to_data(ranking))
