"""Loads and calls a user's reward or task function. Only child processes import this."""

import asyncio
import inspect
import json
import math
import random
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any

from rlcore.errors import UserError
from rlcore.plugins.batch import Batch, Watched
from rlcore.plugins.copies import restored
from rlcore.plugins.loading import FAILURES, Given, describe, load
from rlcore.plugins.names import Code
from rlcore.plugins.rows import as_plain
from rlcore.system.secrets import redact

Graded = tuple[float | None, str, str]  # value, status, explanation
_code: Given
_function: Callable[..., Any]
_BATCH_ROWS = 1000
_BATCH_SECONDS = 0.05
_lines: Iterator[str] = iter(())


def _load(code: Given) -> Callable[..., Any]:
    function = load(code)
    if isinstance(code, Code) and (not callable(function) or inspect.isclass(function)):
        raise UserError(
            f"{code.attribute} in {code.path} is not a function. Name a function or a callable object."
        )
    return function


def _finished(result: Any) -> Any:
    """The result of a call, whether or not the function is async."""
    return _loop().run_until_complete(result) if inspect.isawaitable(result) else result


@cache
def _loop() -> asyncio.AbstractEventLoop:
    # One for good: a client or a semaphore made at import belongs to the first loop that uses it.
    return asyncio.new_event_loop()


def start_reward(code: Given) -> None:
    global _code, _function
    _code, _function = code, _load(code)


def score_batch(batch: Batch, messages: bool) -> dict[str, Any]:
    """Calls the reward function. `mistyped` says that it raised as one does when given the wrong shape."""
    Watched.read.clear()
    error = None
    logged: list[tuple[str, float]] = []
    try:
        scores = _scores(batch, messages, logged)
    except FAILURES as raised:
        error = raised
        scores = _failed(batch, f"raised {describe(raised, _code)}")
    mistyped = isinstance(error, TypeError | AttributeError)
    result = {"scores": scores, "raised": error is not None, "mistyped": mistyped, "logged": logged}
    return result | {"read": sorted(Watched.read)}


def _scores(batch: Batch, messages: bool, logged: list[tuple[str, float]]) -> list[Graded]:
    notes: list[list[str]] = [[] for _ in batch.submissions]

    def log_extra(column: str, values: Iterable[Any]) -> None:
        for row, value in zip(notes, values, strict=False):
            row.append(f" {column}: {redact(str(value)):.200}.")

    def log_metric(name: str, value: Any) -> None:
        value = value.tolist() if hasattr(value, "tolist") else value  # numpy and torch
        for number in value if isinstance(value, list | tuple) else [value]:
            with suppress(OverflowError):  # what cannot be charted must not cost the batch its scores
                if isinstance(number, Real | Decimal) and math.isfinite(number):
                    logged.append((redact(str(name))[:80], float(number)))

    keywords = batch.keywords(messages) | {"log_extra": log_extra, "log_metric": log_metric}
    if batch.has_episodes or (batch.takes_environments and "environments" not in keywords):
        episodes = [submission.episode for submission in batch.submissions]
        keywords["environments"] = [each and restored(each.pickled, each.state) for each in episodes]
    parameters = inspect.signature(_function).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if missing := [each.name for each in named if each.default is each.empty and each.name not in keywords]:
        return _failed(batch, f"takes {missing[0]}, which is no column. It can take {', '.join(keywords)}")
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        keywords = {each.name: keywords[each.name] for each in named if each.name in keywords}

    returned = _finished(_function(**keywords))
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


def start_task(code: Code) -> None:
    import numpy  # a reward function may do without it

    global _lines
    # Before the import, which may draw numbers or set seeds of its own.
    random.seed(0)
    numpy.random.seed(0)
    function = _load(code)
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise UserError(
            f"{code.attribute} in {code.path} is no task: {error}. Give every argument a default."
        ) from None
    if torch := sys.modules.get("torch"):  # too slow to import for files that do not use it
        torch.manual_seed(0)
    _lines = _as_json(function, code)


def next_rows() -> list[str]:
    """The next rows; none at the end."""
    lines, began = [], time.monotonic()
    for line in _lines:
        lines.append(line)
        if len(lines) == _BATCH_ROWS or time.monotonic() - began > _BATCH_SECONDS:
            break
    return lines


def _as_json(function: Callable[[], Any], code: Code) -> Iterator[str]:
    name = f"{code.attribute} in {code.path}"
    for number, row in enumerate(_rows(function, code, name), 1):
        if not isinstance(row, Mapping):
            raise UserError(
                f"Row {number} of {name} is of type {type(row).__name__}. Give each row as a dict."
            )
        try:
            yield json.dumps(row, default=as_plain)
        except (TypeError, ValueError, RecursionError) as error:
            raise UserError(
                f"Row {number} of {name} cannot be stored: {error}. Use text, numbers, lists and dicts."
            ) from None


def _rows(function: Callable[[], Any], code: Code, name: str) -> Iterator[Any]:
    try:
        rows = _finished(function())
        if isinstance(rows, AsyncIterator):
            end = object()
            yield from iter(lambda: _finished(anext(rows, end)), end)
            return
        if isinstance(rows, Iterable) and not isinstance(rows, str | Mapping):
            yield from rows
            return
    except FAILURES as error:
        raise UserError(f"{name} failed: {describe(error, code)}. Correct the function.") from None
    raise UserError(
        f"{name} returned {type(rows).__name__}, not rows. "
        "Return a list of dicts or one split of a dataset, or yield dicts."
    )
