"""Calls a user's reward function, in a pool process."""

import inspect
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Set
from decimal import Decimal
from numbers import Real
from typing import Any

from rlcore.plugins.batch import Batch, Watched
from rlcore.plugins.loading import FAILURES, describe, finished, load
from rlcore.plugins.names import Code
from rlcore.system.secrets import redact

Graded = tuple[float | None, str, str]  # value, status, explanation
_code: Code
_function: Callable[..., Any]


def start(code: Code) -> None:
    global _code, _function
    _code, _function = code, load(code)


def call(batch: Batch, messages: bool) -> dict[str, Any]:
    """`mistyped` says that it raised as a function does when given the wrong shape."""
    Watched.read.clear()
    error = None
    try:
        scores = _scores(batch, messages)
    except FAILURES as raised:
        error = raised
        scores = _failed(batch, f"raised {describe(raised, _code)}")
    mistyped = isinstance(error, TypeError | AttributeError)
    return {"scores": scores, "raised": error is not None, "mistyped": mistyped, "read": sorted(Watched.read)}


def _scores(batch: Batch, messages: bool) -> list[Graded]:
    notes: list[list[str]] = [[] for _ in batch.submissions]

    def log_extra(column: str, values: Iterable[Any]) -> None:
        for row, value in zip(notes, values, strict=False):
            row.append(f" {column}: {redact(str(value)):.200}.")

    keywords = batch.keywords(messages) | {"log_extra": log_extra, "log_metric": lambda name, value: None}
    parameters = inspect.signature(_function).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if missing := [each.name for each in named if each.default is each.empty and each.name not in keywords]:
        return _failed(batch, f"takes {missing[0]}, which is no column. It can take {', '.join(keywords)}")
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        keywords = {each.name: keywords[each.name] for each in named if each.name in keywords}

    returned = finished(_function(**keywords))
    rewards = returned.tolist() if hasattr(returned, "tolist") else returned  # numpy, torch and pandas
    if not isinstance(rewards, Iterable) or isinstance(rewards, str | bytes | Mapping | Set):
        return _failed(
            batch, f"returned {type(returned).__name__}. Return a list, with a number for each completion"
        )
    graded = [_graded(reward) for reward in rewards]
    if len(graded) != len(notes):
        return _failed(
            batch, f"returned a list of {len(graded)} for a batch of {len(notes)}. Return one reward each"
        )
    return [
        (value, status, text + "".join(row)) for (value, status, text), row in zip(graded, notes, strict=True)
    ]


def _graded(reward: Any) -> Graded:
    name = _code.attribute
    if hasattr(reward, "item") and math.prod(getattr(reward, "shape", ())) == 1:
        reward = reward.item()
    if reward is None:
        return None, "abstained", f"{name} returned None."
    if isinstance(reward, int) and abs(reward) > sys.float_info.max:
        return None, "error", f"{name} returned a number that is too large to train on. Scale or clip it."
    if not isinstance(reward, Real | Decimal) or not math.isfinite(reward):
        return None, "error", f"{name} returned {reward!r:.100}. Return a finite number, or None to pass."
    return float(reward), "ok", f"{name} returned {float(reward):g}."


def _failed(batch: Batch, cause: str) -> list[Graded]:
    return [(None, "error", f"{_code.attribute} {cause}.")] * len(batch.submissions)
