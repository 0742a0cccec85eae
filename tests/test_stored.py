"""What earlier releases stored. tests/stored/ has it as they wrote it, with the inputs at /data/inputs."""

import shutil
import sqlite3
from contextlib import closing

from rlcore import RunDir
from rlcore.config import to_data, validate
from rlcore.kinds import kind_of
from rlcore.models.prompts import Prompter
from rlcore.rundir import current_events
from rlcore.rundir.checkpoints import free_last_checkpoint
from rlcore.tasks.assignment import open_assignments
from rlcore.tasks.mix import Mix, make_feeders
from rlcore.verifiers.registry import Verifiers
from tests import tiny
from tests.support.released import FIRST, RUN, STORED, in_django
from tests.support.runs import train

PAGES = ["", "rollouts/", "evaluation/", "settings/"]
VISIT = """
import json, sys
from django.core.management import call_command
from django.test import Client
from webapp.accounts.links import owner_link
call_command("migrate", verbosity=0)
client = Client(headers={"host": "localhost"})
client.get(owner_link())
print(json.dumps([client.get("/runs/1/" + page).text for page in %r]))
"""
RESUME = """
import json, sys, threading
from django.core.management import call_command
from django.db.models import Value
from django.db.models.functions import Replace
from django.test import Client
from webapp.runs.models import Run
from workers.claims import claim_next
from workers.supervisor import supervise
call_command("migrate", verbosity=0)
Run.objects.update(config_toml=Replace("config_toml", Value("/data/inputs"), Value(sys.argv[1])))
api, browser = (Client(headers={"host": "localhost"}) for _ in range(2))
api.defaults["HTTP_AUTHORIZATION"] = "Bearer stored token"
before = api.get("/api/runs/1").json()
assert api.post("/api/runs/1/resume", {}, "application/json").status_code == 200
supervise(claim_next("test"), threading.Event())
browser.post("/sign-in/", {"username": "member", "password": "stored password"})
steps = [row["step"] for row in api.get("/api/runs/1/metrics").json()["items"]]
print(json.dumps([before, api.get("/api/runs/1").json(), steps, browser.get("/runs/1/evaluation/").text]))
"""


def point_at_the_inputs(run):
    config = run / "config.toml"
    config.write_text(config.read_text().replace("/data/inputs", str(STORED / "inputs")))
    return run


def test_its_run_directory_opens_whole():
    run = RunDir(RUN)
    assert (run.finished, run.config.task_labels) == (True, ["lucky.jsonl", "sum_digits"])
    assert [len(list(rows)) for rows in (run.metrics(), run.rollouts(), run.evals())] == [2, 12, 8]
    assert (run.verdict()["n"], run.verdict()["final"]) == (4, True)


def test_its_config_still_draws_the_same_prompts_so_a_resumed_run_is_the_same(tokenizer, tmp_path):
    run = RunDir(RUN)
    data = to_data(run.config)
    data["tasks"][0]["source"] = str(tiny.write_lucky_numbers(tmp_path / "lucky.jsonl"))
    config, notify = validate(data), [].append
    with Verifiers() as verifiers:
        assignments = open_assignments(config, kind_of(config).reads, {}, notify)
        mix = Mix(
            config, make_feeders(config, assignments, Prompter(config, tokenizer, None), verifiers, notify)
        )
        drawn = [(prompt.problem.id, prompt.text) for prompt in mix.draw(6)]
    assert drawn == [(row["problem_id"], row["prompt"]) for row in run.rollouts() if row["sample"] == 0]
    assert [p.problem.id for p in mix.held_out] == [
        row["problem_id"] for row in run.evals() if row["step"] == 0
    ]


def test_its_database_migrates_and_its_pages_open(tmp_path):
    shutil.copytree(FIRST / "runs", tmp_path / "runs")
    with closing(sqlite3.connect(tmp_path / "rollscope.sqlite3")) as database:
        database.executescript((FIRST / "database.sql").read_text())
    overview, rollouts, evaluation, settings = in_django(tmp_path, VISIT % PAGES)
    assert "First release" in overview
    assert list(RunDir(RUN).rollouts())[6]["question"].partition("<")[0] in rollouts
    assert evaluation.count("data-outcome") == 4
    assert "/data/lucky.jsonl" in settings


def test_a_checkpoint_without_checksums_resumes(tmp_path):
    run = RunDir(point_at_the_inputs(shutil.copytree(STORED / "format-1-interrupted", tmp_path / "run")))
    third = [row["text"] for row in run.rollouts() if row["step"] == 3]
    train(run.config, run.path)
    assert (run.finished, current_events(run.path, "ready")[-1].step) == (True, 2)
    assert [row["text"] for row in run.rollouts() if row["step"] == 3] == third != []


def test_its_unfinished_run_extends_and_so_does_a_finished_one_with_no_checkpoint(tmp_path):
    run = RunDir(point_at_the_inputs(shutil.copytree(STORED / "format-1-interrupted", tmp_path / "run")))
    for steps in (run.config.steps + 1, run.config.steps + 2):
        train(run.config.model_copy(update={"steps": steps}), run.path)
        assert (run.finished, [row["step"] for row in run.metrics()]) == (True, [*range(1, steps + 1)])
        free_last_checkpoint(run)  # as releases did
    assert [
        event.data["extension"]["fresh_optimizer"] for event in current_events(run.path, "ready")[-2:]
    ] == [False, True]


def test_a_teams_accounts_and_notes_open_and_its_paused_run_resumes(tmp_path):
    home = shutil.copytree(STORED / "format-1-team", tmp_path / "home")
    [run] = map(point_at_the_inputs, home.glob("runs/*"))
    before, after, steps, evaluation = in_django(home, RESUME, STORED / "inputs")
    assert (before["status"], before["step"], before["owner"]) == ("paused", 2, "member")
    assert (after["status"], after["verdict"]["n"], steps) == ("finished", 4, [1, 2, 3, 4])
    assert current_events(run, "ready")[-1].step == 2
    assert "A stored note" in evaluation
