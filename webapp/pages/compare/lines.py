"""Sorts compared runs into lines: one run, or several that differ only in their seed."""

import re
from dataclasses import dataclass

from rlcore.config import to_toml
from rlcore.models.commits import at_commit
from webapp.runs.evaluations import ready_of
from webapp.runs.models import Run

_COLORS = 8  # --series-0 and so on
_DASHES = ("solid", "dash", "dot")


@dataclass(frozen=True)
class Line:
    """One line of a comparison: a run, or several that differ only in their seed."""

    index: int
    runs: list[Run]
    name: str

    @property
    def color(self) -> int:
        return self.index % _COLORS

    @property
    def dash(self) -> str:
        return _DASHES[self.index // _COLORS % len(_DASHES)]


def lines_of(runs: list[Run], join_seeds: bool) -> list[Line]:
    groups: dict[object, list[Run]] = {}
    started = {run: ready for run in runs if (ready := ready_of(run))}
    for run in runs:
        # One that is still queued is taken to get the commit that the same model's other runs got.
        alike = (ready for other, ready in started.items() if other.config.model == run.config.model)
        config = at_commit(run.config, started.get(run) or next(alike, {}))
        unseeded = to_toml(config.model_copy(update={"seed": 0}))
        # A repeat of a seed is no new draw, and evaluations do not go by the run's seed.
        is_repeat = any(other.config.seed == run.config.seed for other in groups.get(unseeded, []))
        is_joined = join_seeds and run.kind.trains and not is_repeat
        groups.setdefault(unseeded if is_joined else run.pk, []).append(run)
    return [Line(index, members, _name(members)) for index, members in enumerate(groups.values())]


def offsets_of(runs: list[Run]) -> dict[int, int]:
    """The step that each run's curve starts from, when a fork goes on from its parent."""
    offsets: dict[int, int] = {}
    for run in sorted(runs, key=lambda run: run.pk):  # a parent is older than its children
        offsets[run.pk] = (run.parent_step or 0) + offsets.get(run.parent_id or 0, 0)
    return offsets


def _name(runs: list[Run]) -> str:
    first = runs[0]
    if len(runs) == 1:
        return f"{first.name} #{first.pk}"
    stem, _, varied = first.name.rpartition(" · ")
    if not (first.grid and stem):
        return f"{first.name} #{first.pk} ({len(runs)} seeds)"
    varied = re.sub(r"^seed=\d+(, )?|, seed=\d+", "", varied)
    return f"{stem}{' · ' * bool(varied)}{varied} ({len(runs)} seeds)"
