"""A run's own page, settings, files and Stop button."""

from dataclasses import asdict

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from rlcore.system.secrets import redact
from webapp.launch.form import RunForm
from webapp.launch.views import toml_download
from webapp.pages.run.series import layout_of, sections_of
from webapp.pages.run.summaries import header
from webapp.pages.workers.views import refuse
from webapp.runs.evaluations import ready_of
from webapp.runs.lineage import chain
from webapp.runs.models import Run
from webapp.scheduler.queue import request_stop


def overview(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.existing(), pk=pk)
    if "run" not in run.display.tabs:
        return redirect(run.display.home, pk)
    sections = sections_of(run)
    specs = [asdict(chart) for charts in sections.values() for chart in charts]
    layout = layout_of(run, sections)
    context = {"sections": sections, "chart_specs": specs, "layout": layout, "chain": chain(run)}
    return render(request, "run/overview.html", header(run) | context)


def settings(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.ours(), pk=pk)
    facts = ready_of(run)
    inputs = [*facts.get("tasks", {}).items(), *facts.get("sets", {}).items()]
    context = {"form": RunForm.of_config(run.config), "ready": facts, "inputs": inputs}
    return render(request, "run/settings.html", header(run) | context)


def config_file(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.ours(), pk=pk)
    return toml_download(run.name, run.config_toml)


def log_file(request: HttpRequest, pk: int) -> HttpResponse:
    log = get_object_or_404(Run.existing(), pk=pk).log_path
    text = redact(log.read_text(errors="replace")) if log.exists() else ""
    return HttpResponse(text, "text/plain; charset=utf-8")


@require_POST
def stop(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.existing(), pk=pk)
    if run.external_path:
        return refuse(request, run, "It is trained outside the dashboard. Stop it where it runs.")
    request_stop(run, now="now" in request.POST)
    return redirect(run)
