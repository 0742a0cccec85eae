"""The Rescore tab with one rescore or survey on show, and saving a mark."""

from typing import Any, cast

from django import forms
from django.contrib.auth.models import User
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST

from rlcore.config.imported import stored_config
from rlcore.errors import ConfigError, UserError
from rlcore.rescoring.result import describe_marks, describe_work
from rlcore.rescoring.survey import LARGEST_SAMPLE, LONGEST_QUESTION, SAMPLE
from rlcore.rundir.marks import Marked, read_marks, save_mark
from webapp.pages.rescore.charts import rescore_charts, survey_charts
from webapp.pages.rescore.form import RewardForm
from webapp.pages.rescore.starting import recorded_config, start_rescore, start_survey
from webapp.pages.run.summaries import header
from webapp.runs.models import Run, Sample
from webapp.scheduler.models import Job

_PAGE, _EARLIER = 20, 12
_LISTS = {
    "flips": "Flipped",
    "changes": "Largest changes",
    "answers": "Evaluation answers",
    "disagreements": "Against your marks",
}


class _Options(forms.Form):
    every = forms.IntegerField(
        label="Read one step in",
        help_text="More than 1 saves a judge's calls on a long run.",
        min_value=1,
        max_value=10**9,
        initial=1,
    )
    regrade = forms.BooleanField(
        label="Also run the unchanged verifiers",
        help_text="Otherwise their recorded scores are taken.",
        required=False,
    )


class _Question(forms.Form):
    question = forms.CharField(
        max_length=LONGEST_QUESTION,
        widget=forms.TextInput({"placeholder": "Does the reply hard-code the tests?"}),
        help_text="One that yes or no answers.",
    )
    sample = forms.IntegerField(
        min_value=1, max_value=LARGEST_SAMPLE, initial=SAMPLE, help_text="Rollouts, at one call each."
    )


class _Mark(forms.Form):
    step, group, sample = (forms.IntegerField(min_value=0, max_value=2**31 - 1) for _ in range(3))
    checksum = forms.IntegerField()
    right = forms.NullBooleanField()


def rescore(request: HttpRequest, pk: int, job: int | None = None) -> HttpResponse:
    run, shown = _run_and_job(pk, "rescore", job)
    try:
        config = stored_config(shown.request["settings"]) if shown else recorded_config(run)
    except UserError as error:
        return _page(request, run, "rescore", {"obstacle": error})
    posted = request.POST if request.method == "POST" else None
    form = RewardForm.of_rewards(config, posted)
    options = _Options(posted, initial=shown.request if shown else None, label_suffix="")
    action, _, key = request.POST.get("action", "").partition(":")
    if action == "add":
        form.add_verifier(key)
    elif action == "remove":
        form.remove(key)
    elif posted and options.is_valid():
        try:
            started = start_rescore(run, form.data, user=cast(User, request.user), **options.cleaned_data)
            return redirect("rescored", pk, started.pk)
        except UserError as error:
            form.errors = error.errors if isinstance(error, ConfigError) else [error]
    context = {"form": form, "options": options, "job": shown, "editing": posted or not shown or shown.error}
    if shown and shown.result and not posted:
        context |= _found(request, run, shown.result)
    return _page(request, run, "rescore", context)


def survey(request: HttpRequest, pk: int, job: int | None = None) -> HttpResponse:
    run, shown = _run_and_job(pk, "survey", job)
    form = _Question(request.POST or None, initial=shown.request if shown else None, label_suffix="")
    if form.is_valid():
        try:
            started = start_survey(run, user=cast(User, request.user), **form.cleaned_data)
            return redirect("surveyed", pk, started.pk)
        except UserError as error:
            form.add_error("question", error.message)
    context: dict[str, Any] = {"form": form, "job": shown}
    if shown and shown.result:
        context |= {"result": shown.result, "charts": survey_charts(run, shown)}
        context["no"] = shown.result["answered"] - shown.result["yes"]
    return _page(request, run, "survey", context)


@require_POST
def mark(request: HttpRequest, pk: int) -> HttpResponse:
    """Answers with the rollout's buttons as they now are."""
    run, form = get_object_or_404(Run.existing(), pk=pk), _Mark(request.POST)
    if not form.is_valid():
        return HttpResponse("This is not a mark. Reload the page.", "text/plain", status=400)
    right = form.cleaned_data.pop("right")
    rollout, failure = Marked(**form.cleaned_data), ""
    stored = (
        run.rollouts.filter(step=rollout.step, group=rollout.group, sample=rollout.sample).values().first()
    )
    try:
        if not stored or Marked.of(stored) != rollout:
            raise UserError("The run has since done this step again. Reload the page.")
        save_mark(run.path, rollout, right)
    except UserError as error:
        right, failure = read_marks(run.path).get(rollout), str(error)
    if "HX-Request" not in request.headers and not failure:  # pressed before the page's scripts had loaded
        back = request.headers.get("Referer", "")
        is_ours = url_has_allowed_host_and_scheme(back, request.get_host())
        return redirect(back if is_ours else reverse("explorer", args=[pk]))
    context = {"run": run, "marked": rollout, "right": right, "failure": failure, "may_mark": True}
    return render(request, "run/_marking.html", context)


def _run_and_job(pk: int, kind: str, job: int | None) -> tuple[Run, Job | None]:
    run = get_object_or_404(Run.existing(), pk=pk)
    if "rescore" not in run.display.tabs or (kind == "survey" and not run.kind.has_rollouts):
        raise Http404
    return run, None if job is None else get_object_or_404(run.jobs, pk=job, kind=kind)


def _page(request: HttpRequest, run: Run, kind: str, context: dict[str, Any]) -> HttpResponse:
    earlier = run.jobs.filter(kind=kind).defer("result").order_by("-pk")[:_EARLIER]
    return render(
        request, f"rescore/{kind}.html", header(run) | context | {"tab": "rescore", "earlier": earlier}
    )


def _played(run: Run, row: dict[str, Any]) -> Sample | None:
    """A result has only an episode's last turn. The index has the rest, unless the step was redone."""
    place = {name: row[name] for name in ("step", "sample", "problem_id", "text")}
    if "group" in row:
        return run.rollouts.filter(group=row["group"], **place).exclude(episode=None).first()
    return run.answers.filter(set=row.get("set") or "", **place).exclude(episode=None).first()


def _found(request: HttpRequest, run: Run, result: dict[str, Any]) -> dict[str, Any]:
    rows = {name: result.get(name, result["marks"].get(name)) for name in _LISTS}
    names = [name for name in _LISTS if rows[name]]
    show = request.GET.get("show", "")
    show = show if show in names else next(iter(names), "")
    page = Paginator(rows.get(show, []), _PAGE).get_page(request.GET.get("page"))
    if run.config.has_episodes:
        page.object_list = [row | {"played": _played(run, row)} for row in page.object_list]
    return {
        "result": result,
        "work": describe_work(result),
        "agreement": describe_marks(result["marks"]),
        "reranked": result["reranked"] / (result["groups"] or 1),
        "verdicts": {"": result, **result["sets"]},
        "charts": rescore_charts(run, result),
        "lists": [{"name": name, "title": _LISTS[name], "count": len(rows[name])} for name in names],
        "show": show,
        "page": page,
        "texts": 2 * len(page),
    }
