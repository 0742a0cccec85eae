"""`rollscope doctor`, on this machine and on broken ones."""

import json
import os
from functools import partial

import pytest
import torch

from rlcore.doctor import host
from rlcore.doctor.checks import guarded
from rlcore.doctor.engines import check_engine
from rlcore.system.gpus import read_gpus
from tests.engines.rigs import LOOPBACK, require_vllm
from tests.support import nvidia
from tests.support.system import rollscope

KEY = "sesame-4f1c-9a7b"
CRASHING_VLLM = """import os, resource
print("starting with", os.environ["SOME_API_KEY"])
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
os.abort()
"""


def by_name(report):
    return {check["name"]: check for check in json.loads(report.stdout)["checks"]}


@pytest.mark.slow
def test_a_hard_crash_in_one_engine_loses_no_other_check_and_shows_no_secret(tmp_path, monkeypatch):
    (tmp_path / "vllm.py").write_text(CRASHING_VLLM)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{os.environ.get('PYTHONPATH', '')}")
    monkeypatch.setenv("SOME_API_KEY", KEY)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path / "home"))
    report = rollscope("doctor", "--json")
    checks = by_name(report)
    assert (report.returncode, checks["native engine"]["status"]) == (0, "ok")
    assert min(checks["native engine, speed"]["facts"].values()) > 0
    assert checks["vLLM"]["status"] == "warning"  # without a GPU, a default run does not take it
    assert 'signal 6 (Aborted), at "Starting vLLM"' in checks["vLLM"]["message"]
    assert 'vllm.py", line 4' in checks["vLLM"]["detail"]
    assert KEY not in report.stdout + report.stderr
    assert not (tmp_path / "home").exists()


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="PyTorch has a GPU that works")
def test_a_gpu_that_cannot_be_used_fails_it(tmp_path, monkeypatch):
    smi = nvidia.install(tmp_path, monkeypatch)
    smi.has(0)
    smi.has_driver("470.82", "11.4")
    report = rollscope("doctor")
    assert (report.returncode, "checks failed" in report.stderr) == (1, True)
    assert "failed   driver: " in report.stdout
    assert f"ok       GPU 0: {nvidia.H100}" in report.stdout
    assert "native engine: model.device: " in report.stdout


@pytest.mark.vllm
def test_it_trains_with_vllm(monkeypatch):
    require_vllm()
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    run, *_, speed = check_engine("vllm", next(iter(read_gpus().gpus), None))
    assert (run.status, speed.name) == ("ok", "vLLM, speed"), run


def test_a_trial_that_does_not_end_is_ended():
    [check] = check_engine("native", None, patience=0)
    assert (check.status, "was ended after 0 s, before it began" in check.message) == ("failed", True)


def test_a_home_that_cannot_be_written_fails(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path / "file" / "home"))
    home, _ = host.check_folders()
    assert (home.status, "Set ROLLSCOPE_HOME" in home.message) == ("failed", True)


def test_a_check_that_raises_is_reported_without_secrets_or_the_users_name(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", KEY)
    monkeypatch.setenv("HOME", str(tmp_path))
    [check] = guarded("reading", partial(open, tmp_path / KEY))
    assert (check.status, "'~/[hidden]'" in check.message, "'~/[hidden]'" in check.detail) == (
        "failed",
        True,
        True,
    )
