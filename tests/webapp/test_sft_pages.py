"""A supervised run and its data on the pages."""

import shutil
import threading

from django.urls import reverse

from rlcore.datasets import Source, library
from tests.support.form import URL, exported
from webapp.scheduler.queue import enqueue
from workers.claims import claim_next
from workers.supervisor import supervise


def test_its_pages_speak_of_the_loss(owner, imitator):
    run = enqueue("Manners", imitator.config, None)
    shutil.copytree(imitator.path, run.path)
    supervise(claim_next("test"), threading.Event())

    assert "Held-out loss" in owner.get(reverse("run", args=[run.pk])).text
    review = owner.get(reverse("evaluation", args=[run.pk]))
    assert {each["name"]: each["count"] for each in review.context["filters"]} == {"better": 24, "worse": 0}
    assert "24 rows better, 0 worse" in review.text
    assert "<i>Well</i>" not in review.text
    assert owner.get(f"/api/runs/{run.pk}/verdict").json()["conclusion"] == "better"
    assert "Loss, 95% interval" in owner.get(reverse("run-model", args=[run.pk])).text
    for page in (
        reverse("run-settings", args=[run.pk]),
        f"{URL}?clone={run.pk}",
        f"{URL}?recipe=sft-warm-start",
    ):
        assert "Rows per step" in owner.get(page).text
    assert "Rows per step" not in owner.get(f"{URL}?recipe=quickstart").text


def test_the_library_shows_conversations_and_starts_a_run_on_them(owner, imitating):
    version, _ = library.save("chats", library.origin_of(Source(imitating.tasks[0].source, holds="any")))
    page = owner.get(reverse("dataset", args=["chats", version.version])).text
    assert "Fine-tune on this" in page
    assert "&lt;i&gt;Well" in page
    config = exported(owner, owner.get(f"{URL}?kind=sft&source={version.source}"))
    assert (config.kind, config.optimizer.learning_rate) == ("sft", 2e-5)
