"""Did the model get better? Compares two evaluations problem by problem."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rlcore.stats import ALPHA, mcnemar, paired_interval

Answer = Mapping[str, Any]  # a row of an evaluation
VERDICT_FIELDS = ("problem_id", "task", "correct", "finish_reason", "lenient_correct")


def compare(before: Iterable[Answer], after: Iterable[Answer]) -> dict[str, Any] | None:
    """The verdict on the problems that both evaluations scored; None when there are none."""
    earlier = {row["problem_id"]: row for row in before}
    joined = [(earlier[row["problem_id"]], row) for row in after if row["problem_id"] in earlier]
    pairs = [(old, new) for old, new in joined if old["correct"] is not None and new["correct"] is not None]
    if not pairs:
        return None
    tasks = dict.fromkeys(new["task"] for _, new in pairs)
    return {
        **_verdict(pairs),
        "unscored": len(joined) - len(pairs),
        "tasks": {task: _verdict([pair for pair in pairs if pair[1]["task"] == task]) for task in tasks},
    }


def describe(verdict: Mapping[str, Any]) -> str:
    """As in "62% -> 94%, +32 points (95% interval 25 to 39), 66 fixed, 2 broken"."""
    low, high = (round(100 * bound) for bound in verdict["interval"])
    points = round(100 * (verdict["fixed"] - verdict["broken"]) / verdict["n"])
    return (
        f"{verdict['before']:.0%} -> {verdict['after']:.0%}, {points:+d} point{'s' * (abs(points) != 1)} "
        f"(95% interval {low} to {high}), {verdict['fixed']} fixed, {verdict['broken']} broken"
    )


def _verdict(pairs: Sequence[tuple[Answer, Answer]]) -> dict[str, Any]:
    n = len(pairs)
    gain_by = {"truncation": 0, "format": 0, "other": 0}
    fixed = broken = 0
    for old, new in pairs:
        if new["correct"] and not old["correct"]:
            fixed += 1
            gain_by[_why_wrong(old)] += 1
        elif old["correct"] and not new["correct"]:
            broken += 1
            gain_by[_why_wrong(new)] -= 1
    p_value, (low, high) = mcnemar(fixed, broken), paired_interval(fixed, broken, n)
    conclusion = "no clear change"
    if p_value < ALPHA and not low <= 0 <= high:
        conclusion = "better" if fixed > broken else "worse"
    return {
        "conclusion": conclusion,
        "n": n,
        "before": sum(old["correct"] for old, _ in pairs) / n,
        "after": sum(new["correct"] for _, new in pairs) / n,
        "fixed": fixed,
        "broken": broken,
        "p_value": p_value,
        "interval": [low, high],
        "gain_by": gain_by,
    }


def _why_wrong(answer: Answer) -> str:
    if answer["finish_reason"] == "length":
        return "truncation"
    return "format" if answer["lenient_correct"] else "other"
