"""Where problems come from, and how they are asked and graded: what tasks and evaluation sets share."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from rlcore.config.base import Section, Span, setting
from rlcore.config.episodes import (
    NO_TOOLS,
    USUAL_LIMITS,
    check_agent,
    check_environment,
    check_tool,
    is_server,
)
from rlcore.config.verifiers import ENVIRONMENT, REASONING_GYM, REWARD_MODEL, TEACHER, VERIFIERS
from rlcore.errors import suggest
from rlcore.plugins import is_python
from rlcore.plugins.objects import function_name, is_object

TemplateName = Literal[
    "auto",
    "answer_tag",
    "boxed",
    "answer_line",
    "answer_element",
    "choice",
    "code",
    "plain",
    "rlzero_math",
    "rlzero_code",
]
LOGGED = "logged:"  # begins the name of a reward that is known only from another trainer's logs
GYM = f"{REASONING_GYM}:"  # begins the name of a source that is one of its generators
MOST_VERIFIERS = 16
Scorer = tuple[object, ...]
_DATA_SUFFIXES = (".jsonl", ".json", ".ndjson", ".gz", ".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".xls")


def absolute(path: str) -> str:
    try:
        return str(Path(path).expanduser().resolve())
    except (OSError, RuntimeError, ValueError) as error:
        raise ValueError(f"This is not a usable path ({error}). Check its spelling.") from None


def full_verifier_name(name: str) -> str:
    if name.startswith(LOGGED):
        return name
    name = name.strip()
    if is_python(name):
        return _python_name(name)
    if name not in ("auto", *VERIFIERS):
        own = "For your own function, write FILE.py:function."
        raise ValueError(f"{name[:80]!r} is not available. {suggest(name, VERIFIERS)} {own}")
    return name


def full_source_name(source: str) -> str:
    """A source as a config stores it. Only its spelling is checked, since its file may go later."""
    if not source.strip():
        raise ValueError("Give the path of a dataset file, a hub id, or the name of a built-in task.")
    if is_object(source):
        raise ValueError("This names a reward function. Give it as a verifier.")
    if is_python(source):
        return _python_name(source)
    if source.startswith(("library:", GYM)):
        return source
    if source.replace("-", "_").partition(":")[0] == REASONING_GYM:
        raise ValueError(f"Name one of its generators, as in {GYM}leg_counting.")
    if "/" not in source and "." not in source:
        raise ValueError(
            f"There is no built-in task named {source}. {suggest(source, BUILT_IN)} "
            "For a file, give its path; for a library dataset, library:NAME; for the hub, owner/name."
        )
    spelled_as_path = source.startswith(("/", ".", "~")) or source.lower().endswith(_DATA_SUFFIXES)
    is_hub_id = source.count("/") == 1 and not spelled_as_path and not os.path.exists(source)  # noqa: PTH110
    return source if is_hub_id else absolute(source)


def full_model_name(name: str) -> str:
    """A model as a config stores it: a folder's absolute path, or a hub id as it is."""
    name = name.strip()
    is_folder = name.startswith((".", "~", "/")) or os.path.isdir(name)  # noqa: PTH112 - never raises
    return absolute(name) if is_folder else name


def short_name(name: str) -> str:
    """A source or verifier as tables and charts call it."""
    if name.startswith((LOGGED, GYM)):
        return name.partition(":")[2]
    if is_object(name):
        return function_name(name)
    if is_python(name):
        return name.rpartition(":")[2]
    return name.removeprefix("library:").partition("@")[0] if name.startswith("library:") else Path(name).name


def _python_name(name: str) -> str:
    file, _, function = name.rpartition(":")
    return name if name.startswith("plugin:") or is_object(name) else f"{absolute(file)}:{function}"


def _episode_name(check: Callable[[str], None], name: str) -> str:
    check(name := name.strip())
    return _python_name(name) if is_python(name) and not is_server(name) else name


ToolName = Annotated[str, AfterValidator(partial(_episode_name, check_tool))]
VerifierName = Annotated[str, AfterValidator(full_verifier_name)]


def template_setting(default: TemplateName) -> Any:
    return setting(
        default,
        "Template",
        "How the prompt asks for the answer, and so how it is found. The rlzero ones are plain text, "
        "for base models; plain leaves the prompt as it is; auto suits the verifier.",
        basic=True,
    )


def verifier_setting(default: str) -> Any:
    return setting(
        default,
        "Verifier",
        f"What grades an answer: {', '.join(VERIFIERS)}, or your own function. Auto suits the data.",
        basic=True,
    )


def _instruction(default: str | None) -> Any:
    return setting(
        default,
        "Instruction",
        "Takes the place of the template's own. It must still ask for the template's answer format.",
        long=True,
    )


def _tools(default: tuple[str, ...]) -> Any:
    return setting(
        default,
        "Tools",
        'What the model may call, as in ["calculator", "python"]: built in, your own function, or an MCP '
        "server.",
        max_length=128,
    )


def _threshold() -> Any:
    return setting(
        None,
        "Threshold",
        "The lowest score that counts as correct. When empty, 1; for the judge, 0.7; for a reward model, 0. "
        "Your own reward needs one for an accuracy, unless it pays as pass or fail.",
    )


def _reward_model() -> Any:
    return setting(
        None,
        "Reward model",
        "For the verifier reward_model: a finished reward-model run's directory, or any sequence "
        "classifier's hub id or folder.",
        validate_default=True,
    )


def _model_for(verifier: str | None, name: str | None) -> str | None:
    name = full_model_name(name or "")
    if verifier == REWARD_MODEL and not name:
        raise ValueError(
            "The verifier reward_model needs a model. Give a reward-model run's directory, or a sequence "
            "classifier's hub id or folder."
        )
    return name or None


class VerifierConfig(Section):
    """One entry of a source's list of verifiers."""

    name: VerifierName = setting(
        ..., "Verifier", "Each one's score, times its weight, adds to the reward.", basic=True
    )
    weight: float = setting(1.0, "Weight", "Multiplies this verifier's part of the reward.", basic=True)
    decides: bool = setting(
        False,
        "Decides",
        "It says what is correct, for the accuracy. When none is marked: the first built-in verifier with a "
        "right answer, or else your only function that takes a column.",
        basic=True,
    )
    threshold: float | None = _threshold()
    seconds: float | None = setting(
        None,
        "Time limit",
        "Seconds of CPU time for one answer or test; by the clock, for a judge's call or for your function "
        "to score one step. The verifier's own when empty.",
        gt=0,
        le=3600,
    )
    rubric: str | None = setting(None, "Rubric", "For the judge: what makes a reply good.", long=True)
    model: str | None = _reward_model()
    label: str | None = setting(
        None,
        "Label",
        "For a reward model with several labels: the one whose log-odds are the score. "
        "When empty, the last of two.",
    )
    reads: Literal["conversation", "reply"] | None = setting(
        None,
        "Reads",
        "What a reward model is given. When empty, the conversation with the reply; but the reply alone for "
        "a classifier with several labels and no chat template, such as one of sentiment.",
    )

    @field_validator("model")
    @classmethod
    def _named(cls, name: str | None, info: ValidationInfo) -> str | None:
        return _model_for(info.data.get("name"), name)

    @property
    def scorer(self) -> Scorer:
        """The settings that its scores depend on. The others say only how those count."""
        return self.name, self.seconds, self.rubric, self.model, self.label, self.reads

    @property
    def is_reward(self) -> bool:
        """Whether its score is the reward itself, on a scale of its own, and not a share of right."""
        return self.name in (REWARD_MODEL, TEACHER) or self.is_users or self.name.startswith(LOGGED)

    @property
    def is_users(self) -> bool:
        """Whether the user's code gives its scores, so that only they tell what counts as correct."""
        return is_python(self.name) or self.name == ENVIRONMENT

    @property
    def is_free(self) -> bool:
        """Whether it takes a reply in any format, and needs no reference."""
        return self.is_reward or (self.name in VERIFIERS and not VERIFIERS[self.name].needs_reference)


class Source(Section):
    """The settings that every task and evaluation set has, whatever its source."""

    source: str = setting(
        ...,
        "Source",
        "A built-in task, a library dataset, a file, a hub id or your own function.",
        basic=True,
    )
    template: TemplateName = template_setting("auto")
    verifier: VerifierName = verifier_setting("auto")
    threshold: float | None = _threshold()
    verifiers: tuple[VerifierConfig, ...] = Field((), title="Verifier", max_length=MOST_VERIFIERS)
    reward_model: str | None = _reward_model()
    name: str | None = setting(
        None, "Name", "What charts and verdicts call it; the source's name when empty.", max_length=80
    )
    instruction: str | None = _instruction(None)
    system: str | None = setting(None, "System prompt", "Comes before every problem.", long=True)
    tools: tuple[ToolName, ...] = _tools(())
    environment: str | None = setting(
        None, "Environment", "Your own class, whose methods are tools, or an OpenEnv server."
    )
    agent: str | None = setting(
        None, "Agent", "Your own program, which plays each episode through an OpenAI-compatible address."
    )
    max_turns: int | None = setting(
        None,
        "Turn limit",
        f"An episode ends after this many turns of the model's. When empty, {USUAL_LIMITS['max_turns']}, or "
        "for a set its task's.",
        ge=1,
        le=10_000,
    )
    max_result_tokens: int | None = setting(
        None,
        "Result limit",
        "A tool's result is cut after this many tokens, and says so. When empty, half the token limit.",
        ge=1,
        le=262_144,
    )
    episode_seconds: float | None = setting(
        None,
        "Episode time limit",
        "Seconds that an episode may spend in its tools, environment or agent. Sampling does not count. "
        f"Past it, the episode is left unscored. When empty, {USUAL_LIMITS['episode_seconds']}, or for a set "
        "its task's.",
        gt=0,
        le=86_400,
    )

    @field_validator("tools", mode="before")
    @classmethod
    def _listed(cls, tools: Any) -> Any:
        return [tools] if isinstance(tools, str) else tools

    @field_validator("tools")
    @classmethod
    def _once_each(cls, tools: tuple[str, ...]) -> tuple[str, ...]:
        if NO_TOOLS in tools and len(tools) > 1:
            raise ValueError(f"{NO_TOOLS} stands for no tools at all. Remove it, or the others.")
        return tuple(dict.fromkeys(tools))

    @field_validator("environment")
    @classmethod
    def _an_environment(cls, name: str | None) -> str | None:
        return _episode_name(check_environment, name) if name and name.strip() else None

    @field_validator("agent")
    @classmethod
    def _an_agent(cls, name: str | None, info: ValidationInfo) -> str | None:
        if not (name and name.strip()):
            return None
        if info.data.get("environment") or set(info.data.get("tools", ())) - {NO_TOOLS}:
            raise ValueError("An agent brings its own tools. Remove it, or the tools and the environment.")
        return _episode_name(check_agent, name)

    @field_validator("verifiers")
    @classmethod
    def _one_way(
        cls, several: tuple[VerifierConfig, ...], info: ValidationInfo
    ) -> tuple[VerifierConfig, ...]:
        unchanged = cls.model_fields["verifier"].default
        if several and info.data.get("verifier", unchanged) not in (unchanged, several[0].name):
            raise ValueError("The list takes the place of verifier. Move that one into the list.")
        return several

    @field_validator("reward_model")
    @classmethod
    def _named(cls, name: str | None, info: ValidationInfo) -> str | None:
        return _model_for(info.data.get("verifier") if info.data.get("verifiers") == () else None, name)

    @property
    def label(self) -> str:
        return self.name or short_name(self.source)

    @property
    def episode_parts(self) -> dict[str, str]:
        """Its tools, environment and agent, by their keys in its table. Empty for a single answer."""
        parts = {f"tools.{index}": name for index, name in enumerate(self.tools) if name != NO_TOOLS}
        return parts | {key: name for key in ("environment", "agent") if (name := getattr(self, key))}

    @property
    def turn_limit(self) -> int:
        return self.max_turns or USUAL_LIMITS["max_turns"]

    @property
    def time_limit(self) -> float:
        return self.episode_seconds or USUAL_LIMITS["episode_seconds"]

    @property
    def all_verifiers(self) -> tuple[VerifierConfig, ...]:
        return self.verifiers or (VerifierConfig(name=self.verifier, model=self.reward_model),)

    @property
    def origin(self) -> dict[str, Any]:
        """The settings that decide which problems there are."""
        own = source_class(self.source)
        return self.model_dump(include={"source"} | set(own.model_fields) - set(Source.model_fields))


class DatasetSource(Source):
    """A source that is a file, a hub or library dataset, or the user's function."""

    subset: str | None = setting(None, "Subset", "A hub dataset's config.")
    split: str | None = setting(None, "Split", "A hub dataset's split.")
    prompt_column: str | None = setting(
        None, "Prompt column", "Detected when empty; none if an environment or an agent supplies the prompt."
    )
    prompt_format: str | None = setting(
        None,
        "Prompt format",
        "Builds the prompt from any columns, each named in braces, as in {context} {question}. "
        "When empty, the layout of the rows decides.",
        long=True,
    )
    reference_column: str | None = setting(
        None, "Reference column", "Detected when empty; none if there are no references."
    )
    first_option: int | None = setting(
        None,
        "First option",
        "For multiple choice whose answers are numbers: whether the first option is 0 or 1. "
        "Detected when empty.",
        ge=0,
        le=1,
    )
    sheet: str | None = setting(None, "Sheet", "A workbook's sheet. Needed when several hold rows.")
    header_row: int | None = setting(
        None, "Header row", "The row of a spreadsheet that names its columns. Detected when empty.", ge=1
    )
    encoding: str | None = setting(
        None, "Encoding", "Of a text file, such as utf-8 or cp1250. Detected when empty."
    )
    decimal: Literal["point", "comma"] | None = setting(
        None, "Decimal mark", "Whether a spreadsheet's numbers are written 2.5 or 2,5. Detected when empty."
    )

    chosen_column: str | None = setting(None, "Chosen column", "For preference pairs. Detected when empty.")
    rejected_column: str | None = setting(
        None, "Rejected column", "For preference pairs. Detected when empty."
    )

    @field_validator("source")
    @classmethod
    def _in_full(cls, source: str) -> str:
        return full_source_name(source)


class SumDigits(Source):
    """The built-in task of adding up the digits of some numbers."""

    template: TemplateName = template_setting("answer_tag")
    verifier: VerifierName = verifier_setting("math")
    numbers: Span = setting((2, 4), "Numbers", "How many numbers a problem has, fewest and most.")
    values: Span = setting((10, 99), "Values", "The smallest and largest number.")


class ArithmeticChain(Source):
    """The built-in task of following a chain of operations."""

    template: TemplateName = template_setting("boxed")
    verifier: VerifierName = verifier_setting("math")
    start: Span = setting((2, 24), "Start", "The smallest and largest starting number.")
    operations: Span = setting((2, 4), "Operations", "How many operations a chain has, fewest and most.")
    add: Span = setting((1, 18), "Add", "The smallest and largest number added.")
    subtract: Span = setting(
        (1, 17), "Subtract", "The smallest and largest number subtracted. The value always stays positive."
    )
    multiply: Span = setting((2, 9), "Multiply", "The smallest and largest factor.")
    stop_above: int = setting(900, "Stop above", "A chain ends early once its value is above this.", ge=1)


class Shopping(Source):
    """The built-in task of looking up a price with one tool, and working with it in another."""

    template: TemplateName = template_setting("answer_line")
    verifier: VerifierName = verifier_setting("math")
    instruction: str | None = _instruction('Use the tools, then write "Answer:" and the result.')
    tools: tuple[ToolName, ...] = _tools(("price", "calculator"))
    two_calls: float = setting(
        1.0,
        "Share with two calls",
        "The share of problems that need a price and then a sum. The others need only one of the two.",
        ge=0,
        le=1,
    )


class PythonFunctions(Source):
    """The built-in task of writing small Python functions."""

    template: TemplateName = template_setting("code")
    verifier: VerifierName = verifier_setting("code")


class ConstrainedWriting(Source):
    """The built-in task of writing to checkable instructions."""

    template: TemplateName = template_setting("plain")
    verifier: VerifierName = verifier_setting("instructions")


class OpenQuestions(Source):
    """The built-in task of answering questions that have no reference."""

    template: TemplateName = template_setting("plain")
    verifier: VerifierName = verifier_setting("judge")


class HelpfulReplies(Source):
    """The built-in preference pairs."""


class _Options(dict[str, Any]):
    """A table in a config, which is frozen and can be hashed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


class ReasoningGym(Source):
    """One of reasoning-gym's generators, which scores its own problems."""

    template: TemplateName = template_setting("answer_element")
    verifier: VerifierName = verifier_setting(REASONING_GYM)
    options: dict[str, Any] | None = setting(
        None, "Options", "The generator's own settings, as in {min_animals = 2, max_animals = 4}.", basic=True
    )

    @field_validator("options", mode="plain", json_schema_input_type=dict[str, Any] | None)
    @classmethod
    def _a_table(cls, options: Any) -> dict[str, Any] | None:
        if options and not isinstance(options, dict):
            raise ValueError("Write a table, as in {min_animals = 2, max_animals = 4}.")
        return _Options(json.loads(json.dumps(options, default=str))) if options else None


BUILT_IN: dict[str, type[Source]] = {
    "arithmetic_chain": ArithmeticChain,
    "sum_digits": SumDigits,
    "shopping": Shopping,
    "python_functions": PythonFunctions,
    "constrained_writing": ConstrainedWriting,
    "open_questions": OpenQuestions,
    "helpful_replies": HelpfulReplies,
}


def source_class(source: str) -> type[Source]:
    return ReasoningGym if source.startswith(GYM) else BUILT_IN.get(source, DatasetSource)
