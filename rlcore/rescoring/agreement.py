"""How many of a reviewer's marks a reward agrees with."""

from collections.abc import Container, Sequence
from statistics import median
from typing import Any

from rlcore.rescoring.comparison import Row
from rlcore.rescoring.regrader import Regrader
from rlcore.rundir import RunDir, current_events, read_rows, upgrade
from rlcore.rundir.marks import Marked, read_marks
from rlcore.stats.measures import Measure, Measures


def agreements(rows: Sequence[Row], rights: Sequence[bool], measures: Measures) -> list[bool | None]:
    """Whether the reward agrees with each mark, or None where it says nothing either way.

    It disagrees if its deciding verifier says the opposite, or if it pays the rollout on the wrong side of
    the median among the task's marks of the other kind. Without a decider, equal pay is a disagreement too.
    """
    paid: dict[tuple[str, bool], list[float]] = {}
    for row, right in zip(rows, rights, strict=True):
        if row["reward"] is not None:
            paid.setdefault((row["task"], right), []).append(row["reward"])
    typical = {key: median(rewards) for key, rewards in paid.items()}

    def agrees(row: Row, right: bool) -> bool | None:
        if row["reward"] is None:
            return False
        measure = measures.get(row["task"], Measure())
        correct = None if measure.by_score else measure.judged(row)["correct"]
        if (other := typical.get((row["task"], not right))) is None:
            return None if correct is None else correct == right
        lead = row["reward"] - other if right else other - row["reward"]
        return lead > 0 if correct is None else correct == right and lead >= 0

    return list(map(agrees, rows, rights))


def regrade_marked(
    run: RunDir, regrader: Regrader, tasks: Container[str]
) -> tuple[list[dict[str, Any]], list[bool]]:
    """These tasks' marked rollouts under the new reward, and their marks. Only their groups are graded."""
    marks = read_marks(run.path)
    groups = {(each.step, each.group) for each in marks}
    steps, marked = {step for step, _ in groups}, []
    for event in (event for event in current_events(run.path, "step") if event.step in steps):
        rows = list(map(upgrade.row, read_rows(run.path, event)))
        rows = [row for row in rows if (row["step"], row["group"]) in groups and row["task"] in tasks]
        marked += [row for row in regrader.rollouts(rows) if Marked.of(row) in marks] if rows else []
    return marked, [marks[Marked.of(row)] for row in marked]
