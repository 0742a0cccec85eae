"""The `[[tasks]]` and `[[eval.sets]]` tables. The source decides which keys one has, and their defaults."""

import shlex
from functools import cache, partial
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, SerializeAsAny, ValidationInfo, create_model, field_validator

from rlcore.config.base import setting
from rlcore.config.sources import BUILT_IN, GYM, Source, source_class

S = TypeVar("S", bound=Source)


class TaskConfig(Source):
    """A `[[tasks]]` table: a source to train on, with its share of the mix and its rewards."""

    examples: int = setting(
        1,
        "Worked examples",
        "Solved problems shown as earlier chat turns. Small models need one to pick up the format. "
        "They are never trained on or evaluated.",
        ge=0,
        le=32,
    )
    fraction: float | None = setting(
        None,
        "Fraction",
        "Share of the source in each pass over the tasks: 1 (the default) is all of it, 2.5 oversamples. "
        "A built-in task weighs as 10,000 problems.",
        gt=0,
        le=1000,
    )
    count: int | None = setting(
        None, "Count", "Train on this many problems, instead of a fraction.", ge=1, le=10_000_000
    )
    reward_correct: float = setting(1.0, "Reward when right", "Reward for a right answer.")
    reward_wrong: float = setting(0.0, "Reward when wrong", "Reward for a wrong or missing answer.")
    format_bonus: float = setting(
        0.0, "Format bonus", "Added when the answer is right and in exactly the format asked for.", ge=0
    )
    optional: bool = setting(
        False,
        "Optional",
        "Train without this task, and say so, where it lacks its judge or its sandbox.",
    )

    @field_validator("count")
    @classmethod
    def _one_amount(cls, count: int | None, info: ValidationInfo) -> int | None:
        if count is not None and info.data.get("fraction") is not None:
            raise ValueError("A task takes a fraction or a count, not both. Remove one.")
        return count


MAX_TOP_K = 1_000_000  # beyond any vocabulary


def varied_samples(temperature: float | None, info: ValidationInfo) -> float | None:
    if temperature is not None and temperature < 0.01 and (temperature or info.data.get("samples", 1) > 1):
        raise ValueError("All samples would be the same. Use 0.01 or more, or 0 with one sample.")
    return temperature


def sampled_only(value: float | None, info: ValidationInfo) -> float | None:
    """Refuses a `top_p` or a `top_k` that a greedy evaluation would ignore."""
    if not {"samples", "temperature"} <= info.data.keys():  # one of them is refused already
        return value
    is_greedy = info.data["samples"] == 1 and not info.data["temperature"]
    if is_greedy and value not in (None, 1 if info.field_name == "top_p" else 0):
        raise ValueError(
            "This evaluation is greedy, so this would have no effect. Give it a temperature or several "
            "samples, or leave this empty."
        )
    return value


class SetConfig(Source):
    """An `[[eval.sets]]` table: a source that is only evaluated."""

    samples: int = setting(
        1, "Samples", "Answers to each problem: the k of avg@k and pass@k.", basic=True, ge=1, le=1024
    )
    temperature: float | None = setting(
        None,
        "Temperature",
        "When empty, 0 (greedy) for one sample, and the run's temperature for more.",
        basic=True,
        ge=0,
        le=10,
    )
    top_p: float | None = setting(None, "Top-p", "For sampled answers. The run's when empty.", gt=0, le=1)
    top_k: int | None = setting(
        None, "Top-k", "For sampled answers. The run's when empty.", ge=0, le=MAX_TOP_K
    )
    max_tokens: int | None = setting(None, "Token limit", "The run's when empty.", ge=1, le=262_144)
    every: int | None = setting(
        None,
        "Evaluate every",
        "Steps between evaluations; the run's when empty. 0 is only before and after.",
        ge=0,
    )
    problems: int | None = setting(
        None,
        "Problems",
        "A seeded subset of this size. When empty, all of a dataset, or 200 of a built-in task.",
        ge=1,
        le=100_000,
    )

    _varied = field_validator("temperature")(varied_samples)
    _sampled = field_validator("top_p", "top_k")(sampled_only)


_PUBLISHED_REWARDS = {
    "arithmetic_chain": {"reward_wrong": -1.0},
    "sum_digits": {"reward_wrong": -1.0, "format_bonus": 0.2},
}


def table_class(role: type[S], table: Any) -> type[S]:
    """The class of a task's or set's table: the role's settings together with its source's."""
    source = str(table.get("source")) if isinstance(table, dict) else ""
    return _combined(role, source if source in BUILT_IN else GYM if source.startswith(GYM) else None)


@cache
def _combined(role: Any, source: str | None) -> Any:
    kind = source_class(source or "")
    defaults = _PUBLISHED_REWARDS.get(source or "", {})
    fields: dict[str, Any] = {
        name: (Annotated[float, role.model_fields[name]], default)
        for name, default in defaults.items()
        if name in role.model_fields
    }
    return create_model(kind.__name__ + role.__name__, __base__=(kind, role), __module__=__name__, **fields)


# Made now and named here, so that a config can be pickled for another process.
for _role in (TaskConfig, SetConfig):
    for _source in (None, GYM, *BUILT_IN):
        globals()[_combined(_role, _source).__name__] = _combined(_role, _source)


def parse_mix(text: str) -> list[dict[str, Any]]:
    """The tasks of open-instruct's "name amount name amount". An amount with a point is a fraction."""
    words = shlex.split(text)
    if len(words) % 2:
        raise ValueError('Each source needs an amount after it, as in "math.jsonl 1.0 code.jsonl 500".')
    return [
        {"source": source, "count" if amount.isdecimal() else "fraction": amount}
        for source, amount in zip(words[::2], words[1::2], strict=True)
    ]


def _as_its_source(role: type[Source], table: Any) -> Any:
    return table if isinstance(table, role) else table_class(role, table).model_validate(table)


AnyTask = Annotated[SerializeAsAny[TaskConfig], BeforeValidator(partial(_as_its_source, TaskConfig))]
AnySet = Annotated[SerializeAsAny[SetConfig], BeforeValidator(partial(_as_its_source, SetConfig))]
