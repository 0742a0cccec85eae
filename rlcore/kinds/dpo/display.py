"""How the dashboard shows a DPO run."""

from collections.abc import Mapping
from typing import Any

from rlcore.config import RunConfig
from rlcore.kinds.display import GRADIENT_NORM, Chart, Display, Sections, by_task, of_set

_NO_PAIRS = "This run holds out no pairs."
# Accuracies have a reward model's ids, since they can be compared with its. Losses and margins cannot.
_HELD_OUT = Chart(
    "accuracy",
    "Held-out accuracy",
    "With 95% intervals. It starts at chance, and should clear both ways of picking by length.",
    kind="eval",
    format=".0%",
    empty=_NO_PAIRS,
    id="held-out-pairs",
)
_LEARNING = [
    _HELD_OUT,
    Chart(
        "pair_accuracy",
        "Pair accuracy",
        "Share of the step's pairs whose chosen reply has the higher reward. Should climb from 50%, noisily.",
        format=".0%",
    ),
    Chart(
        "margin", "Margin", "Chosen reward minus rejected, on average. Should rise from 0.", id="dpo-margin"
    ),
    Chart(
        "",
        "Rewards",
        "Should part. If the chosen one falls far below 0, lower the rate or add a supervised weight.",
        id="implicit-rewards",
        curves=(("chosen", "chosen_score"), ("rejected", "rejected_score")),
    ),
    Chart("loss", "Loss", "Should fall. The sigmoid loss starts at 0.69.", id="dpo-loss"),
    Chart(
        "loss",
        "Held-out loss",
        "Should fall too. If it rises while the training loss falls, the model is overfitting.",
        kind="eval",
        empty=_NO_PAIRS,
        id="held-out-dpo-loss",
    ),
]
_STABILITY = [
    GRADIENT_NORM,
    Chart("seconds", "Speed", "Seconds a step. Should be steady, but for the length of its pairs."),
    Chart(
        "",
        "Log-probs",
        "Of whole replies, so they follow the replies' lengths. The chosen ones should not sink.",
        id="reply-logprobs",
        extra=True,
        curves=(("chosen", "chosen_logprob"), ("rejected", "rejected_logprob")),
    ),
    Chart("learning_rate", "Learning rate", "Follows the warm-up and the decay.", format=".1e", extra=True),
]


def _charts(config: RunConfig, ready: Mapping[str, Any], scored: frozenset[str]) -> Sections:
    return {
        "Learning": _LEARNING,
        "Tasks": by_task(config, _HELD_OUT),
        "Evaluation sets": [of_set(_HELD_OUT, label, index) for index, label in enumerate(config.set_labels)],
        "Stability and speed": _STABILITY,
    }


DISPLAY = Display(
    template="kinds/dpo.html",
    tabs={"run": "Overview", "evaluation": "Review", "run-model": "Model", "run-settings": "Settings"},
    exports={"metrics": "Metrics", "evals": "Evaluated pairs and notes"},
    charts=_charts,
    compared=("held-out-pairs", "pair_accuracy", "dpo-margin", "dpo-loss", "held-out-dpo-loss", "grad_norm"),
    review="pairs",
    tie="half right",
    scores_are=(
        "A reply's score is its implicit reward: beta times how far training has raised its log-prob. Before "
        "training every score is 0, so the accuracy starts at 50%."
    ),
    sidebar="Worst mistakes",
    sidebar_events=("eval", "set"),
)
