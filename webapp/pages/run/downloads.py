"""A run's exports and report, and the whole text of one completion."""

from codecs import BOM_UTF8
from collections.abc import AsyncIterator, Iterator
from itertools import chain

from asgiref.sync import sync_to_async
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from rlcore.datasets.run_pairs import RunPairs
from rlcore.errors import UserError
from rlcore.kinds import kind_of
from rlcore.report.page import DEFAULT_ANSWERS, Notes, report_html
from rlcore.rundir import RunDir
from rlcore.rundir.exports import table_lines
from webapp.notes.report import notes_of
from webapp.notes.views import annotator
from webapp.pages.run.shading import decoded
from webapp.runs.models import Answer, Rollout, Run

_EXPORTS = ("metrics", "rollouts", "evals")
_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}
_PLAIN = "text/plain; charset=utf-8"
_CHUNK_BYTES = 256_000


def export(request: HttpRequest, pk: int, what: str, extension: str) -> HttpResponseBase:
    run = get_object_or_404(Run.existing(), pk=pk)
    paired = (what, extension) == ("preferences", "jsonl")
    if not paired and (what not in _EXPORTS or extension not in _TYPES):
        message = (
            "There is no such export. Ask for metrics, rollouts or evals, as .csv or .jsonl, "
            "or for preferences.jsonl."
        )
        return HttpResponse(message, _PLAIN, status=404)
    if run.kind.reads != "problems" and what not in run.display.exports:
        message = f"This run samples nothing. Ask for {' or '.join(run.display.exports)}."
        return HttpResponse(message, _PLAIN, status=404)
    try:
        directory = RunDir(run.path)
        lines = _pairs(directory) if paired else _table(run, directory, what, extension)
    except UserError as error:
        message = str(error) if run.seq else "This run has recorded nothing yet. Export it once it has."
        return HttpResponse(message, _PLAIN, status=404)
    name = f"{slugify(run.name) or 'run'}-{run.pk}-{what}.{extension}"
    headers = {"Content-Disposition": content_disposition_header(True, name)}
    return StreamingHttpResponse(_chunks(lines), content_type=_TYPES[extension], headers=headers)


def report(request: HttpRequest, pk: int) -> HttpResponse:
    try:
        return report_file(get_object_or_404(Run.existing(), pk=pk))
    except UserError as error:
        return HttpResponse(str(error), _PLAIN, status=404)


def report_file(run: Run, answers: int = DEFAULT_ANSWERS, with_notes: bool = True) -> HttpResponse:
    if not run.seq:
        raise UserError("This run has recorded nothing yet. Ask for its report once it has.")
    page = report_html(RunDir(run.path), notes_of(run) if with_notes else Notes(run.name), answers)
    name = f"{slugify(run.name) or 'run'}-{run.pk}-report.html"
    return HttpResponse(page, headers={"Content-Disposition": content_disposition_header(True, name)})


def text(request: HttpRequest, pk: int, sample: int, model: type[Rollout | Answer]) -> HttpResponse:
    field = "rejected" if model is Answer and request.GET.get("reply") == "rejected" else "text"
    found = get_object_or_404(model, run_id=pk, pk=sample)
    if found.transcript:
        exact = decoded(found.run, found) if isinstance(found, Rollout) else None
        return HttpResponse(exact or found.transcript.as_text(), _PLAIN)
    if (written := getattr(found, field)) is None:
        raise Http404
    return HttpResponse(written, _PLAIN)


def _table(run: Run, directory: RunDir, what: str, extension: str) -> Iterator[bytes]:
    if what == "evals":
        annotated = annotator(run.answer_notes.all())
        lines = table_lines(lambda: map(annotated, directory.evals()), what, extension, run.path)
    else:
        lines = table_lines(getattr(directory, what), what, extension, run.path)
    # Without the mark, Excel reads the file in the system's legacy encoding.
    return chain([BOM_UTF8], lines) if extension == "csv" else lines


def _pairs(run: RunDir) -> Iterator[bytes]:
    pairs = RunPairs(run, kind_of(run.config).has_rollouts)
    lines = iter(pairs)
    if not (first := next(lines, None)):  # an empty file would not say why
        raise pairs.none_found()
    return chain([first], lines)


async def _chunks(lines: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Under ASGI, Django would read an ordinary iterator to its end before sending any of it."""
    while chunk := await sync_to_async(_next_chunk, thread_sensitive=False)(lines):
        yield chunk


def _next_chunk(lines: Iterator[bytes]) -> bytes:
    chunk = bytearray()
    while len(chunk) < _CHUNK_BYTES and (line := next(lines, None)):
        chunk += line
    return bytes(chunk)
