"""The page that compares runs. Its script asks the same address for what has changed."""

import hashlib
import re
from dataclasses import asdict
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse, QueryDict
from django.shortcuts import redirect, render
from django.template.loader import render_to_string

from webapp.pages.compare.lines import Line, lines_of, offsets_of
from webapp.pages.compare.overlay import charts_for, common_sets, overlay, unit_of
from webapp.pages.compare.verdicts import verdict_table
from webapp.runs.lineage import differences
from webapp.runs.models import Run, Worker
from webapp.runs.selection import MOST_COMPARED, address, fetch, named

_OFFERED = 200


def compare(request: HttpRequest) -> HttpResponse:
    if re.fullmatch(r"\w+", grid := request.GET.get("grid", "")):
        return redirect(address("compare", list(Run.objects.filter(grid=grid).order_by("pk").only("pk"))))
    pks = named(request.GET)
    found = fetch(pks)
    runs = found[:MOST_COMPARED]
    context: dict[str, Any] = {
        "runs": runs,
        "most": MOST_COMPARED,
        "left_out": len(found) - len(runs),
        "missing": sorted(set(pks) - {run.pk for run in found}),
        "no_worker": any(run.status == Run.Status.QUEUED for run in runs) and not Worker.any_alive(),
    }
    is_update = "X-Version" in request.headers
    state = [(run.pk, run.seq, run.status, run.name, run.position, run.silent) for run in runs]
    version = hashlib.sha256(repr([state, context["no_worker"]]).encode()).hexdigest()
    if is_update and request.headers["X-Version"] == version:
        return HttpResponse(status=204)
    if not runs:
        return JsonResponse({"gone": True}) if is_update else render(request, "compare/compare.html", context)

    context |= _choices(request.GET, runs) | {"unit": unit_of(runs)}
    lines, charts = lines_of(runs, context["join_seeds"]), charts_for(runs)
    context |= {"lines": lines, "settings": _settings(lines)} | verdict_table(
        lines, context["baseline"], context["set"]
    )
    if is_update:
        data = overlay(lines, charts, offsets_of(runs) if context["continued"] else {}, _zoom(request.GET))
        html = render_to_string("compare/_tables.html", context, request)
        return JsonResponse({"version": version, "html": html, **data})
    others = Run.objects.filter(archived=False).exclude(pk__in=pks).order_by("-pk").values("pk", "name")
    context |= {"charts": charts, "specs": list(map(asdict, charts)), "others": others[:_OFFERED]}
    return render(request, "compare/compare.html", context)


def _choices(query: QueryDict, runs: list[Run]) -> dict[str, Any]:
    """What the address asks for, or else what suits these runs."""
    held_out = sum(bool(run.config.tasks and run.config.eval.problems) for run in runs)
    sets = common_sets(runs)
    sets = ["", *sets] if held_out >= min(2, len(runs)) or not sets else sets
    forks = "continued" if any(run.parent_step and run.parent in runs for run in runs) else "apart"
    return {
        "baseline": next((run for run in runs if str(run.pk) == query.get("baseline")), runs[0]),
        "sets": sets,
        "set": query["set"] if query.get("set") in sets else sets[0],
        "has_seeds": len(lines_of(runs, True)) < len(runs),
        "join_seeds": query.get("seeds") != "apart",
        "has_forks": any(run.parent_step for run in runs),
        "continued": query.get("forks", forks) == "continued",
    }


def _settings(lines: list[Line]) -> dict[str, list[str]]:
    runs = [run for line in lines for run in line.runs]
    places = [[runs.index(run) for run in line.runs] for line in lines]
    return {
        key: [", ".join(dict.fromkeys(values[place] for place in own)) for own in places]
        for key, values in differences(runs, contents=True).items()
    }


def _zoom(query: QueryDict) -> tuple[int, int] | None:
    ends = re.fullmatch(r"([0-9]{1,9})-([0-9]{1,9})", query.get("zoom", ""))
    return (int(ends[1]), int(ends[2])) if ends and int(ends[1]) < int(ends[2]) else None
