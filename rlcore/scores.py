"""Sums up the rows of one evaluation."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from rlcore.paired import by_problem
from rlcore.resampling import bootstrap_interval
from rlcore.stats import pass_at, wilson

Rows = Sequence[Mapping[str, Any]]


def summarize(rows: Rows) -> dict[str, Any]:
    """For one answer to each problem."""
    scored = [row for row in rows if row["correct"] is not None]
    correct, formatted = sum(row["correct"] for row in scored), sum(row["formatted"] for row in rows)
    return {
        "n": len(scored),
        "unscored": len(rows) - len(scored),
        "correct": correct,
        "accuracy": correct / len(scored) if scored else None,
        "accuracy_interval": wilson(correct, len(scored)) if scored else None,
        "score": fmean(row["score"] for row in scored) if scored else None,
        "format_rate": formatted / len(rows),
        "format_interval": wilson(formatted, len(rows)),
        "truncated": sum(row["finish_reason"] == "length" for row in rows),
    }


def summarize_tasks(rows: Rows, samples: int = 1, by_score: Container[str] = ()) -> dict[str, dict[str, Any]]:
    tasks = {
        task: [row for row in rows if row["task"] == task] for task in dict.fromkeys(r["task"] for r in rows)
    }
    return {task: summarize_samples(own, samples, by_score) for task, own in tasks.items()}


def best_step(evaluations: Mapping[int, Mapping[str, Any]], by_score: bool = False) -> int | None:
    """Of these summaries by step, the most accurate; among equals, the highest score and then the latest.

    Where the score leads, accuracy does not count.
    """
    by_score = by_score or any(each.get("led_by") == "score" for each in evaluations.values())
    ranks = [
        (0 if by_score else each["accuracy"], each.get("score") or 0, step)
        for step, each in evaluations.items()
        if each["accuracy"] is not None
    ]
    return max(ranks)[-1] if ranks else None


def summarize_samples(rows: Rows, samples: int, by_score: Container[str] = ()) -> dict[str, Any]:
    """For `samples` answers to each problem. Problems are the trials: their samples are not independent."""
    outcomes: dict[str, list[bool]] = defaultdict(list)
    for row in rows:
        if row["correct"] is not None:
            outcomes[row["problem_id"]].append(row["correct"])
    shares = [fmean(each) for each in outcomes.values()]
    passes = {
        str(k): [pass_at(k, sum(each), len(each)) for each in outcomes.values() if len(each) >= k]
        for k in sorted({*(2**power for power in range(samples.bit_length())), samples})
    }
    return {
        **summarize(rows),
        "n": len(shares),
        "samples": samples,
        "accuracy": fmean(shares) if shares else None,
        # A share varies no more than a right-or-wrong outcome with the same mean, so this errs on the
        # wide side.
        "accuracy_interval": wilson(sum(shares), len(shares)) if shares else None,
        "format_interval": wilson(sum(row["formatted"] for row in rows) / samples, len(rows) // samples),
        "pass_at": {k: fmean(values) if values else None for k, values in passes.items()},
        **(_led_by_score(rows) if all(row["task"] in by_score for row in rows) else {}),
    }


def _led_by_score(rows: Rows) -> dict[str, Any]:
    """Problems are the trials, as in the verdict."""
    problems = by_problem(row for row in rows if row["score"] is not None)
    means = np.array([fmean(row["score"] for row in own) for _, own in sorted(problems.items())])
    if not problems:
        return {"led_by": "score", "score_interval": None}
    # About the mean, since a score's zero is arbitrary.
    mean = float(means.mean())
    bounds = bootstrap_interval(means - mean, float(np.ptp(means)) or 1.0)
    return {"led_by": "score", "score": mean, "score_interval": [mean + bound for bound in bounds]}
