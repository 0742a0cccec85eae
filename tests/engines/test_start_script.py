"""`scripts/start` beside an NVIDIA GPU. Stand-ins for pip and nvidia-smi keep it off the network."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(sys.platform != "linux", reason="vLLM is installed on Linux only")
@pytest.mark.parametrize(("gpu", "installs"), [(True, True), (True, False), (False, True)])
def test_vllm_is_installed_once_and_its_failure_stops_nothing(gpu, installs, tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for file in (*ROOT.glob("requirements*.txt"), ROOT / "pyproject.toml"):
        shutil.copy(file, tmp_path)
    (programs := tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/.checkout").write_text(f"{tmp_path.resolve()}\n")
    for name, body in {
        "python": f'case "$*" in *requirements-vllm.txt) echo >>tries; exit {int(not installs)};; esac',
        "nvidia-smi": f"exit {int(not gpu)}",
        "rollscope": 'echo "$@"',
    }.items():
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)
    (tmp_path / "tries").touch()

    environment = {**os.environ, "PATH": f"{programs}:{os.environ['PATH']}"}
    for _ in range(2):
        started = subprocess.run(
            [tmp_path / "scripts/start"], env=environment, capture_output=True, text=True
        )
        assert started.stdout == "serve\n"
        assert ("will use the native engine" in started.stderr) == (not installs)
    assert (tmp_path / "tries").read_text() == "\n" * gpu
