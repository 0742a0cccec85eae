"""The page that gives a run more steps, and the button that frees its last checkpoint."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from rlcore.config import to_data
from rlcore.config.fields import flatten
from rlcore.errors import ConfigError, UserError
from webapp.launch.fieldsets import Field
from webapp.pages.workers.views import refuse, typed_settings
from webapp.runs.models import Run
from webapp.scheduler import extending, resuming


def extend(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.existing(), pk=pk)
    if obstacle := extending.obstacle(run):
        return refuse(request, run, obstacle)
    settings = resuming.changeable(run)
    typed, steps = typed_settings(request, settings), request.POST.get("steps", str(2 * run.config.steps))
    errors: dict[Any, str] = {}
    if request.method == "POST":
        try:
            extending.extend_run(run, steps.strip(), typed)
            return redirect(run)
        except ConfigError as invalid:
            errors = {error.key: error.message for error in invalid.errors}
        except UserError as error:
            if not error.key:
                return refuse(request, run, str(error))
            errors = {error.key: error.message}
    values = flatten(to_data(run.config)) | typed
    fields = [Field(s, values.get(s.key), errors.pop(s.key, None), "", None) for s in settings]
    context = {
        "run": run,
        "steps": steps,
        "steps_error": errors.pop("steps", None),
        "fields": fields,
        "has_mistaken_field": any(field.error for field in fields),
        "errors": errors,
        "checkpoint": extending.last_checkpoint_of(run),
        "on_resuming": resuming.on_resuming(run) if run.resumable else "",
    }
    return render(request, "workers/extend.html", context)


@require_POST
def free_checkpoint(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.existing(), pk=pk)
    try:
        extending.free_checkpoint(run)
    except UserError as error:
        return refuse(request, run, str(error))
    return redirect(f"{reverse('run-settings', args=[pk])}#disk")
