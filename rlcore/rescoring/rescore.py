"""A rescore from start to end: the run's steps and evaluations in their order, and what comes of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.kinds import kind_of
from rlcore.rescoring.agreement import agreements
from rlcore.rescoring.comparison import LISTED, Comparison, Row, differ, side_by_side
from rlcore.rescoring.plan import names_of
from rlcore.rescoring.regrader import Regrader, quietly, regrader_for
from rlcore.rescoring.result import Rescore
from rlcore.rescoring.settings import overrides_between
from rlcore.rescoring.trouble import trouble_step
from rlcore.rundir import RunDir, current_events, read_rows, recorded_measures, upgrade
from rlcore.rundir.events import Event, storable
from rlcore.rundir.marks import Marked, read_marks
from rlcore.stats.measures import Measure, Measures, total_reward
from rlcore.stats.scores import summarize
from rlcore.stats.verdict import compare, why_no_verdict
from rlcore.types import Progress
from rlcore.verifiers.registry import PER_ROW

_FEW_ROLLOUTS, _FEW_BYTES = 20_000, 200_000_000


def rescore(
    run: RunDir,
    config: RunConfig,
    *,
    every: int = 1,
    regrade: bool = False,
    plugins_only: bool = False,
    progress: Progress = quietly,
    on_rollouts: Callable[[Sequence[Row]], None] = quietly,
) -> Rescore:
    """What the rewards of `config` would have changed, in every so many steps and in the evaluations."""
    notices: list[str] = []
    events = chosen_events(run, every)
    # With no change in sight, the user has changed something that is not, such as a file that a reward reads.
    if not (regrade or overrides_between(run.config, config)):
        with regrader_for(run, config, plugins_only=plugins_only) as regrader:
            regrade = not regrader.needs_grading
    with regrader_for(run, config, notices.append, progress, regrade, plugins_only) as regrader:
        progress("Starting the verifiers")
        regrader.start()
        rescoring = _Rescoring(run, regrader)
        steps = [event for event in events if event.kind == "step"]
        total, done = sum(event.data["rollouts"] for event in steps), 0
        for event in events:
            if event.kind == "step":
                progress("Rescoring", done, total, "rollouts")
                on_rollouts(rescoring.step(event))
                done += event.data["rollouts"]
            else:
                progress("Rescoring", *((done, total, "rollouts") if total else ()))
                rescoring.evaluation(event)
        return Rescore(storable(rescoring.result() | {"every": every, "notices": notices}))


def is_immediate(run: RunDir, config: RunConfig, every: int) -> bool:
    """Whether it starts no process, opens no dataset and reads so little that a page can wait for it."""
    with regrader_for(run, config, plugins_only=True) as regrader:
        by_row = any(each.name == PER_ROW for plan in regrader.plans.values() for each in plan.old)
        if regrader.needs_grading or by_row or not overrides_between(run.config, config):
            return False
    events = chosen_events(run, every)
    size = sum(event.rows[1] - event.rows[0] for event in events if event.rows)
    return size <= _FEW_BYTES and sum(event.data.get("rollouts", 0) for event in events) <= _FEW_ROLLOUTS


def chosen_events(run: RunDir, every: int = 1) -> list[Event]:
    """Those whose rows are rescored. A step with a mark always is, and a set only at its two ends."""
    if every < 1:
        raise UserError(f"{every} is no number of steps. Use 1 or more.", "every")
    events = [event for event in current_events(run.path, "step", "eval", "set") if event.rows]
    if not events:
        raise UserError("The run has no rollouts or answers yet. Rescore it once it has some.")
    marked = {each.step for each in read_marks(run.path)}
    last = {(event.kind, event.data.get("set")): event for event in events}
    first = {(event.kind, event.data.get("set")): event for event in reversed(events)}
    ends = {id(event) for event in chain(first.values(), last.values())}

    def is_chosen(event: Event) -> bool:
        if id(event) in ends or event.kind == "set":
            return id(event) in ends
        return (event.step or 0) % every == 0 or (event.kind == "step" and event.step in marked)

    return list(filter(is_chosen, events))


@dataclass
class _Evaluated:
    """The held-out problems or one set: its first and its latest answers, each under both gradings."""

    levels: list[dict[str, Any]] = field(default_factory=list)
    ends: list[tuple[Sequence[Row], Sequence[Row]]] = field(default_factory=list)
    measures: Measures = field(default_factory=dict)  # as recorded


class _Rescoring:
    def __init__(self, run: RunDir, regrader: Regrader) -> None:
        self._run, self._regrader, self._comparison = run, regrader, Comparison()
        self._marks = read_marks(run.path)
        self._marked: list[tuple[Row, Row]] = []
        self._evaluated: dict[str, _Evaluated] = {}  # by set, and under "" the held-out problems
        self._measures: dict[str, Measure] = {}  # as recorded

    def step(self, event: Event) -> Sequence[Row]:
        old = list(map(upgrade.row, read_rows(self._run.path, event)))
        new = self._regrader.rollouts(old)
        self._comparison.add(old, new)
        self._measures |= recorded_measures(event.data)
        if self._marks:
            self._marked += [pair for pair in zip(old, new, strict=True) if Marked.of(pair[0]) in self._marks]
        return new

    def evaluation(self, event: Event) -> None:
        old = [{"token_ids": None, **upgrade.row(row)} for row in read_rows(self._run.path, event)]
        new = self._regrader.answers(old)
        for row in chain(old, new):  # two evaluations of each set stay in memory
            del row["token_ids"]
        own = self._evaluated.setdefault(event.data.get("set") or "", _Evaluated())
        own.ends, own.measures = [*own.ends[:1], (old, new)], recorded_measures(event.data)
        samples, sides = event.data.get("samples", 1), (own.measures, self._regrader.measures)
        was, now = (_level(rows, samples, m) for rows, m in zip((old, new), sides, strict=True))
        own.levels.append({"step": event.step, "old": was, "new": now})

    def result(self) -> dict[str, Any]:
        comparison, plans = self._comparison, self._regrader.plans.values()
        kind = kind_of(self._run.config)
        held_out = self._evaluated.get("", _Evaluated())
        deviations = {side: spread.deviation for side, spread in comparison.spreads.items()}
        trouble = trouble_step(comparison.steps, deviations)
        kept = [step for step in self._run.snapshots() if trouble is None or step < trouble]
        return {
            **{name: comparison.total(name) for name in ("rollouts", "changed", "flipped", "unscored")},
            **{name: comparison.total(name) for name in ("groups", "reranked")},
            "first_failure": comparison.first_failure,
            **self._verdicts(held_out),
            "sets": {name: self._verdicts(own) for name, own in self._evaluated.items() if name},
            "steps": comparison.steps,
            "flips": comparison.flips.listed(),
            "changes": comparison.changes.listed(),
            "answers": self._changed_answers(),
            "marks": self._agreement(),
            "trouble": trouble,
            "can_fork": kind.trains and kind.is_ours,
            "fork_step": max(kept, default=0),
            "overrides": overrides_between(self._run.config, self._regrader.config),
            "graded": names_of([each for plan in plans for each in plan.to_run]),
            "reused": names_of([each for plan in plans for each in plan.new if each not in plan.to_run]),
        }

    def _verdicts(self, own: _Evaluated) -> dict[str, Any]:
        verdicts: dict[str, Any] = {"verdict": None, "recorded_verdict": None, "no_verdict": None}
        if len(own.ends) == 2:
            (old_first, first), (old_last, last) = own.ends
            step, measures = last[0]["step"], self._regrader.measures
            when = {"step": step, "final": step == self._run.config.steps}
            new, old = compare(first, last, measures), compare(old_first, old_last, own.measures)
            verdicts |= {"verdict": new and new | when, "recorded_verdict": old and old | when}
            verdicts["no_verdict"] = None if new else why_no_verdict(first, last, measures)
        return verdicts | {"evaluations": own.levels}

    def _changed_answers(self) -> list[dict[str, Any]]:
        """Of the latest evaluations; first those that went from right to wrong, or back."""
        pairs = [
            (was, now)
            for own in self._evaluated.values()
            for was, now in zip(*own.ends[-1], strict=True)
            if was["correct"] != now["correct"] or differ(_total(was), _total(now))
        ]
        pairs.sort(key=lambda pair: {pair[0]["correct"], pair[1]["correct"]} != {True, False})
        return [side_by_side(*pair) for pair in pairs[:LISTED]]

    def _agreement(self) -> dict[str, Any]:
        rights = [self._marks[Marked.of(row)] for row, _ in self._marked]
        old = agreements([row for row, _ in self._marked], rights, self._measures)
        new = agreements([row for _, row in self._marked], rights, self._regrader.measures)
        against = [
            side_by_side(*pair) | {"mark": right}
            for pair, right, agrees in zip(self._marked, rights, new, strict=True)
            if agrees is False
        ]
        return {
            "marked": len(rights),
            "agreed": new.count(True),
            "undecided": new.count(None),
            "recorded_agreed": old.count(True),
            "recorded_undecided": old.count(None),
            "disagreements": against[:LISTED],
        }


def _total(row: Row) -> float | None:
    return None if row["score"] is None else total_reward(row)


def _level(rows: Sequence[Row], samples: int, measures: Measures) -> dict[str, Any]:
    """An evaluation's leading figure: its accuracy or, with no right answers, its mean total reward."""
    summary = summarize([{**row, "formatted": True} for row in rows], samples, measures)  # logs do not say
    if summary.get("led_by") == "score":
        return {"led_by": "score", "value": summary["score"], "interval": summary["score_interval"]}
    return {"led_by": "accuracy", "value": summary["accuracy"], "interval": summary["accuracy_interval"]}
