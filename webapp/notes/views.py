"""Saves the flag and the note on an answer, and adds them to exported answers."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_POST

from rlcore.rundir.exports import Row
from webapp.notes.models import LONGEST_NOTE, Note
from webapp.runs.models import Run

PLACE = ("set", "step", "problem_id", "sample")


class NoteForm(forms.Form):
    """A change to the note on one answer."""

    set = forms.CharField(required=False, strip=False)
    step = forms.IntegerField(min_value=0)
    problem_id = forms.CharField()
    sample = forms.IntegerField(min_value=0)
    flagged = forms.BooleanField(required=False)
    text = forms.CharField(required=False, max_length=LONGEST_NOTE)
    seen = forms.CharField(required=False)  # the text that the page started from


@require_POST
@transaction.atomic
def save(request: HttpRequest, pk: int) -> HttpResponse:
    """Changes the flag or the text, whichever is sent, and answers with the note as it now is.

    A stored text that the page has not seen is kept above the new one, and returned as `unseen`.
    """
    run = get_object_or_404(Run.existing().select_for_update(), pk=pk)
    # A browser counts a line break as one character, and sends two.
    form = NoteForm({name: value.replace("\r\n", "\n") for name, value in request.POST.dict().items()})
    if not form.is_valid():
        return _refusal(" ".join(f"{name}: {errors[0]}" for name, errors in form.errors.items()))
    given = form.cleaned_data
    place = {name: given[name] for name in PLACE}
    if not run.answers.filter(**place).exists():
        return _refusal("The run no longer has this answer. Copy your note and reload the page.")
    note, unseen = run.answer_notes.filter(**place).first() or Note(run=run, **place), ""
    if "flagged" in request.POST:
        note.flagged = given["flagged"]
    if "text" in request.POST:
        unseen = "" if note.text in (given["seen"], given["text"]) else note.text
        note.text = f"{unseen}\n\n{given['text']}".strip()
    if len(note.text) > LONGEST_NOTE:
        return _refusal(
            "This note was changed elsewhere, and the two texts are too long to keep together. "
            "Copy yours and reload the page."
        )
    if note.flagged or note.text:
        note.save()
    elif note.pk:
        note.delete()
    return JsonResponse({"flagged": note.flagged, "text": note.text, "unseen": unseen})


def annotator(notes: QuerySet[Note]) -> Callable[[Row], Row]:
    """A function that adds `flagged` and `note` to an answer's row. It does not use the database."""
    written: dict[tuple[Any, ...], tuple[bool, str]] = {
        tuple(place): (flagged, text)
        for *place, flagged, text in notes.values_list(*PLACE, "flagged", "text")
    }

    def annotated(row: Row) -> Row:
        place = row.get("set") or "", row["step"], row["problem_id"], row.get("sample", 0)
        flagged, text = written.get(place, (False, ""))
        return row | {"flagged": flagged, "note": text}

    return annotated


def _refusal(message: str) -> HttpResponse:
    return HttpResponse(message, "text/plain; charset=utf-8", status=400)
