"""The pages and the API on runs with users' own rewards."""

import shutil
import threading

import pytest

from rlcore.config import validate
from rlcore.kinds.eval.config import evaluation_of, for_evaluating
from tests.support.rewards import LAX_MARKING, MARKING, STEADY, write_rewards
from tests.support.runs import train
from webapp.runs.models import Run
from webapp.scheduler.queue import enqueue
from workers.claims import claim_next
from workers.supervisor import supervise

TABS = ("", "rollouts/", "evaluation/", "history/", "model/", "settings/", "explorer/")


@pytest.fixture
def listed(db, tmp_path_factory):
    def run(config):
        trained, queued = train(config, tmp_path_factory.mktemp("run")), enqueue("Own", config, None)
        shutil.copytree(trained.path, queued.path)
        supervise(claim_next("test"), threading.Event())
        return Run.objects.get(pk=queued.pk)

    return run


def pages(owner, run):
    responses = {tab: owner.get(f"/runs/{run.pk}/{tab}", follow=True) for tab in TABS}
    responses |= {"list": owner.get("/runs/"), "compare": owner.get(f"/runs/compare/?runs={run.pk}")}
    assert {name: each.status_code for name, each in responses.items() if each.status_code != 200} == {}
    return {name: each.text for name, each in responses.items()}


def test_with_no_decider_no_page_claims_an_accuracy(listed, rewarded_by, owner):
    run = listed(rewarded_by("formatted", "tenths", **STEADY))
    shown = pages(owner, run)
    assert "Held-out score" in shown[""]
    assert 'id="chart-accuracy"' not in shown[""]
    assert '<span class="muted">tenths</span>' in shown[""]
    for text in shown.values():
        assert not any(claim in text for claim in ("Held-out accuracy", ">Wrong</span>", ">Unscored</span>"))
    verdict = owner.get(f"/api/runs/{run.pk}/verdict").json()
    assert (verdict["led_by"], verdict["after"], verdict["conclusion"]) == ("score", None, "better")
    assert owner.get(f"/api/runs/{run.pk}/rollouts?outcome=unscored").json()["items"] == []


def test_every_page_says_why_a_failing_reward_has_no_verdict(listed, rewarded_by, owner):
    run = listed(rewarded_by("raising", steps=1))
    shown = pages(owner, run)
    assert all("were not scored" in shown[name] for name in ("", "evaluation/", "list", "compare"))
    assert "ZeroDivisionError" in owner.get(f"/api/runs/{run.pk}/verdict").text


def test_a_run_that_never_updated_says_so_and_charts_no_format_that_nobody_asked_for(
    listed, rewarded_by, owner
):
    run = listed(rewarded_by("correct", task={"template": "auto"}, steps=1, sampling={"max_tokens": 1}))
    overview = owner.get(f"/runs/{run.pk}/").text
    assert "The model has not changed" in overview
    assert "Format rate" not in overview


def test_runs_with_a_reward_repaired_between_them_are_not_compared(listed, rewarded_by, owner, tmp_path):
    config = rewarded_by("correct", file=write_rewards(tmp_path, LAX_MARKING), steps=1)
    lax = listed(config)
    (tmp_path / "marking.py").write_text(MARKING)
    repaired, again = listed(config), listed(rewarded_by("formatted", "correct", steps=1))
    table = owner.get(f"/runs/compare/?runs={lax.pk},{repaired.pk}").text
    review = owner.get(f"/runs/{repaired.pk}/evaluation/?against={lax.pk}").text
    refusal = owner.get(f"/api/runs/{repaired.pk}/verdict?against={lax.pk}").text
    for text in (table, review, refusal):
        assert "marking.py, which correct imports, has changed" in text
        assert ">Worse<" not in text
    assert ("content of marking.py" in table, "the same settings" in table) == (True, False)
    # The same code in another folder, beside a reward that does not decide, is the same grader.
    assert owner.get(f"/api/runs/{again.pk}/verdict?against={repaired.pk}").json()["n"] == 50


def test_a_score_on_training_data_says_so_wherever_it_appears(listed, trained, owner):
    model, source = str(trained.model_path), trained.config.tasks[0].source
    run = listed(validate(evaluation_of(for_evaluating(trained.config), model=model, source=source)))
    assert "trained on 40 of these problems" in owner.get(f"/runs/{run.pk}/evaluation/").text
    assert all(
        "40 seen in training" in owner.get(url).text for url in ("/runs/", f"/runs/compare/?runs={run.pk}")
    )
