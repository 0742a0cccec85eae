"""The pages of a run whose rows and rewards were Python objects, and how the dashboard comes to follow it."""

import re
import threading

import pytest
from filelock import FileLock

from rlcore import RunDir, train
from rlcore.config import to_data
from rlcore.jobs.ask import run_ask
from rlcore.system.dashboard import LOCK, live_page
from tests.support.form import Controls, submit
from tests.support.runs import interrupt_at
from tests.support.system import wait_for
from webapp.pages.run.downsampling import Window
from webapp.pages.run.series import chart_data
from webapp.runs.models import Run
from workers.following import Requests
from workers.importing import adopt, catch_up


def tagged(completions, log_metric, **kwargs):
    log_metric("<b>batch</b>", len(completions))
    return [float("[ANSWER]" in text) for text in completions]


@pytest.fixture(scope="module")
def stopped(lucky, tmp_path_factory):
    rows = [{"question": f"Name lucky number {n}!", "answer": "7"} for n in range(30)]
    task = {"source": rows, "verifiers": ["math", tagged], "examples": 0}
    config = to_data(lucky) | {"tasks": [task], "eval": {"problems": 4}, "checkpoint": {"every": 1}}
    out = tmp_path_factory.mktemp("from-python")
    with pytest.raises(KeyboardInterrupt):
        train(config, out, on_event=interrupt_at("checkpoint", 2), quiet=True)
    return RunDir(out)


@pytest.fixture
def run(db, stopped):
    catch_up(run := adopt(stopped.path, "From Python"), following=False)
    return Run.objects.get(pk=run.pk)


def test_its_pages_say_that_it_is_resumed_from_python(owner, run):
    page = owner.get(f"/runs/{run.pk}/settings/").text
    assert "Resume it from Python" in page
    assert "tagged (from Python)" in page
    assert 'id="resume-button"' not in page
    assert "given from Python" in owner.post(f"/api/runs/{run.pk}/resume", {}, "application/json").text


def test_what_it_logs_is_charted_and_exported(owner, run, stopped):
    assert "<h3>&lt;b&gt;batch&lt;/b&gt;</h3>" in owner.get(f"/runs/{run.pk}/").text
    [curve] = chart_data(run, Window())["curves"]["logged-0"]
    assert (curve["x"], curve["y"]) == ([1, 2], [24, 24])
    assert "&lt;b&gt;batch&lt;/b&gt;" in stopped._repr_html_()


@pytest.mark.parametrize("link", ["fork", "clone"])
def test_a_fork_asks_for_a_plugin_in_place_of_the_function(owner, run, link):
    key, page = "tasks.0.verifiers.1.name", owner.get(f"/runs/new/?{link}={run.pk}")
    assert Controls(page).invalid == [key]
    assert "choose that plugin in its place" in submit(owner, page, "start").text
    assert Run.objects.count() == 1
    assert run.config.tasks[0].source in submit(owner, page, "export", {key: "plugin:mine.tagged"}).text


def test_the_api_starts_no_python_object(owner, run):
    answer = owner.post("/api/runs", {"config": to_data(run.config)}, "application/json")
    assert "choose that plugin in its place" in answer.text
    assert Run.objects.count() == 1


def test_an_evaluation_asks_for_a_verifier(owner, run):
    page = owner.post(f"/evaluations/new/?run={run.pk}", {"step": "0", "action": "start"})
    assert "choose that plugin" in page.context["form"].errors["verifier"][0]
    given = {"step": "0", "verifier": "exact", "source": "sum_digits"}
    assert type(page.context["form"])(run, given, {}).config(page.context["user"]).python_objects == {}


def test_a_question_is_asked_as_the_run_asked_without_the_function(stopped):
    config = to_data(stopped.config)
    config["tasks"][0]["verifiers"][1]["name"] = "python:tagged@0123456789abcdef"
    step, folder = max(stopped.snapshots().items())
    request = {"config": config, "folder": str(folder), "step": step, "task": 0, "question": "Which?"}
    asked = run_ask(request | {"max_tokens": 2, "temperature": 0, "seed": 0}, lambda *_: None)
    row = next(stopped.rollouts())
    assert asked["prompt"] == row["prompt"].replace(row["question"], "Which?")


def test_a_dashboard_answers_with_the_page_and_none_answers_nothing(db, stopped, tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path))
    assert live_page(stopped.path) is None
    requests, links = Requests("http://here"), []
    assert live_page(stopped.path) is None  # it has been stopped
    with FileLock(requests.folder / LOCK):
        asking = threading.Thread(target=lambda: links.append(live_page(stopped.path)))
        asking.start()
        wait_for(lambda: any(requests.folder.glob("*.run")))
        requests.look()
        asking.join()
    run = Run.objects.get(pk=re.fullmatch(r"http://here/runs/(\d+)/", links[0])[1])
    assert (run.path, run.status, run.step) == (stopped.path, "stopped", 2)
    assert list(requests.folder.glob("[!.]*")) == []
