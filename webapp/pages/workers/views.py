"""The Workers page, pausing and resuming a run, and following a short job."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from rlcore.config import to_data
from rlcore.config.fields import Setting, flatten
from rlcore.errors import ConfigError, UserError
from webapp.launch.fieldsets import Field
from webapp.runs.models import Run
from webapp.scheduler import queue, resuming
from webapp.scheduler.models import Job
from webapp.scheduler.plan import placement_of
from webapp.scheduler.queue import request_pause
from webapp.scheduler.roster import roster


def workers(request: HttpRequest) -> HttpResponse:
    template = "workers/_roster.html" if "HX-Request" in request.headers else "workers/workers.html"
    return render(request, template, roster())


@require_POST
def pause(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.existing(), pk=pk)
    try:
        request_pause(run)
    except UserError as error:
        return refuse(request, run, str(error))
    return redirect(run)


def resume(request: HttpRequest, pk: int) -> HttpResponse:
    """A POST queues the run, with whichever of the form's settings it holds."""
    run = get_object_or_404(Run.existing(), pk=pk)
    if obstacle := resuming.obstacle(run):
        return refuse(request, run, obstacle)
    settings, errors = resuming.changeable(run), {}
    typed = typed_settings(request, settings)
    if request.method == "POST":
        if "only_save" in request.POST and run.resumable:
            return refuse(request, run, f"It has {run.status} meanwhile, so nothing was changed.")
        try:
            resuming.requeue(run, resuming.changed(run, typed))
            return redirect(run)
        except ConfigError as invalid:
            errors = {error.key: error.message for error in invalid.errors}
        except UserError as error:
            return refuse(request, run, str(error))
    values = flatten(to_data(run.config)) | typed
    fields = [Field(s, values.get(s.key), errors.pop(s.key, None), "", None) for s in settings]
    context = {"fields": fields, "errors": errors, "on_resuming": resuming.on_resuming(run)}
    return render(request, "workers/resume.html", context | {"run": run, "turn": placement_of(run)})


def typed_settings(request: HttpRequest, settings: list[Setting]) -> dict[str, Any]:
    """The values that were posted, by dotted key. A form leaves out a switch that is off."""
    typed: dict[str, Any] = {s.key: request.POST[s.key].strip() for s in settings if s.key in request.POST}
    return typed and typed | {s.key: s.key in typed for s in settings if s.kind == "switch"}


def refuse(request: HttpRequest, run: Run, reason: str) -> HttpResponse:
    status = 409 if request.method == "POST" else 200
    return render(request, "workers/refused.html", {"run": run, "reason": reason}, status=status)


def job_progress(request: HttpRequest, pk: int) -> HttpResponse:
    """Returns a job's progress bar or, once it has ended, has the page raise the event `job-ended`."""
    job = get_object_or_404(Job.objects.defer("request", "result"), pk=pk)
    if job.active:
        return render(request, "workers/_progress.html", {"job": job})
    return HttpResponse(status=204, headers={"HX-Trigger": "job-ended"})


@require_POST
def cancel_job(request: HttpRequest, pk: int) -> HttpResponse:
    queue.cancel(get_object_or_404(Job, pk=pk))
    return HttpResponse(status=204)
