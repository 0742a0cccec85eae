"""The score of a run's weights as they are in a folder, which rounding can make less than the run's own."""

from typing import Any

from typing_extensions import TypedDict

from rlcore.stats.verdict import leading

UNSCORED = "These weights were not evaluated as saved, so no score is claimed for them."


class SavedScore(TypedDict):
    """It is plain JSON, so that it can be a job's result."""

    evaluation: dict[str, Any]  # the data of its `eval` or `set` event
    saved_in: str  # a dtype
    computed_in: str
    verdict: dict[str, Any] | None  # against the starting model
    own_evaluation: dict[str, Any] | None  # the run's, at the same step
    own_verdict: dict[str, Any] | None  # of that against the starting model
    against_own: dict[str, Any] | None  # the verdict of these weights against that


def loss_warning(score: SavedScore) -> str:
    """Says so if the weights have lost what the run gained. Otherwise it is empty."""
    own, saved, against = score["own_verdict"], score["verdict"], score["against_own"]
    has_gained = bool(own and own["conclusion"] == "better")
    if own and saved and has_gained and _gain(saved) <= _gain(own) / 2:
        words = f"These weights have lost {'most' if _gain(saved) > 0 else 'all'} of the run's gain."
    elif against and against["conclusion"] == "worse":
        words = "These weights are clearly worse than those that the run evaluated."
    elif saved and has_gained and saved["conclusion"] != "better":
        words = "Unlike those that the run evaluated, these weights are not clearly better than its start."
    else:
        return ""
    if score["saved_in"] == "float32":
        return words
    return f"{words} Rounding to {score['saved_in']} can undo a small update, which float32 keeps."


def _gain(verdict: dict[str, Any]) -> float:
    return leading(verdict)["after"] - leading(verdict)["before"]
