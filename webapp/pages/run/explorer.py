"""Every rollout of every step, filtered, searched and shown by group."""

from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import Any

from django import forms
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render

from rlcore.errors import UserError
from webapp.datasets.imports import from_rollouts
from webapp.pages.run.episode_filters import EpisodeQuery
from webapp.pages.run.shading import shading
from webapp.pages.run.summaries import header
from webapp.runs.models import Rollout, Run
from webapp.runs.rows import add_prefills
from webapp.runs.search import LARGEST_ID, OUTCOMES, Filters, Finder, Match, Search
from webapp.scheduler.models import Job

_COUNTED, _MOST_SAVED = 1000, 100_000
_PAGE, _LONGEST_PAGE = 24, 48  # between the two, a page ends where a group does


class _Query(EpisodeQuery):
    q = forms.CharField(label="Search", max_length=300, required=False)
    to = forms.IntegerField(label="To step", min_value=0, max_value=10**9, required=False)
    task = forms.CharField(label="Task", max_length=1000, required=False)
    outcome = forms.ChoiceField(label="Outcome", choices=[(name, name) for name in OUTCOMES], required=False)
    finish = forms.ChoiceField(
        label="Finish", choices=[("stop", "stop"), ("length", "length")], required=False
    )
    min_reward = forms.FloatField(label="Lowest reward", required=False)
    max_reward = forms.FloatField(label="Highest reward", required=False)
    repetitive = forms.BooleanField(required=False, widget=forms.TextInput)  # a checkbox takes "0" for yes
    survey = forms.IntegerField(label="Survey", min_value=1, max_value=2**31 - 1, required=False)
    answer = forms.ChoiceField(label="Answer", choices=[("yes", "yes"), ("no", "no")], required=False)
    after = forms.IntegerField(label="Page", min_value=0, max_value=LARGEST_ID - 1, required=False)
    before = forms.IntegerField(label="Page", min_value=1, max_value=LARGEST_ID, required=False)

    def __init__(self, data: QueryDict) -> None:
        super().__init__(data)
        self.fields["from"] = forms.IntegerField(
            label="From step", min_value=0, max_value=10**9, required=False
        )

    def clean_q(self) -> str:
        typed = self.cleaned_data["q"]
        if typed and not Search.typed(typed).terms:
            raise forms.ValidationError("Only words and numbers are indexed. Type at least one.")
        return typed

    def clean(self) -> None:
        for low, high in (("from", "to"), ("min_reward", "max_reward")):
            ends = [self.cleaned_data.get(name) for name in (low, high)]
            if None not in ends:
                self.cleaned_data[low], self.cleaned_data[high] = sorted(ends)  # type: ignore[type-var]

    def filters(self) -> Filters:
        """Without those that are not valid."""
        given = self.cleaned_data
        same = ("task", "outcome", "finish", "min_reward", "max_reward", "repetitive")
        return Filters(
            given.get("from"),
            given.get("to"),
            search=Search.typed(given.get("q", "")),
            episode=self.wanted,
            **{name: given[name] for name in same if name in given},
        )


@dataclass(frozen=True)
class _Page:
    matches: list[Match]
    earlier: bool
    later: bool


def explorer(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.existing(), pk=pk)
    if "explorer" not in run.display.tabs:
        return redirect("evaluation", pk)
    query, failure = _Query(request.GET), ""
    query.full_clean()
    filters, reasons = query.filters(), {}
    surveys = run.jobs.filter(kind="survey", status=Job.Status.FINISHED).order_by("-pk")
    if survey := surveys.filter(pk=query.cleaned_data.get("survey") or 0).first():
        reasons = _surveyed(run, survey, query.cleaned_data.get("answer") != "no")
        filters = replace(filters, among=tuple(reasons))
    finder = Finder(run, filters)
    if request.method == "POST":
        try:
            return _save(request, run, query, finder)
        except (UserError, PermissionDenied) as error:
            failure = str(error)
    counted = finder.find(_COUNTED + 1)
    page = _page(finder, counted, query.cleaned_data.get("after"), query.cleaned_data.get("before"))
    rollouts = list(
        Rollout.objects.filter(pk__in=[match.id for match in page.matches])
        .defer("prompt", "searched")
        .order_by("pk")
    )
    add_prefills(run, rollouts)
    for rollout in rollouts:
        vars(rollout)["surveyed"] = reasons.get(rollout.pk)
    context = {
        "query": query,
        "failure": failure,
        "surveys": surveys.values_list("pk", "request__question"),
        "chosen": query.cleaned_data,
        "filtered": filters != Filters(),
        "search": filters.search,
        "wanted": filters.episode,
        "episode_menus": query.menus(run),
        "texts": 2 * len(rollouts),
        "tasks": list(dict.fromkeys(filter(None, [*run.config.task_labels, filters.task]))),
        "count": min(len(counted), _COUNTED),
        "capped": len(counted) > _COUNTED,
        "groups": _groups(run, rollouts),
        "earlier": page.matches[0].id if page.earlier else None,
        "later": page.matches[-1].id if page.later else None,
        "end": LARGEST_ID,
        "shading": shading(run, rollouts, request.GET.get("shade", "")),
    }
    return render(request, "run/explorer.html", header(run) | context)


def _save(request: HttpRequest, run: Run, query: _Query, finder: Finder) -> HttpResponse:
    """Save all that the filter finds to the library, and not only this page of it."""
    if query.errors:
        raise UserError("A filter was ignored, so more would be saved than it says. Correct it first.")
    found = finder.find(_MOST_SAVED + 1)
    if len(found) > _MOST_SAVED:
        raise UserError(f"At most {_MOST_SAVED:,} rollouts are saved at once. Narrow the filter.")
    ids, steps = {match.id for match in found}, [match.step for match in found] or [0]
    rows = run.rollouts.filter(step__range=(min(steps), max(steps))).values_list(
        "id", "step", "group", "sample"
    )
    places = [place for pk, *place in rows.iterator() if pk in ids]
    given = {name: value for name, value in query.cleaned_data.items() if name not in ("after", "before")}
    if not given["survey"]:
        del given["answer"]
    chosen_by = ", ".join(f"{k}={v}" for k, v in given.items() if v not in (None, "") and v is not False)
    return from_rollouts(request, run, places, chosen_by)


def _surveyed(run: Run, survey: Job, yes: bool) -> dict[int, str]:
    """The judge's reason for each rollout of which it gave that answer, by the rollout's id."""
    answers = (each for each in (survey.result or {})["answers"] if each["yes"] is yes)
    reasons = {(each["step"], each["group"], each["sample"]): each["reason"] for each in answers}
    rows = run.rollouts.filter(step__in={step for step, _, _ in reasons})
    places = rows.values_list("id", "step", "group", "sample").iterator()
    return {pk: reasons[step, group, i] for pk, step, group, i in places if (step, group, i) in reasons}


def _page(finder: Finder, counted: list[Match], after: int | None, before: int | None) -> _Page:
    """A cursor with nothing beyond it, as after a resume, gives the first page."""
    if before and (found := finder.find(_LONGEST_PAGE + 1, before=before, backwards=True)):
        shown = _whole_groups(found)
        return _Page(shown[::-1], len(found) > len(shown), before != LARGEST_ID)
    found = (finder.find(_LONGEST_PAGE + 1, after=after) if after else []) or counted
    shown = _whole_groups(found)
    return _Page(shown, found[:1] != counted[:1], len(found) > len(shown))


def _whole_groups(found: list[Match]) -> list[Match]:
    ends = (n for n in range(_PAGE, min(len(found), _LONGEST_PAGE)) if found[n][1:] != found[n - 1][1:])
    return found[: next(ends, _LONGEST_PAGE)]


def _groups(run: Run, rollouts: list[Rollout]) -> list[dict[str, Any]]:
    return [
        {
            "rollouts": (shown := sorted(members, key=lambda r: (r.advantage is None, -(r.advantage or 0)))),
            "first": shown[0],
            "place": f"{step}-{group}-",
            "others": run.config.sampling.group_size - len(shown),
        }
        for (step, group), members in groupby(rollouts, attrgetter("step", "group"))
    ]
