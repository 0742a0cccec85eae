"""The models that a run has to offer: the one it started from, its snapshots and the final one."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from rlcore.models.ancestry import base_of
from rlcore.models.commits import starting_model_folder
from rlcore.models.hub import model_files
from rlcore.stats.scores import best_step
from webapp.runs.evaluations import as_listed, evaluations_of, ready_of
from webapp.runs.lineage import snapshots
from webapp.runs.models import Run


def starting_folder(run: Run) -> Path | None:
    """Returns the folder in which the worker found the starting model, if this machine has it too."""
    ready = ready_of(run)
    folder = None if run.display.start_refusal else starting_model_folder(run.config, ready)
    return folder if folder and _size(folder) else None


def step_label(run: Run, step: int) -> str:
    if not step:
        return run.display.start_label
    return f"Final model, step {step:,}" if step == run.config.steps else f"Step {step:,}"


def models_of(run: Run) -> list[dict[str, Any]]:
    folders = {0: starting_folder(run), **snapshots(run)}
    events = list(run.events.filter(kind__in=("eval", "set"), step__in=folders).order_by("seq"))
    listed = evaluations_of(run)
    for event in events:
        event.data = as_listed(event.data, listed.get(event.data.get("set", ""), {}).get(event.step or 0))
    held_out = {event.step or 0: event.data for event in events if event.kind == "eval"}
    # Of all the run's evaluations: when the best step's weights are gone, no other takes its label.
    scores = listed.get("", {})
    best = best_step({step: each._asdict() for step, each in scores.items()})
    children = list(run.children.defer("log_tail").order_by("pk"))
    return [
        {
            "step": step,
            "label": step_label(run, step),
            "bytes": folder and _size(folder),
            "base": folder and base_of(folder),
            "evaluation": held_out.get(step),
            "sets": [event.data for event in events if event.kind == "set" and event.step == step],
            "is_best": step == best and len(scores) > 1,
            "children": [child for child in children if child.parent_step == step],
        }
        for step, folder in folders.items()
    ]


def _size(folder: Path) -> int:
    with suppress(OSError):  # the run has just replaced it with a later one, or it is someone else's
        return sum(path.stat().st_size for path in model_files(folder))
    return 0
