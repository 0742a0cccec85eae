"""How the dashboard shows a reward-model run."""

from collections.abc import Mapping
from typing import Any

from rlcore.config import RunConfig
from rlcore.kinds.display import GRADIENT_NORM, Chart, Display, Sections, by_task, of_set

_NO_PAIRS = "This run holds out no pairs."
# Where a key means something else in GRPO, the id differs, so that a comparison keeps the two apart.
_HELD_OUT = Chart(
    "accuracy",
    "Held-out accuracy",
    "With 95% intervals. Trust this one: it should clear both ways of picking by length.",
    kind="eval",
    format=".0%",
    empty=_NO_PAIRS,
    id="held-out-pairs",
)
_LEARNING = [
    Chart("loss", "Loss", "Should fall. Guessing gives 0.69, and more with a margin.", id="pair-loss"),
    Chart(
        "pair_accuracy",
        "Pair accuracy",
        "Share of the step's pairs whose chosen reply scores higher. Should climb from 50%, noisily.",
        format=".0%",
    ),
    Chart("margin", "Margin", "Chosen score minus rejected, on average. Should rise above 0."),
    _HELD_OUT,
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
]
_STABILITY = [
    GRADIENT_NORM,
    Chart("seconds", "Speed", "Seconds a step. Should be steady, but for the length of its pairs."),
    Chart("learning_rate", "Learning rate", "Follows the warm-up and the decay.", format=".1e"),
]


def _charts(config: RunConfig, ready: Mapping[str, Any], scored: frozenset[str]) -> Sections:
    return {
        "Learning": _LEARNING,
        "Tasks": by_task(config, _HELD_OUT),
        "Evaluation sets": [of_set(_HELD_OUT, label, index) for index, label in enumerate(config.set_labels)],
        "Stability and speed": _STABILITY,
    }


DISPLAY = Display(
    template="kinds/reward_model.html",
    tabs={"run": "Overview", "evaluation": "Review", "run-model": "Model", "run-settings": "Settings"},
    exports={"metrics": "Metrics", "evals": "Evaluated pairs and notes"},
    charts=_charts,
    compared=("pair-loss", "pair_accuracy", "held-out-pairs", "held-out-loss", "margin", "grad_norm"),
    review="pairs",
    sidebar="Worst mistakes",
    sidebar_events=("eval", "set"),
    model_page="weights/reward_model.html",
    takes_questions=False,  # it writes no answers, and its adapters are merged already
    # What it started from may have no head, and so is no reward model.
    start_refusal="A reward-model run keeps no weights from before training. Choose a later step.",
)
