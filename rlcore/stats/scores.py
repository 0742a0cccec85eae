"""Sums up the rows of one evaluation."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, Literal

import numpy as np
from typing_extensions import TypedDict

from rlcore.stats.gain import is_cut_off
from rlcore.stats.intervals import bootstrap_interval, pass_at, wilson
from rlcore.stats.measures import Measure, Measures, total_reward
from rlcore.stats.paired import by_problem

Rows = Sequence[Mapping[str, Any]]


class _Accuracy(TypedDict):
    correct: int | None
    accuracy: float | None
    accuracy_interval: tuple[float, float] | None
    pass_at: dict[str, float | None]


class _LedByScore(TypedDict, total=False):
    led_by: Literal["score"]
    score: float | None
    score_interval: list[float] | None
    teacher_kl: float  # minus the score, where the teacher gives that
    teacher_kl_interval: list[float] | None
    score_is: Literal["loss"]  # negated, so that higher is better as for any score
    loss: float
    loss_interval: list[float] | None


class Summary(_Accuracy, _LedByScore):
    """The figures of one evaluation, or of one of its tasks."""

    n: int
    samples: int
    unscored: int
    withheld: str | None
    reward: float | None
    format_rate: float
    format_interval: tuple[float, float]
    truncated: int


def summarize(rows: Rows, samples: int = 1, measures: Measures | None = None) -> Summary:
    """Sum up `samples` answers to each problem. Problems are the trials: their samples are not independent.

    In a mix, the accuracy is that of the tasks that are measured by it.
    """
    tasks = {task: ((measures or {}).get(task, Measure()), own) for task, own in _by_task(rows).items()}
    leaders = [each for each in tasks.values() if not each[0].by_score] or list(tasks.values())
    judged = [(measure, list(map(measure.judged, own))) for measure, own in leaders]
    counted = [row for measure, own in judged for row in own if measure.counts(row)]
    withheld = next(filter(None, (measure.bias(own) for measure, own in judged)), None)
    trusted = [] if withheld else counted
    answers = [row for measure, own in tasks.values() if measure.basis != "loss" for row in own] or rows
    formatted = sum(row["formatted"] for row in answers)
    led = _led_by_score(trusted) if judged[0][0].by_score else _LedByScore()
    if trusted and all(measure.basis == "teacher" for measure, _ in judged):
        led["teacher_kl"] = -(led.get("score") or fmean(row["score"] for row in trusted))
        led["teacher_kl_interval"] = (bounds := led["score_interval"]) and [-bounds[1], -bounds[0]]
    if trusted and all(measure.basis == "loss" for measure, _ in judged):
        led["score_is"], led["loss"] = "loss", -fmean(row["score"] for row in trusted)
        led["loss_interval"] = (bounds := led["score_interval"]) and [-bounds[1], -bounds[0]]
    return {
        "n": len(by_problem(counted)),
        "samples": samples,
        "unscored": sum(len(own) for _, own in judged) - len(counted),
        "withheld": withheld,
        **_accuracy(trusted if all(measure.has_accuracy for measure, _ in judged) else [], samples),
        "score": fmean(row["score"] for row in trusted) if trusted else None,
        "reward": fmean(map(total_reward, trusted)) if trusted else None,
        **led,
        "format_rate": formatted / len(answers),
        "format_interval": wilson(formatted / samples, len(answers) // samples),
        "truncated": sum(map(is_cut_off, rows)),
    }


def summarize_tasks(rows: Rows, samples: int, measures: Measures) -> dict[str, Summary]:
    return {
        task: summarize(own, 1 if measures.get(task) == Measure("loss") else samples, measures)
        for task, own in _by_task(rows).items()
    }


def level_of(summary: Mapping[str, Any], by_score: bool) -> float | None:
    """An evaluation's accuracy or mean total reward. It may date from before the score was known to lead."""
    if not by_score:
        return summary["accuracy"]
    return summary.get("score") if summary.get("reward") is None else summary["reward"]


def best_step(evaluations: Mapping[int, Mapping[str, Any]]) -> int | None:
    """Of these summaries by step, the most accurate; among equals, the highest score and then the latest.

    Where the score leads the latest of them, accuracy does not count.
    """
    by_score = bool(evaluations) and evaluations[max(evaluations)].get("led_by") == "score"
    ordered = [
        (level, each.get("score") or 0, step)
        for step, each in evaluations.items()
        if (level := level_of(each, by_score)) is not None
    ]
    return max(ordered)[-1] if ordered else None


def _by_task(rows: Rows) -> dict[str, list[Mapping[str, Any]]]:
    tasks: dict[str, list[Mapping[str, Any]]] = {}
    for row in rows:
        tasks.setdefault(row["task"], []).append(row)
    return tasks


def _accuracy(rows: Rows, samples: int) -> _Accuracy:
    outcomes = [[row["correct"] for row in own] for own in by_problem(rows).values()]
    shares = list(map(fmean, outcomes))
    passes = {"1": shares} | {
        str(k): [pass_at(k, sum(each), len(each)) for each in outcomes if len(each) >= k]
        for k in sorted({*(2**power for power in range(samples.bit_length())), samples} - {1})
    }
    return {
        "correct": sum(map(sum, outcomes)) if shares else None,
        "accuracy": fmean(shares) if shares else None,
        # A share varies no more than a right-or-wrong outcome with the same mean, so this errs on the
        # wide side.
        "accuracy_interval": wilson(sum(shares), len(shares)) if shares else None,
        "pass_at": {k: fmean(values) if values else None for k, values in passes.items()},
    }


def _led_by_score(rows: Rows) -> _LedByScore:
    """Problems are the trials, as in the verdict."""
    means = np.array([fmean(row["score"] for row in own) for _, own in sorted(by_problem(rows).items())])
    if not rows or not np.ptp(means):  # equal scores say nothing of how far others could lie
        return {"led_by": "score", "score_interval": None}
    # About the mean, since a score's zero is arbitrary.
    mean = float(means.mean())
    bounds = mean + np.array(bootstrap_interval(means - mean, float(np.ptp(means))))
    return {
        "led_by": "score",
        "score": mean,
        "score_interval": bounds.clip(means.min(), means.max()).tolist(),
    }
