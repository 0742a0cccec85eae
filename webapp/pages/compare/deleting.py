"""Deletes runs: their rows, and all of their directories that no other run needs."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from django.db.models import Sum
from django.db.models.fields import IntegerField
from django.db.models.fields.json import KT
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from webapp.pages.compare.dependents import Need, clear, leftovers, needed_in, needs_of, size
from webapp.pages.weights.merging import remove_merges
from webapp.runs.models import Run
from webapp.runs.purging import discard
from webapp.runs.selection import fetch, named


@never_cache  # or Back would ask again about a run that has gone
def delete_runs(request: HttpRequest) -> HttpResponse:
    """Asks first. Of several runs, those that cannot go stay, with the reason."""
    runs = fetch(named(request.POST if request.method == "POST" else request.GET))
    refused = refusals(runs)
    going = [run for run in runs if run not in refused]
    if request.method == "POST":
        refused |= delete(going)
        if not refused:
            return redirect("runs")
        going = []
    needs = needs_of(_others(going))
    losses = [_loss(run, needs) for run in going]
    sizes = ((name, size(path, needed_in(path, needs))) for path, name in leftovers().items())
    released = [{"name": name, "bytes": freed} for name, freed in sizes if freed and going]
    context = {
        "losses": losses,
        "refused": refused,
        "released": released,
        "bytes": sum(each["bytes"] for each in (*losses, *released)),
        "any_own": any(not run.external_path for run in going),
    }
    return render(request, "compare/delete.html", context)


def refusals(runs: list[Run]) -> dict[Run, str]:
    """Why each run that must stay does."""
    own = [run for run in runs if not run.external_path]  # an imported run's folder stays in any case
    holding = {
        run: f"Its directory holds that of {other.name} (#{other.pk}), which was imported. Move that one out."
        for other in _others(runs)
        for run in own
        if other.external_path and any(map(other.path.is_relative_to, (run.path, run.path.resolve())))
    }
    return holding | {run: f"It is {run.status}. Stop it first." for run in own if run.active}


def delete(runs: list[Run]) -> dict[Run, str]:
    """Returns why each run that is still there is. Its directory goes first, so it can be deleted again."""
    failed = {}
    # Forks go before their parents, so that one which cannot go still has its weights.
    waiting = sorted(runs, key=lambda run: run.pk)
    needs = needs_of(_others(runs))
    for run in reversed(waiting):
        own = needs_of([run])
        try:
            if not run.external_path:
                clear(run.path, run.name, needs)
        except OSError as error:
            failed[run] = f"Its directory could not be removed ({error}). Put that right, and try again."
            needs += own
        else:
            remove_merges(run)
            discard(run)
    for path, name in leftovers().items():
        with suppress(OSError):  # the next deletion tries again
            clear(path, name, needs)
    return failed


def _others(runs: list[Run]) -> list[Run]:
    return list(Run.existing().exclude(pk__in=[run.pk for run in runs]).defer("log_tail").order_by("pk"))


def _loss(run: Run, needs: list[Need]) -> dict[str, Any]:
    rollouts = Sum(Cast(KT("data__rollouts"), IntegerField()))  # far fewer rows than the rollouts' own
    kept = {} if run.external_path else needed_in(run.path, needs)
    return {
        "run": run,
        "bytes": 0 if run.external_path else size(run.path, kept),
        "rollouts": run.events.filter(kind="step").aggregate(n=rollouts)["n"] or 0,
        "answers": run.answers.count(),
        "kept": [
            {"what": _what(run, path), "bytes": size(path), "needs": _one_each(own)}
            for path, own in kept.items()
        ],
    }


def _what(run: Run, path: Path) -> str:
    if path == run.path / "model":
        return "Its final model"
    step = path.name.removeprefix("snapshot-")
    return f"Its weights of step {int(step):,}" if step.isdecimal() else str(path.relative_to(run.path))


def _one_each(needs: list[Need]) -> list[Need]:
    return list({need.run: need for need in needs}.values())
