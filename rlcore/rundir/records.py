"""The data of each kind of event, and the rows that events point to. docs/run-directory.md explains them.

They are typed dicts because they are also what users get, from the exports and from `RunDir`. A field that
is `NotRequired` is written only by some runs. upgrade.py brings older records to these shapes.
"""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from rlcore.stats.scores import Summary


class ProgressReport(TypedDict):
    activity: str
    done: int | None
    total: int | None
    unit: str


class Notice(TypedDict):
    message: str
    routine: NotRequired[bool]  # it asks nothing of anyone, and is old news once the run has moved on


class Checkpoint(TypedDict):
    file: str
    drawn: int  # how many prompts the run had drawn, which restores their order
    checksums: dict[str, int]
    has_optimizer: NotRequired[bool]  # before this was recorded, all had but that of the last step


class Extension(TypedDict):
    """How an attempt gave its run more steps."""

    steps_before: int
    fresh_optimizer: bool


class Used(TypedDict):
    """What a task or an evaluation set used, closely enough to tell when any of it has changed."""

    source: str
    template: str
    verifiers: list[str]
    rows: int | None
    sha256: str | None
    python: dict[str, str]  # the hash of each of the user's files, by the name that the config gives
    modules: dict[str, dict[str, str]]  # and of the local modules that each imports
    graders: list[dict[str, Any]]  # see verifiers/identity.py
    episodes: NotRequired[dict[str, Any]]  # the `parts` that the config names, and the `tools`' schemas


class Ready(TypedDict, total=False):
    """How an attempt was set up. Each part of a run adds what it knows."""

    files: dict[str, str]
    tasks: dict[str, Used]
    sets: dict[str, Used]
    worked_examples: dict[str, list[dict[str, Any]]]  # by task, where Python makes any of the problems
    held_out: int
    model_folder: str
    model_hashes: dict[str, str]
    base_hashes: dict[str, str]
    commits: dict[str, str]
    reward_models: dict[str, str]
    reward_model_hashes: dict[str, dict[str, str]]
    teacher_hashes: dict[str, str]
    teacher_base_hashes: dict[str, str]
    parameters: int
    chat_template: bool
    wrapper: bool
    prefix_tree: bool
    fast_paths: dict[str, str | None]  # on a GPU: None for one that is taken, and otherwise why it is not
    device: str
    gpu: str | None
    ranks: int
    quantize: str | None  # "nf4" if the frozen model is held so
    threads: int
    dtype: str
    versions: dict[str, str]
    # Of a run that samples.
    engine: str
    engine_because: str
    probe: dict[str, float]
    # Of a run that trains.
    trained_parameters: int
    micro_batch_tokens: int
    gradient_checkpointing: bool
    corrected: bool
    ahead: int  # `sampling.ahead`, which may differ from one attempt to the next
    data_order: str  # see models/provenance.py
    extension: Extension
    loss: dict[str, Any]
    # Of a run that was converted from another trainer's logs.
    logs: dict[str, Any]


class Step(TypedDict):
    """The metrics of a step of any kind of run. One that is not finite is stored as null."""

    loss: float | None
    reward: float | None
    correct: int
    rollouts: int
    logprob_gap: float | None
    grad_norm: float | None
    updates: int
    learning_rate: float
    seconds: float
    non_finite: list[str]
    micro_batch_tokens: NotRequired[int]
    problems_left_out: NotRequired[int]


class Outcomes(TypedDict):
    """What came of some groups of rollouts."""

    reward: float | None
    score: float | None
    other_reward: float | None
    wrong_reward: float | None
    correct: int
    rollouts: int
    formatted: int
    truncated: int
    unscored: int
    unjudged: int
    timeouts: int
    groups: int
    tied_groups: int
    tied_right: int
    tied_wrong: int
    repetitive: int
    length: float
    teacher_kl: NotRequired[float | None]


class TaskOutcomes(Outcomes):
    led_by: NotRequired[Literal["score"]]
    reward_parts: dict[str, float]


class SamplerGap(TypedDict):
    logprob_gap: float | None
    logprob_gap_max: float | None
    ratio_error: float | None
    sampler_kl: float | None
    capped_fraction: float | None


class MasteryRecord(TypedDict, total=False):
    """What `groups.skip_mastered` adds to a step. A problem is named by its task's index and its id."""

    skipped: int  # draws, in this step
    mastered: int  # problems, after it
    mastery_gained: list[str]
    mastery_lost: list[str]


class ToolUse(TypedDict):
    calls: int
    errors: int
    seconds: float  # of all its calls


class Episodes(TypedDict):
    """What a step's episodes did."""

    count: int
    turns: float  # the mean, like the next two
    calls: float
    branches: float
    calling: int  # episodes with a call that reached a tool
    invalid_calls: int  # those that did not: malformed, of an unknown tool, or with the wrong arguments
    endings: dict[str, int]
    forfeits: int  # episodes whose agent failed after a limit
    cut_by_agent: int  # episodes with a turn that the agent's own max_tokens cut off
    tools: dict[str, ToolUse]
    waiting_seconds: float  # of the episode that waited longest


class PolicyStep(Step, Outcomes, SamplerGap, MasteryRecord):
    entropy: float | None
    kl: float | None
    clip_fraction: float | None
    tokens_per_second: float
    sampling_seconds: float
    updating_seconds: float
    use: dict[str, int]
    grading_seconds: NotRequired[float]
    syncing_seconds: NotRequired[float]
    staleness: NotRequired[int]  # with `sampling.ahead`, like the next
    ahead_seconds: NotRequired[float]
    tasks: NotRequired[dict[str, TaskOutcomes]]
    logged: NotRequired[dict[str, float | None]]  # the means of what reward functions gave `log_metric`
    measures: NotRequired[list[dict[str, Any]]]
    led_by: NotRequired[Literal["score"]]
    episodes: NotRequired[Episodes]


class PairStep(Step):
    pair_accuracy: float
    margin: float
    chosen_score: float
    rejected_score: float
    pairs: int


class DpoStep(PairStep):
    chosen_logprob: float
    rejected_logprob: float


class SupervisedStep(Step):
    entropy: float
    rows: int
    trained_tokens: int
    tokens_per_second: float
    passes: float
    problem_ids: list[str]  # of its rows, which are not stored


class Particulars(TypedDict, total=False):
    """What an evaluation of a policy, or one of a reward model, adds to its summary."""

    temperature: float
    top_p: float
    top_k: int
    max_tokens: int
    trained_on: int
    any_format: bool
    loss: float
    margin: float
    length: dict[str, Any]


class Evaluation(Summary, Particulars):
    """The data of an `eval` event, which has `tasks`, or of a `set` event, which has `set`."""

    set: NotRequired[str]
    tasks: NotRequired[dict[str, Summary]]
    verdict: dict[str, Any] | None
    no_verdict: NotRequired[str]
    measures: list[dict[str, Any]]
    seconds: float


class Grading(TypedDict):
    extracted: str | None
    correct: bool | None
    formatted: bool
    status: str
    explanation: str
    score: float | None
    scores: NotRequired[list[dict[str, Any]]]


class Row(Grading):
    """What a row of any kind has, so that verdicts and their pages are the same for all."""

    step: int
    task: str
    problem_id: str
    question: str
    reference: str
    prefill: NotRequired[str]
    text: str
    length: int
    finish_reason: str


class Taught(TypedDict, total=False):
    """What a distillation adds to a rollout's row."""

    teacher_kl: float
    teacher_logprobs: list[float] | None


class BranchRow(TypedDict):
    """A sequence's tokens. Each list after `segments` has an entry for every token, 0 where untrained."""

    prompt_ids: Sequence[int] | None
    token_ids: Sequence[int] | None
    segments: list[dict[str, int]]
    logprobs: list[float] | None
    trainer_logprobs: list[float] | None
    entropies: list[float] | None


class Played(TypedDict, total=False):
    """What an episode adds to a rollout's row or an answer's."""

    turns: int
    conversation: Sequence[dict[str, Any]]
    replies: Sequence[int]  # the places of the model's turns in the conversation
    calls: list[dict[str, Any]]  # the fields of `types.Call`
    rewritten: list[int]  # the places of the turns that begin the further branches
    parents: Sequence[int | None]  # with an agent, the place of the message that each follows
    cut_turns: Sequence[int]  # the places of those that an agent's own max_tokens cut off
    ending: str
    waiting_seconds: float
    episode_reward: float | None
    forfeit: str | None  # how its agent failed at a limit, if that reward is therefore not the agent's
    environment: dict[str, Any]
    branches: list[BranchRow]  # after the first
    tools: Sequence[dict[str, Any]]  # the schemas of those that it was offered. Only a rollout has them


class RolloutRow(Row, BranchRow, Taught, Played):
    group: int
    sample: int
    reward: float | None
    reward_parts: dict[str, float]
    advantage: float
    left_out: str | None
    repetitive: bool
    prompt: str
    messages: list[dict[str, str]] | None


class EvalRow(Row):
    set: str | None
    sample: int
    lenient_correct: bool


class AnswerRow(EvalRow, Played):
    token_ids: Sequence[int]
    prompt: str | None


class PairGrading(TypedDict):
    """The fields of a `PairRow` that follow from its two scores."""

    chosen_score: float
    rejected_score: float
    loss: float
    correct: bool
    lenient_correct: bool
    score: float
    explanation: str


class LossRow(EvalRow):
    history: list[dict[str, str]]
    loss: float


class PairRow(EvalRow):
    history: list[dict[str, str]]
    chosen: str
    rejected: str
    chosen_score: float
    rejected_score: float
    loss: float
    # Of a DPO run: each reply's log-prob under the model of this step, and the tokens that it is a sum over.
    chosen_logprob: NotRequired[float]
    rejected_logprob: NotRequired[float]
    chosen_tokens: NotRequired[int]
    rejected_tokens: NotRequired[int]
