"""How the dashboard shows a GRPO run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlcore.config import RunConfig
from rlcore.kinds.display import (
    ACCURACY,
    GRADIENT_NORM,
    Chart,
    Display,
    Sections,
    answer_sets,
    by_task,
    held_out_answers,
)
from rlcore.kinds.grpo.episode_charts import episode_charts, for_episodes

_TOO_OLD = "This run was recorded before this was."
_NO_UPDATE = "No step has had anything to learn from."
_REWARD = Chart("reward", "Reward", "Should climb, noisily: every step has new problems.")
_CORRECT = Chart(
    "correct",
    "Correctness",
    "Share of the graded answers that are right. Should rise with the reward.",
    per_rollout=True,
    without=("unscored", "unjudged"),
    format=".0%",
)
# With those of learning and of compute, eight are shown at first.
_STABILITY = [
    Chart("loss", "Loss", "Hovers near zero in GRPO, and is no measure of progress."),
    Chart("entropy", "Entropy", "Should fall slowly. A plunge ends exploration; a climb is divergence."),
    Chart("length", "Length", "Mean tokens in a completion. Should stay clear of the limit.", format=",.2~f"),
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
    replace(GRADIENT_NORM, extra=True, empty=_NO_UPDATE),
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
        empty=_NO_UPDATE,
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
]
_COMPUTE = [
    Chart("time", "Time by phase", "Seconds in each step. Grading should be a small part.", stacked=True),
    Chart(
        "use",
        "What the rollouts taught",
        "A tied rollout did no better or worse than its group. The more that teach, the better.",
        format=".0%",
        empty="This run was recorded before these shares were.",
        stacked=True,
    ),
]
_SKIPPED = Chart(
    "skipped",
    "Skipped as mastered",
    "Draws passed over in each step. It is 0 until problems repeat, then rises as they are learned.",
    format=",.3~r",
)

_AHEAD = [
    Chart(
        "staleness",
        "Staleness",
        "Steps by which the sampler lags the trainer. Climbs from 0 to sampling.ahead, also after a resume.",
        format=".2~f",
        smoothed=False,
    ),
    Chart(
        "",
        "Sampling beside the update",
        "Seconds that the server took, and that the trainer waited. Their mean difference is time saved.",
        curves=(("sampling", "ahead_seconds"), ("waiting", "sampling_seconds")),
        extra=True,
        id="ahead",
    ),
]
_WHEN_STALE = {
    "time": "Seconds in each step. Sampling is only the wait for it, since the rest ran beside the update.",
    "logprob_gap": "The older weights that sampled, against the trainer. Grows with staleness, then levels.",
    "ratio_error": "Mean ratio of the larger probability to the smaller. Grows with staleness.",
    "sampler_kl": "How far the model has moved since it sampled. Grows with staleness and the learning rate.",
    "capped_fraction": "Share whose importance weight hit the cap. Should stay under a few percent.",
}


def _charts(config: RunConfig, ready: Mapping[str, Any], scored: frozenset[str]) -> Sections:
    """A mix adds its tasks' curves, and each evaluation set has a chart of its own."""
    held_out = held_out_answers(config, scored)
    learning = [_REWARD]
    tasks = by_task(
        config,
        _REWARD,
        "Each task has a scale of its own: compare a curve with its past, not with the others.",
    )
    if held_out is ACCURACY:
        learning.append(_CORRECT)
        tasks += by_task(config, _CORRECT, "A task that stays at 0% or 100% teaches little.")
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
    stability = _STABILITY
    if {each["template"] for each in ready.get("tasks", {}).values()} == {"plain"}:
        stability = [chart for chart in stability if chart.key != "formatted"]  # no format is asked for
    episodes = episode_charts(config, ready)
    stability = list(map(for_episodes, stability)) if episodes else stability
    compute = [*_COMPUTE, *[_SKIPPED] * bool(config.groups.skip_mastered)]
    if config.sampling.ahead or ready.get("ahead"):
        stability, compute = (
            [replace(c, healthy=_WHEN_STALE.get(c.key, c.healthy)) for c in own]
            for own in (stability, compute)
        )
        place = 1 + [chart.key for chart in stability].index("logprob_gap")
        stability[place:place] = _AHEAD
    swapped = ("logprob_gap", "length") if _may_have_a_gap(config, ready) else ()
    return {
        "Learning": [*learning, held_out],
        "Episodes": episodes,
        "Tasks": [*tasks, *by_task(config, held_out), *parts],
        "Evaluation sets": answer_sets(config, scored),
        "Stability and speed": [replace(c, extra=not c.extra) if c.key in swapped else c for c in stability],
        "Where the compute went": compute,
    }


def _may_have_a_gap(config: RunConfig, ready: Mapping[str, Any]) -> bool:
    """Whether sampler and trainer can differ. In float32 the native engine is the trainer itself."""
    if ready:
        return (ready.get("engine", "native"), ready["dtype"]) != ("native", "float32")
    model, engine = config.model, config.engine
    may_be_half = model.dtype == "bfloat16" or (model.dtype == "auto" and config.device in ("auto", "cuda"))
    return may_be_half or engine.kind == "vllm" or engine.mode == "server"


DISPLAY = Display(
    template="kinds/grpo.html",
    tabs={
        "run": "Overview",
        "rollouts": "Rollouts",
        "explorer": "Explorer",
        "evaluation": "Evaluation",
        "history": "History",
        "rescore": "Rescore",
        "run-model": "Model",
        "run-settings": "Settings",
    },
    exports={"metrics": "Metrics", "rollouts": "Rollouts", "evals": "Evaluation answers and notes"},
    charts=_charts,
    compared=("reward", "correct", "accuracy", "entropy", "length", "formatted"),
    compared_by_score=("reward", "score", "length", "entropy"),
    sidebar="Latest rollouts",
    sidebar_events=("step",),
)
