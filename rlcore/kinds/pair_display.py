"""What the dashboard shows alike for the kinds of run that read preference pairs."""

from collections.abc import Mapping
from typing import Any

from rlcore.config import RunConfig
from rlcore.kinds.display import GRADIENT_NORM, Chart, Display, Sections, by_task, of_set

_NO_PAIRS = "This run holds out no pairs."
_SPEED = Chart("seconds", "Speed", "Seconds a step. Should be steady, but for the length of its pairs.")


def held_out_accuracy(advice: str) -> Chart:
    """It has one id in every kind, since their accuracies can be compared."""
    return Chart(
        "accuracy",
        "Held-out accuracy",
        f"With 95% intervals. {advice}",
        kind="eval",
        format=".0%",
        empty=_NO_PAIRS,
        id="held-out-pairs",
    )


def held_out_loss(chart_id: str) -> Chart:
    return Chart(
        "loss",
        "Held-out loss",
        "Should fall too. If it rises while the training loss falls, the model is overfitting.",
        kind="eval",
        empty=_NO_PAIRS,
        id=chart_id,
    )


def pair_display(held_out: Chart, learning: list[Chart], stability: list[Chart], **own: Any) -> Display:
    """`own` holds the fields of `Display` in which the kinds differ."""

    def charts(config: RunConfig, ready: Mapping[str, Any], scored: frozenset[str]) -> Sections:
        return {
            "Learning": learning,
            "Tasks": by_task(config, held_out),
            "Evaluation sets": [
                of_set(held_out, label, index) for index, label in enumerate(config.set_labels)
            ],
            "Stability and speed": [GRADIENT_NORM, _SPEED, *stability],
        }

    return Display(
        tabs={"run": "Overview", "evaluation": "Review", "run-model": "Model", "run-settings": "Settings"},
        exports={"metrics": "Metrics", "evals": "Evaluated pairs and notes"},
        charts=charts,
        review="pairs",
        sidebar="Worst mistakes",
        sidebar_events=("eval", "set"),
        **own,
    )
