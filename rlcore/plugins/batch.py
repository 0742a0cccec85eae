"""A batch of submissions, as the keyword arguments that TRL gives a reward function."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar

from rlcore.formats.cells import keyword_of
from rlcore.formats.chat import begun_reply
from rlcore.formats.thinking import channels
from rlcore.types import Message, Problem, Submission


class Watched(dict[str, Any]):
    """A message that notes when its content is read."""

    read: ClassVar[set[str]] = set()  # of "prompts", "completions" and, from a `Conversation`, "text"

    def __getitem__(self, key: str) -> Any:
        self._note(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._note(key)
        return super().get(key, default)

    def _note(self, key: str) -> None:
        if key == "content":
            self.read.add("completions" if super().get("role") == "assistant" else "prompts")


class Turn(Watched):
    """A message of an episode's completion, which notes when any part of it is read."""

    def __contains__(self, key: object) -> bool:
        self._note("")
        return super().__contains__(key)

    def _note(self, key: str) -> None:
        self.read.add("completions")


class Conversation(list[Message]):
    """An episode's messages, which note when they are treated as text in a way that need not raise."""

    def __init__(self, messages: Iterable[Message] = (), kind: type[Message] = dict) -> None:
        super().__init__(kind(deepcopy(message)) for message in messages)

    def __contains__(self, value: object) -> bool:
        self._note(isinstance(value, str))
        return super().__contains__(value)

    def __eq__(self, other: object) -> bool:
        self._note(isinstance(other, str))
        return super().__eq__(other)

    def __float__(self) -> float:
        self._note(True)
        raise TypeError("a list of messages is not a number")

    def __getattr__(self, name: str) -> Any:
        self._note(not name.startswith("_") and hasattr(str, name))
        raise AttributeError(f"'list' object has no attribute '{name}'")

    def _note(self, as_text: bool) -> None:
        if as_text:
            Watched.read.add("text")


@dataclass(frozen=True)
class Batch:
    """The submissions for one call of a reward function, with the columns and the step that it may take."""

    submissions: tuple[Submission, ...]
    columns: tuple[str, ...]
    step: int
    max_steps: int
    takes_environments: bool = False  # the function then gets that keyword for single answers too

    @property
    def has_episodes(self) -> bool:
        return any(submission.episode for submission in self.submissions)

    @property
    def shape_is_open(self) -> bool:
        """Whether some row has no prompt column to choose between text and messages."""
        return any(_prompt_column(submission.problem) is None for submission in self.submissions)

    def keywords(self, messages: bool) -> dict[str, Any]:
        """`messages` is the shape for episodes, and for the rows that leave it open."""
        problems = [submission.problem for submission in self.submissions]
        # Spelled as the source has them, and as Python names. The former win a clash.
        spellings = {keyword_of(name): name for name in self.columns} | {name: name for name in self.columns}
        keywords: dict[str, Any] = {
            # A copy each: the rows of a group are one object, and a function may change what it gets.
            spelling: [deepcopy(problem.columns.get(name)) for problem in problems]
            for spelling, name in spellings.items()
            if spelling != "prompt"
        }
        for name, field in [("question", "question"), ("reference", "reference"), ("answer", "reference")]:
            keywords[name] = [
                keywords[name][index] if name in keywords and problem.columns else getattr(problem, field)
                for index, problem in enumerate(problems)
            ]
        exchanges = [_exchange(submission, messages) for submission in self.submissions]
        return keywords | {
            "prompts": [prompt for prompt, _ in exchanges],
            "completions": [completion for _, completion in exchanges],
            "completion_ids": [list(submission.token_ids) for submission in self.submissions],
            "trainer_state": SimpleNamespace(
                global_step=self.step,
                max_steps=self.max_steps,
                epoch=self.step / self.max_steps if self.max_steps else 0.0,  # the run as one epoch
                num_train_epochs=1,
                log_history=[],
                is_world_process_zero=True,
                is_local_process_zero=True,
            ),
        }


def _exchange(submission: Submission, messages: bool) -> tuple[Any, Any]:
    problem = submission.problem
    prompt, reply = _prompt_column(problem), _reply(submission)
    if (episode := submission.episode) and messages:
        before = episode.conversation[: len(episode.conversation) - len(episode.completion)]
        return Conversation(before), Conversation(episode.completion, Turn)
    if episode:
        return problem.asks if prompt is None else deepcopy(prompt), reply["content"]
    if isinstance(prompt, list):
        return deepcopy(prompt), [reply]
    if prompt is None and messages:
        turns = [{"role": role, "content": content} for role, content in problem.history]
        begun = [{"role": "assistant", "content": problem.prefill}] if problem.prefill else []
        return [*turns, Watched(role="user", content=problem.question), *begun], [Watched(reply)]
    return problem.asks if prompt is None else prompt, reply["content"]


def _reply(submission: Submission) -> dict[str, str]:
    """The completion as TRL's message: without the row's prefill, and with a channel of thinking apart."""
    begun = begun_reply(submission.problem)
    written = submission.text.partition(begun)[2] if begun and begun in submission.text else submission.text
    if not (parts := channels(submission.text)):
        return {"role": "assistant", "content": written}
    thinking, reply = parts
    content = min(reply, written, key=len)  # both end the text
    return {"role": "assistant", "content": content, "thinking": thinking, "reasoning_content": thinking}


def _prompt_column(problem: Problem) -> Any:
    spelled = (value for name, value in problem.columns.items() if keyword_of(name) == "prompt")
    return problem.columns.get("prompt", next(spelled, None))
