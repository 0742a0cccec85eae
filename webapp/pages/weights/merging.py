"""Merged copies of a run's adapters. A worker makes each, and it stays for a day unless it is removed."""

import secrets
import shutil
from datetime import timedelta
from pathlib import Path
from typing import Any, cast

from django import forms
from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST

from rlcore.config import to_data
from rlcore.errors import UserError
from webapp.accounts.confinement import confine
from webapp.pages.weights.weights import step_label
from webapp.runs.lineage import snapshots
from webapp.runs.models import Run
from webapp.scheduler.models import Job
from webapp.scheduler.queue import cancel, submit

_KEPT = timedelta(days=1)
_ACTIVE = (Job.Status.QUEUED, Job.Status.RUNNING)


class MergeForm(forms.Form):
    """Chooses an adapter to merge into its base, and the precision."""

    step = forms.TypedChoiceField(
        label="Adapter",
        coerce=int,
        error_messages={"invalid_choice": "The weights of that step are no longer kept. Choose another."},
    )
    dtype = forms.ChoiceField(
        label="Precision",
        choices={"float32": "float32, exact", "bfloat16": "bfloat16, half the size"},
        error_messages={"invalid_choice": "Choose float32 or bfloat16."},
    )
    evaluation = forms.ChoiceField(
        label="Then", choices={"": "Evaluate it", "skip": "Skip the evaluation"}, required=False
    )

    def __init__(self, run: Run, data: Any) -> None:
        super().__init__(data, label_suffix="", prefix="merge")
        self.run, self.kept = run, snapshots(run)
        steps = cast(forms.ChoiceField, self.fields["step"])
        steps.choices = [(step, step_label(run, step)) for step in reversed(self.kept)]

    def start(self, owner: User) -> None:
        """A run has one merged copy at a time, as each is as large as its base model."""
        chosen = self.cleaned_data | {"run": self.run.pk}
        last = merge_of(self.run)
        if last and last.status != Job.Status.FAILED and chosen.items() <= last.request.items():
            return
        remove_merges(self.run)
        out = _root() / secrets.token_hex(8) / "model"  # its draft is beside it, and so is removed with it
        folder = str(self.kept[chosen["step"]])
        scoring = {} if chosen["evaluation"] == "skip" else self._scoring(folder, owner)
        submit("merge", chosen | scoring | {"folder": folder, "out": str(out)}, owner)

    def _scoring(self, folder: str, owner: User) -> dict[str, Any]:
        """Evaluating opens the run's data and graders, which an imported run may name anywhere."""
        config = self.run.config
        config = config.model_copy(update={"model": config.model.model_copy(update={"name": folder})})
        try:
            confine(config, owner)
        except UserError:
            return {
                "unscored": "The run names code or files that the dashboard may not open. To evaluate the "
                "merged model, make it with `rollscope merge`."
            }
        return {"directory": str(self.run.path), "config": to_data(config)}


def merge_of(run: Run) -> Job | None:
    job = _jobs().filter(request__run=run.pk).order_by("pk").last()
    is_gone = job and job.status == Job.Status.FINISHED and not Path(job.request["out"]).is_dir()
    return None if is_gone else job


def remove_merges(run: Run) -> None:
    for job in _jobs().filter(request__run=run.pk):
        cancel(job)
        job.delete()
    tidy()


def tidy() -> None:
    """Removes expired merged copies, and what a cancelled or killed job left."""
    # Listed first: a folder that is there by now has had its job for longer.
    if folders := list(_root().glob("*")):
        wanted = _jobs().exclude(status=Job.Status.FAILED).values_list("request__out", flat=True)
        kept = {Path(out).parent.name for out in wanted}
        for folder in (folder for folder in folders if folder.name not in kept):
            shutil.rmtree(folder, ignore_errors=True)


@require_POST
def discard(request: HttpRequest, pk: int) -> HttpResponse:
    remove_merges(get_object_or_404(Run.existing(), pk=pk))
    return redirect(f"{reverse('run-model', args=[pk])}#merge")


def _jobs() -> QuerySet[Job]:
    is_current = Q(status__in=_ACTIVE) | Q(heartbeat_at__gt=timezone.now() - _KEPT)
    return Job.objects.filter(is_current, kind="merge")


def _root() -> Path:
    return settings.HOME / "merged"
