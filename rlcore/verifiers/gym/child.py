"""Makes and scores reasoning-gym's problems. Only this process imports it."""

import ast
import json
import math
import os
import random
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import fields
from enum import Enum
from functools import lru_cache
from typing import Any, get_type_hints

import numpy as np
from pydantic import TypeAdapter, ValidationError
from reasoning_gym.factory import DATASETS, create_dataset

from rlcore.errors import UserError, suggest
from rlcore.verifiers.gym.guard import Guard

_OURS = ("seed", "size")
_guard = Guard()


def check(name: str, options: dict[str, Any]) -> str | None:
    """Why the generator does not take these options, if it does not."""
    try:
        _dataset(name, json.dumps(options), 0, 1)
    except UserError as error:
        return error.message
    except Exception as error:  # its own checks are assertions
        return (
            f"{name} refuses these options: {str(error).rstrip('.') or type(error).__name__}. Correct them."
        )
    return None


def generate(name: str, options: dict[str, Any], seed: int, size: int, index: int) -> dict[str, Any]:
    """An entry as JSON holds it, or the `error` with which the generator gave up on it."""
    dataset = _dataset(name, json.dumps(options), seed, size)
    try:
        with _isolated(seed + index):
            entry = _plain(dataset[index])
        if "Integral(" in str(entry["answer"]):  # sympy gave up, and restating a question must not earn
            return {"error": "its answer is an unsolved integral"}
        # JSON has no tuples, and some scorers compare with those.
        return entry | {"metadata_repr": repr(entry["metadata"])}
    except MemoryError:
        raise
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"[:200]}


def handle(
    answer: str, question: str, name: str, options: dict[str, Any], reference: Any, metadata: str
) -> tuple[float, str]:
    """The score and its explanation."""
    dataset = _dataset(name, json.dumps(options), 0, 1)
    entry = {"question": question, "answer": reference, "metadata": ast.literal_eval(metadata)}
    _guard.has_refused = False
    try:
        with _isolated(0):
            value = float(dataset.score_answer(answer, entry))
    except MemoryError:
        raise
    except Exception as error:  # some expect a well-formed answer
        return 0.0, f"{name} cannot read this answer ({type(error).__name__})."
    value = value if math.isfinite(value) else 0.0
    if value == 1 and (fault := _overlooked(name, answer, entry)):
        return 0.0, fault
    unrun = " It is not a plain expression, so it was not evaluated." * _guard.has_refused
    return value, f"{name} scores it {value:.3g}.{unrun}"


def _overlooked(name: str, answer: str, entry: dict[str, Any]) -> str | None:
    """What is wrong with an answer to which a faulty scorer gives full marks. A model would soon find it."""
    if name == "game_of_life_halting" and answer.lower() != entry["answer"].lower():
        return f"The answer is {entry['answer']}."
    if name == "puzzle24" and sorted(map(int, re.findall(r"\b\d+\b", answer))) != sorted(
        entry["metadata"]["numbers"]
    ):
        return "It does not use the numbers that were given."
    return None


@lru_cache(maxsize=16)
def _dataset(name: str, options: str, seed: int, size: int) -> Any:
    typed = _typed(name, json.loads(options))
    with _isolated(seed):
        return create_dataset(name, seed=seed, size=size, **typed)


def _typed(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """As its config declares them. TOML has no tuples, and `--set` gives text."""
    config = DATASETS[name][1]
    hints, known = get_type_hints(config), [each.name for each in fields(config) if each.name not in _OURS]
    typed = {}
    for key, value in options.items():
        if key in _OURS:
            raise UserError(
                f"Remove {key}. The run's seed decides the problems, and count or problems limits them."
            )
        if key not in known:
            fix = suggest(key, known) if known else "It has none."
            raise UserError(f"{name} has no option {key[:80]!r}. {fix}")
        try:
            typed[key] = TypeAdapter(hints[key]).validate_python(value)
        except ValidationError as error:
            raise UserError(f"{key} cannot be {value!r:.80}. {error.errors()[0]['msg']}.") from None
    return typed


@contextmanager
def _isolated(seed: int) -> Iterator[None]:
    """Some of its code draws from the global generators, prints or warns."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), warnings.catch_warnings(action="ignore"):  # noqa: PTH123
        yield


def _plain(value: Any) -> Any:
    """With only what both JSON and a Python literal can spell."""
    if isinstance(value, dict):
        return {
            _plain(key) if isinstance(key, int) else str(key): _plain(each) for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(_plain, value))
    if hasattr(value, "tolist"):  # numpy's
        return _plain(value.tolist())
    is_literal = type(value) in (str, int, bool, type(None)) or (
        type(value) is float and math.isfinite(value)
    )
    return value if is_literal else value.value if isinstance(value, Enum) else str(value)
