import sys

import pytest
from django.core.cache import cache

from rlcore import RunDir
from rlcore.config import to_toml
from rlcore.rundir import remove_snapshots
from tests.support.form import URL, Controls, exported, imported, submit
from webapp.runs.models import Run
from webapp.scheduler.queue import enqueue

PREFLIGHTS = []
sys.addaudithook(
    lambda event, details: (
        event == "subprocess.Popen" and "rlcore.preflight.static" in details[1] and PREFLIGHTS.append(details)
    )
)


def varying(*axes):
    return {
        f"vary.{index}.{part}": text
        for index, axis in enumerate(axes)
        for part, text in zip(("key", "values"), axis, strict=True)
    }


@pytest.mark.preflight_process
def test_a_grid_is_checked_once_queued_together_and_compared(owner, lucky):
    cache.clear()
    PREFLIGHTS.clear()
    page, grid = (
        imported(owner, to_toml(lucky)),
        varying(("optimizer.learning_rate", "1e-4, 3e-4,1e-3"), ("seed", "0 1")),
    )
    assert "Start 6 runs" in owner.post(f"{URL}outline/", Controls(page).values | grid).text
    started = submit(owner, submit(owner, page, "refresh", grid), "start")
    runs = list(Run.objects.order_by("pk"))
    settings = [(run.config.optimizer.learning_rate, run.config.seed) for run in runs]
    assert settings == [(rate, seed) for rate in (1e-4, 3e-4, 1e-3) for seed in (0, 1)]
    assert (runs[3].name, len(PREFLIGHTS)) == ("mine · learning_rate=3e-4, seed=1", 1)
    assert owner.get(f"/runs/compare/?grid={runs[0].grid}").url == started.url
    assert [line.name for line in owner.get(started.url).context["lines"]] == [
        f"mine · learning_rate={rate} (2 seeds)" for rate in ("1e-4", "3e-4", "1e-3")
    ]


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ([("sampling.group_size", "4, 1")], "With group_size=1: GRPO learns"),
        ([("seed", "1, 2, 3, 4, 5"), ("steps", "1, 2, 3, 4, 5")], "That makes 25 runs"),
        ([("seed", "1"), ("seed", "2")], "varied twice"),
        ([("seed", " , ")], "has no values"),
        ([("optimizer.learning_rate", "1e-3, 0.001")], "are the same run"),
        ([("kind", "grpo, eval")], "Choose the setting"),
        ([("tasks.0.verifier", "math, /some/rewards.py:f")], "only from its plugins folder"),
        ([("tasks.0.source", "sum_digits, /some/tasks.py:f")], "only from its plugins folder"),
        ([("sampling.max_prompt_tokens", "1024, 1")], "With max_prompt_tokens=1: "),
    ],
)
def test_one_bad_combination_queues_nothing(axes, message, owner, lucky):
    response = submit(owner, imported(owner, to_toml(lucky)), "start", varying(*axes))
    assert message in response.text
    assert Controls(response).values["vary.0.values"] == [axes[0][1].strip()]
    assert not Run.objects.exists()


def variants(client, page, changes):
    return [
        each.config
        for each in client.post(f"{URL}preview/", Controls(page).values | changes).context["variants"]
    ]


def test_a_grid_over_the_source_changes_only_the_source(owner):
    page = submit(owner, owner.get(URL), "add:tasks.0.verifiers", {"tasks.0.system": "Be brief."})
    grid = varying(("tasks.0.source", "arithmetic_chain, sum_digits"), ("tasks.0.verifiers.1.weight", "2"))
    chain, digits = (config.tasks[0].model_dump() for config in variants(owner, page, grid))
    assert [name for name in chain if name in digits and chain[name] != digits[name]] == ["source"]
    assert (digits["system"], digits["verifiers"][1]["weight"]) == ("Be brief.", 2)


def test_a_grids_source_that_is_graded_otherwise_brings_the_grading_that_was_left_alone(owner):
    grid = varying(("tasks.0.source", "python_functions")) | {"tasks.0.system": "Be brief."}
    [[task]] = (config.tasks for config in variants(owner, owner.get(URL), grid))
    assert (task.verifier, task.template, task.system) == ("code", "code", "Be brief.")


def test_a_fork_keeps_its_step_through_the_form_and_pins_it(owner, indexed):
    kept = RunDir(indexed.path).snapshots()
    page = owner.get(f"{URL}?fork={indexed.pk}&step=99")
    assert "step 99 are not kept" in page.text
    assert exported(owner, page).model.name == str(kept[10])
    page = submit(owner, submit(owner, page, "step", {"fork_step": "5", "steps": "3"}), "refresh")
    started = submit(owner, page, "start")
    fork = Run.objects.get(parent=indexed, parent_step=5)
    assert (fork.config.model.name, fork.config.seed, fork.config.eval) == (
        str(kept[5]),
        1,
        indexed.config.eval,
    )
    remove_snapshots(indexed.path, keep=[])
    assert kept[5].is_dir()
    assert str(kept[5]) not in owner.get(started.url).text
    for run in (indexed, fork):
        parent, child = owner.get(f"/runs/{run.pk}/about/").context["family"]
        assert (parent["run"], child["changes"]) == (indexed, {"seed": ["0", "1"], "steps": ["10", "3"]})


def test_a_fork_given_another_model_has_no_parent(owner, indexed, lucky):
    page = owner.get(f"{URL}?fork={indexed.pk}&step=5")
    submit(owner, page, "start", {"model.name": lucky.model.name, "seed": "0"})
    assert list(Run.objects.values_list("parent", "parent_step")) == [(None, None)] * 2


def test_a_run_without_weights_forks_from_its_own_model(owner, lucky):
    page = owner.get(f"{URL}?fork={enqueue('x', lucky, None).pk}&step=x")
    assert "keeps no trained weights" in page.text
    assert exported(owner, page).model == lucky.model


def test_an_evaluation_stays_one_when_cloned_or_imported(owner, vary):
    config = vary(
        kind="eval",
        tasks=[],
        eval={"sets": [{"source": "sum_digits", "samples": 2}]},
        optimizer={"learning_rate": 1e-6},
    )
    for page in (imported(owner, to_toml(config)), owner.get(f"{URL}?clone={enqueue('x', config, None).pk}")):
        assert exported(owner, page) == config
        assert "steps" not in Controls(page).values
    assert Controls(owner.get(URL)).values["kind"] == ["grpo"]
