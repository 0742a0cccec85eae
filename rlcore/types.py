"""The values that pass between tasks, engines, verifiers and the trainer."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, compress
from typing import Any, Literal, Protocol, Self

Tokens = tuple[int, ...]
Message = dict[str, Any]  # as chat templates take it: a role, its content, and perhaps tool calls
Reads = Literal["problems", "pairs", "demonstrations"]  # what the rows of a source are
FinishReason = Literal["stop", "length"]
Ending = Literal["finished", "turn_limit", "token_limit", "time_limit", "crash"]  # of an episode
CallError = Literal["malformed", "unknown_tool", "arguments", "exception"]


@dataclass(frozen=True)
class Preference:
    """Two replies to one conversation, of which the first is the better."""

    chosen: str
    rejected: str
    margin: float | None = field(default=None, compare=False)  # by how much, when its row says


@dataclass(frozen=True)
class Demonstration:
    """What a model should learn to write: the assistant's messages, or else `text` after `before`."""

    messages: tuple[Message, ...] = ()
    tools: tuple[Any, ...] = ()  # JSON schemas
    before: str = ""
    text: str = ""


@dataclass(frozen=True)
class Problem:
    question: str  # the last user turn
    reference: str  # JSON when it has structure, as tests do; empty when there is none
    solution: str | None = None  # the working, which lets the problem serve as a worked example
    plain_number: bool = False  # an expression with the right value is not an answer
    history: tuple[tuple[str, str], ...] = ()  # the role and content of each turn before the question
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False)  # its row, as the source has it
    # When the row names its own verifiers: each one's name and reference.
    checks: tuple[tuple[str, str], ...] = ()
    prefill: str = ""  # the start of the reply, when the row has written it for the model to continue
    preference: Preference | None = None  # makes it a pair for a reward model to rank, with no reference
    # Where rows share a prompt and differ in what a reward takes: those columns, and a digest of its own.
    varies_in: tuple[str, ...] = ()
    variant: str = ""
    demonstration: Demonstration | None = field(default=None, hash=False)  # in place of a reference
    # Those of a table's columns whose text stands for a number or a truth value, as an environment gets them.
    typed_cells: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @cached_property
    def id(self) -> str:
        """Names the problem in stored runs. Whitespace around a turn makes no difference to it."""
        *history, (_, question) = self._stripped_turns
        content: list[Any] = [question, self.reference, *history]
        content += [[name, text] for name in ("prefill", "variant") if (text := getattr(self, name))]
        if self.preference:
            content += [self.preference.chosen, self.preference.rejected]
        if self.demonstration:
            content.append(vars(self.demonstration))
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]

    @property
    def asks(self) -> str:
        """The whole conversation, as one text."""
        return "\n\n".join([*(f"{role}: {content}" for role, content in self.history), self.question])

    @property
    def title(self) -> str:
        """What lists show: its question, or its columns if an environment or an agent does the asking."""
        if self.question.strip():
            return self.question
        shown = {name: cell for name, cell in self.columns.items() if name not in ("prompt", "messages")}
        cells = ", ".join(f"{name}: {str(cell)[:200]}" for name, cell in shown.items())
        return cells[:1000] or f"Problem {self.id[:8]}"

    @property
    def split_key(self) -> str:
        """Equal for problems that are never both trained on and held out, whatever their references."""
        return repr([self._stripped_turns, self.prefill, self.variant])

    @property
    def _stripped_turns(self) -> list[tuple[str, str]]:
        return [(role, content.strip()) for role, content in (*self.history, ("user", self.question))]


@dataclass(frozen=True)
class Prompt:
    """A problem as one model sees it."""

    problem: Problem
    task: int  # index into the config's tasks, followed by its evaluation sets
    text: str
    token_ids: Tokens
    stop: tuple[str, ...] = ()
    last_line: str | None = None
    prefill: str = ""  # the start of the reply, when the chat template has written it
    messages: tuple[tuple[str, str], ...] = ()  # each turn's role and content, without worked examples


@dataclass(frozen=True)
class Nucleus:
    """The tokens that can be drawn: the `top_k` likeliest, and of those the fewest that hold `top_p`."""

    top_p: float = 1.0
    top_k: int = 0  # 0 is no limit


ALL_TOKENS = Nucleus()


@dataclass(frozen=True)
class Request:
    prompt_ids: Tokens
    samples: int
    temperature: float  # 0 is greedy
    max_tokens: int
    stop: tuple[str, ...] = ()
    seed: int = 0
    last_line: str | None = None  # a pattern for a line that ends the completion
    is_continued: bool = False  # a later request may begin with its prompt and a completion: keep them cached
    nucleus: Nucleus = ALL_TOKENS
    affinity: int | None = None  # requests with the same go to the same rank, which has their cache
    stop_ids: tuple[int, ...] = ()  # tokens that end it as the model's own end tokens do

    @property
    def has_nucleus(self) -> bool:
        """Whether some tokens cannot be drawn. A greedy request ignores its nucleus."""
        return self.temperature > 0 and self.nucleus != ALL_TOKENS


@dataclass(frozen=True)
class Segment:
    """A stretch of tokens from one author. `logprobs` are the sampler's, as it drew the tokens."""

    token_ids: Tokens
    logprobs: tuple[float, ...]
    trainable: bool = True
    policy_version: int = 0  # how many steps the weights that sampled it had taken
    message: int | None = None  # in an episode, the place of the model's turn in the conversation


class _Segmented:
    """Tokens after a prompt, in stretches."""

    segments: tuple[Segment, ...]

    @cached_property
    def token_ids(self) -> Tokens:
        return tuple(chain.from_iterable(segment.token_ids for segment in self.segments))

    @cached_property
    def logprobs(self) -> tuple[float, ...]:
        return tuple(logprob for segment in self.segments for logprob in segment.logprobs)

    @cached_property
    def mask(self) -> tuple[bool, ...]:
        """Whether each token after the prompt is trained on."""
        return tuple(segment.trainable for segment in self.segments for _ in segment.token_ids)

    @property
    def trained_logprobs(self) -> list[float]:
        return list(compress(self.logprobs, self.mask))


@dataclass(frozen=True)
class Branch(_Segmented):
    """A sequence of tokens exactly as they were sampled: a prompt, and the turns and results after it."""

    prompt_ids: Tokens
    segments: tuple[Segment, ...]


@dataclass(frozen=True)
class Call:
    """A call that the model made, or tried to make."""

    tool: str | None  # None when it names none of the tools
    message: int | None  # the place of its result in the conversation. An agent may never send one
    error: CallError | None = None
    seconds: float = 0.0
    cut: int = 0  # characters that were dropped from the result's end
    cause: str = ""  # an exception's type and place in the user's code, which the model is not told


@dataclass(frozen=True)
class Episode:
    """A conversation of any number of turns, with what the model's calls and its environment came to."""

    conversation: tuple[Message, ...]  # with the prompt's messages
    replies: tuple[int, ...]  # the places of the model's turns in it
    ending: Ending
    calls: tuple[Call, ...] = ()
    # One, unless the context was rewritten. Each token that the model wrote is trainable in exactly one.
    branches: tuple[Branch, ...] = ()
    prompt: str = ""  # the text of the first one's
    waiting_seconds: float = 0.0  # for its tools, environment or agent
    failure: str = ""  # why it has no score, after a crash or at the time limit
    reward: float | None = None  # the environment's or the agent's own
    forfeit: str = ""  # why its agent gave none after a limit, and it has the lowest of its batch
    cut_turns: tuple[int, ...] = ()  # the places of those that its agent's own max_tokens cut off
    state: Mapping[str, Any] = field(default_factory=dict)  # the environment's attributes, as JSON
    pickled: bytes = b""  # the environment, for a reward function's process. It is never stored
    tools: tuple[dict[str, Any], ...] = ()  # the schemas of those that the model was offered
    # With an agent, the place of the message that each follows in its own conversation. None begins one.
    parents: tuple[int | None, ...] = ()

    @property
    def completion(self) -> tuple[Message, ...]:
        """The messages from the model's first turn on."""
        return self.conversation[self.replies[0] :] if self.replies else ()


@dataclass(frozen=True)
class Completion(_Segmented):
    """An end-of-sequence token or a stop string is in the token ids but not in the text.

    An episode's has the segments of its first branch, and the text of its last turn.
    """

    segments: tuple[Segment, ...]
    text: str
    finish_reason: FinishReason
    episode: Episode | None = None

    def branches(self, prompt_ids: Tokens) -> tuple[Branch, ...]:
        """Every sequence to train on, given the problem's prompt. An episode has prompts of its own."""
        return self.episode.branches if self.episode else (Branch(prompt_ids, self.segments),)

    @property
    def all_token_ids(self) -> Tokens:
        """The tokens after the prompt, of every branch in turn."""
        return tuple(chain.from_iterable(branch.token_ids for branch in self.branches(())))

    @cached_property
    def written(self) -> Tokens:
        """The tokens that the model wrote, in all its turns."""
        segments = (segment for branch in self.branches(()) for segment in branch.segments)
        return tuple(chain.from_iterable(segment.token_ids for segment in segments if segment.trainable))

    @property
    def truncated(self) -> bool:
        return self.finish_reason == "length"


@dataclass(frozen=True)
class Example:
    """A sequence of tokens for a model to compute, and which of them its loss is about.

    An objective that needs more, such as an advantage, has a subclass.
    """

    tokens: Tokens
    # Whether each token is trained on. It is empty for a classifier, which scores the text as a whole.
    mask: tuple[bool, ...] = ()
    types: Tokens | None = None  # which of its two texts each token is from, for an encoder that takes that
    is_branch: bool = False  # one of an episode's several, which share most of their tokens

    @classmethod
    def completing(cls, prompt: Tokens, completion: Tokens) -> Self:
        return cls(prompt + completion, (False,) * len(prompt) + (True,) * len(completion))

    @cached_property
    def trained(self) -> list[int]:
        """The positions of the tokens that are trained on. Never 0: nothing predicts a first token."""
        return [position for position, counts in enumerate(self.mask) if counts]


@dataclass(frozen=True)
class Submission:
    """A completion as a verifier gets it."""

    problem: Problem
    answer: str | None  # the part that this verifier grades: a final answer, a program or the whole reply
    text: str = ""  # all that the model wrote, thinking included
    token_ids: Tokens = ()
    episode: Episode | None = None


@dataclass(frozen=True)
class Score:
    """A verifier's judgement. `value` is None when the verifier failed (error) or passed (abstained)."""

    value: float | None
    status: Literal["ok", "no_answer", "timeout", "memory", "error", "abstained"]
    extracted: str | None
    explanation: str
    threshold: float | None = 1.0  # None when the score says nothing of right or wrong

    @property
    def correct(self) -> bool:
        return self.value is not None and self.threshold is not None and self.value >= self.threshold


@dataclass(frozen=True)
class VerifierScore:
    """One verifier's score of a completion, with how it counts towards the reward."""

    name: str
    score: Score
    weight: float = 1.0
    is_reward: bool = False  # the score is the reward itself, not a share of right
    decides: bool = False  # it has a say in whether the completion is correct


@dataclass(frozen=True)
class Rollout:
    completion: Completion
    score: Score  # the one that decides whether it is correct; no value if any verifier failed
    formatted: bool
    verifier_scores: tuple[VerifierScore, ...] = ()
    reward_parts: tuple[tuple[str, float], ...] = ()
    advantage: float = 0.0
    left_out: Literal["unscored", "too_short", "truncated", "tied"] | None = None
    # In a distillation: the teacher's log-prob of each token, and the mean of the sampler's minus those.
    teacher_logprobs: tuple[float, ...] = ()
    teacher_kl: float | None = None

    @property
    def token_advantages(self) -> list[float]:
        """Each trained token's, if a teacher tells them apart. `advantage` is then their mean."""
        if self.teacher_kl is None:
            return []
        of_reward, completion = self.advantage + self.teacher_kl, self.completion
        both = compress(zip(self.teacher_logprobs, completion.logprobs, strict=True), completion.mask)
        return [of_reward + teacher - sampler for teacher, sampler in both]

    @property
    def reward(self) -> float | None:
        return None if self.score.value is None else sum(value for _, value in self.reward_parts)


@dataclass(frozen=True)
class Group:
    prompt: Prompt
    rollouts: tuple[Rollout, ...]

    @property
    def teaches(self) -> bool:
        return any(rollout.advantage != 0 for rollout in self.rollouts)


class Task(Protocol):
    @property
    def size(self) -> int | None:
        """How many problems there are; None for a generator."""

    def shuffled(self, seed: str) -> Iterator[Problem]:
        """Every problem once, in an order that depends on the seed alone."""


class Progress(Protocol):
    """Reports what long work is doing, and how far it is."""

    def __call__(
        self, activity: str, done: int | None = None, total: int | None = None, unit: str = ""
    ) -> None: ...
