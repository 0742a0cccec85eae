"""Did the model get better? Compares two evaluations problem by problem."""

from collections.abc import Iterable, Mapping, Sequence
from math import floor, log10
from operator import itemgetter
from statistics import fmean
from typing import Any

from rlcore.stats.forfeits import are_ranked_last, count_forfeits
from rlcore.stats.gain import explain, explain_score
from rlcore.stats.measures import TIE, Measure, Measures
from rlcore.stats.paired import UNCLEAR, Answer, Matched, accuracy_change, by_problem, mean_change, restricted
from rlcore.units import counted, percent

VERDICT_FIELDS = (
    *("problem_id", "task", "sample", "finish_reason"),
    *("correct", "lenient_correct", "score", "scores", "status", "explanation"),
)
_OF_ACCURACY = ("before", "after", "interval", "gain_by", "change_by", "lenient", "caveat", "summary")


def compare(
    before: Iterable[Answer], after: Iterable[Answer], measures: Measures | None = None
) -> dict[str, Any] | None:
    """The verdict on the problems that both evaluations scored; None when `why_no_verdict` has a reason.

    The whole is about the tasks that are measured by accuracy, or if there are none, about the mean score.
    """
    earlier, later = by_problem(before), by_problem(after)
    tasks = _tasks(earlier, later, measures or {})
    withheld = _withheld(tasks)
    scored = {
        task: restricted(matched, m.counts) for task, (m, matched) in tasks.items() if task not in withheld
    }
    scored = {task: matched for task, matched in scored.items() if matched}
    if not scored:
        return None
    joined = [sides for _, matched in tasks.values() for sides in matched]
    samples = [max(map(len, side)) for side in zip(*joined, strict=True)]
    sampled = samples != [1, 1]
    verdicts = {task: _verdict(matched, sampled, tasks[task][0]) for task, matched in scored.items()}
    leaders = [task for task in scored if not tasks[task][0].by_score] or list(scored)
    whole = verdicts[leaders[0]]
    if len(leaders) > 1:
        pooled = sorted(
            (sides for task in leaders for sides in scored[task]), key=lambda p: p[1][0]["problem_id"]
        )
        measure = min(
            (tasks[task][0] for task in leaders),
            key=lambda m: (m.has_accuracy, m.basis in ("teacher", "loss")),
        )
        whole = _verdict(pooled, sampled, measure, pooled=True)
    return {
        **whole,
        "samples": samples,
        "unscored": len(joined) - sum(map(len, scored.values())),
        "unmatched": len(earlier.keys() ^ later.keys()),
        "withheld": withheld,
        "tasks": verdicts,
    }


def why_no_verdict(
    before: Iterable[Answer], after: Iterable[Answer], measures: Measures | None = None
) -> str:
    """The reason why `compare` gives nothing on two evaluations."""
    tasks = _tasks(by_problem(before), by_problem(after), measures or {})
    reasons = [f"{task}: {why}" if len(tasks) > 1 else why for task, why in _withheld(tasks).items()]
    return " ".join(reasons) or "The two evaluations share no scored problem."


def _tasks(
    earlier: Mapping[str, list[Answer]], later: Mapping[str, list[Answer]], measures: Measures
) -> dict[str, tuple[Measure, list[Matched]]]:
    """Each task's measure, and the problems that both sides have, judged by it."""
    joined: dict[str, list[Matched]] = {rows[0]["task"]: [] for rows in later.values()}
    # In the order of their ids, so that the order of the rows cannot change a resample.
    for problem in sorted(earlier.keys() & later.keys()):
        joined[later[problem][0]["task"]].append((earlier[problem], later[problem]))
    tasks = {}
    for task, matched in joined.items():
        measure = measures.get(task, Measure()).seeing([row for old, new in matched for row in old + new])
        tasks[task] = (
            measure,
            [([*map(measure.judged, old)], [*map(measure.judged, new)]) for old, new in matched],
        )
    return tasks


def _withheld(tasks: Mapping[str, tuple[Measure, list[Matched]]]) -> dict[str, str]:
    return {
        task: why
        for task, (measure, matched) in tasks.items()
        if (why := measure.bias(*([row for sides in matched for row in sides[side]] for side in (1, 0))))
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


def conclusion_of(verdict: Mapping[str, Any]) -> str:
    """The conclusion, which says what it is about when the mean score beside it has come to another."""
    score = verdict.get("score")
    is_apart = verdict["conclusion"] == UNCLEAR and score and score["conclusion"] != UNCLEAR
    return f"{UNCLEAR} in accuracy" if is_apart else verdict["conclusion"]


def describe_parts(verdict: Mapping[str, Any]) -> str:
    """As in "format 0.20 -> 0.95, right 0.10 -> 0.31", for a verdict that no accuracy leads."""
    parts = verdict.get("parts") if verdict.get("led_by") == "score" else None
    return ", ".join(
        f"{name} {own['before']:.3g} -> {own['after']:.3g}" for name, own in (parts or {}).items()
    )


def _moved(change: Mapping[str, Any]) -> str:
    if change.get("is_loss"):
        return f"{change['fixed']} row{'s' * (change['fixed'] != 1)} better, {change['broken']} worse"
    up, down = ("closer", "further") if change.get("is_kl") else ("up", "down")
    return f"{counted(change['fixed'], change.get('unit', 'problem'))} {up}, {change['broken']} {down}"


def _describe_score(score: Mapping[str, Any]) -> str:
    before, after, (low, high) = score["before"], score["after"], score["interval"]
    name = "mean score"
    if score.get("is_kl") or score.get("is_loss"):
        name = "KL to the teacher" if score.get("is_kl") else "loss"
        before, after, low, high = -before, -after, -high, -low
    # Enough decimals to tell the interval's ends apart, whatever the scale.
    form = f"z.{min(8, max(0, 1 - floor(log10(high - low or 0.1))))}f"
    return (
        f"{name} {before:{form}} -> {after:{form}}, {after - before:+{form}} "
        f"(95% interval {low:{form}} to {high:{form}})"
    )


def _verdict(
    matched: Sequence[Matched], sampled: bool, measure: Measure, pooled: bool = False
) -> dict[str, Any]:
    verdict = _change(matched, sampled, measure, pooled)
    before, after = (count_forfeits(row for sides in matched for row in sides[side]) for side in (0, 1))
    if before or after:
        note = (
            f"The agent failed at a limit in {counted(before, 'episode')} before and {after:,} after. Those "
            f"{'have the lowest reward' if measure.by_score else 'count as wrong'}."
        )
        verdict["summary"] = " ".join(filter(None, [verdict["summary"], note]))
    return verdict


def _change(matched: Sequence[Matched], sampled: bool, measure: Measure, pooled: bool) -> dict[str, Any]:
    verdict: dict[str, Any] = {"parts": {} if pooled else _parts(matched)}
    if measure.basis == "ranking":
        return verdict | _of_ranking(matched)
    if measure.has_accuracy:
        change = accuracy_change(matched, itemgetter("correct"), sampled)
        verdict |= change | explain(matched, change)
    if not measure.by_score:
        return verdict | {"led_by": "accuracy", "score": _score(matched, pooled)}
    score = mean_change(matched, itemgetter("score"))
    if measure.basis == "teacher":
        score["is_kl"] = True  # negated, so that higher is better as for any score
    if measure.basis == "loss":
        score["is_loss"] = True
    if not measure.has_accuracy:
        verdict |= score | dict.fromkeys(_OF_ACCURACY)
    words: dict[str, str | None] = {"caveat": None, "summary": None}  # any so far were about accuracy
    if measure.basis not in ("teacher", "loss"):
        words |= explain_score(matched, score)
    return verdict | words | {"led_by": "score", "score": score, "conclusion": score["conclusion"]}


def _of_ranking(matched: Sequence[Matched]) -> dict[str, Any]:
    """Against a side that ties every pair, this is a sign test of the other against chance."""
    ties = [[row["correct"] == TIE for row in old + new] for old, new in matched]
    change = accuracy_change(matched, itemgetter("correct"), sampled=any(map(any, ties)))
    if from_chance := all(before for before, _ in ties):
        change["interval"] = [max(-TIE, change["interval"][0]), min(1 - TIE, change["interval"][1])]
    chance = "The 50% before is chance: the starting model ties every pair, and a tie counts as half right."
    return {
        **dict.fromkeys(_OF_ACCURACY),
        **change,
        "summary": chance if from_chance else None,
        "unit": "pair",
        "led_by": "accuracy",
        "score": None,
    }


def _parts(matched: Sequence[Matched]) -> dict[str, dict[str, float]]:
    """Each verifier's mean score before and after, over the answers that it did not pass over."""
    scores: dict[str, tuple[list[float], list[float]]] = {}
    for sides in matched:
        for side, rows in enumerate(sides):
            for part in (part for row in rows for part in row.get("scores") or ()):
                if part["score"] is not None:
                    scores.setdefault(part["verifier"], ([], []))[side].append(part["score"])
    return {
        name: {"before": fmean(old), "after": fmean(new)}
        for name, (old, new) in scores.items()
        if old and new
    }


def _score(matched: Sequence[Matched], pooled: bool) -> dict[str, Any] | None:
    """The verdict on the mean score, where that says more than right or wrong."""
    scored = restricted(matched, lambda row: row.get("score") is not None)
    outcomes = {(row["correct"], row["score"]) for old, new in scored for row in old + new}
    if len(outcomes) == len({correct for correct, _ in outcomes}):
        return None
    if not are_ranked_last([row for old, new in scored for row in old + new]):
        return None
    # A task scored out of 100 would drown the others, so tasks are pooled only on the usual scale.
    if pooled and not all(0 <= score <= 1 for _, score in outcomes):
        return None
    return mean_change(scored, itemgetter("score"))
