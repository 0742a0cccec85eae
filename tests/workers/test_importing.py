"""Runs that are trained elsewhere, indexed in place."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from django.db import connection

from rlcore import RunDir, UserError
from rlcore.rundir import Cursor, read_events
from rlcore.rundir.recorder import Recorder, claim_directory
from tests.support.released import RUN
from tests.support.runs import train
from webapp.runs.models import Rollout, Run
from workers.importing import Follower, adopt, catch_up, leave, own_run

EVENTS = "attempts/1/events.jsonl"


def imported(path, name=""):
    catch_up(run := adopt(path, name), following=False)
    return Run.objects.get(pk=run.pk)


def write_until(source, folder, step):
    """The directory as it was just after that step."""
    shutil.copytree(source.path, folder, dirs_exist_ok=True)
    end = next(
        at for event, at in read_events(source.path, Cursor()) if (event.kind, event.step) == ("step", step)
    )
    os.truncate(folder / EVENTS, end.offset)
    os.utime(folder / EVENTS)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def folder(db, tmp_path):
    return tmp_path / "job 7"


def test_importing_again_catches_up_even_after_a_move(trained, folder):
    write_until(trained, folder, 3)
    run = imported(folder)
    assert (run.name, run.step, run.status, run.silent) == ("job 7", 3, "running", True)
    shutil.copytree(trained.path, folder, dirs_exist_ok=True)
    assert imported(folder) == run
    run = imported(folder.rename(folder.with_name("moved")), "Named")
    assert (Run.objects.get().name, run.path.name, run.status) == ("Named", "moved", "finished")
    assert Rollout.objects.count() == len(list(trained.rollouts()))
    events = read_events(trained.path, Cursor())
    assert run.seconds == pytest.approx(events[-1][0].time - events[0][0].time, abs=1e-3)


def test_a_folder_that_now_holds_another_run(trained, rival, folder, owner):
    first = imported(shutil.copytree(trained.path, folder))
    away = folder.rename(folder.with_name("old"))
    second = imported(shutil.copytree(rival.path, folder))
    first.refresh_from_db()
    assert (first.step, second.step, second.config) == (10, 6, rival.config)
    assert owner.get(f"/runs/{first.pk}/model/6.tar").status_code == 404
    assert (imported(away), Run.objects.count()) == (first, 2)


def test_following_from_before_the_job_starts_through_a_false_start_and_a_requeue(trained, vary, folder):
    said, found = [], []
    follower = Follower(folder, "", found.append, said.append)
    assert (follower.look(), follower.look(), Run.objects.count(), len(said)) == (None, None, 0, 1)
    with claim_directory(folder, vary(steps=99)):
        Recorder(folder).record("end", {"status": "failed", "reason": "A typo."})
    run = follower.look()
    assert (run.status, run.reason, run.config.steps) == ("failed", "A typo.", 99)
    with claim_directory(folder, vary(steps=98)):
        Recorder(folder).record("start", {})
    run = follower.look()
    assert (run.status, run.attempt, run.config.steps) == ("running", 2, 98)

    shutil.rmtree(folder)
    assert follower.look() is None
    write_until(trained, folder, 4)
    run = follower.look()
    assert (run.status, run.silent, run.step, run.config.steps) == ("running", False, 4, 10)
    assert not imported(folder).silent  # another import leaves the follower be
    leave(run)
    assert Run.objects.get().silent
    os.utime(folder / EVENTS, (0, 0))
    assert "probably killed" in follower.look().reason

    shutil.copytree(trained.path / "attempts/1", folder / "attempts/2")
    run = follower.follow()
    assert (run.status, run.reason, found) == ("finished", "", [run])
    assert Rollout.objects.count() == len(list(trained.rollouts()))


def test_a_supervised_start_comes_with_its_run_from_another_machine(vary, folder, tmp_path, owner):
    config = vary(steps=1, supervised_start={"steps": 2, "rows_per_step": 2}, eval={"problems": 2})
    there = train(config, tmp_path / "cluster")
    with claim_directory(folder, there.config):  # as it is while the start trains
        write_until(RunDir(there.path / "start"), folder / "start", 1)
    follower = Follower(folder, "", print, print)
    start = follower.look().parent
    start.refresh_from_db()
    assert (start.name, start.step, start.silent) == ("job 7 (supervised start)", 1, False)

    shutil.copytree(there.path, folder, dirs_exist_ok=True)
    shutil.rmtree(there.path)
    for run in (follower.follow(), imported(folder.rename(folder.with_name("moved")))):
        assert (run.parent, run.parent_step, Run.objects.count()) == (start, 2, 2)
        assert (Run.objects.get(pk=start.pk).status, run.status) == ("finished", "finished")
    assert start.get_absolute_url() in owner.get(run.get_absolute_url()).text


def test_following_waits_for_rows_that_are_still_being_copied(trained, folder):
    shutil.copytree(trained.path, folder)
    os.truncate(folder / "attempts/1/rows.jsonl", 10)
    follower = Follower(folder, "", print, (said := []).append)
    assert (follower.look(), "cut short" in said[0]) == (None, True)
    shutil.copytree(trained.path, folder, dirs_exist_ok=True)
    assert follower.follow().step == 10


@pytest.mark.skipif(connection.vendor != "sqlite", reason="it locks the file")
def test_following_survives_a_busy_database(transactional_db, tmp_path):
    follower = Follower(shutil.copytree(RUN, tmp_path / "run"), "", print, (said := []).append)
    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as other:
        connection.cursor().execute("PRAGMA busy_timeout = 0")
        other.execute("BEGIN IMMEDIATE")
        assert (follower.look(), "database is locked" in said[0]) == (None, True)
    assert follower.follow().status == "finished"


def test_what_is_not_a_run_is_refused(trained, folder):
    with pytest.raises(UserError, match="not a run directory"):
        Follower(trained.model_path, "", print, print).follow()
    write_until(trained, folder, 1)
    with (folder / EVENTS).open("a") as events:
        events.write(json.dumps({"kind": "set", "time": 1, "data": []}) + "\n")
        events.write(json.dumps({"kind": "eval", "time": 1, "data": 5}) + "\n")
    with pytest.raises(UserError, match="record that cannot be read"):
        imported(folder)


def test_a_directory_of_the_dashboards_own_is_recognised(indexed, trained):
    assert (own_run(indexed.path.resolve()), own_run(trained.path)) == (indexed, None)


def test_nothing_is_written_to_the_folder_and_deleting_leaves_it(trained, folder, owner):
    write_until(trained, folder, 7)
    before, follower = contents(folder), Follower(folder, "", print, print)
    run = follower.look()
    assert "Its folder stays as it is" in owner.get(f"/runs/delete/?runs={run.pk}").text
    assert owner.post("/runs/delete/", {"runs": run.pk}).status_code == 302
    assert (contents(folder), Run.objects.exists()) == (before, False)
    with pytest.raises(UserError, match="deleted in the dashboard"):
        follower.follow()


def test_every_page_copes_when_the_folder_and_its_inputs_have_gone(folder, owner):
    run = imported(shutil.copytree(RUN, folder))
    shutil.rmtree(folder)
    tabs = ["", "rollouts/?shade=gap", "explorer/", "evaluation/", "model/", "settings/", "about/"]
    others = ["/runs/", "/runs/new/?fork={}", "/evaluations/new/?run={}", "/runs/delete/?runs={}"]
    for url in [*(f"/runs/{{}}/{tab}" for tab in tabs), *others]:
        assert owner.get(url.format(run.pk)).status_code == 200, url
    assert "cannot be found" in owner.get(f"/runs/{run.pk}/model/").text
    assert owner.get(f"/runs/{run.pk}/model/0.tar").status_code == 404
