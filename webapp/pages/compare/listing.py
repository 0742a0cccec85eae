"""The list of runs."""

import tomllib
from collections import Counter, defaultdict
from functools import lru_cache
from typing import Any

from django.core.paginator import Paginator
from django.db.models import Count
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render

from rlcore.monitoring.alerts.rules import LEVELS
from webapp.accounts.access import allows
from webapp.pages.weights import merging
from webapp.runs import purging
from webapp.runs.models import Event, Run, Worker
from webapp.runs.selection import MOST_COMPARED, fetch, named

_RUNS_PER_PAGE = 50


def index(request: HttpRequest) -> HttpResponse:
    page = Paginator(matching(request.GET), _RUNS_PER_PAGE).get_page(request.GET.get("page"))
    context: dict[str, Any] = {
        "page": page,
        "rows": _rows(fetch(list(page))),
        "any_runs": Run.existing().exists(),
        "archived": Run.existing().filter(archived=True).count(),
        "no_worker": Run.objects.filter(status=Run.Status.QUEUED).exists() and not Worker.any_alive(),
    }
    if "HX-Request" in request.headers:
        return render(request, "compare/_list.html", context)
    purging.resume()
    merging.tidy()
    tags = {*tags_in_use(), request.GET.get("tag", "")} - {""}
    context |= {"tags": sorted(tags, key=str.casefold), "statuses": Run.Status.choices, "most": MOST_COMPARED}
    # The selection may hold runs that are not on this page.
    selected = fetch(named(request.GET, "selected"))
    context["locked"] = [run.pk for run in selected if not allows(request.user, "change", run)]
    return render(request, "compare/index.html", context)


def tags_in_use() -> list[str]:
    """Returns the runs' tags, the commonest first."""
    counts = Counter(tag for tags in Run.objects.values_list("tags", flat=True) for tag in tags)
    return [tag for tag, _ in counts.most_common()]


def matching(query: QueryDict) -> list[int]:
    runs = Run.existing().order_by("-pk")
    if query.get("archived") != "all":
        runs = runs.filter(archived=query.get("archived") == "only")
    if query.get("status") in Run.Status.values:
        runs = runs.filter(status=query["status"])
    words, tag = query.get("q", "").casefold().split(), query.get("tag")
    if not words and not tag:
        return list(runs.values_list("pk", flat=True))
    # Matched here, as SQLite neither looks inside a JSON list nor folds the case of more than ASCII.
    found = []
    for pk, tags, toml, *texts in runs.values_list(
        "pk", "tags", "config_toml", "name", "notes", "parent__name", "owner__username"
    ):
        text = " ".join([f"#{pk}", *tags, _inputs(toml), *filter(None, texts)]).casefold()
        if all(word in text for word in words) and (not tag or tag in tags):
            found.append(pk)
    return found


@lru_cache(maxsize=4096)
def _inputs(config_toml: str) -> str:
    """The names of a config's model, tasks and evaluation sets."""
    data = tomllib.loads(config_toml)
    sources = [*data.get("tasks", []), *data.get("eval", {}).get("sets", [])]
    return " ".join(
        [data["model"]["name"], *(each.get(k, "") for each in sources for k in ("source", "name"))]
    )


def _rows(runs: list[Run]) -> list[dict[str, Any]]:
    alerts = Event.objects.filter(run__in=runs, kind="alert").order_by("seq")
    raised = sorted(alerts.values_list("run", "data"), key=lambda alert: LEVELS[alert[1]["severity"]])
    worst = dict(raised)
    sets = defaultdict(list)
    evaluations = [run for run in runs if not run.kind.trains]
    for pk, data in Event.objects.filter(run__in=evaluations, kind="set").values_list("run", "data"):
        sets[pk].append(data)
    grids = Run.objects.filter(grid__in={run.grid for run in runs} - {""}).values_list("grid")
    sizes = dict(grids.annotate(Count("pk")))
    return [
        {"run": run, "alert": worst.get(run.pk), "sets": sets[run.pk], "grid_size": sizes.get(run.grid, 0)}
        for run in runs
    ]
