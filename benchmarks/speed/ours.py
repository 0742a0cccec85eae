"""Rollscope's side: the `rollscope train` command as users run it, grading and recording included."""

import tempfile
from itertools import pairwise
from pathlib import Path

from watching import rollscope, watch

from rlcore.config import RunConfig, to_toml
from rlcore.rundir import Cursor, current_events, read_events, read_rows
from rlcore.rundir.events import Event
from speed.trial import Evaluation, Step, Trial, in_groups


def run_ours(config: RunConfig, goal: float | None = None) -> Trial:
    """To the config's last step, or until an evaluation reaches the goal."""
    with tempfile.TemporaryDirectory() as folder:
        file, run, cursor = Path(folder, "config.toml"), Path(folder, "run"), Cursor()
        file.write_text(to_toml(config))

        def reached() -> bool:
            nonlocal cursor
            new = read_events(run, cursor) if goal else []
            cursor = new[-1][1] if new else cursor
            return any(event.kind == "eval" and event.data["accuracy"] >= goal for event, _ in new)

        watched = watch(rollscope("train", file, "--out", run), reached, config.device == "cuda")
        evaluations = [
            Evaluation(event.step or 0, event.data["accuracy"] or 0.0, event.time - watched.started)
            for event in current_events(run, "eval")
        ]
        return Trial(steps_of(run, config), evaluations, watched.peak)


def steps_of(run: Path, config: RunConfig) -> list[Step]:
    def step(before: Event, event: Event) -> Step:
        grading = event.data["grading_seconds"]
        return Step(
            event.time - before.time,
            event.data["sampling_seconds"] - grading,
            grading,
            event.data["updating_seconds"],
            in_groups(read_rows(run, event), config.sampling.group_size),
        )

    events = current_events(run, "ready", "eval", "step")
    return [step(before, event) for before, event in pairwise(events) if event.kind == "step"]
