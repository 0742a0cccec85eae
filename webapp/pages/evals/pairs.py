"""The problems of one or two evaluations: how each one changed, and its answers ready to show."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from rlcore.stats.gain import main_cause
from rlcore.stats.measures import Measure
from webapp.pages.evals.diff import changes, marked
from webapp.pages.evals.sides import Side
from webapp.runs import prefills

_LABELS = {"fixed": "Fixed", "broken": "Broken", "both-right": "Both right", "both-wrong": "Both wrong"}
_SAMPLED = {
    "fixed": "Up",
    "broken": "Down",
    "same": "Same",
    "both-right": "All right",
    "both-wrong": "All wrong",
}
_APART = {"apart": "Graded differently", "same": "Same"}
_BY_SCORE = {"fixed": "Score up", "broken": "Score down", "same": "Same"}


def labels(sides: Sequence[Side]) -> dict[str, str]:
    """The outcomes that the problems fall into, each in one."""
    if sides[-1].summary.get("led_by") == "score":
        return _BY_SCORE if len(sides) == 2 else {}
    sampled = any(side.summary["samples"] > 1 for side in sides)
    if len(sides) == 2:
        return _SAMPLED if sampled else _LABELS
    if sampled:
        return {"right": "All right", "mixed": "Some right", "wrong": "All wrong"}
    return {"right": "Right", "wrong": "Wrong"}


def classes(samples: Sequence[Sequence[Any]], measure: Measure) -> list[str]:
    """The filters that a problem passes, given its rows on each side. The first is its outcome."""
    scored = [list(filter(measure.counts, map(measure.judged, rows))) for rows in samples]
    if not all(scored):
        return ["unscored"]
    if measure.by_score:
        old, new = (fmean(row["score"] for row in rows) for rows in (scored[0], scored[-1]))
        return ["same" if old == new else "fixed" if new > old else "broken"]
    shares = [fmean(row["correct"] for row in rows) for rows in scored]
    if len(shares) == 1:
        return ["mixed" if 0 < shares[0] < 1 else "right" if shares[0] else "wrong"]
    old, new = shares
    found = ["same" if 0 < old < 1 else "both-right" if old else "both-wrong"]
    if cause := main_cause((scored[0], scored[1])):
        found = ["fixed" if new > old else "broken", cause]
    if all(row["score"] is not None for rows in scored for row in rows):
        old, new = (fmean(row["score"] for row in rows) for rows in scored)
        found += [] if old == new else ["score-up" if new > old else "score-down"]
    return found


def cards(sides: Sequence[Side], outcomes: dict[str, str], diff: bool) -> list[dict[str, Any]]:
    """For each problem and side, one answer leads and the other samples follow."""
    answers = [_answers(side, list(outcomes)) for side in sides]
    shown = []
    for problem, outcome in outcomes.items():
        telling = {"fixed": (False, True), "broken": (True, False)}.get(outcome, (None, None))
        columns = [
            _column(side, own[problem], wanted)
            for side, own, wanted in zip(sides, answers, telling, strict=False)
        ]
        card = {"id": problem, "outcome": outcome, "label": (_APART | labels(sides)).get(outcome, "Unscored")}
        if diff and len(columns) == 2:
            old, new = (column["lead"] for column in columns)
            removed, added, card["remark"] = changes(old.text, new.text)
            for answer, spans, tag in ((old, removed, "del"), (new, added, "ins")):
                if answer.text and (removed or added):
                    answer.diff = {"html": marked(answer.text, spans, tag)}
        shown.append(card | {"columns": columns})
    return shown


def _answers(side: Side, problems: list[str]) -> dict[str, list[Any]]:
    place = {"step": side.step, "set": side.set, "problem_id__in": problems}
    notes = {(note.problem_id, note.sample): note for note in side.run.answer_notes.filter(**place)}
    begun = prefills.of_evaluation(side.run, side.set, side.step, side.steps[side.step].seq)
    found = defaultdict(list)
    answer: Any
    for answer in side.run.answers.filter(**place).order_by("problem_id", "sample"):
        answer.note = notes.get((answer.problem_id, answer.sample))
        answer.prefill = begun.get(answer.problem_id)
        found[answer.problem_id].append(answer)
    return found


def _column(side: Side, answers: list[Any], wanted: bool | None) -> dict[str, Any]:
    """The lead is an answer that was written about, or else one that shows the change."""
    lead = max(
        answers, key=lambda answer: (bool(answer.note), wanted is not None and answer.correct is wanted)
    )
    outcomes = [answer.correct for answer in answers]
    others = [answer for answer in answers if answer is not lead]
    return {
        "side": side,
        "lead": lead,
        "others": others,
        "outcomes": outcomes,
        "correct": outcomes.count(True),
    }
