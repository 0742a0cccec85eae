"""A DPO run on the pages."""

import shutil
import threading

from django.urls import reverse

from tests.support.form import URL
from webapp.runs.evaluations import compare_evaluations
from webapp.runs.models import Run
from webapp.scheduler.queue import enqueue
from workers.claims import claim_next
from workers.supervisor import supervise


def test_its_pages_start_from_chance_and_offer_a_language_model(owner, preferrer):
    run = enqueue("Taste", preferrer.config, None)
    shutil.copytree(preferrer.path, run.path)
    supervise(claim_next("test"), threading.Event())
    verdict = preferrer.verdict()

    overview = owner.get(reverse("run", args=[run.pk])).text
    assert "Against chance: 50%" in overview
    assert "Use as a reward" not in overview
    review = reverse("evaluation", args=[run.pk])
    counts = {each["name"]: each["count"] for each in owner.get(review).context["filters"]}
    assert (counts["fixed"], counts["broken"]) == (verdict["fixed"], verdict["broken"])
    assert "A tie counts as half right." in owner.get(f"{review}?after=0").text
    assert compare_evaluations(run, 0, run, run.config.steps).verdict["p_value"] == verdict["p_value"]
    assert owner.get(f"/api/runs/{run.pk}/verdict").json()["before"] == 0.5
    assert "Ask both models" in owner.get(reverse("run-model", args=[run.pk])).text
    for page in (reverse("run-settings", args=[run.pk]), f"{URL}?clone={run.pk}", f"{URL}?recipe=dpo"):
        assert "Pairs per step" in owner.get(page).text

    asked = {
        "step": run.config.steps,
        "source": "sum_digits",
        "problems": 2,
        "max_tokens": 2,
        "action": "force",
    }
    owner.post(f"{reverse('new-evaluation')}?run={run.pk}", asked)
    assert Run.objects.get(parent=run).config.set_labels == ["sum_digits"]
