"""Other trainers' logs in the dashboard."""

import os
import shutil

import pytest

from tests.support.logs import LOGS, trl_copy, trl_file, trl_rows, verl_run, write_trl
from webapp.pages.run.downsampling import Window
from webapp.pages.run.series import chart_data
from webapp.runs.evaluations import compare_evaluations
from webapp.runs.models import Run
from workers.importing import Follower


def imported(folder):
    return Run.objects.get(pk=Follower(folder, "", [].append, [].append).look().pk)


def contents(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")
    }


@pytest.fixture
def runs(db, tmp_path):
    folders = [trl_copy(name, tmp_path / name) for name in ("text", "evaluated")]
    return [imported(folder) for folder in (*folders, verl_run(tmp_path / "verl"))]


def test_pages_leave_out_what_the_logs_lack(runs, indexed, owner):
    for run in runs:
        for page in ("", "rollouts/", "explorer/?shade=entropy", "evaluation/", "history/", "about/"):
            response = owner.get(f"/runs/{run.pk}/{page}")
            text = response.content.decode()
            assert response.status_code == 200, page
            made_up = (
                "None",
                " tokens<",
                "Off format",
                "0 cut off",
                "Greedy",
                "?fork=",
                "?clone=",
                "Resume<",
            )
            assert [
                each for each in (*made_up, "/model/", "/settings/", "<b>10</b>") if each in text
            ] == [], page
        for page in ("settings/", "model/", "config.toml"):
            assert owner.get(f"/runs/{run.pk}/{page}").status_code == 404
        assert owner.get(f"/runs/new/?clone={run.pk}").status_code == 404
        for part in ("", "/metrics", "/rollouts?tokens=true", "/evals", "/evaluations", "/alerts"):
            assert owner.get(f"/api/runs/{run.pk}{part}").status_code == 200, part
        assert set(owner.get(f"/api/runs/{run.pk}").json()["config"]) == {"kind", "model", "tasks"}
    text, _, verl = runs
    assert b"Right</span" not in owner.get(f"/runs/{text.pk}/explorer/").content
    assert b"6 rollouts" in owner.get(f"/runs/{verl.pk}/explorer/?outcome=right&from=2&to=2").content
    assert b"4 rollouts" in owner.get(f"/runs/{verl.pk}/explorer/?q=21").content
    assert owner.get(f"/api/runs/{verl.pk}/verdict").json()["fixed"] == 20
    everything = "&".join(f"runs={run.pk}" for run in (*runs, indexed))
    assert owner.get("/runs/").status_code == owner.get(f"/runs/compare/?{everything}").status_code == 200


def test_two_runs_get_a_verdict_only_if_their_rewards_look_alike(runs, tmp_path):
    same, other = (trl_copy("evaluated", tmp_path / name, (0, 2), state=False) for name in ("same", "other"))
    for step in (0, 2):
        rows = [
            {key.replace("vowels", "style"): value for key, value in row.items()}
            for row in trl_rows(other, step)
        ]
        write_trl(other, step, rows)
    alike, unlike = (compare_evaluations(imported(folder), 0, runs[1], 8) for folder in (same, other))
    assert (alike.verdict["n"], unlike.verdict, unlike.graders_differ) == (2, None, True)


def test_steps_keep_their_numbers_and_a_step_without_rollouts_leads_to_the_next(runs, owner):
    text, evaluated, _ = runs
    curves = chart_data(evaluated, Window())["curves"]
    assert curves["reward"][0]["x"] == curves["entropy"][0]["x"] == [2, 4, 6, 8]
    assert curves["tied_fraction"][0]["x"] == [2, 6]
    assert not {"entropy", "loss", "correct", "length"} & set(chart_data(text, Window())["curves"])
    shown = [owner.get(f"/runs/{evaluated.pk}/rollouts/?step={step}").context for step in (1, 4, 8)]
    assert [(each["step"], each["previous_step"], each["next_step"]) for each in shown] == [
        (2, None, 6),
        (6, 2, None),
        (6, 2, None),
    ]


def test_following_trl_from_before_its_first_file_to_its_last_checkpoint(db, tmp_path):
    folder, said = tmp_path / "job", []
    (folder / "completions").mkdir(parents=True)
    follower = Follower(folder, "", [].append, said.append)
    assert follower.look() is None
    for step in (1, 2):
        whole = trl_file(LOGS / "trl-chat", step).read_bytes()
        trl_file(folder, step).write_bytes(whole[:500])
        run = follower.look()
        assert (run and run.step, "half written" in said[-1]) == (step - 1 or None, True)
        trl_file(folder, step).write_bytes(whole)
        assert (follower.look().step, "half written" in said[-1]) == (step, False)
    assert follower.look().status == "running"
    shutil.copytree(LOGS / "trl-chat", folder, dirs_exist_ok=True)
    before, run = contents(folder), follower.look()
    assert (Run.objects.get().name, run.status, run.step, run.config.steps) == ("job", "finished", 6, 6)
    assert run.rollouts.count() == 72
    assert all("entropy" in event.data for event in run.events.filter(kind="step"))
    assert imported(folder / "completions") == run
    assert (run.seq, contents(folder)) == (Run.objects.get().seq, before)


def test_old_logs_are_not_called_running_and_deleting_removes_only_our_copy(db, tmp_path, owner):
    folder = trl_copy("text", tmp_path / "job")
    for path in folder.glob("completions/*"):
        os.utime(path, (1e9, 1e9))
    before, run = contents(folder), imported(folder)
    assert b"No new logs" in owner.get(run.get_absolute_url()).content
    owner.post("/runs/delete/", {"runs": run.pk})
    assert (Run.existing().count(), run.path.exists(), contents(folder)) == (0, False, before)
