"""A GRPO run's best and worst rollout of each group, as pairs."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from rlcore.datasets.pairs import Columns, read_pair
from rlcore.datasets.source import Row
from rlcore.errors import UserError
from rlcore.formats.answers import reply_of
from rlcore.formats.cells import to_line
from rlcore.formats.thinking import opened_thinking
from rlcore.rundir import RunDir
from rlcore.units import counted

_CANONICAL = Columns(("messages",), "chosen", "rejected")


class RunPairs:
    """A run's pairs as canonical lines. Once they have been read, `account` says what was left out."""

    def __init__(self, run: RunDir, has_rollouts: bool) -> None:
        if not has_rollouts:
            raise UserError(
                "Only a GRPO run has groups of rollouts to make pairs of. Export its evals instead."
            )
        if run.config.only_episodes:
            raise UserError(
                "This run's rollouts are episodes, and a preference pair holds only two single replies. "
                "Export its rollouts, or save the good ones from the Explorer as supervised data."
            )
        self._run = run
        self.groups = self.pairs = 0
        self._left_out: Counter[str] = Counter()
        self._notes: Counter[str] = Counter()

    def __iter__(self) -> Iterator[bytes]:
        for _, rows in groupby(self._run.rollouts(), itemgetter("step", "group")):
            self.groups += 1
            try:
                row = self._pair(list(rows))
            except ValueError as reason:
                self._left_out[str(reason)] += 1
            else:
                self.pairs += 1
                yield to_line(row)

    def account(self) -> list[str]:
        return [
            f"{counted(self.pairs, 'pair')} from {counted(self.groups, 'group')}",
            *(f"Left out {counted(count, 'group')}: {reason}" for reason, count in self._left_out.items()),
            *(f"In {counted(count, 'pair')}, {note}" for note, count in self._notes.items()),
        ]

    def none_found(self) -> UserError:
        if not self.groups:
            return UserError("This run has no rollouts yet. Try again once it has taken a step.")
        return UserError(
            f"{'. '.join(self.account())}. A pair needs two different replies with different rewards, so "
            "train on problems that the model sometimes gets right and sometimes wrong."
        )

    def _pair(self, rows: list[Row]) -> Row:
        if rows[0].get("ending"):
            raise ValueError("the rollouts are episodes, and a pair holds only single replies")
        scored = [row for row in rows if row["reward"] is not None]
        if len(scored) < 2:
            raise ValueError("fewer than two rollouts were scored")
        # Among equals a finished one is taken, or a reward model would learn only to spot the cut.
        best = min(scored, key=lambda row: (-row["reward"], _truncated(row)))
        worst = min(scored, key=lambda row: (row["reward"], _truncated(row)))
        if best["reward"] == worst["reward"]:
            raise ValueError("the rewards are tied")
        recorded = rows[0].get("messages")
        messages = recorded or [{"role": "user", "content": best["question"]}]
        pair = read_pair(
            {"messages": messages, "chosen": _reply(best), "rejected": _reply(worst)}, _CANONICAL
        )
        self._notes.update(pair.notes)
        for side, row in (("chosen", best), ("rejected", worst)):
            if _truncated(row):
                self._notes[f"the {side} reply was cut off by the token limit"] += 1
        if not recorded:
            self._notes["the prompt is the question alone, as the run did not record its messages"] += 1
        return pair.canonical()


def _truncated(row: Row) -> bool:
    return row["finish_reason"] == "length"


def _reply(row: Row) -> str:
    """With its prefill, and without its thinking, which a verifier does not grade."""
    unrecorded = opened_thinking(row["prompt"]) if _truncated(row) else ""  # in runs that stored no prefill
    return reply_of(row.get("prefill", unrecorded) + row["text"])
