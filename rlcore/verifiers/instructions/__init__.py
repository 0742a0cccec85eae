"""The `instructions` verifier: the share of a prompt's IFEval constraints that a reply meets."""

import ast
import inspect
import json
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from rlcore.types import Problem, Score
from rlcore.verifiers.base import Verifier, failure
from rlcore.verifiers.instructions.constraints import CHECKS, LANGUAGES, RELATIONS

_ARGUMENTS = {name: list(inspect.signature(check).parameters)[1:] for name, check in CHECKS.items()}
_SHAPE = 'give JSON such as {"instruction_id_list": ["punctuation:no_comma"], "kwargs": [{}]}'
_WRAPPINGS = 4


class InstructionsVerifier(Verifier):
    """Scores the share of the reference's constraints that a reply meets."""

    def objection(self, problem: Problem) -> str | None:
        try:
            read_constraints(problem.reference)
        except ValueError as error:
            return str(error)
        return None

    def score_one(self, problem: Problem, answer: str | None) -> Score:
        try:
            constraints = read_constraints(problem.reference)
        except ValueError as error:
            return failure(error)
        if not answer or not answer.strip():
            return Score(0.0, "no_answer", None, "The reply is empty.")
        unmet = [f"{each.id}: {fault}." for each in constraints if (fault := each.fault(answer))]
        met = len(constraints) - len(unmet)
        summary = f"Constraints met: {met} of {len(constraints)}."
        return Score(met / len(constraints), "ok", None, " ".join([summary, *unmet]))


@dataclass(frozen=True)
class Constraint:
    """One IFEval constraint, with its checked arguments."""

    id: str
    arguments: Mapping[str, Any]

    def fault(self, reply: str) -> str | None:
        """How the reply breaks this constraint; None when it meets it."""
        return CHECKS[self.id](reply, **self.arguments)


def read_constraints(reference: str) -> list[Constraint]:
    """The reference's constraints. Raises ValueError with the reason, and the fix in brackets."""
    content = _unwrapped(reference)
    groups = content if isinstance(content, list) else [content]
    constraints = [_constraint(*entry) for group in groups for entry in _ids_and_kwargs(group)]
    if not constraints:
        raise ValueError(f"the reference lists no constraints ({_SHAPE})")
    return constraints


def _unwrapped(content: Any) -> Any:
    for _ in range(_WRAPPINGS):
        if isinstance(content, list) and len(content) == 1:
            content = content[0]
        if isinstance(content, str):
            content = _parsed(content)
    return content


def _parsed(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise ValueError(f"the reference is not a list of constraints ({_SHAPE})")


def _ids_and_kwargs(group: Any) -> list[tuple[Any, Any]]:
    ids = group.get("instruction_id_list", group.get("instruction_id")) if isinstance(group, dict) else None
    if not isinstance(ids, str | list):
        raise ValueError(f"the reference is not a list of constraints ({_SHAPE})")
    ids = [ids] if isinstance(ids, str) else ids
    kwargs = group.get("kwargs") or [None] * len(ids)
    kwargs = kwargs if isinstance(kwargs, list) else [kwargs]
    if len(kwargs) != len(ids):
        raise ValueError(
            f"the constraint ids number {len(ids)} and the kwargs {len(kwargs)} (give one kwargs for each id)"
        )
    return list(zip(ids, kwargs, strict=True))


def _constraint(name: Any, kwargs: Any) -> Constraint:
    if not isinstance(name, str) or name not in CHECKS:
        shown = str(name)[:80]
        nearest = get_close_matches(shown, CHECKS, n=1, cutoff=0.85)
        fix = f"did you mean {nearest[0]}?" if nearest else "use one of the 25 IFEval ids"
        raise ValueError(f"{shown} is not a known constraint ({fix})")
    if not isinstance(kwargs, dict | None):
        raise ValueError(f"the kwargs of {name} are not an object (give names and values, or null)")
    # Tables give every row every kwarg, and fill those of other constraints with null.
    given = {key: value for key, value in (kwargs or {}).items() if value is not None and value == value}
    wanted = _ARGUMENTS[name]
    if missing := [key for key in wanted if key not in given]:
        raise ValueError(f"{name} lacks the kwarg {missing[0]} (give {', '.join(wanted)})")
    if extra := [key for key in given if key not in wanted]:
        raise ValueError(f"{name} has no kwarg {extra[0]} (remove it, or make it null)")
    for key, value in given.items():
        if expected := _expected(key, value):
            raise ValueError(f"{key} of {name} cannot be {value!r:.60} (give {expected})")
    return Constraint(name, {key: int(v) if isinstance(v, float) else v for key, v in given.items()})


def _expected(key: str, value: Any) -> str | None:
    """What the value should have been; None when it is fine."""
    if key.startswith(("num_", "nth_")) or key.endswith("frequency"):
        least = 1 if key == "nth_paragraph" else 0
        whole = type(value) is int or (type(value) is float and value.is_integer())
        return None if whole and value >= least else f"a whole number, {least} or more"
    if key.endswith("relation"):
        return None if value in RELATIONS else " or ".join(f'"{each}"' for each in RELATIONS)
    if key == "language":
        return None if value in LANGUAGES else f"one of {', '.join(LANGUAGES)}"
    if key == "letter":
        return None if _is_text(value) and len(value.strip()) == 1 else "one character"
    if key in ("keywords", "forbidden_words"):
        return None if isinstance(value, list) and value and all(map(_is_text, value)) else "a list of words"
    return None if _is_text(value) else "some text"


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())
