"""What the home folder holds is closed to the machine's other users, whoever made the folder."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from rlcore.system.home import private_home
from tests.support.released import STORED, in_django
from tests.support.system import rollscope

USE = """
import json
from django.conf import settings
from django.core.management import call_command
from webapp.scheduler.queue import wake_a_worker
call_command("migrate", verbosity=0)
wake_a_worker()
print(json.dumps({path.name: path.stat().st_mode & 0o777 for path in settings.HOME.glob("[!.]*")}))
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    for variable in ("DATABASE_URL", "REDIS_URL"):
        monkeypatch.delenv(variable, raising=False)
    earlier = os.umask(0o022)
    (folder := tmp_path / "home").mkdir()
    yield folder
    os.umask(earlier)


def mode(path):
    return path.stat().st_mode & 0o777


def test_what_the_dashboard_makes_in_an_open_folder_is_private(home):
    modes = in_django(home, USE)
    databases = {"rollscope.sqlite3", "rollscope.sqlite3-wal", "rollscope.sqlite3-shm", "broker.sqlite3"}
    assert databases | {"secret-key", "runs", "datasets", "merged"} <= set(modes)
    assert set(modes.values()) == {0o600, 0o700}


def test_an_earlier_releases_home_is_closed_even_while_it_is_in_use(home):
    shutil.copytree(STORED / "format-1-team", home, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for name in ("datasets", "data", "plugins"):
        (home / name).mkdir()
    with closing(sqlite3.connect(home / "rollscope.sqlite3")) as database:
        database.execute("PRAGMA journal_mode=WAL")
        database.execute("SELECT * FROM auth_user").fetchall()
        assert mode(home / "rollscope.sqlite3-wal") == 0o644
        assert set(in_django(home, USE).values()) == {0o600, 0o700}


def test_a_command_keeps_a_dataset_private(home, tmp_path):
    (file := tmp_path / "a.csv").write_text("question,answer\nTwo?,2\n")
    assert rollscope("data", "convert", file, "--save", "a", ROLLSCOPE_HOME=str(home)).returncode == 0
    assert mode(home / "datasets") == 0o700


def test_what_others_are_meant_to_reach_stays_open(home, tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_HOME", str(home))
    for folder in (home / "vllm", home / "unrelated", tmp_path / "shared"):
        folder.mkdir()
    Path(home, "data").symlink_to(tmp_path / "shared")
    private_home()
    assert {mode(path) for path in (home, *home.iterdir())} == {0o755}
