"""Reads `trainer_state.json`, which TRL saves with each checkpoint, and which has all its logged metrics."""

import json
import math
import re
from collections.abc import Container
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from rlcore.imported.logs import number

_STATE = "trainer_state.json"
_OURS = {
    "loss": "loss",
    "reward": "reward",
    "grad_norm": "grad_norm",
    "learning_rate": "learning_rate",
    "entropy": "entropy",
    "kl": "kl",
    "step_time": "seconds",
    "completions/mean_length": "length",
    "completions/clipped_ratio": "truncated_fraction",
    "clip_ratio/region_mean": "clip_fraction",
    "sampling/sampling_logp_difference/mean": "logprob_gap",
}
_REWARD_MEAN = re.compile(r"(?:eval_(?:.*_)?)?rewards/(.+)/mean")
_BASE_MODEL = re.compile(r"^base_model: (\S+)$", re.MULTILINE)


@dataclass(frozen=True)
class State:
    """What the newest checkpoint says of the run up to its step."""

    step: int = -1
    max_steps: int | None = None
    metrics: dict[int, dict[str, Any]] = field(default_factory=dict)
    evaluated: dict[int, int] = field(default_factory=dict)  # how many problems, by step
    rewards: frozenset[str] = frozenset()  # the names of the reward functions


def read_state(folder: Path, outdated: Container[int]) -> State:
    """Of the checkpoints that can be read. One may be half written, or removed at any time."""
    steps = (path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*"))
    newest = sorted((int(step) for step in steps if step.isdecimal()), reverse=True)
    saved = (_state(folder / f"checkpoint-{step}" / _STATE) for step in newest if step not in outdated)
    states = [next(filter(None, saved), None), _state(folder / _STATE)]
    current = (state for state in states if state and state.step not in outdated)
    return max(current, key=lambda state: state.step, default=State())


def base_model(folder: Path) -> str | None:
    """From the model card, which names only a model from the hub."""
    try:
        found = _BASE_MODEL.search((folder / "README.md").read_text(errors="replace"))
    except OSError:
        return None
    return found and found[1]


def _state(path: Path) -> State | None:
    try:
        return _parsed(path, path.stat().st_mtime_ns, path.stat().st_size)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


@lru_cache(maxsize=2)
def _parsed(path: Path, modified: int, size: int) -> State:
    stored = json.loads(path.read_bytes())
    metrics: dict[int, dict[str, Any]] = {}
    evaluated, rewards = {}, set()
    for entry in stored["log_history"]:
        if "train_runtime" in entry:  # the summary of the whole run
            continue
        step = int(entry["step"])
        own = metrics.setdefault(step, {"logged": {}, "non_finite": []})
        for key, value in entry.items():
            if name := _REWARD_MEAN.fullmatch(key):
                rewards.add(name[1])
            if key in ("loss", "grad_norm") and isinstance(value, float) and not math.isfinite(value):
                own["non_finite"].append(key)
            if key != "step" and number(value) is not None:
                (own if key in _OURS else own["logged"])[_OURS.get(key, key)] = value
        # The shortest, as a reward function may log a metric with such a name too.
        if runtime := min((key for key in entry if re.fullmatch("eval.*_runtime", key)), key=len, default=""):
            rate = entry[f"{runtime.removesuffix('runtime')}samples_per_second"]
            evaluated[step] = max(1, round(entry[runtime] * rate))
    return State(int(stored["global_step"]), stored["max_steps"], metrics, evaluated, frozenset(rewards))
