"""Extending a run from its page and the API, and freeing its last checkpoint."""

import shutil
import threading

import pytest

from rlcore import UserError
from rlcore.models.commits import final_folder
from tests.support.runs import train, weights
from webapp.runs.lineage import as_queued, origin_of
from webapp.runs.models import Run
from webapp.scheduler.extending import extend_run, free_outgrown_checkpoints, last_checkpoint_of
from webapp.scheduler.queue import enqueue, request_stop
from workers.claims import claim_next
from workers.importing import Follower
from workers.supervisor import supervise, take_over

pytestmark = pytest.mark.django_db


@pytest.mark.slow
def test_a_worker_extends_it_and_its_forks_keep_their_weights(indexed, owner, vary, trained):
    address, model = indexed.get_absolute_url(), str(indexed.path / "model")
    assert f'href="{address}extend/"' in owner.get(address).text
    assert "from its last checkpoint" in owner.get(f"{address}extend/").text
    for steps, complaint in (("10", "can only be made longer"), ("many", "whole number")):
        assert complaint in owner.post(f"{address}extend/", {"steps": steps}).text
    assert owner.post(f"{address}extend/", {"steps": "11"}).url == address
    forks = [enqueue("fork", vary(model={"name": model}), None, parent_step=step) for step in (10, None)]

    supervise(claim_next("test"), threading.Event())
    run = owner.get(f"/api/runs/{indexed.pk}").json()
    assert (run["status"], run["step"], run["steps"], run["verdict"]["final"]) == ("finished", 11, 11, True)
    assert run["seconds"] > indexed.seconds
    assert "The run is extended from 10 to 11 steps." in run["notices"]
    [earlier] = {as_queued(fork).model.name for fork in forks}
    assert (origin_of(earlier).step, origin_of(model).step) == (10, 11)
    assert as_queued(enqueue("later", vary(model={"name": model}), None)).model.name == model

    owner.post("/runs/delete/", {"runs": indexed.pk})
    assert not (indexed.path / "config.toml").exists()
    assert weights(final_folder(model, "step-10")) == weights(trained.model_path)


def test_an_extension_that_never_began_leaves_the_run_finished(indexed, owner):
    api = f"/api/runs/{indexed.pk}"
    assert owner.post(f"{api}/extend", {"steps": 9}, "application/json").status_code == 422
    queued = owner.post(f"{api}/extend", {"steps": 5000}, "application/json").json()
    assert (queued["status"], queued["steps"], queued["verdict"]["final"]) == ("queued", 5000, False)
    running = claim_next("test")
    assert owner.post(f"{api}/extend", {"steps": 6000}, "application/json").status_code == 409
    take_over(running)  # its worker died, and the last ending on record is the old one
    assert Run.objects.get().status == "queued"
    request_stop(indexed)
    run = Run.objects.get()
    assert (run.status, run.config) == ("finished", indexed.config)
    assert "It was not extended." in owner.get(run.get_absolute_url()).text


@pytest.mark.parametrize("by", ["page", "api", "worker"])
def test_the_last_checkpoint_is_shown_and_freed(by, indexed, owner, monkeypatch):
    address, api, kept = indexed.get_absolute_url(), f"/api/runs/{indexed.pk}", last_checkpoint_of(indexed)
    free_outgrown_checkpoints()
    assert owner.get(api).json()["last_checkpoint_bytes"] == kept.path.stat().st_size
    assert "Free it" in owner.get(f"{address}settings/").text
    if by == "worker":
        usage = shutil.disk_usage(indexed.path)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=9 * kept.bytes))
        free_outgrown_checkpoints()
    else:
        owner.post(f"{address}checkpoint/free/") if by == "page" else owner.delete(f"{api}/checkpoint")
    assert (kept.path.exists(), owner.get(api).json()["last_checkpoint_bytes"]) == (False, None)
    assert "fresh optimizer" in owner.get(f"{address}extend/").text


def test_an_imported_run_is_extended_where_it_runs(trained, vary, tmp_path):
    follower = Follower(shutil.copytree(trained.path, tmp_path / "job"), "", [].append, [].append)
    with pytest.raises(UserError, match="Repeat the command that started it"):
        extend_run(follower.look(), 11, {})

    def refuse(event):
        if event.kind == "progress":
            raise UserError("No room.")

    with pytest.raises(UserError, match="No room"):
        train(vary(steps=11), tmp_path / "job", on_event=refuse)
    assert (follower.look().status, follower.run.reason) == ("finished", "No room.")
    train(vary(steps=11), tmp_path / "job")
    run = follower.look()
    assert (run.status, run.reason, run.step, run.config.steps) == ("finished", "", 11, 11)
