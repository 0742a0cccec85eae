"""The comparison's table: each run's latest evaluation against its own start, and against a baseline's."""

from dataclasses import dataclass, field
from functools import lru_cache
from statistics import fmean, stdev
from typing import Any

from django.urls import reverse
from django.utils.http import urlencode

from rlcore.rundir import upgrade
from rlcore.stats.scores import level_of
from rlcore.stats.verdict import leading
from webapp.pages.compare.lines import Line
from webapp.runs.evaluations import Comparison, compare_evaluations
from webapp.runs.models import Run


@dataclass(frozen=True)
class Evaluation:
    """One evaluation of a run, as a key under which its verdicts are cached."""

    run: Run
    step: int
    identity: tuple[str, int]  # the run's folder and the event's number, which no other evaluation has
    summary: dict[str, Any] = field(compare=False)

    @property
    def by_score(self) -> bool:
        return self.summary.get("led_by") == "score"

    @property
    def figure(self) -> float | None:
        return level_of(self.summary, self.by_score)

    @property
    def asked(self) -> tuple[Any, ...]:
        """How the answers were sampled."""
        if not self.run.kind.samples or self.summary.get("score_is") == "loss":
            return ()
        summary = upgrade.evaluation(self.summary, self.run.config)
        return tuple(summary[key] for key in ("samples", "temperature", "top_p", "top_k", "max_tokens"))


def verdict_table(lines: list[Line], baseline: Run, set_name: str) -> dict[str, Any]:
    base = _evaluation(baseline, set_name, "-step")
    groups = [(line, [_row(run, base, set_name) for run in line.runs]) for line in lines]
    judged = [row for _, rows in groups for row in rows if row["latest"] and base and row["run"] != baseline]
    by_score = {row["latest"].by_score for _, rows in groups for row in rows if row["latest"]}
    return {
        "measure": "Accuracy or score"
        if len(by_score) > 1
        else "Mean score"
        if any(by_score)
        else "Accuracy",
        "groups": [{"line": line, "rows": rows, "spread": _spread(rows)} for line, rows in groups],
        "base": base,
        "rivals": len(judged),
        "other_problems": [row["run"] for row in judged if row["has_other_problems"]],
        "asked_otherwise": [
            row["run"] for row in judged if row["against"] and base and row["latest"].asked != base.asked
        ],
    }


def _row(run: Run, base: Evaluation | None, set_name: str) -> dict[str, Any]:
    first, latest = _evaluation(run, set_name, "step"), _evaluation(run, set_name, "-step")
    row: dict[str, Any] = {"run": run, "latest": latest, "own": None, "against": None}
    if first and latest and first != latest:
        row["own"], row["no_own"], _ = _compared(first, latest, set_name)
    if base and latest and base != latest:
        row["against"], row["no_against"], _ = _compared(base, latest, set_name)
        row["has_other_problems"] = _problems(base, set_name) != _problems(latest, set_name)
    return row


def _evaluation(run: Run, set_name: str, order: str) -> Evaluation | None:
    events = run.events.filter(kind="set", data__set=set_name) if set_name else run.events.filter(kind="eval")
    event = events.order_by(order).first()
    return Evaluation(run, event.step or 0, (run.folder, event.seq), event.data) if event else None


@lru_cache(maxsize=512)  # the page asks again at every step of every run
def _compared(before: Evaluation, after: Evaluation, set_name: str) -> Comparison:
    compared = compare_evaluations(before.run, before.step, after.run, after.step, set_name)
    query: dict[str, Any] = {"before": before.step, "after": after.step}
    query |= ({"set": set_name} if set_name else {}) | (
        {"against": before.run.pk} if before.run != after.run else {}
    )
    review = f"{reverse('evaluation', args=[after.run.pk])}?{urlencode(query)}"
    return compared._replace(verdict=compared.verdict and compared.verdict | {"review": review})


@lru_cache(maxsize=512)
def _problems(evaluation: Evaluation, set_name: str) -> int:
    """A hash of the problems that it asked."""
    answers = evaluation.run.answers.filter(step=evaluation.step, set=set_name, sample=0)
    return hash(frozenset(answers.values_list("problem_id", flat=True)))


def _spread(rows: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Over the seeds that have come furthest: one that is half done would widen it for no reason."""
    scored = [row for row in rows if row["latest"] and row["latest"].figure is not None]
    if not scored:
        return None
    step = max(row["latest"].step for row in scored)
    level = [row for row in scored if row["latest"].step == step]
    by_score = level[0]["latest"].by_score
    level = [row for row in level if row["latest"].by_score == by_score]
    figures = [row["latest"].figure for row in level]
    return {
        "step": step,
        "seeds": len(level),
        "mean": fmean(figures),
        "range": (min(figures), max(figures)),
        "by_score": by_score,
        "deviation": (1 if by_score else 100) * stdev(figures) if len(level) > 1 else None,
        **{side: _changes([row[side] for row in level if row[side]]) for side in ("own", "against")},
    }


def _changes(verdicts: list[dict[str, Any]]) -> dict[str, Any] | None:
    if not verdicts:
        return None
    by_score = all(verdict.get("led_by") == "score" for verdict in verdicts)
    verdicts = [verdict for verdict in verdicts if (verdict.get("led_by") == "score") == by_score]
    changes = [each["after"] - each["before"] for each in map(leading, verdicts)]
    if by_score:
        mean, ends = f"{fmean(changes):+z.2f}", f"{min(changes):+z.2f} to {max(changes):+z.2f}"
    else:
        mean = f"{100 * fmean(changes):+z.1f} points"
        ends = f"{100 * min(changes):+z.0f} to {100 * max(changes):+z.0f}"
    conclusions = [verdict["conclusion"] for verdict in verdicts]
    return {
        "mean": mean,
        "range": ends,
        "n": len(verdicts),
        "better": conclusions.count("better"),
        "worse": conclusions.count("worse"),
    }
