"""How tools, environments and agents are named: as plugins, as files, and as the objects themselves."""

import asyncio
import hashlib

import pytest

import rlcore
from rlcore.config import load_config
from rlcore.config.objects import config_of
from rlcore.errors import UserError
from rlcore.kinds.card import without_folders
from rlcore.plugins import available, module_hashes, source_hash
from rlcore.plugins.names import locate
from rlcore.types import Episode, Problem, Submission
from rlcore.verifiers.function import FunctionVerifier
from tests.support.cells import cell
from tests.support.episodes import call, save_speaker
from tests.support.hosted import episode, started

LAB = '''
import functools
from elsewhere import Base

def lookup(city: str) -> int:
    """Finds a population."""
def today() -> str:
    """The date."""
def rows(count: int = 2) -> list[dict]:
    """Sums."""
def run_shell(command): """A helper."""
def undocumented(command: str): ...

class Vault:
    """A safe."""
    def reset(self, code, **row): return row.get("hint")
class Harder(Vault): ...
class Mixed(Base, Vault): ...
class Open:
    def reset(self, **row): self.row = row
class Helper: ...
def make(): return Vault()
small = functools.partial(Vault)

async def solve(row, base_url, api_key, **more): ...
'''


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path))
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins/lab.py").write_text(LAB)
    return tmp_path / "plugins/lab.py"


def test_plugins_are_listed_by_kind_and_serve_only_as_that(lab):
    listed = {each.name.removeprefix("plugin:lab."): each for each in available()}
    environments = dict.fromkeys(["Vault", "Harder", "Mixed", "Open", "make", "small"], "environment")
    others = {"lookup": "tool", "today": "tool", "rows": "task", "solve": "agent"}
    assert {name: each.kind for name, each in listed.items()} == environments | others
    assert listed["Vault"].summary == "A safe."
    for name, kind in [
        ("run_shell", "tool"),
        ("undocumented", "tool"),
        ("Helper", "environment"),
        ("rows", "agent"),
    ]:
        with pytest.raises(UserError, match=f"is not listed as an? {kind}"):
            locate(f"plugin:lab.{name}", kind)
    assert source_hash("plugin:lab.Vault") == hashlib.sha256(LAB.encode()).hexdigest()
    (lab.parent / "elsewhere.py").write_text("class Base: ...")
    assert list(module_hashes("plugin:lab.Vault")) == ["elsewhere.py"]


def test_an_installed_environment_is_played(tmp_path, monkeypatch):
    (tmp_path / "lab-1.dist-info").mkdir()
    (tmp_path / "lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1")
    (tmp_path / "lab-1.dist-info/entry_points.txt").write_text("[rollscope.environments]\nsafe = safes:Safe")
    (tmp_path / "safes.py").write_text("class Safe:\n    def reset(self, code): return code")
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.syspath_prepend(tmp_path)

    async def play():
        async with started(environment="plugin:safe") as provider, episode(provider) as env:
            return await env.reset({"code": "12"})

    assert [(each.name, each.kind) for each in available()] == [("plugin:safe", "environment")]
    assert asyncio.run(play()) == "12"


def test_files_are_found_beside_the_config_and_shared_without_their_folders(lab):
    (lab.parent / "run.toml").write_text("""
        model.name = "owner/model"
        [[tasks]]
        source = "sum_digits"
        tools = ["calculator", "lab.py:lookup", "http://127.0.0.1:1/mcp"]
        environment = "lab.py:Vault"
        [[tasks]]
        source = "sum_digits"
        tools = "lab.py:today"
        [[tasks]]
        source = "sum_digits"
        agent = "lab.py:solve"
    """)
    config = load_config(lab.parent / "run.toml")
    names = [name for task in config.tasks for name in task.episode_parts.values() if ".py" in name]
    assert names == [f"{lab}:{name}" for name in ("lookup", "Vault", "today", "solve")]
    shared = without_folders(config)["tasks"][0]
    assert shared["tools"] == ["calculator", "lab.py:lookup", "server:NAME"]
    assert shared["environment"] == "lab.py:Vault"


NOTEBOOK = '''
from __future__ import annotations
from typing import Literal
NOTES, PRIZE = [], 2

def note(text: Literal["a", "b"]):
    """Remember it."""
    NOTES.append(text)

class Desk:
    def reset(self, code, **row):
        self.code = code
    def read(self) -> str:
        """Read the notes."""
        self.notes = list(NOTES)
        return self.notes
    @property
    def worth(self):
        return PRIZE * len(self.notes)

def reward(environments, **kwargs):
    return [each.worth * isinstance(each, Desk) for each in environments]
'''


def config_with(**settings):
    return config_of(
        {"model": {"name": "owner/model"}, "tasks": [{"source": "sum_digits", **settings}]}, None
    )


def notebook_config(source=NOTEBOOK):
    names = cell(source)
    return config_with(
        tools=["calculator", names["note"]], environment=names["Desk"], verifier=names["reward"]
    )


def test_a_notebooks_objects_are_played_and_still_share_their_variables():
    config = notebook_config()
    [task] = config.tasks
    assert list(config.python_objects) == ["tasks.0.verifier", "tasks.0.tools.1", "tasks.0.environment"]

    async def play():
        async with (
            started(task.tools[1:], task.environment, keeps_copy=True) as provider,
            episode(provider, {"code": 1}) as env,
        ):
            note = provider.offer.tools[0]["function"]
            assert (note["description"], note["parameters"]["properties"]["text"]["enum"]) == (
                "Remember it.",
                ["a", "b"],
            )
            await env.call("note", {"text": "a"})
            assert (await env.call("read", {})).text == "['a']"
            return await env.outcome()

    played = Episode((), (), "finished", pickled=asyncio.run(play()).pickled)
    verifier = FunctionVerifier(task.verifier)
    try:
        assert verifier.score([Submission(Problem("?", ""), "", episode=played)])[0].value == 2
    finally:
        verifier.close()


@pytest.mark.slow
def test_a_run_of_objects_goes_on_only_with_the_same_code_and_descriptions(tmp_path):
    model = save_speaker(tmp_path / "model", {call("note", text="a"): 1, call("read"): 1, "Done.": 1})

    def train(source, steps):
        names = cell(source + "Desk.notes = ()")
        task = {"tools": [names["note"]], "environment": names["Desk"], "verifier": names["reward"]}
        rows = [{"prompt": f"Desk {n}.", "code": n} for n in range(8)]
        config = {
            "steps": steps,
            "model": {"name": model},
            "tasks": [{"source": rows, "max_turns": 3, **task}],
            "sampling": {"prompts_per_step": 2, "group_size": 6, "max_tokens": 1500},
            "eval": {"problems": 0},
        }
        return rlcore.train(config, tmp_path / "run", quiet=True)

    train(NOTEBOOK, 1)
    for old, new, changed in [
        ("Remember it.", "Keep it.", r"the tool note \(tasks.0.tools.0\) has changed"),
        ("Read the notes.", "Read.", r"the environment Desk \(tasks.0.environment\) has changed"),
        ("[], 2", "[], 3", r"environment\) has changed, since PRIZE"),
    ]:
        with pytest.raises(UserError, match=changed):
            train(NOTEBOOK.replace(old, new), 2)
    rollouts = list(train("# again\n" + NOTEBOOK, 2).rollouts())
    assert {row["step"] for row in rollouts} == {1, 2}
    for row in rollouts:
        read = [turn["content"] for turn in row["conversation"] if turn.get("name") == "read"]
        assert row["reward"] == 2 * "".join(read[-1:]).count("a")
    assert any(row["reward"] for row in rollouts)


def test_an_object_that_cannot_serve_is_refused_by_its_key():
    names = cell(NOTEBOOK + "import socket\nLINE = socket.socket()\ndef ask(): return LINE")
    with names["LINE"]:
        for settings, message in [
            ({"tools": names["Desk"]}, "tasks.0.tools.0: Desk is a class"),
            (
                {"tools": [names["note"], names["ask"]]},
                "tasks.0.tools.1: ask uses LINE, which cannot be sent",
            ),
            (
                {"environment": names["Desk"]()},
                "tasks.0.environment: This is an instance. Give the class Desk",
            ),
            ({"environment": {"a": names["Desk"]}}, "a task of its own"),
            ({"agent": 1.0}, "tasks.0.agent: This is float, which cannot be called"),
        ]:
            with pytest.raises(UserError, match=message):
                config_with(**settings)
