"""Tries a verifier on a pasted answer. A worker grades it, with a run's sandbox and judge."""

from typing import Any, cast

from django import forms
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from rlcore.config.sources import REWARD_MODEL, full_model_name
from rlcore.errors import UserError
from rlcore.formats.templates import TEMPLATES
from webapp.accounts.confinement import confine_model
from webapp.launch.menus import RewardModelFields, verifier_menu
from webapp.launch.prefilling import number_in
from webapp.runs.models import Run
from webapp.scheduler.models import Job
from webapp.scheduler.queue import submit

_LONGEST = 200_000


def _text(rows: int, help_text: str, *, required: bool = False) -> forms.CharField:
    box = forms.Textarea({"rows": rows, "spellcheck": "false"})
    return forms.CharField(
        widget=box, help_text=help_text, required=required, max_length=_LONGEST, strip=False
    )


class TrialForm(RewardModelFields):
    """A verifier, and a response for it to grade."""

    field_order = ("verifier", "template")
    verifier = forms.ChoiceField(
        choices=lambda: {group: options for group, options in verifier_menu().items() if options},
        help_text="Your own functions appear here from the plugins folder.",
    )
    template = forms.ChoiceField(
        choices={"": "any format", **{name: name for name in TEMPLATES}},
        required=False,
        help_text="A run accepts an answer only in its template's format.",
    )
    response = _text(9, "What the model wrote.")
    reference = _text(
        4,
        "A number or LaTeX, accepted text, asserts, or IFEval constraints as JSON. The judge and a reward "
        "model need none.",
    )
    prompt = _text(3, "The judge, a reward model and your own functions read it.")

    def job_request(self, user: Any) -> dict[str, Any] | None:
        """The grading job's request, or None with the form's errors set."""
        if not self.is_valid():
            return None
        given = {name: text.replace("\r\n", "\n") for name, text in self.cleaned_data.items()}
        if given["verifier"] != REWARD_MODEL:
            return given
        try:
            if not (model := given["trained"] or full_model_name(given["typed"])):
                raise UserError("Name the reward model, or choose one that was trained here.")
            confine_model(model, user)
        except (UserError, ValueError) as error:
            self.add_error("trained" if given["trained"] else "typed", getattr(error, "message", str(error)))
            return None
        return given | {"model": model}


def trial(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    job = None if pk is None else get_object_or_404(Job, pk=pk, kind="grade")
    initial = job.request if job else _linked(request.GET.get("reward", ""))
    form = TrialForm(request.POST or None, initial=initial, label_suffix="")
    if typed := form.job_request(request.user):
        return redirect("trial", submit("grade", typed, cast(User, request.user)).pk)
    return render(request, "launch/trial.html", {"form": form, "job": job})


def _linked(pk: str) -> dict[str, str]:
    """What a reward-model run's Model tab asks for."""
    run = Run.existing().filter(pk=number).first() if (number := number_in(pk)) else None
    return {"verifier": REWARD_MODEL, "trained": str(run.path.resolve())} if run else {}
