"""The schemas of what several operations answer with.

A run's records have the names of `rollscope export`, which docs/run-directory.md explains.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from rlcore.rundir.transcript import ENDINGS
from webapp.api.errors import STATUSES


class _Open(BaseModel):
    """A record with further fields. Every kind of run and every release has the named ones."""

    model_config = ConfigDict(extra="allow")


class Metrics(_Open):
    """One training step's metrics. Those that another trainer's logs lack are null."""

    step: int = Field(description="From 1.")
    loss: float | None = None
    reward: float | None = None
    correct: int | None = Field(None, description="A count, of `rollouts`.")
    rollouts: int
    seconds: float | None = Field(None, description="The step's wall time.")
    logprob_gap: float | None = Field(
        None, description="The mean absolute difference of sampler and trainer."
    )


class Change(_Open):
    """The paired comparison of two evaluations."""

    conclusion: str = Field(description="better, worse, or no clear change.")
    n: int = Field(description="Problems scored on both sides.")
    before: float | None = Field(
        description="Accuracy, from 0 to 1. Null when nothing decides what is right."
    )
    after: float | None
    fixed: int
    broken: int
    p_value: float
    interval: list[float] | None = Field(description="The 95% interval of after minus before: low and high.")
    gain_by: dict[str, int] | None = Field(
        description="truncation, format and other; they sum to fixed minus broken."
    )


class Verdict(Change):
    """The comparison of two evaluations, overall and for each task."""

    tasks: dict[str, Change]
    step: int = Field(description="The step of the later evaluation.")
    final: bool = Field(description="Whether that is the run's last step.")


class Evaluation(_Open):
    """The scores of one evaluation."""

    step: int = Field(description="0 is before training.")
    set: str | None = Field(description="Null for the held-out problems.")
    n: int
    accuracy: float | None
    accuracy_interval: list[float] | None


class Alert(_Open):
    """A warning that a run raised about its own training."""

    step: int
    code: str
    severity: str = Field(description="info, warning or severe.")
    title: str
    seen: str
    fix: str
    steps: list[int] = Field(description="The first and the last that show it.")
    subject: str = Field(description="The task, evaluation set or tool, when it is about one.")


class _Graded(BaseModel):
    step: int
    task: str
    problem_id: str
    question: str
    reference: str
    text: str
    length: int | None = Field(
        description="In tokens. Another trainer's logs have neither this nor the next."
    )
    finish_reason: str | None = Field(description="stop or length.")
    extracted: str | None
    correct: bool | None = Field(description="Null when unscored, or when nothing decides what is right.")
    formatted: bool | None
    status: str
    explanation: str
    score: float | None
    scores: list[dict[str, Any]] | None = Field(description="Each verifier's, when there are several.")
    sample: int
    ending: str | None = Field(
        None, description=f"One of: {', '.join(ENDINGS)}. Only an episode has this and the next eleven."
    )
    turns: int | None = Field(None, description="The model's. `text` is the last of them.")
    conversation: list[dict[str, Any]] | None = Field(None, description="Every message, from the prompt on.")
    replies: list[int] | None = Field(None, description="The places of the model's turns in it.")
    calls: list[dict[str, Any]] | None = None
    rewritten: list[int] | None = Field(None, description="The turns that begin a further branch.")
    parents: list[int | None] | None = Field(
        None, description="With an agent, the place of the message that each follows in its own conversation."
    )
    cut_turns: list[int] | None = Field(None, description="The turns that an agent's own max_tokens cut off.")
    waiting_seconds: float | None = None
    episode_reward: float | None = None
    forfeit: str | None = Field(None, description="How its agent failed at a limit, and so gave no reward.")
    environment: dict[str, Any] | None = None


class Rollout(_Graded):
    """A graded completion that was sampled in training."""

    group: int
    reward: float | None
    reward_parts: dict[str, float | None]
    advantage: float | None
    left_out: str | None
    repetitive: bool
    prompt: str | None = Field(None, description="This and the fields below come only with `tokens=true`.")
    prompt_ids: list[int] | None = None
    token_ids: list[int] | None = None
    logprobs: list[float | None] | None = Field(
        None, description="The sampler's, after temperature, top-k and top-p."
    )
    trainer_logprobs: list[float | None] | None = None
    entropies: list[float | None] | None = None
    teacher_logprobs: list[float | None] | None = Field(None, description="Only in a distillation.")
    segments: list[dict[str, Any]] | None = Field(None, description="Which of the tokens the model wrote.")
    branches: list[dict[str, Any]] | None = Field(
        None, description="An episode's further sequences of tokens, where its context was rewritten."
    )
    tools: list[dict[str, Any]] | None = Field(None, description="The schemas that an episode was offered.")


class Answer(_Graded):
    """A graded answer, or a ranked pair, of an evaluation."""

    set: str | None = Field(description="Null for the held-out problems.")
    lenient_correct: bool
    rejected: str | None = Field(description="Only a ranked pair has this. Its `text` is the chosen.")
    chosen_score: float | None
    rejected_score: float | None
    flagged: bool = Field(description="Whether it was flagged in the dashboard.")
    note: str = Field(description="What was written about it in the dashboard, or empty.")


class Progress(BaseModel):
    """How far the present activity has come."""

    activity: str
    done: int | None
    total: int | None
    unit: str


class Finding(BaseModel):
    """Something that preflight found in a config."""

    severity: Literal["error", "warning", "info"]
    code: str
    message: str
    fix: str
    key: str | None = Field(description="The setting at fault.")


class Error(BaseModel):
    """Why a request was refused."""

    code: str = Field(description=f"One of: {', '.join(STATUSES)}. Later releases may add to them.")
    message: str = Field(description="The cause.")
    fix: str
    findings: list[Finding] = Field(description="For a config, each of its faults.")


class Failure(BaseModel):
    """The body of every refusal."""

    error: Error
