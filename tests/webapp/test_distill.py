"""A distillation on the dashboard, and a run that is another's teacher."""

import re
import shutil
import threading

import pytest
from django.utils.html import strip_tags

from rlcore import RunDir, load_config
from tests.support.form import URL, exported
from webapp.pages.filters import score
from webapp.pages.run.downsampling import Window
from webapp.pages.run.series import chart_data
from webapp.scheduler.queue import enqueue
from workers.claims import claim_next
from workers.supervisor import supervise


@pytest.fixture
def run(db, distilled):
    run = enqueue("Student", distilled.config, None)
    shutil.copytree(distilled.path, run.path)
    supervise(claim_next("test"), threading.Event())
    run.refresh_from_db()
    return run


def words(response):
    assert response.status_code == 200
    return " ".join(strip_tags(response.text.partition("<main")[2]).split())


def test_its_pages_lead_with_the_kl_and_shade_where_the_teacher_disagrees(run, distilled, owner):
    curves, last = chart_data(run, Window())["curves"], run.evaluation
    expected = [row["teacher_kl"] for row in distilled.metrics()]
    assert curves["teacher_kl"][0]["y"] == pytest.approx(expected, rel=1e-3, abs=1e-6)
    assert curves["held-out-kl"][0]["y"][-1] == pytest.approx(last["teacher_kl"], rel=1e-3, abs=1e-6)
    home = run.get_absolute_url()
    assert f"Held-out KL to the teacher {score(last['teacher_kl'])}" in words(owner.get(home))
    assert f"KL {score(-distilled.verdict()['score']['before'])} →" in words(owner.get("/runs/"))
    for tab in ("explorer/", "evaluation/", "history/", "rescore/", "model/", "settings/"):
        assert words(owner.get(home + tab))

    worst = min((row for row in distilled.rollouts() if row["step"] == 1), key=lambda row: row["advantage"])
    page = owner.get(f"{home}rollouts/?step=1&group={worst['group']}&shade=teacher")
    shown = re.findall(r'<span class="s(\d)" title="[^"]*teacher ([^",]+)', page.text)
    gaps = [theirs - ours for theirs, ours in zip(worst["teacher_logprobs"], worst["logprobs"], strict=True)]
    shade, value = min(shown, key=lambda each: float(each[1]))
    assert (int(shade) >= 3, float(value)) == (True, pytest.approx(min(gaps), rel=0.01))
    assert "taught nothing" not in page.text


def test_only_a_distillation_offers_the_teachers_shading_and_settings(indexed, owner):
    assert "shade=teacher" not in owner.get(f"{indexed.get_absolute_url()}rollouts/?shade=gap").text
    assert 'name="teacher.name"' not in owner.get(URL).text
    assert exported(owner, owner.get(f"{URL}?recipe=distill")) == load_config("distill")


def test_a_teachers_weights_outlive_its_run(indexed, vary, owner):
    weights = RunDir(indexed.path).snapshots()[5]
    enqueue("Student", vary(kind="distill", teacher={"name": str(weights)}), None)
    assert "Student</a> has it as its teacher" in owner.get(f"/runs/delete/?runs={indexed.pk}").text
    owner.post("/runs/delete/", {"runs": [indexed.pk]})
    assert {file.parent for file in indexed.path.rglob("*") if file.is_file()} == {weights}
