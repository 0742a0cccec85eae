"""The Model tab: a run's weights, and questions put to them. A worker answers, as only it loads models."""

import os
import secrets
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from django import forms
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from rlcore.config import to_data
from rlcore.config.tasks import MAX_TOP_K
from webapp.accounts.confinement import episode_refusals
from webapp.pages.run.summaries import header
from webapp.pages.weights import merging
from webapp.pages.weights.serving import commands_of
from webapp.pages.weights.weights import models_of, step_label
from webapp.runs.lineage import snapshots
from webapp.runs.models import Run
from webapp.scheduler.models import Job
from webapp.scheduler.queue import submit

_RECENT = 12


class QuestionForm(forms.Form):
    """A question for a run's starting model and for one of its trained ones."""

    question = forms.CharField(widget=forms.Textarea({"rows": 3}), max_length=100_000)
    step = forms.TypedChoiceField(
        label="Trained model",
        coerce=int,
        error_messages={"invalid_choice": "The weights of that step are no longer kept. Choose another."},
    )
    task = forms.TypedChoiceField(label="Asked", coerce=int, required=False, empty_value=None)
    temperature = forms.FloatField(
        min_value=0, max_value=10, required=False, widget=forms.NumberInput({"placeholder": "0, greedy"})
    )
    top_p = forms.FloatField(label="Top-p", min_value=0.001, max_value=1, required=False)
    top_k = forms.IntegerField(label="Top-k", min_value=0, max_value=MAX_TOP_K, required=False)
    max_tokens = forms.IntegerField(label="Token limit", min_value=1, max_value=262_144)

    def __init__(self, run: Run, kept: dict[int, Path], data: Any, initial: dict[str, Any]) -> None:
        initial = {"task": 0, "max_tokens": run.config.sampling.max_tokens} | initial
        super().__init__(data, initial=initial, label_suffix="")
        self.nucleus = asdict(run.config.sampling.nucleus)
        for name, value in self.nucleus.items():
            self.fields[name].widget.attrs["placeholder"] = f"The run's {value:g}"
        steps, tasks = (cast(forms.ChoiceField, self.fields[name]) for name in ("step", "task"))
        steps.choices = [(step, step_label(run, step)) for step in reversed(kept)]
        # A run from the command line may name any file or address, and those are not for a browser to start.
        refused = {str(error.key).rpartition(".")[0] for error in episode_refusals(run.config)}
        self.withheld = {
            i: label for i, label in enumerate(run.config.task_labels) if f"tasks.{i}" in refused
        }
        tasks.choices = [
            *enumerate(
                f"In the wording of {label}, as one reply"
                if i in self.withheld
                else f"As in training on {label}"
                for i, label in enumerate(run.config.task_labels)
            ),
            ("", f"As typed, with no template{' or tools' * run.config.has_episodes}"),
        ]

    def clean_temperature(self) -> float:
        temperature = self.cleaned_data["temperature"] or 0.0
        if 0 < temperature < 0.01:
            raise forms.ValidationError("Use 0 for the likeliest answer, or at least 0.01.")
        return temperature

    def clean(self) -> None:
        """An empty top-p or top-k is the run's, and a greedy answer has neither."""
        given = self.cleaned_data
        for name, own in self.nucleus.items():
            if given.get("temperature"):
                given[name] = own if given.get(name) is None else given[name]
            else:
                given[name] = None


def model(request: HttpRequest, pk: int, job: int | None = None) -> HttpResponse:
    run = get_object_or_404(Run.ours(), pk=pk)
    is_missing = run.external_path and run.seq and not os.path.isdir(run.path)  # noqa: PTH112
    context = header(run) | {"is_missing": is_missing, "models": models_of(run)}
    if not run.display.takes_questions:
        return render(request, run.display.model_page, context)
    questions, kept = Job.objects.filter(kind="ask", request__run=run.pk), snapshots(run)
    asked = None if job is None else get_object_or_404(questions, pk=job)
    is_merging = "merge" in request.POST and bool(run.config.lora.rank)
    merge_form = merging.MergeForm(run, request.POST if is_merging else None)
    if merge_form.is_valid():
        merge_form.start(cast(User, request.user))
        return redirect("run-model", run.pk)
    form = QuestionForm(
        run, kept, None if is_merging else request.POST or None, asked.request if asked else {}
    )
    if form.is_valid():
        task = form.cleaned_data["task"]
        has_episodes = task is not None and bool(run.config.tasks[task].episode_parts)
        chosen = form.cleaned_data | {
            "question": form.cleaned_data["question"].replace("\r\n", "\n"),
            "run": run.pk,
            "config": to_data(run.config),
            "folder": str(kept[form.cleaned_data["step"]]),
            "seed": secrets.randbits(31),
        }
        chosen |= {"plays": task not in form.withheld} if has_episodes else {}
        asked = submit("ask", chosen, cast(User, request.user))
        return redirect(f"{reverse('run-question', args=[run.pk, asked.pk])}#ask")
    recent = questions.defer("result").order_by("-pk")[:_RECENT]
    context |= {
        "tab": "run-model",
        "form": form,
        "job": asked,
        "recent": recent,
        "commands": commands_of(run),
    }
    if run.config.lora.rank:
        context |= {"merge_form": merge_form, "merge": merging.merge_of(run)}
    merging.tidy()
    return render(request, run.display.model_page, context)
