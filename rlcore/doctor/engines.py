"""Tries each engine in a real run, and reports what that run recorded."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlcore.config import RunConfig, to_toml, validate
from rlcore.doctor.checks import Check, Status
from rlcore.engines.choice import choose_engine
from rlcore.rundir import current_events
from rlcore.rundir.ending import Ending
from rlcore.system.children import end_child, explain_death, start_child
from rlcore.system.gpus import Gpu
from rlcore.units import duration

PATIENCE_SECONDS = 600.0  # vLLM's first start compiles for minutes
NAMES = {"native": "native engine", "vllm": "vLLM"}
_STEPS = 3  # the first also pays for warming up
_VLLM_BYTES = 4 * 1024**3  # it would take the whole GPU, on which a run may be training


def check_engine(kind: str, gpu: Gpu | None, patience: float = PATIENCE_SECONDS) -> Iterator[Check]:
    """Train for a few steps with that `engine.kind`, and check the run, its fast paths and its speed."""
    name = NAMES[kind]
    if kind == "vllm" and not find_spec("vllm"):
        yield Check(name, "off", "It is not installed, and runs take the native engine.")
        return
    with tempfile.TemporaryDirectory(prefix="rollscope-doctor-") as scratch:
        folder, started = Path(scratch), time.monotonic()
        code = _run_trial(_config(folder, kind, gpu), folder, patience)
        seconds = time.monotonic() - started
        events: dict[str, list[Any]] = {each: [] for each in ("progress", "notice", "ready", "step", "end")}
        for event in current_events(folder / "run", *events):
            events[event.kind].append(event.data)
        log = (folder / "log").read_text(errors="replace")
    ready = events["ready"][-1] if events["ready"] else {}
    facts = {key: ready[key] for key in ("device", "gpu", "dtype", "threads", "probe") if key in ready}
    facts["seconds"] = seconds
    if code != 0:
        default = choose_engine(_config(folder, "auto", gpu), on_gpu=bool(gpu)).name
        message, detail = _failure(code, events, log, patience)
        if kind == default == "vllm":
            message += ' Runs take vLLM here unless they set engine.kind = "native".'
        status: Status = "failed" if kind == default else "warning"
        yield Check(name, status, message, facts, detail)
    elif not all(step["updates"] for step in events["step"]):
        message = "A step made no update, as its gradient was not finite. Please report this."
        yield Check(name, "failed", message, facts, log)
    else:
        message = (
            f"Trained {_STEPS} steps on {ready['gpu'] or ready['device']} in {ready['dtype']}, in "
            f"{duration(seconds)}. Its log-probs differ from the trainer's by {ready['probe']['gap']:.1g}."
        )
        yield Check(name, "ok", " ".join([message, *(each["message"] for each in events["notice"])]), facts)
    for path, why_not in ready.get("fast_paths", {}).items():
        yield Check(f"{name}, {path}", "off" if why_not else "ok", why_not or "It is taken.")
    if steps := events["step"][1:]:
        yield _speed(name, steps)


def _config(folder: Path, kind: str, gpu: Gpu | None) -> RunConfig:
    reward = f"{Path(__file__).with_name('reward.py')}:arbitrary"
    task = {"source": str(folder / "prompts.jsonl"), "template": "plain", "examples": 0, "verifier": reward}
    engine: dict[str, Any] = {"kind": kind}
    if kind == "vllm" and gpu and gpu.memory and gpu.memory > 2 * _VLLM_BYTES:
        engine["memory_fraction"] = _VLLM_BYTES / gpu.memory
    return validate(
        {
            "steps": _STEPS,
            "model": {"name": str(folder / "model")},
            "tasks": [task],
            "sampling": {"prompts_per_step": 4, "group_size": 8, "max_tokens": 64},
            "engine": engine,
            "hardware": {"fast_paths": "compiled" if kind == "native" else "uncompiled"},
            "eval": {"problems": 0},
            "checkpoint": {"every": 0, "snapshots": 0},
        }
    )


def _run_trial(config: RunConfig, folder: Path, patience: float) -> int | None:
    """The exit code of the trial's process, or None if it had to be ended."""
    (folder / "run.toml").write_text(to_toml(config))
    variables = {
        "ROLLSCOPE_HOME": str(folder / "home"),
        "HF_HUB_OFFLINE": "1",
        "PYTHONFAULTHANDLER": "1",  # so that a crash in C says where it was
    }
    with (folder / "log").open("wb") as log:
        arguments = str(folder / "run.toml"), str(folder / "run")
        child = start_child("rlcore.doctor.trial", *arguments, output=log, env=variables)
    try:
        with suppress(subprocess.TimeoutExpired):
            child.wait(patience)
        return child.returncode
    finally:
        end_child(child)


def _failure(code: int | None, events: dict[str, list[Any]], log: str, patience: float) -> tuple[str, str]:
    """What went wrong, and the traceback or the log where that is not enough."""
    ending = Ending.recorded(events["end"][-1]) if events["end"] else None
    if code is not None and ending and ending.status == "failed":
        # vLLM's own error, which ours only quotes a line of, is in the log.
        return str(ending.reason), log
    doing = f'at "{events["progress"][-1]["activity"]}"' if events["progress"] else "before it began"
    fate = f"was ended after {duration(patience)}" if code is None else explain_death(code)
    return f"The trial run {fate}, {doing}. Please report this.", log


def _speed(name: str, steps: list[Any]) -> Check:
    tokens = sum(step["length"] * step["rollouts"] for step in steps)
    sampling = tokens / sum(step["sampling_seconds"] - step["grading_seconds"] for step in steps)
    update = tokens / sum(step["updating_seconds"] - step["syncing_seconds"] for step in steps)
    message = f"{sampling:,.0f} tokens a second in sampling, and {update:,.0f} in the update."
    facts = {"sampling_tokens_per_second": sampling, "update_tokens_per_second": update}
    return Check(f"{name}, speed", "ok", message, facts)
