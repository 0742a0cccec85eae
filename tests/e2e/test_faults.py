"""The short form of benchmarks/faults.py: one fault of each kind."""

from importlib import import_module
from pathlib import Path

import pytest

from tests.support.system import require


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_runs_end_as_if_undisturbed(vary, monkeypatch):
    require("Redis", "redis-server")
    require("PostgreSQL", *map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), "initdb")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    config = vary(steps=120, optimizer={"learning_rate": 3e-5}, eval={"every": 25}, checkpoint={"every": 10})
    assert import_module("faults").trial(config, faults=10, runs=2, seed=0) == []
