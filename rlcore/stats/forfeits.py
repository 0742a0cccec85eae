"""Episodes whose agent failed at a limit. Their reward is ours, on a scale that only the agent knows."""

from collections.abc import Iterable, Sequence

from rlcore.config.verifiers import ENVIRONMENT
from rlcore.stats.paired import Answer


def forfeit_reward(paid: Iterable[float], pass_mark: float | None) -> float:
    """0, or below all that the agent has `paid` in the batch if it pays less. It never counts as correct.

    Left unscored, a model that never stops would go unpunished in training, and uncounted in evaluation.
    """
    reward = 2 * min([0.0, *paid])
    return reward if pass_mark is None or reward < pass_mark else pass_mark - 1


def are_ranked_last(rows: Sequence[Answer]) -> bool:
    """Whether all forfeits among these rows, which may be of two batches, have one reward and the lowest."""
    lowest = min((reward for row in rows if (reward := _own_reward(row)) is not None), default=None)
    return all(_own_reward(row) == lowest for row in rows if row.get("forfeit"))


def count_forfeits(rows: Iterable[Answer]) -> int:
    return sum(bool(row.get("forfeit")) for row in rows)


def _own_reward(row: Answer) -> float | None:
    parts = row.get("scores") or [{"verifier": ENVIRONMENT, "score": row.get("score")}]
    return next((part["score"] for part in parts if part["verifier"] == ENVIRONMENT), None)
