"""What a task's progress is measured by: the share of right answers, or the mean total reward."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

from rlcore.config.verifiers import ENVIRONMENT
from rlcore.stats.forfeits import are_ranked_last, count_forfeits
from rlcore.stats.paired import Answer
from rlcore.units import percent

TIE = 0.5  # the score of a pair whose replies are level
MOST_UNSCORED = 0.05  # of an evaluation's answers; past it, the rest no longer speak for the whole


@dataclass(frozen=True)
class Decider:
    """A verifier that has a say in whether an answer is correct."""

    name: str
    threshold: float | None  # None for a user's function that was given none
    paid: tuple[float, ...] = ()  # such a function's values so far; three are enough to tell

    def seeing(self, values: Iterable[float]) -> Self:
        if self.threshold is not None:
            return self
        return replace(self, paid=tuple(sorted({*self.paid, *values})[-3:]))

    @property
    def pass_mark(self) -> float | None:
        """The lowest score that is correct. None for a function that does not pay as pass or fail.

        The mark never moves with what is paid, so no answer is right in one evaluation and wrong in the next.
        """
        if self.threshold is not None:
            return self.threshold
        return 1.0 if self._pays_as_pass_or_fail else None

    @property
    def _pays_as_pass_or_fail(self) -> bool:
        """Any score can take just two values in a few answers, so they must also be the usual ones."""
        if len(self.paid) > 2:
            return False
        if len(self.paid) < 2 or self.name == ENVIRONMENT:  # a game's points are often two round numbers
            return set(self.paid) <= {0, 1} or set(self.paid) <= {-1, 1}
        wrong, right = self.paid
        return right == 1 or wrong <= 0 < 1 <= right


@dataclass(frozen=True)
class Measure:
    """What one task is measured by. By default, each answer is as right as its row says."""

    # With a teacher for its basis, an answer's score is minus its KL to the teacher.
    # With the loss, a row's score is minus that.
    # A ranking is of pairs, among which a tie has a score of a half and counts as half right.
    basis: Literal["correctness", "ranking", "reward", "reward_model", "teacher", "loss"] = "correctness"
    deciders: tuple[Decider, ...] = ()

    @property
    def by_score(self) -> bool:
        return self.basis not in ("correctness", "ranking") or any(
            each.pass_mark is None for each in self.deciders
        )

    @property
    def has_accuracy(self) -> bool:
        """A reward model's scores lead, but the share of them that reach its threshold is kept too."""
        return not self.by_score or self.basis == "reward_model"

    def seeing(self, rows: Sequence[Answer]) -> Self:
        """The measure once its deciders are known to have paid what these rows hold."""
        deciders = (
            each.seeing(value for row in rows if (value := _paid_by(each, row)) is not None)
            for each in self.deciders
        )
        return replace(self, deciders=tuple(deciders))

    def judged(self, row: Answer) -> Answer:
        """The row by this measure. It may have been graded when less was known of how a function pays."""
        if self.basis == "ranking" and row["score"] == TIE:
            return {**row, "correct": TIE}
        if row.get("score") is None or (self.has_accuracy and not self.deciders):
            return row
        if self.by_score:
            return {**row, "score": total_reward(row), "correct": None}
        marks = [(_score_by(each, row), each.pass_mark or 0) for each in self.deciders]
        if not (spoken := sorted((value >= mark, value) for value, mark in marks if value is not None)):
            return {**row, "correct": None}
        correct, score = spoken[0]
        lenient = row.get("lenient_correct") if correct == row["correct"] else correct
        return {**row, "score": score, "correct": correct, "lenient_correct": lenient}

    def counts(self, row: Answer) -> bool:
        """Whether a judged row has the figure that this measure is the mean of."""
        return row.get("score" if self.by_score else "correct") is not None

    def bias(self, *sides: Sequence[Answer]) -> str | None:
        """Why the judged rows that count, of one evaluation or two, do not speak for the others.

        A verifier that passes over some problems, whatever their answers, biases nothing. One that fails,
        or passes over some answers, may well do so on just the wrong ones.
        """
        counted = [row for side in sides for row in side if self.counts(row)]
        answered = {row["problem_id"] for row in counted}
        hides_wrong = not self.by_score and all(row["correct"] for row in counted)
        for side in sides:
            lost = [
                row
                for row in side
                if not self.counts(row)
                and (_failed(row) or hides_wrong or not counted or row["problem_id"] in answered)
            ]
            if len(lost) > MOST_UNSCORED * len(side):
                cause = f" The first: {lost[0]['explanation'][:300]}" if lost[0].get("explanation") else ""
                return (
                    f"{len(lost):,} of {len(side):,} answers ({percent(len(lost) / len(side))}) were not "
                    f"scored. Past {MOST_UNSCORED:.0%}, the rest may be just the right ones.{cause}"
                )
        return _forfeit_bias(sides) if self.by_score and not are_ranked_last(counted) else None


Measures = Mapping[str, Measure]  # by task or set; one that is absent has the default


def to_record(measures: Measures) -> list[dict[str, Any]]:
    return [{"task": task, **asdict(measure)} for task, measure in measures.items()]


def from_record(record: Iterable[Mapping[str, Any]]) -> dict[str, Measure]:
    return {
        each["task"]: Measure(
            each["basis"],
            tuple(Decider(one["name"], one["threshold"], tuple(one["paid"])) for one in each["deciders"]),
        )
        for each in record
    }


def total_reward(row: Answer) -> float:
    """The weighted sum of a scored row's verifiers, or the score of its only one."""
    parts = row.get("scores") or [{"weight": 1, "score": row["score"]}]
    return sum(part["weight"] * part["score"] for part in parts if part["score"] is not None)


def _score_by(decider: Decider, row: Answer) -> float | None:
    if not row.get("scores"):
        return row.get("score")
    return next((part["score"] for part in row["scores"] if part["verifier"] == decider.name), None)


def _paid_by(decider: Decider, row: Answer) -> float | None:
    """A forfeit's reward says nothing of how its agent pays."""
    return None if decider.name == ENVIRONMENT and row.get("forfeit") else _score_by(decider, row)


def _forfeit_bias(sides: Sequence[Sequence[Answer]]) -> str | None:
    for side in sides:
        if (forfeits := count_forfeits(side)) > MOST_UNSCORED * len(side):
            return (
                f"In {forfeits:,} of {len(side):,} episodes the agent failed at a limit. It pays below 0, so "
                "only it can say what those were worth. Have it return a reward when a reply is empty."
            )
    return None


def _failed(row: Answer) -> bool:
    return row.get("score") is None and row.get("status") != "abstained"
