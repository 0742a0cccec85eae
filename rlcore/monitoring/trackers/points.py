"""A run's events as named numbers, which is all that a tracker takes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rlcore.rundir.events import Event
from rlcore.rundir.transcript import ENDINGS

TRACKED = ("step", "eval", "set")
_OF_VERDICT = ("fixed", "broken", "p_value")


@dataclass(frozen=True)
class Point:
    step: int
    time: float
    scalars: dict[str, float]

    @classmethod
    def of(cls, event: Event) -> "Point":
        data = dict(event.data)
        if event.kind == "step":
            section, is_judged = "train", data["rollouts"] and data.get("led_by") != "score"
            graded = data["rollouts"] - data.get("unscored", 0) - data.get("unjudged", 0)
            data["accuracy"] = data["correct"] / graded if is_judged and graded else None
            if episodes := data.get("episodes"):  # a tracker would join a curve over the steps that had none
                data["episodes"] = episodes | {"endings": dict.fromkeys(ENDINGS, 0) | episodes["endings"]}
        else:
            section = f"set/{data['set']}" if event.kind == "set" else "eval"
            data["verdict"] = {key: (data.get("verdict") or {}).get(key) for key in _OF_VERDICT}
        tasks = data.pop("tasks", {})
        # A section of their own for each task, as both tools group charts by what precedes the first slash.
        parts = [(section, data), *((f"{section}_tasks/{task}", own) for task, own in tasks.items())]
        return cls(event.step or 0, event.time, dict(pair for part in parts for pair in _numbers(*part)))


def _numbers(prefix: str, data: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for key, value in data.items():
        if isinstance(value, Mapping):
            yield from _numbers(f"{prefix}/{key}", value)
        elif key.endswith("_interval") and value:
            name = key.removesuffix("_interval")
            yield from _numbers(prefix, {f"{name}_low": value[0], f"{name}_high": value[1]})
        elif isinstance(value, int | float):
            yield f"{prefix}/{key}", value
