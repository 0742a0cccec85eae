"""Deletes runs: their rows and their directories."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.db.models import Sum
from django.db.models.fields import IntegerField
from django.db.models.fields.json import KT
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from rlcore.ancestry import base_of
from rlcore.config import to_data
from rlcore.config.fields import flatten
from webapp.catalog.lineage import snapshots
from webapp.catalog.purging import discard
from webapp.catalog.selection import fetch, named
from webapp.results.merging import remove_merges
from webapp.runs.models import Run


def delete_runs(request: HttpRequest) -> HttpResponse:
    """Asks first. Of several runs, those that cannot go stay, with the reason."""
    runs = fetch(named(request.POST if request.method == "POST" else request.GET))
    kept = refusals(runs)
    going = [run for run in runs if run not in kept]
    if request.method == "POST":
        for run in going:
            try:
                delete(run)
            except OSError as error:
                kept[run] = f"Its directory could not be removed ({error}). Put that right, and try again."
        if not kept:
            return redirect("runs")
        going = []
    losses = [_loss(run, going) for run in going]
    context = {"losses": losses, "kept": kept, "bytes": sum(loss["bytes"] for loss in losses)}
    context["any_own"] = any(not run.external_path for run in going)
    return render(request, "catalog/delete.html", context)


def refusals(runs: list[Run]) -> dict[Run, str]:
    """Why each run that must stay does. One that stays may in turn need another."""
    needs = [(other, *need) for other in Run.existing().defer("log_tail") for need in _needs(other)]
    own = [run for run in runs if not run.external_path]  # an imported run's folder stays in any case
    kept = {run: f"It is {run.status}. Stop it first." for run in own if run.active}
    for _ in own:
        reasons = {
            run: reason
            for run in own
            if run not in kept
            for other, path, reason in needs
            if (other in kept or other not in runs) and _holds(run, path)
        }
        if not reasons:
            break
        kept |= reasons
    return kept


def delete(run: Run) -> None:
    """The directory goes first: if that fails, the run is still listed and can be deleted again."""
    if not run.external_path and run.path.is_symlink():
        run.path.unlink()
    elif not run.external_path and run.path.exists():
        shutil.rmtree(run.path)
    remove_merges(run)
    discard(run)


def _needs(run: Run) -> Iterator[tuple[str, str]]:
    """The paths that it cannot do without, each with the reason to give."""
    name, config = f"{run.name} (#{run.pk})", run.config
    if run.external_path:
        yield run.external_path, f"Its directory holds that of {name}, which was imported. Move that one out."
    if config.lora.rank and config.trains:
        reason = f"{name} is a LoRA adapter of its weights, and useless without them. Delete that run too."
        yield from ((base, reason) for folder in snapshots(run).values() if (base := base_of(folder)))
    if (run.active or run.status == Run.Status.PAUSED) and not (run.external_path and run.silent):
        rewards = _reward_models(run)
        for value in [*flatten(to_data(config)).values(), base_of(config.model.name)]:
            if isinstance(value, str) and value.startswith("/"):
                need = "takes its reward from it" if value in rewards else "needs its weights"
                yield value, f"{name} is {run.status} and {need}. Wait for that run to end, or stop it."


def _reward_models(run: Run) -> list[str]:
    sources = (*run.config.tasks, *run.config.eval.sets)
    return [each.model for source in sources for each in source.all_verifiers if each.model]


def _graded_by(run: Run) -> list[Run]:
    if run.external_path or not run.config.ranks_pairs:
        return []
    others = Run.existing().only("name", "config_toml").order_by("pk")
    return [other for other in others if any(_holds(run, path) for path in _reward_models(other))]


def _holds(run: Run, path: str) -> bool:
    return any(Path(path).is_relative_to(own) for own in (run.path, run.path.resolve()))


def _loss(run: Run, going: list[Run]) -> dict[str, Any]:
    rollouts = Sum(Cast(KT("data__rollouts"), IntegerField()))  # far fewer rows than the rollouts' own
    return {
        "run": run,
        "bytes": 0 if run.external_path else _size(run.path),
        "rollouts": run.events.filter(kind="step").aggregate(n=rollouts)["n"] or 0,
        "answers": run.answers.count(),
        "children": [child for child in run.children.only("name", "parent") if child not in going],
        "graded": [other for other in _graded_by(run) if other not in going],
    }


def _size(folder: Path) -> int:
    sizes = {}
    for path in [] if folder.is_symlink() else folder.rglob("*"):
        with suppress(FileNotFoundError):
            stat = path.lstat()
            sizes[stat.st_ino] = stat.st_size  # hard links count once
    return sum(sizes.values())
