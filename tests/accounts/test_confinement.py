"""A form or an API call reads only what is inside the folders that are open to its sender."""

import json
import shutil
import tomllib

import pytest

from rlcore.config import to_data, to_toml, validate
from rlcore.errors import ConfigError, UserError
from tests.support.form import URL, Controls, imported
from webapp.accounts.confinement import confine, confine_hub_ids
from webapp.runs.models import Run
from webapp.scheduler.models import Job

HUB = {"model": {"name": "team/model"}, "tasks": [{"source": "sum_digits"}]}
JUDGED = {"source": "open_questions"}
PLACES = {
    "model.name": lambda path: {"model": {"name": path}},
    "teacher.name": lambda path: {"kind": "distill", "teacher": {"name": path}},
    "tasks.0.source": lambda path: {"tasks": [{"source": path}]},
    "eval.sets.0.source": lambda path: {"eval": {"sets": [{"source": path}]}},
    "tasks.0.reward_model": lambda path: {
        "tasks": [JUDGED | {"verifier": "reward_model", "reward_model": path}]
    },
    "eval.sets.0.verifiers.0.model": lambda path: {
        "eval": {"sets": [JUDGED | {"verifiers": [{"name": "reward_model", "model": path}]}]}
    },
}


@pytest.fixture
def place(tmp_path, monkeypatch):
    """A folder that is open, beside one that is not."""
    for name in ("open", "open-not"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "rows.jsonl").write_text('{"question": "planted?", "answer": "1"}\n')
    monkeypatch.setenv("ROLLSCOPE_FOLDERS", str(tmp_path / "open"))
    return tmp_path


def refusals(user, key, path):
    try:
        confine(validate(HUB | PLACES[key](str(path))), user)
    except ConfigError as error:
        return {each.key: each.message for each in error.errors}
    return {}


@pytest.mark.parametrize("key", PLACES)
def test_every_path_of_a_config_stays_inside(key, place, person, monkeypatch):
    user = person("ann", "administrator").user
    (place / "open/link").symlink_to(place / "open-not")
    monkeypatch.chdir(place)
    assert refusals(user, key, place / "open/rows.jsonl") == refusals(user, key, "team/name") == {}
    for path in ("open-not/rows.jsonl", "open/../open-not/x.csv", "open/link/rows.jsonl", "open/.env"):
        assert "ROLLSCOPE_FOLDERS=" in refusals(user, key, place / path)[key]
    (place / "open-not/name").mkdir()
    assert list(refusals(user, key, "open-not/name")) == [key]  # spelled like a hub id


def test_a_models_links_and_an_adapters_base_stay_inside(place, person):
    user, folder = person("ann").user, place / "open/model"
    folder.mkdir()
    for base, is_refused in [("team/base", False), (place / "open/base", False), (place / "open-not", True)]:
        adapter = {"peft_type": "LORA", "base_model_name_or_path": str(base)}
        (folder / "adapter_config.json").write_text(json.dumps(adapter))
        assert bool(refusals(user, "model.name", folder)) == is_refused
    (folder / "adapter_config.json").unlink()
    (folder / "chat_template.jinja").symlink_to(place / "open-not/rows.jsonl")
    assert "is a link" in refusals(user, "model.name", folder)["model.name"]


def test_a_dashboard_of_one_person_reads_their_folders_but_never_its_own_keys(
    person, tmp_path, monkeypatch, settings
):
    owner, member, key = person("ann", "administrator").user, person("bob").user, "tasks.0.source"
    monkeypatch.setenv("HOME", "/home/ann")
    for path in ("/home/ann/data/rows.csv", tmp_path / "rows.csv", "rows.csv"):
        assert refusals(owner, key, path) == {}
        assert "ask an administrator to set ROLLSCOPE_FOLDERS=" in refusals(member, key, path)[key]
    assert refusals(owner, key, "/home/ann/.ssh/config")
    assert "set ROLLSCOPE_FOLDERS=/srv/sets where" in refusals(owner, key, "/srv/sets/rows.csv")[key]
    assert refusals(member, key, settings.HOME / "data/rows.csv") == {}

    settings.PUBLIC_URL = "https://rollscope.test"
    assert refusals(owner, key, "/home/ann/data/rows.csv")
    monkeypatch.setenv("ROLLSCOPE_FOLDERS", "/")
    (tmp_path / "same.txt").hardlink_to(settings.HOME / "secret-key")
    for path in (
        "secret-key",
        "test.sqlite3",
        "plugins/own.txt",
        tmp_path / "same.txt",
        "/proc/self/environ",
    ):
        if (path := settings.HOME / path).exists() or "sqlite" not in path.name:
            assert "never read" in refusals(owner, key, path)[key]


def test_runs_models_the_library_and_plugins_stay_open(place, person, indexed, trained, lucky):
    user = person("ann").user
    assert refusals(user, "model.name", indexed.path / "model") == {}
    assert refusals(user, "model.name", trained.path / "model")
    Run.objects.create(
        name="Imported", folder="x", config_toml=to_toml(lucky), external_path=str(trained.path)
    )
    assert refusals(user, "model.name", trained.path / "model") == {}
    for source in ("library:mine@1", "plugin:mine.rows"):
        assert refusals(user, "tasks.0.source", source) == {}
    assert "plugins folder" in refusals(user, "tasks.0.source", place / "open/own.py:rows")["tasks.0.source"]


def test_a_worker_refuses_a_hub_id_that_is_a_path_where_it_started(place, person, monkeypatch):
    user, stored = (
        person("ann").user,
        tomllib.loads(to_toml(validate(HUB | PLACES["tasks.0.source"]("team/rows")))),
    )
    confine_hub_ids(stored, user)
    (place / "team").mkdir()
    (place / "team/rows").touch()
    monkeypatch.chdir(place)
    with pytest.raises(UserError, match="outside the folders"):
        confine_hub_ids(stored, user)


def test_no_form_and_no_call_gets_past(place, person, lucky):
    ann, outside = person("ann"), str(place / "open-not/rows.jsonl")
    model = str(shutil.copytree(lucky.model.name, place / "open/model"))
    inside = {"model": {"name": model}, "tasks": [{"source": str(place / "open/rows.jsonl")}]}
    config = validate(inside | {"tasks": [{"source": outside}]})
    typed = Controls(imported(ann, to_toml(config))).values
    grid = Controls(imported(ann, to_toml(validate(inside)))).values
    grid |= {"vary.0.key": "model.name", "vary.0.values": f"{model}, {lucky.model.name}"}
    responses = [
        *(ann.post(URL + page, typed) for page in ("preview/", "sample/")),
        *(ann.post(URL, each | {"action": "force"}) for each in (typed, grid)),
        ann.post("/evaluations/new/", {"model": model, "source": "file", "path": outside, "action": "force"}),
        ann.post("/verifiers/", {"verifier": "reward_model", "typed": lucky.model.name, "response": "7"}),
        ann.post("/api/check", {"config": to_data(config)}, "application/json"),
        ann.post("/api/runs", {"toml": to_toml(config), "force": True}, "application/json"),
    ]
    assert ["outside the folders" in response.text for response in responses] == [True] * len(responses)
    assert not any("planted" in response.text for response in responses)
    assert not Run.objects.exists()
    assert not Job.objects.exists()
