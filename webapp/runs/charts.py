"""The run page's charts. static/js/charts.js draws what is declared here."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Chart:
    key: str  # a field of the event's data
    title: str
    healthy: str
    kind: Literal["step", "eval"] = "step"
    per_rollout: bool = False  # a count, drawn as a share of the step's rollouts
    format: str = ".3~g"  # in d3's notation
    extra: bool = False  # shown on request
    empty: str = ""  # why steps may leave it blank


CHARTS = {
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
            "Greedy, on held-out problems, with 95% intervals. Trust this one.",
            kind="eval",
            format=".0%",
            empty="This run holds out no problems.",
        ),
    ],
    "Stability": [
        Chart("loss", "Loss", "Hovers near zero in GRPO, and is no measure of progress."),
        Chart(
            "formatted",
            "Format rate",
            "Share of sampled answers in the format asked for. Should near 100%.",
            per_rollout=True,
            format=".0%",
        ),
        Chart("entropy", "Entropy", "Should fall slowly. A plunge ends exploration; a climb is divergence."),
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
            "logprob_gap",
            "Log-prob gap",
            "Sampler against trainer. Under 1e-4 in float32; more, but steady, in bfloat16.",
            format=".1e",
            extra=True,
        ),
    ],
    "Speed": [
        Chart(
            "tokens_per_second", "Speed", "Completion tokens a second, over the whole step.", format=",.0f"
        ),
        Chart(
            "length", "Length", "Mean tokens in a completion. Should stay clear of the limit.", format=",.2~f"
        ),
    ],
}
