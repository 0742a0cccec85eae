"""The run page's charts. static/js/charts.js draws what is declared here."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from rlcore.config import RunConfig


@dataclass(frozen=True)
class Chart:
    key: str  # a field of the event's data
    title: str
    healthy: str
    kind: Literal["step", "eval", "set"] = "step"
    per_rollout: bool = False  # a count, drawn as a share of the step's rollouts
    format: str = ".3~g"  # in d3's notation
    extra: bool = False  # shown on request
    empty: str = ""  # why steps may leave it blank
    within: tuple[str, ...] = ()  # the path to an object that has a curve for each of its keys
    order: tuple[str, ...] = ()  # of those keys, so that a task has one colour in every chart
    set: str = ""  # the evaluation set that it shows
    id: str = ""  # the key, unless given
    stacked: bool = False
    curves: tuple[tuple[str, str], ...] = ()  # names and keys, in place of the one key


Sections = list[tuple[str, list[Chart]]]

_TOO_OLD = "This run was recorded before this was."
_CHARTS = {
    "Learning": [
        Chart("reward", "Reward", "Should climb, noisily: every step has new problems."),
        Chart(
            "correct",
            "Correctness",
            "Share of sampled answers that are right. Should rise with the reward.",
            per_rollout=True,
            format=".0%",
        ),
        Chart(
            "accuracy",
            "Evaluation accuracy",
            "On held-out problems, with 95% intervals. Trust this one.",
            kind="eval",
            format=".0%",
            empty="This run holds out no problems.",
        ),
    ],
    # With the two of compute.py, eight are shown at first.
    "Stability and speed": [
        Chart("loss", "Loss", "Hovers near zero in GRPO, and is no measure of progress."),
        Chart("entropy", "Entropy", "Should fall slowly. A plunge ends exploration; a climb is divergence."),
        Chart(
            "length", "Length", "Mean tokens in a completion. Should stay clear of the limit.", format=",.2~f"
        ),
        Chart(
            "logprob_gap",
            "Log-prob gap",
            "Sampler against trainer. Under 1e-3 in float32; in bfloat16, steady and under 0.05.",
            format=".1e",
            extra=True,
        ),
        Chart(
            "formatted",
            "Format rate",
            "Share of sampled answers in the format asked for. Should near 100%.",
            per_rollout=True,
            format=".0%",
            extra=True,
        ),
        Chart(
            "truncated",
            "Truncation",
            "Share of rollouts cut off at the token limit. Should stay low, or fall.",
            per_rollout=True,
            format=".0%",
            extra=True,
        ),
        Chart(
            "unscored",
            "Verifier failures",
            "Share of rollouts that got no score, and so taught nothing. Should be 0.",
            per_rollout=True,
            format=".1%",
            extra=True,
        ),
        Chart(
            "grad_norm",
            "Gradient norm",
            "Before clipping. Should be steady; spikes suggest too high a rate.",
            extra=True,
            empty="No step has had anything to learn from.",
        ),
        Chart(
            "kl",
            "KL to the reference",
            "Distance from the starting model. Should grow slowly.",
            extra=True,
            empty="Measured only when the KL weight is above 0.",
        ),
        Chart(
            "clip_fraction",
            "Clip fraction",
            "Zero with one update per batch; otherwise usually a few percent.",
            format=".1%",
            extra=True,
            empty="No step has had anything to learn from.",
        ),
        Chart(
            "ratio_error",
            "Sampler's ratio error",
            "Mean ratio of the larger probability to the smaller. 1 is exact; look into a lasting 1.05.",
            format=".4~f",
            extra=True,
            empty=_TOO_OLD,
        ),
        Chart(
            "sampler_kl",
            "KL from sampler to trainer",
            "Should stay near or under 1e-3 in bfloat16, and far under it in float32.",
            format=".1e",
            extra=True,
            empty=_TOO_OLD,
        ),
        Chart(
            "capped_fraction",
            "Capped tokens",
            "Share whose importance weight hit the cap, and so is not fully corrected. Should stay near 0.",
            format=".2%",
            extra=True,
            empty="Importance weights are on only with vLLM or bfloat16, and an importance cap above 0.",
        ),
        Chart(
            "tokens_per_second",
            "Speed",
            "Completion tokens a second, over the whole step.",
            format=",.0f",
            extra=True,
        ),
        Chart(
            "syncing_seconds",
            "Weight sync",
            "Seconds to hand the new weights to the sampler. Should be a small part of a step.",
            extra=True,
            empty=_TOO_OLD,
        ),
    ],
}
_GRADIENT = next(chart for chart in _CHARTS["Stability and speed"] if chart.key == "grad_norm")
_NO_PAIRS = "This run holds out no pairs."
# Where a key means something else in GRPO, the id differs, so that a comparison keeps the two apart.
_PAIR_CHARTS = {
    "Learning": [
        Chart("loss", "Loss", "Should fall. Guessing gives 0.69, and more with a margin.", id="pair-loss"),
        Chart(
            "pair_accuracy",
            "Pair accuracy",
            "Share of the step's pairs whose chosen reply scores higher. Should climb from 50%, noisily.",
            format=".0%",
        ),
        Chart("margin", "Margin", "Chosen score minus rejected, on average. Should rise above 0."),
        Chart(
            "accuracy",
            "Held-out accuracy",
            "With 95% intervals. Trust this one: it should clear both ways of picking by length.",
            kind="eval",
            format=".0%",
            empty=_NO_PAIRS,
            id="held-out-pairs",
        ),
        Chart(
            "loss",
            "Held-out loss",
            "Should fall too. If it rises while the training loss falls, the model is overfitting.",
            kind="eval",
            empty=_NO_PAIRS,
            id="held-out-loss",
        ),
        Chart(
            "",
            "Scores",
            "Should part. If both drift the same way, use centring.",
            id="scores",
            curves=(("chosen", "chosen_score"), ("rejected", "rejected_score")),
        ),
    ],
    "Stability and speed": [
        replace(_GRADIENT, extra=False, empty=""),
        Chart("seconds", "Speed", "Seconds a step. Should be steady, but for the length of its pairs."),
        Chart("learning_rate", "Learning rate", "Follows the warm-up and the decay.", format=".1e"),
    ],
}
_MEAN_SCORE = Chart(
    "score",
    "Held-out score",
    "The mean total reward. Should rise; read the answers too, as a policy can exploit a reward's flaws.",
    kind="eval",
    empty="This run holds out no problems.",
)
_BY_TASK = (
    "Each task has a scale of its own: compare a curve with its past, not with the others.",
    "A task that stays at 0% or 100% teaches little.",
    "One task should not gain at the cost of another.",
)


def charts_of(
    config: RunConfig, ready: dict[str, Any] | None = None, scored: frozenset[str] = frozenset()
) -> dict[str, list[Chart]]:
    """By section. A mix adds its tasks' curves, and each evaluation set has a chart of its own.

    `ready` is the data of the run's latest such event, if it has one. `scored` is `Run.scored`.
    """
    sections = _of_a_reward_model(config) if config.ranks_pairs else _of_a_policy(config, ready, scored)
    return {title: [replace(c, id=c.id or c.key) for c in charts] for title, charts in sections if charts}


def _of_a_reward_model(config: RunConfig) -> Sections:
    learning, others = _PAIR_CHARTS.items()
    held_out = next(chart for chart in learning[1] if chart.key == "accuracy")
    by_task = [_by_task(config, held_out, _BY_TASK[-1])] if len(config.tasks) > 1 else []
    sets = [
        replace(held_out, title=label, kind="set", set=label, id=f"set-{index}", empty="")
        for index, label in enumerate(config.set_labels)
    ]
    return [learning, ("Tasks", by_task), ("Evaluation sets", sets), others]


def _by_task(config: RunConfig, chart: Chart, healthy: str) -> Chart:
    return replace(
        chart,
        id=f"{chart.key}-by-task",
        title=f"{chart.title} by task",
        healthy=healthy,
        within=("tasks",),
        order=tuple(config.task_labels),
    )


def _of_a_policy(config: RunConfig, ready: dict[str, Any] | None, scored: frozenset[str]) -> Sections:
    learning, (title, rest) = _CHARTS.items()
    if ready and {each["template"] for each in ready.get("tasks", {}).values()} == {"plain"}:
        rest = [chart for chart in rest if chart.key != "formatted"]  # no format is asked for
    swapped = ("logprob_gap", "length") if _may_have_a_gap(config, ready) else ()
    others = [(title, [replace(c, extra=not c.extra) if c.key in swapped else c for c in rest])]
    by_task = [
        _by_task(config, chart, healthy)
        for chart, healthy in zip(learning[1], _BY_TASK, strict=True)
        if len(config.tasks) > 1
    ]
    parts = [
        Chart(
            "",
            f"Reward parts of {label}",
            "Each one's mean, after its weight. Beware of one rising while correctness does not.",
            within=("tasks", label, "reward_parts"),
            id=f"parts-{index}",
        )
        for index, (label, task) in enumerate(zip(config.task_labels, config.tasks, strict=True))
        if len(task.verifiers) > 1
    ]
    sets = [
        replace(_MEAN_SCORE, title=label, kind="set", set=label, id=f"set-{index}", empty="")
        if label in scored
        else Chart(
            "accuracy",
            label,
            f"avg@{each.samples} is the share of samples that are right; pass@{each.samples}, of "
            "problems with a right one."
            if each.samples > 1
            else "Share of problems answered right, with 95% intervals.",
            kind="set",
            format=".0%",
            set=label,
            id=f"set-{index}",
        )
        for index, (label, each) in enumerate(zip(config.set_labels, config.eval.sets, strict=True))
    ]
    if scored.issuperset(config.task_labels):
        learning = learning[0], [learning[1][0], _MEAN_SCORE]
        by_task = [by_task[0], _by_task(config, _MEAN_SCORE, _BY_TASK[-1])] if by_task else []
    return [learning, ("Tasks", by_task + parts), ("Evaluation sets", sets), *others]


def _may_have_a_gap(config: RunConfig, ready: dict[str, Any] | None) -> bool:
    """In float32 the native engine is the trainer itself."""
    if ready:
        return (ready.get("engine", "native"), ready["dtype"]) != ("native", "float32")
    model, engine = config.model, config.engine
    may_be_half = model.dtype == "bfloat16" or (model.dtype == "auto" and config.device in ("auto", "cuda"))
    return may_be_half or engine.kind == "vllm" or engine.mode == "server"
