import json
import re
import shutil
import threading

import pytest
from django.contrib.auth.models import User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from django.utils import timezone

from rlcore.config import to_data, to_toml
from rlcore.datasets.importing import run_import
from rlcore.rundir import RunDir
from tests.support.system import free_port
from webapp.accounts.roles import flags_of
from webapp.accounts.tokens import make_token
from webapp.api.records import Answer, Rollout
from webapp.runs.models import Run, Worker
from webapp.scheduler.models import Job
from webapp.scheduler.queue import enqueue
from workers.claims import claim_next
from workers.gpus import MachineMonitor
from workers.supervisor import supervise


class Caller(Client):
    def __init__(self, name, role):
        self.user = User.objects.create(username=name, **flags_of(role))
        token = make_token(self.user, "tests")
        super().__init__(enforce_csrf_checks=True, headers={"Authorization": f"Bearer {token}"})

    def send(self, path, method="POST", **body):
        return self.generic(method, path, json.dumps(body), "application/json")

    def all(self, path):
        """Every page's items."""
        page = self.get(path).json()
        return page["items"] + (self.all(page["next"]) if page["next"] else [])


@pytest.fixture
def ann(db):
    return Caller("ann", "member")


@pytest.fixture
def admin(db):
    return Caller("root", "administrator")


def refused(response, status, code):
    """The error's cause and fix, once its shape is checked."""
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (status, code), error
    assert set(error) == {"code", "message", "fix", "findings"}
    assert error["message"]
    assert error["fix"]
    return f"{error['message']} {error['fix']}"


def index(directory):
    run = enqueue("Another", directory.config, None)
    shutil.copytree(directory.path, run.path)
    supervise(claim_next("test"), threading.Event())
    return run


def same(items, exported, shape):
    """Equal in every field that both have."""
    exported = list(exported)
    names = set(shape.model_fields) & set(exported[0])
    assert names >= {"step", "problem_id", "question", "reference", "text", "correct", "formatted"}
    assert [{n: item[n] for n in names} for item in items] == [{n: row[n] for n in names} for row in exported]


def test_results_are_the_exports_page_by_page(ann, indexed, trained):
    path = f"/api/runs/{indexed.pk}"
    assert ann.all(f"{path}/metrics?limit=3") == list(trained.metrics())
    assert [each["step"] for each in ann.all(f"{path}/metrics?from=4&to=6&limit=2")] == [4, 5, 6]
    same(ann.all(f"{path}/rollouts?tokens=true&limit=70"), trained.rollouts(), Rollout)
    same(ann.all(f"{path}/evals?limit=70"), trained.evals(), Answer)
    assert ann.all(f"{path}/alerts") == list(trained.alerts())
    assert ann.get(f"{path}/verdict").json() == trained.verdict()
    assert [(each["step"], each["set"]) for each in ann.all(f"{path}/evaluations")] == [
        (0, None),
        (5, None),
        (10, None),
    ]
    run = ann.get(path).json()
    assert (run["status"], run["step"], run["verdict"]) == ("finished", 10, trained.verdict())
    assert run["config"] == to_data(trained.config)


def test_filters_pick_what_a_scan_of_the_export_picks(ann, indexed, trained):
    path, rollouts = f"/api/runs/{indexed.pk}", list(trained.rollouts())
    for query, keep in {
        "outcome=wrong&from=2&to=3": lambda row: row["correct"] is False and row["step"] in (2, 3),
        "q=%22answer+3%22&max_reward=0.5": lambda row: (
            re.search(r"\bAnswer\W+3\b", row["text"]) and row["reward"] <= 0.5
        ),
    }.items():
        found = ann.all(f"{path}/rollouts?{query}&limit=7")
        places = [
            [(r["step"], r["group"], r["sample"]) for r in rows] for rows in (found, filter(keep, rollouts))
        ]
        assert places[0] == places[1] != []
        assert found[0]["token_ids"] is None
    right = ann.get(f"{path}/evals?outcome=right&from=10&limit=1").json()
    assert right["count"] == round(trained.verdict()["after"] * 50)


def test_verdicts_of_sets_other_steps_and_other_runs(ann, indexed, rival):
    path = f"/api/runs/{index(rival).pk}"
    last = list(rival.sets())[-1]
    assert ann.get(f"{path}/verdict", {"set": last["set"]}).json() == last["verdict"] | {
        "step": 6,
        "final": True,
    }
    assert ann.get(f"{path}/verdict?after=2").json()["final"] is False
    across = ann.get(f"{path}/verdict?against={indexed.pk}").json()
    assert (across["before"], across["after"]) == (
        RunDir(indexed.path).verdict()["after"],
        rival.verdict()["after"],
    )
    assert "0, 2, 4, 6" in refused(ann.get(f"{path}/verdict?after=3"), 404, "not_found")
    assert {each["set"] for each in ann.all(f"{path}/evals?set=")} == {None}


def test_a_reward_model_has_the_same_operations(ann, ranker):
    path = f"/api/runs/{index(ranker).pk}"
    assert ann.all(f"{path}/metrics") == list(ranker.metrics())
    assert ann.get(f"{path}/verdict").json() == ranker.verdict()
    same(ann.all(f"{path}/evals"), ranker.evals(), Answer)
    assert ann.all(f"{path}/rollouts") == []


def test_launch_pause_resume_edit_and_stop(admin, lucky):
    launched = admin.send("/api/runs", toml=to_toml(lucky), overrides=["seed=3"], name=" My\nrun ")
    run = launched.json()
    assert (launched.status_code, run["name"], run["owner"], run["status"]) == (
        201,
        "My run",
        "root",
        "queued",
    )
    assert Run.objects.get().config == lucky.model_copy(update={"seed": 3})
    again = admin.send("/api/runs", config=run["config"]).json()
    assert (again["config"], again["position"]) == (run["config"], 2)

    path = f"/api/runs/{run['id']}"
    assert "no evaluation" in refused(admin.get(f"{path}/verdict"), 404, "not_found")
    assert admin.generic("POST", f"{path}/pause").json()["status"] == "paused"
    assert "cannot change" in refused(
        admin.send(f"{path}/resume", overrides=["seed=1"]), 422, "invalid_config"
    )
    resumed = admin.send(f"{path}/resume", overrides=["optimizer.micro_batch_tokens=64"]).json()
    assert (resumed["status"], resumed["config"]["optimizer"]["micro_batch_tokens"]) == ("queued", 64)
    assert [admin.generic("POST", f"{path}/stop").json()["status"] for _ in range(2)] == ["stopped"] * 2
    assert "nothing to pause" in refused(admin.send(f"{path}/pause"), 409, "conflict")
    assert admin.generic("POST", f"{path}/resume").json()["status"] == "queued"

    admin.send(path, "PATCH", tags=["a b", "c"], notes="Why")
    edited = admin.send(path, "PATCH", archived=True).json()
    assert [edited[key] for key in ("name", "tags", "notes", "archived")] == [
        "My run",
        ["a b", "c"],
        "Why",
        True,
    ]
    assert "needs a name" in refused(admin.send(path, "PATCH", name=" "), 422, "invalid_request")


def test_force_does_not_override_what_is_fatal(admin, lucky):
    overrides = [f"tasks.0.source={lucky.tasks[0].source}.gone.csv"]
    response = admin.send("/api/runs", config=to_data(lucky), overrides=overrides, force=True)
    assert "tasks.0.source" in refused(response, 422, "cannot_start")
    assert not Run.objects.exists()


@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        ({}, "invalid_request", "exactly one of"),
        ({"config": "steps = 1"}, "invalid_request", "as toml"),
        ({"recipe": "quickstart", "forse": True}, "invalid_request", "forse"),
        ({"recipe": "quickstrat"}, "invalid_config", "Did you mean quickstart?"),
        ({"recipe": "pyproject.toml"}, "invalid_config", "no recipe named"),
        ({"toml": "steps ="}, "invalid_config", "not valid TOML"),
        (
            {"recipe": "quickstart", "overrides": ["sampling.temprature=1"]},
            "invalid_config",
            "sampling.temperature",
        ),
        (
            {"recipe": "quickstart", "overrides": ["tasks.0.verifier=mine.py:f"]},
            "invalid_config",
            "plugins folder",
        ),
        ({"config": {"model": {"name": "a/\ud800\0"}, "tasks": 3}}, "invalid_config", "tasks"),
    ],
)
def test_a_bad_launch_names_cause_and_fix(ann, body, code, said):
    assert said in refused(ann.send("/api/runs", **body), 422, code)


def test_a_member_cannot_name_a_file_of_the_server(ann, lucky):
    assert "outside the folders" in refused(
        ann.send("/api/runs", config=to_data(lucky)), 422, "invalid_config"
    )
    findings = ann.send("/api/check", toml=to_toml(lucky)).json()["findings"]
    assert {each["key"] for each in findings} == {"model.name", "tasks.0.source"}


def test_every_mistake_has_the_one_shape(ann, indexed):
    path = f"/api/runs/{indexed.pk}"
    refused(ann.get(f"/api/runs/{10**30}"), 404, "not_found")
    assert "slash" in refused(ann.get("/api/runs/"), 404, "not_found")
    assert "GET" in refused(ann.delete(path), 405, "method_not_allowed")
    for body in ("{", "[" * 100_000, b"\xff"):
        refused(ann.generic("POST", "/api/runs", body, "application/json"), 400, "bad_request")
    refused(ann.send("/api/runs", toml="#" * 3_000_000), 413, "too_large")
    assert "Did you mean outcome?" in refused(
        ann.get(f"{path}/rollouts?outcom=right"), 422, "invalid_request"
    )
    for query in ("limit=0", "task=%00", "min_reward=nan", "q=%2B", f"cursor={2**63}", "from=x"):
        assert query.partition("=")[0] in refused(ann.get(f"{path}/rollouts?{query}"), 422, "invalid_request")
    assert "Did you mean running?" in refused(ann.get("/api/runs?status=runing"), 422, "invalid_request")
    shutil.rmtree(indexed.path)
    refused(ann.get(f"{path}/rollouts?tokens=true"), 409, "conflict")


def test_the_list_filters_and_repeats_no_run_when_one_is_added(ann, lucky):
    runs = [
        enqueue(f"Run {n}", lucky, ann.user if n % 2 else None, tags=["x"] * (n < 2)).pk for n in range(5)
    ]
    first = ann.get("/api/runs?limit=2").json()
    enqueue("Late", lucky, None, archived=True)
    enqueue("Later", lucky, None, status="failed")
    assert [run["id"] for run in first["items"] + ann.all(first["next"])] == runs[::-1]
    for query, names in {
        "owner=ann": ["Run 3", "Run 1"],
        "tag=x": ["Run 1", "Run 0"],
        "status=failed": ["Later"],
        "q=late&archived=all": ["Later", "Late"],
    }.items():
        assert [run["name"] for run in ann.all(f"/api/runs?{query}")] == names


def test_tokens_sessions_and_roles(ann, lucky):
    stop = f"/api/runs/{enqueue('Hers', lucky, ann.user).pk}/stop"
    assert ann.get("/api/me").json() == {"username": "ann", "role": "member"}
    assert "Bearer" in refused(Client(enforce_csrf_checks=True).post(stop), 401, "unauthenticated")
    assert "belongs to ann" in refused(Caller("bob", "member").send(stop), 403, "forbidden")
    viewer = Caller("vic", "viewer")
    refused(viewer.send("/api/runs"), 403, "forbidden")
    assert viewer.get("/api/runs").json()["count"] == 1

    browser = Client(enforce_csrf_checks=True)
    browser.force_login(ann.user)
    refused(browser.post(stop, headers={"Authorization": "Bearer wrong"}), 401, "unauthenticated")
    assert "CSRF" in refused(browser.post(stop), 403, "forbidden")
    assert Run.objects.get().status == "queued"
    csrf = str(browser.get("/api/docs").context["csrf_token"])
    assert browser.post(stop, headers={"X-CSRFToken": csrf}).json()["status"] == "stopped"


def test_upload_import_and_rows(ann, monkeypatch, tmp_path):
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path))

    def upload(caller, **fields):
        file = SimpleUploadedFile("My sums.csv", b"left,right,note\n1+6,007,a\n2+2,4,b\n,5,c\n")
        return caller.post("/api/datasets", {"file": file, **fields})

    def imported(response):
        assert (response.status_code, response.json()["unattended"]) == (202, True)
        jobs = Job.objects.filter(pk=response.json()["id"])
        jobs.update(status="finished", result=run_import(jobs.get().request, lambda *_: None))
        return ann.get(f"/api/imports/{response.json()['id']}").json()

    unclear = imported(upload(ann))
    assert (unclear["status"], unclear["columns"]) == ("failed", ["left", "right", "note"])
    dataset = imported(upload(ann, prompt_column="left", reference_column="right"))["dataset"]
    assert (dataset["source"], dataset["rows"], dataset["skipped"]) == ("library:my-sums@1", 2, 1)
    assert ann.all("/api/datasets") == [dataset] == [ann.get("/api/datasets/my-sums@1").json()]
    assert ann.all("/api/datasets/my-sums/rows?limit=1") == [
        {"messages": [{"role": "user", "content": question}], "reference": answer, "extra": {"note": note}}
        for question, answer, note in [("1+6", "007", "a"), ("2+2", "4", "b")]
    ]
    assert "Did you mean my-sums?" in refused(ann.get("/api/datasets/my-sum"), 404, "not_found")
    assert "belongs to ann" in refused(upload(Caller("bob", "member")), 403, "forbidden")
    refused(ann.post("/api/datasets", {"hub_id": str(tmp_path)}), 422, "invalid_request")
    refused(ann.post("/api/datasets", {"name": "x"}), 422, "invalid_request")


def test_health_workers_and_recipes(ann, client, settings):
    parts = {"status": "degraded", "database": True, "broker": True, "workers": False}
    assert client.get("/health/").json() == parts
    (monitor := MachineMonitor()).read()
    Worker.objects.create(name="one", seen_at=timezone.now(), **monitor.report())
    assert client.get("/health/").json() == parts | {"status": "ok", "workers": True}
    assert [(each["name"], each["alive"]) for each in ann.all("/api/workers")] == [("one", True)]
    assert "[model]" in ann.all("/api/recipes?limit=2")[0]["toml"]
    settings.REDIS_URL = f"redis://127.0.0.1:{free_port()}"
    down = client.get("/health/")
    assert (down.status_code, down.json()) == (200, parts | {"broker": False, "workers": True})


def test_the_description_is_whole_and_its_page_local(db, client):
    described = client.get("/api/openapi.json")
    models = described.json()["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', described.text)) <= set(models)
    assert "temperature" in models["SamplingConfig"]["properties"]
    assert "//" not in client.get("/api/", follow=True).text
