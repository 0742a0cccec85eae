"""A supervised run and its data on the pages."""

import shutil
import threading

from django.urls import reverse

from rlcore.datasets import Source, library
from tests import tiny
from tests.support.form import URL, exported
from tests.support.runs import train
from webapp.pages.run.downsampling import Window
from webapp.pages.run.series import chart_data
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


def test_a_run_on_problems_has_a_curve_for_each_chart_and_an_open_page_gets_the_new_one(owner, imitating):
    tasks, model = [{"source": "sum_digits"}], {"name": imitating.model.name}
    config = tiny.config(kind="sft", steps=1, model=model, tasks=tasks, sft={"rows_per_step": 1})
    run = enqueue("Sums", config, None)
    queued = owner.get(reverse("run", args=[run.pk])).context["layout"]
    train(config, run.path)
    supervise(claim_next("test"), threading.Event())
    run.refresh_from_db()

    page, data = owner.get(reverse("run", args=[run.pk])).context, chart_data(run, Window())
    assert {chart["id"] for chart in page["chart_specs"]} <= data["curves"].keys()
    assert data["curves"]["accuracy"][0]["x"] == [0, 1]
    assert queued != data["layout"] == page["layout"]


def test_the_form_begins_with_what_the_kind_trains_by(owner):
    page = owner.get(f"{URL}?recipe=sft-warm-start").text
    assert page.index('name="sft.rows_per_step"') < page.index('name="sampling.temperature"')
    page = owner.get(f"{URL}?recipe=distill").text
    assert page.index('name="teacher.name"') < page.index('name="steps"')


def test_the_library_shows_conversations_and_starts_a_run_on_them(owner, imitating):
    version, _ = library.save("chats", library.origin_of(Source(imitating.tasks[0].source, holds="any")))
    page = owner.get(reverse("dataset", args=["chats", version.version])).text
    assert "Fine-tune on this" in page
    assert "&lt;i&gt;Well" in page
    config = exported(owner, owner.get(f"{URL}?kind=sft&source={version.source}"))
    assert (config.kind, config.optimizer.learning_rate) == ("sft", 2e-5)
