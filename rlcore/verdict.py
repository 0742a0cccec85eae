"""Did the model get better? Compares two evaluations problem by problem."""

from collections.abc import Container, Iterable, Mapping, Sequence
from math import floor, log10
from operator import itemgetter
from typing import Any

from rlcore.config import RunConfig
from rlcore.config.sources import REWARD_MODEL
from rlcore.gain import explain
from rlcore.paired import Answer, Pair, accuracy_change, by_problem, keeping, mean_change
from rlcore.units import percent

VERDICT_FIELDS = ("problem_id", "task", "sample", "correct", "score", "finish_reason", "lenient_correct")


def scored_tasks(config: RunConfig, set_name: str = "") -> frozenset[str]:
    """Labels of the tasks, or the set, that a reward model leads, where no answer is simply right."""
    named = zip(config.task_labels, config.tasks, strict=True)
    sources = [s for s in zip(config.set_labels, config.eval.sets, strict=True) if s[0] == set_name] or named
    led = (label for label, source in sources if source.all_verifiers[0].name == REWARD_MODEL)
    return frozenset(() if config.ranks_pairs else led)


def compare(
    before: Iterable[Answer], after: Iterable[Answer], by_score: Container[str] = ()
) -> dict[str, Any] | None:
    """The verdict on the problems that both evaluations scored; None when there are none.

    The tasks in `by_score` are judged by their mean score, and so is the whole if they are all that there is.
    """
    earlier, later = by_problem(before), by_problem(after)
    # In the order of their ids, so that the order of the rows cannot change a resample.
    joined = [(earlier[problem], later[problem]) for problem in sorted(earlier.keys() & later.keys())]
    pairs = keeping(joined, lambda row: row["correct"] is not None)
    if not pairs:
        return None
    samples = [max(map(len, side)) for side in zip(*joined, strict=True)]
    tasks: dict[str, list[Pair]] = {rows[0]["task"]: [] for rows in later.values()}
    for pair in pairs:
        tasks.setdefault(pair[1][0]["task"], []).append(pair)
    sampled = samples != [1, 1]
    verdicts = {task: _verdict(own, sampled, task in by_score) for task, own in tasks.items() if own}
    whole = next(iter(verdicts.values()))
    if len(verdicts) > 1:
        whole = _verdict(pairs, sampled, all(task in by_score for task in verdicts), pooled=True)
    return {
        **whole,
        "samples": samples,
        "unscored": len(joined) - len(pairs),
        "unmatched": len(earlier.keys() ^ later.keys()),
        "tasks": verdicts,
    }


def leading(verdict: Mapping[str, Any]) -> Mapping[str, Any]:
    """The change that its conclusion is about: that of the accuracy, or of the mean score."""
    return verdict["score"] if verdict.get("led_by") == "score" else verdict


def describe(verdict: Mapping[str, Any]) -> str:
    """As in "62% -> 94%, +32 points (95% interval 25 to 39), 66 fixed, 2 broken", then any mean score."""
    if (change := leading(verdict)) is not verdict:
        return f"{_describe_score(change)}, {_moved(change)}"
    low, high = (round(100 * bound) for bound in verdict["interval"])
    fixed, broken = verdict["fixed"], verdict["broken"]
    if verdict.get("method") == "bootstrap":
        points, moved = round(100 * (verdict["after"] - verdict["before"])), _moved(verdict)
    else:
        points, moved = round(100 * (fixed - broken) / verdict["n"]), f"{fixed} fixed, {broken} broken"
    score = verdict.get("score")
    return (
        f"{percent(verdict['before'])} -> {percent(verdict['after'])}, "
        f"{points:+d} point{'s' * (abs(points) != 1)} (95% interval {low} to {high}), {moved}"
    ) + (f"; {_describe_score(score)}, {score['conclusion']}" if score else "")


def _moved(change: Mapping[str, Any]) -> str:
    return f"{change['fixed']} problem{'s' * (change['fixed'] != 1)} up, {change['broken']} down"


def _describe_score(score: Mapping[str, Any]) -> str:
    before, after, (low, high) = score["before"], score["after"], score["interval"]
    # Enough decimals to tell the interval's ends apart, whatever the scale.
    form = f"z.{min(8, max(0, 1 - floor(log10(high - low or 0.1))))}f"
    return (
        f"mean score {before:{form}} -> {after:{form}}, {after - before:+{form}} "
        f"(95% interval {low:{form}} to {high:{form}})"
    )


def _verdict(pairs: Sequence[Pair], sampled: bool, by_score: bool, pooled: bool = False) -> dict[str, Any]:
    change = accuracy_change(pairs, itemgetter("correct"), sampled)
    verdict = {**change, **explain(pairs, change)}
    if not by_score:
        return verdict | {"led_by": "accuracy", "score": _score(pairs, pooled)}
    score = mean_change(pairs, itemgetter("score"))
    unexplained = {"caveat": None, "summary": None}  # those words are about accuracy
    return verdict | unexplained | {"led_by": "score", "score": score, "conclusion": score["conclusion"]}


def _score(pairs: Sequence[Pair], pooled: bool) -> dict[str, Any] | None:
    """The verdict on the mean score, where that says more than right or wrong."""
    scored = keeping(pairs, lambda row: row.get("score") is not None)
    rows = [row for old, new in scored for row in old + new]
    if all(row["score"] == row["correct"] for row in rows):
        return None
    # A task scored out of 100 would drown the others, so tasks are pooled only on the usual scale.
    if pooled and not all(0 <= row["score"] <= 1 for row in rows):
        return None
    return mean_change(scored, itemgetter("score"))
