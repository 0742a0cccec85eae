"""A run's name, tags and notes, and what is done with a selection of runs."""

import json
from typing import Any

from django import forms
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from webapp.pages.compare.listing import tags_in_use
from webapp.pages.run.summaries import header
from webapp.runs.lineage import family
from webapp.runs.models import Run
from webapp.runs.selection import address, fetch, named

_MOST_TAGS, _LONGEST_TAG = 20, 40


class AboutForm(forms.Form):
    """A run's name, tags and notes."""

    name = forms.CharField(max_length=120, error_messages={"required": "A run needs a name. Type one."})
    tags = forms.CharField(required=False, help_text="Separated by commas. The list of runs filters by them.")
    notes = forms.CharField(
        required=False,
        max_length=20_000,
        widget=forms.Textarea({"rows": 6}),
        help_text="What you tried, and what you made of it. The list of runs searches them.",
    )
    seen = forms.JSONField(required=False, widget=forms.HiddenInput)  # the values that the page started from

    def clean_seen(self) -> dict[str, Any]:
        return seen if isinstance(seen := self.cleaned_data["seen"], dict) else {}

    def clean_name(self) -> str:
        return " ".join(self.cleaned_data["name"].split())

    def clean_tags(self) -> list[str]:
        tags = [" ".join(tag.split()) for tag in self.cleaned_data["tags"].split(",")]
        tags = list(dict.fromkeys(filter(None, tags)))
        if len(tags) > _MOST_TAGS or any(len(tag) > _LONGEST_TAG for tag in tags):
            raise forms.ValidationError(
                f"Use at most {_MOST_TAGS} tags of up to {_LONGEST_TAG} characters, separated by commas."
            )
        return tags

    def clean_notes(self) -> str:
        return self.cleaned_data["notes"].replace("\r\n", "\n")


@never_cache
def about(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.existing(), pk=pk)
    stored = _stored(run)
    form = AboutForm(request.POST or None, initial=_as_typed(stored) | {"seen": stored}, label_suffix="")
    if form.is_valid():
        if not (conflicted := _save(pk, form.cleaned_data)):
            return redirect(run)
        form = conflicted
    members = family(run)
    context = {
        "form": form,
        "tags": tags_in_use()[:20],
        "family": members,
        "compare_family": address("compare", [member["run"] for member in members]),
    }
    return render(request, "compare/about.html", header(run) | context)


@transaction.atomic
def _save(pk: int, given: dict[str, Any]) -> AboutForm | None:
    """Saves the fields that were edited. If one also changed elsewhere, returns a form that shows both."""
    stored = _stored(get_object_or_404(Run.existing().select_for_update(), pk=pk))
    seen = stored | given["seen"]
    edited = {name: given[name] for name in stored if given[name] != seen[name]}
    conflicts = [name for name in edited if stored[name] not in (seen[name], edited[name])]
    if not conflicts:
        Run.objects.filter(pk=pk).update(**edited)  # a worker may be writing the other fields
        return None
    form = AboutForm(_as_typed(stored | edited) | {"seen": json.dumps(stored)}, label_suffix="")
    for name in conflicts:
        form.add_error(
            name,
            "Not saved: this was changed elsewhere meanwhile. Copy what you want to keep, and save again to "
            f"replace it. It now reads:\n{_as_typed(stored)[name] or '(nothing)'}",
        )
    return form


def _stored(run: Run) -> dict[str, Any]:
    return {"name": run.name, "tags": run.tags, "notes": run.notes}


def _as_typed(values: dict[str, Any]) -> dict[str, Any]:
    return values | {"tags": ", ".join(values["tags"])}


@require_POST
def act(request: HttpRequest) -> HttpResponse:
    pks, action = named(request.POST), request.POST.get("action")
    if action in ("compare", "delete"):
        return redirect(address("compare" if action == "compare" else "delete-runs", fetch(sorted(pks))))
    if action in ("archive", "restore"):
        Run.existing().filter(pk__in=pks).update(archived=action == "archive")
    back = request.POST.get("next", "")
    return redirect(back if back.startswith("/") and url_has_allowed_host_and_scheme(back, None) else "runs")
