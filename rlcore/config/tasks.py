"""The `[[tasks]]` tables. The source decides which keys a table has, and their defaults."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Tag, ValidationInfo, field_validator

from rlcore.config.base import Section, Span, setting
from rlcore.errors import suggest

TemplateName = Literal["answer_tag", "boxed", "answer_line"]


def _template(default: TemplateName) -> Any:
    return setting(
        default,
        "Answer format",
        "How the prompt asks for the answer, and so how it is found: [ANSWER] n, \\boxed{n}, "
        "or a last line Answer: n.",
        basic=True,
    )


def _reward_wrong(default: float) -> Any:
    return setting(default, "Reward when wrong", "Reward for a wrong or missing answer.")


def _format_bonus(default: float) -> Any:
    return setting(
        default, "Format bonus", "Added when the answer is right and in exactly the format asked for.", ge=0
    )


class TaskConfig(Section):
    source: str = setting(
        ...,
        "Source",
        "A built-in task, or a JSON Lines file with a question and an answer on each line.",
        basic=True,
    )
    template: TemplateName = _template("boxed")
    verifier: Literal["math"] = setting("math", "Verifier", "What compares the answer with the reference.")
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
    reward_wrong: float = _reward_wrong(0.0)
    format_bonus: float = _format_bonus(0.0)

    @field_validator("count")
    @classmethod
    def _one_amount(cls, count: int | None, info: ValidationInfo) -> int | None:
        if count is not None and info.data.get("fraction") is not None:
            raise ValueError("A task takes a fraction or a count, not both. Remove one.")
        return count

    @property
    def label(self) -> str:
        return Path(self.source).name


class FileConfig(TaskConfig):
    @field_validator("source")
    @classmethod
    def _absolute(cls, source: str) -> str:
        # Only the spelling is checked here: a stored config must open after its file has gone.
        if not source.strip():
            raise ValueError("Give the path of a JSON Lines file, or the name of a built-in task.")
        if "/" not in source and "." not in source:
            raise ValueError(
                f"There is no built-in task named {source}. {suggest(source, BUILT_IN_TASKS)} "
                "For a file, give its path."
            )
        return absolute(source)


class SumDigitsConfig(TaskConfig):
    template: TemplateName = _template("answer_tag")
    reward_wrong: float = _reward_wrong(-1.0)
    format_bonus: float = _format_bonus(0.2)
    numbers: Span = setting((2, 4), "Numbers", "How many numbers a problem has, fewest and most.")
    values: Span = setting((10, 99), "Values", "The smallest and largest number.")


class ArithmeticChainConfig(TaskConfig):
    reward_wrong: float = _reward_wrong(-1.0)
    start: Span = setting((2, 24), "Start", "The smallest and largest starting number.")
    operations: Span = setting((2, 4), "Operations", "How many operations a chain has, fewest and most.")
    add: Span = setting((1, 18), "Add", "The smallest and largest number added.")
    subtract: Span = setting(
        (1, 17), "Subtract", "The smallest and largest number subtracted. The value always stays positive."
    )
    multiply: Span = setting((2, 9), "Multiply", "The smallest and largest factor.")
    stop_above: int = setting(900, "Stop above", "A chain ends early once its value is above this.", ge=1)


BUILT_IN_TASKS: dict[str, type[TaskConfig]] = {
    "arithmetic_chain": ArithmeticChainConfig,
    "sum_digits": SumDigitsConfig,
}


def absolute(path: str) -> str:
    try:
        return str(Path(path).expanduser().resolve())
    except (OSError, RuntimeError, ValueError) as error:
        raise ValueError(f"This is not a usable path ({error}). Check its spelling.") from None


def task_class(source: object) -> type[TaskConfig]:
    return BUILT_IN_TASKS.get(str(source), FileConfig)


def _kind(task: Any) -> str:
    source = task.get("source") if isinstance(task, dict) else getattr(task, "source", None)
    return task_class(source).__name__


AnyTask = Annotated[
    Annotated[ArithmeticChainConfig, Tag("ArithmeticChainConfig")]
    | Annotated[SumDigitsConfig, Tag("SumDigitsConfig")]
    | Annotated[FileConfig, Tag("FileConfig")],
    Discriminator(_kind),
]
