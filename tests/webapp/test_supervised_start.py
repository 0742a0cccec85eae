"""One press of Start queues a supervised start and the run that follows it."""

import shutil
import threading

import pytest

from rlcore import RunDir
from rlcore.config import to_data, to_toml, validate
from rlcore.rundir import last_ready
from tests.support.episodes import episode_config
from tests.support.form import imported, submit
from tests.support.runs import train
from webapp.launch.grid import Variant
from webapp.launch.starting import start
from webapp.runs.lineage import chain
from webapp.runs.models import Run
from webapp.scheduler.plan import placement_of
from webapp.scheduler.queue import enqueue, request_pause, request_stop
from webapp.scheduler.resuming import resume_run
from workers.claims import claim_next, release
from workers.supervisor import supervise

START = {"steps": 2, "rows_per_step": 2}


@pytest.fixture
def staged(vary):
    return vary(steps=1, supervised_start=START, eval={"problems": 4})


@pytest.fixture
def queued(owner, staged):
    response = submit(owner, imported(owner, to_toml(staged)), "start", {"name": "Mine"})
    first, second = Run.objects.order_by("pk")
    assert response.url == second.get_absolute_url()
    return first, second


def fresh(run):
    return Run.objects.get(pk=run.pk)


def statuses():
    return list(Run.objects.order_by("pk").values_list("status", flat=True))


@pytest.mark.slow
def test_a_worker_trains_one_after_the_other(owner, queued):
    while run := claim_next("test"):
        supervise(run, threading.Event())
    first, second = map(fresh, queued)
    assert statuses() == ["finished", "finished"]
    assert last_ready(RunDir(second.path))["model_folder"] == str(first.path / "model")
    assert [link["run"] for link in chain(second)["line"]] == [first, second]
    fork = owner.get(f"/runs/new/?fork={second.pk}&step=0").context["form"].config()
    assert (fork.model.name, fork.supervised_start.steps) == (str(first.path / "model"), 0)


def test_the_run_waits_though_another_worker_is_free(owner, queued):
    first, second = queued
    assert (first.name, first.kind.name, second.kind.name) == ("Mine (supervised start)", "sft", "grpo")
    assert (second.parent, second.parent_step) == (first, 2)
    assert (claim_next("one"), claim_next("two")) == (first, None)
    assert f"after its supervised start, run #{first.pk}" in placement_of(second).reason
    for tab in ("", "settings/", "about/"):
        assert owner.get(second.get_absolute_url() + tab).status_code == 200


@pytest.mark.parametrize("resumed", [0, 1])
def test_a_start_that_fails_fails_its_run_and_either_resumes_both(queued, resumed):
    release(claim_next("test"), "failed", "The disk is full.")
    supervise(claim_next("test"), threading.Event())
    assert statuses() == ["failed", "failed"]
    assert f"start, run #{queued[0].pk}, has failed. The disk is full." in fresh(queued[1]).reason
    resume_run(fresh(queued[resumed]))
    assert statuses() == ["queued", "queued"]


@pytest.mark.parametrize(
    ("halt", "which", "expected"),
    [
        (request_stop, 0, ["stopped", "stopped"]),
        (request_stop, 1, ["stopped", "stopped"]),
        (request_pause, 0, ["paused", "queued"]),
        (request_pause, 1, ["paused", "paused"]),
    ],
)
def test_the_two_halt_and_resume_together(queued, halt, which, expected):
    halt(queued[which])
    assert (statuses(), claim_next("test")) == (expected, None)
    resume_run(fresh(queued[which]))
    assert statuses() == ["queued", "queued"]


def test_a_grid_shares_a_start_where_it_can(owner, vary, django_user_model):
    changes = [{"optimizer": {"learning_rate": 1e-4}}, {"optimizer": {"learning_rate": 1e-3}}, {"seed": 1}]
    variants = [Variant(vary(supervised_start=START, **each), str(i)) for i, each in enumerate(changes)]
    slow, fast, other = start("Grid", variants, django_user_model.objects.get())
    assert slow.parent == fast.parent != other.parent
    request_stop(slow)
    assert fresh(slow.parent).status == "queued"


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"demonstrations": "/etc/hostname.jsonl"}, "outside the folders"),
        ({"settings": ["model.name=/etc"]}, "outside the folders"),
        ({"settings": ["tasks.0.verifier=/tmp/own.py:reward"]}, "only from its plugins folder"),
    ],
)
def test_the_start_is_confined_as_the_run_is(owner, vary, table, words):
    page = submit(owner, imported(owner, to_toml(vary(supervised_start=START | table))), "force")
    [error] = page.context["form"].errors
    assert (error.key, words in error.message) == (f"supervised_start.{next(iter(table))}", True)
    assert not Run.objects.exists()


def test_the_tools_stay_from_the_offer_of_a_start_to_the_offer_of_grpo(owner, tmp_path):
    rows = [{"question": f"Add {i}.", "answer": f"<<{i}+1={i + 1}>>\n#### {i + 1}"} for i in range(4)]
    config = episode_config(tmp_path, {"Answer: 5": 1}, {"tools": ["calculator"], "max_turns": 3}, rows)
    offered = submit(owner, imported(owner, to_toml(config)), "supervise").context["form"].config()
    assert (offered.kind, offered.tasks) == ("sft", config.tasks)
    done = train(validate(to_data(offered) | {"steps": 1, "sft": {"rows_per_step": 1}}), tmp_path / "out")
    row = enqueue("Start", done.config, None)
    shutil.copytree(done.path, row.path)
    supervise(claim_next("test"), threading.Event())
    after = owner.get(f"/runs/new/?continue={row.pk}").context["form"].config()
    assert (after.kind, after.tasks) == ("grpo", config.tasks)
