"""Chooses the answers that a report shows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, groupby, islice, zip_longest
from operator import itemgetter
from statistics import fmean
from typing import Any

from rlcore.errors import UserError
from rlcore.report.summary import Result, RunSummary
from rlcore.rundir import read_rows, recorded_measures
from rlcore.stats.measures import Measure
from rlcore.stats.paired import Answer, by_problem
from rlcore.units import counted, digits_apart

Place = tuple[str, int, str, int]  # of an answer: its set, step, problem and sample


@dataclass(frozen=True)
class Case:
    """One problem, with one answer to it or two side by side, each under its title."""

    sides: list[tuple[str, Answer]]
    change: str = ""
    direction: int = 0  # 1 if it went up, and -1 if down


@dataclass(frozen=True)
class Selection:
    """Some answers, and in words which they are."""

    title: str
    account: str
    cases: list[Case]


def place_of(row: Answer) -> Place:
    return row.get("set") or "", row.get("step", 0), row.get("problem_id", ""), row.get("sample", 0)


def selections(summary: RunSummary, most: int) -> Iterator[Selection]:
    """At most so many problems, shared between the run's evaluations. Without any, its latest rollouts."""
    results = summary.results
    for index, result in enumerate(results):
        share = most // len(results) + (index < most % len(results))
        where = f" in {result.set}" * bool(result.set)
        try:
            yield (_of_one if result.first is result.last else _changed)(summary, result, where, share)
        except UserError as damage:
            yield Selection(f"Answers{where}", str(damage), [])
    if not results and summary.kind.has_rollouts and any(event.rows for event in summary.events("step")):
        try:
            yield _latest_groups(summary, most)
        except UserError as damage:
            yield Selection("Rollouts", str(damage), [])


def noted(summary: RunSummary, places: Iterable[Place], most: int) -> Selection:
    """The answers in these places, latest first."""
    events = {(event.data.get("set", ""), event.step): event for event in summary.events("eval", "set")}

    @cache
    def rows_at(name: str, step: int) -> dict[Place, Answer]:
        try:
            return {place_of(row): row for row in read_rows(summary.run.path, events[name, step])}
        except (KeyError, UserError):  # a resumed run is doing the step again, or its rows are damaged
            return {}

    ordered = sorted(places, key=lambda place: (-place[1], place))
    found = (row for place in ordered if (row := rows_at(*place[:2]).get(place)))
    cases = [
        Case([(f"Step {row['step']:,}" + (f" of {row['set']}" if row.get("set") else ""), row)])
        for row in islice(found, most)
    ]
    account = f"Answers with a flag or a note: {len(ordered):,}. {_shown(cases, len(ordered))}"
    return Selection("Flags and notes", account, cases)


def _changed(summary: RunSummary, result: Result, where: str, most: int) -> Selection:
    """The largest changes, as many for the worse as for the better, so that the choice flatters nothing."""
    before, after = (by_problem(read_rows(summary.run.path, e)) for e in (result.first, result.last))
    measures = recorded_measures(result.last.data)
    moves: dict[int, list[tuple[float, Case]]] = {1: [], -1: []}
    for problem in sorted(before.keys() & after.keys()):
        measure = measures.get(after[problem][0]["task"], Measure())
        figure = itemgetter("score" if measure.by_score else "correct")
        old, new = ([*filter(measure.counts, map(measure.judged, side[problem]))] for side in (before, after))
        if not (old and new):
            continue
        was, now = fmean(map(figure, old)), fmean(map(figure, new))
        if abs(now - was) <= 1e-12 * max(abs(was), abs(now)):
            continue
        is_up = now > was
        digits = digits_apart((was, now), 3)
        if measure.basis == "loss":
            change = f"Loss {-was:.{digits}g} → {-now:.{digits}g}"
        elif measure.by_score:
            change = f"Score {was:.{digits}g} → {now:.{digits}g}"
        elif len(old) == len(new) == 1:
            change = "Fixed" if is_up else "Broken"
        else:
            change = "Right in " + " → ".join(f"{sum(map(figure, own))} of {len(own)}" for own in (old, new))
        # Of several samples, the two that show the change.
        shown = (min if is_up else max)(old, key=figure), (max if is_up else min)(new, key=figure)
        titles = (f"Step {e.step:,}" if e.step else "Before training" for e in (result.first, result.last))
        case = Case(list(zip(titles, shown, strict=True)), change, 1 if is_up else -1)
        moves[case.direction].append((abs(now - was), case))
    up, down = ([case for _, case in sorted(moves[way], key=lambda move: -move[0])] for way in (1, -1))
    cases = _alternating(up, down, most)
    account = f"{counted(len(up), summary.kind.unit)} did better and {len(down):,} worse. "
    account += _shown(cases, len(up) + len(down), ", the largest changes each way")
    if cases and result.last.data.get("samples", 1) > 1:
        account += " Of a problem's samples, the two that differ most are shown."
    return Selection(f"Changed {summary.kind.display.review}{where}", account, cases)


def _of_one(summary: RunSummary, result: Result, where: str, most: int) -> Selection:
    """An evaluation with nothing to compare it to."""
    firsts = [rows[0] for rows in by_problem(read_rows(summary.run.path, result.last)).values()]
    step = result.last.step
    title = f"Step {step:,}" if step else "Before training" if summary.kind.trains else "Answer"
    cases = [Case([(title, row)]) for row in firsts]
    right, others = (
        [case for case in cases if bool(case.sides[0][1]["correct"]) == wanted] for wanted in (True, False)
    )
    cases = _alternating(others, right, most)
    account = f"One evaluation of {counted(len(firsts), summary.kind.unit)}, so nothing is compared. "
    account += _shown(cases, len(firsts), ", right and wrong ones alike" * bool(right and others))
    return Selection(f"{summary.kind.display.review.capitalize()}{where}", account, cases)


def _latest_groups(summary: RunSummary, most: int) -> Selection:
    event, cases = next(event for event in reversed(summary.events("step")) if event.rows), []
    rows: Sequence[Mapping[str, Any]] = read_rows(summary.run.path, event)
    for _, group in groupby(sorted(rows, key=itemgetter("group")), itemgetter("group")):
        worst, *rest = sorted(group, key=lambda row: (row["reward"] is not None, row["reward"] or 0))
        is_tied = not rest or rest[-1]["reward"] == worst["reward"]
        cases.append(
            Case([("One of a tied group", worst)] if is_tied else [("Worst", worst), ("Best", rest[-1])])
        )
    account = f"The run has no evaluation. This step sampled {counted(len(cases), 'group')}. "
    return Selection(
        f"Rollouts of step {event.step:,}", account + _shown(cases[:most], len(cases)), cases[:most]
    )


def _alternating(one: list[Case], other: list[Case], most: int) -> list[Case]:
    return list(islice(filter(None, chain(*zip_longest(one, other))), most))


def _shown(cases: list[Case], count: int, which: str = "") -> str:
    if len(cases) == count:
        return "All are shown." * bool(count)
    return f"This report holds {len(cases):,} of the {count:,}{which * bool(cases)}."
