"""The list of datasets, and the pages of one version."""

from collections.abc import AsyncIterator, Sequence
from itertools import islice
from typing import Any

from asgiref.sync import sync_to_async
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render

from rlcore.config.sources import DatasetSource, VerifierConfig
from rlcore.datasets import Dataset, importing, library, offers_demonstrations, offers_pairs
from rlcore.datasets.demonstrations import offers_problems
from rlcore.datasets.source import MAX_FILE_BYTES, MAX_ROWS, settings_for
from rlcore.datasets.summary import Lengths
from rlcore.errors import UserError
from rlcore.formats.cells import unpacked, whole
from rlcore.formats.templates import TEMPLATES
from rlcore.formats.tools import text_with_calls
from rlcore.tasks.answer_format import row_template, suited_template
from webapp.accounts.access import owner_of_dataset
from webapp.datasets.limits import TOO_LARGE
from webapp.scheduler.models import Job

_ROWS_A_PAGE, _SKIPPED_A_PAGE = 20, 100


def index(request: HttpRequest, errors: dict[str, str] | None = None) -> HttpResponse:
    context = {
        "page": Paginator(library.versions(), 50).get_page(request.GET.get("page")),
        "imports": _open_imports(),
        "errors": errors,
        "max_bytes": MAX_FILE_BYTES,
        "max_rows": MAX_ROWS,
        "too_large": TOO_LARGE,
    }
    return render(request, "datasets/index.html", context, status=400 if errors else 200)


def rows(request: HttpRequest, name: str, number: int) -> HttpResponse:
    version, dataset = find_version(name, number)
    if version.summary.pairs:
        return render(request, "datasets/pairs.html", _frame(version) | _pairs(request, dataset))
    if version.summary.holds == "demonstrations":
        return render(
            request, "datasets/demonstrations.html", _frame(version) | _demonstrations(request, dataset)
        )
    source = DatasetSource(source=version.source)
    verifiers = [VerifierConfig.model_construct(name=version.summary.suits)]
    chosen = request.GET.get("template", "")
    if chosen not in TEMPLATES:
        chosen = suited_template(source, dataset, verifiers)
    longest = request.GET.get("order") == "longest"
    indices = version.summary.longest if longest else range(dataset.size)
    page = Paginator(indices, _ROWS_A_PAGE).get_page(request.GET.get("page"))
    shown = [
        {
            "line": line,
            "problem": problem,
            "messages": TEMPLATES[
                row_template(source, verifiers, problem) if chosen == "auto" else chosen
            ].messages(problem),
            "references": [
                (name, _readable(text)) for name, text in problem.checks or [("", problem.reference)]
            ],
        }
        for line, problem in map(dataset.numbered, page)
    ]
    context = {
        "page": page,
        "rows": shown,
        "templates": ["auto"] * (chosen == "auto") + list(TEMPLATES),
        "template": chosen,
        "longest": longest,
    }
    return render(request, "datasets/rows.html", _frame(version) | context)


def _demonstrations(request: HttpRequest, dataset: Dataset) -> dict[str, Any]:
    longest = request.GET.get("order") == "longest"
    indices = dataset.summary.longest if longest else range(dataset.size)
    page = Paginator(indices, _ROWS_A_PAGE).get_page(request.GET.get("page"))
    shown = []
    for line, problem in map(dataset.numbered, page):
        given = problem.demonstration
        assert given
        turns = [
            {
                "role": m["role"],
                "text": whole(text_with_calls(m)),
                "trained": m["role"] == "assistant" and "weight" not in m,
            }
            for m in given.messages
        ]
        texts = {"prompt": given.before, "text": given.text}
        turns += [
            {"role": role, "text": text, "trained": role == "text"} for role, text in texts.items() if text
        ]
        shown.append(
            {"line": line, "turns": turns, "tools": [whole(t["function"]["name"]) for t in given.tools]}
        )
    return {"page": page, "rows": shown, "longest": longest}


def _pairs(request: HttpRequest, dataset: Dataset) -> dict[str, Any]:
    order = request.GET.get("order")
    indices: Sequence[int] = range(dataset.size)
    if order == "noted":
        indices = [index for index, _, _ in dataset.notes()]
    elif order == "longest":
        indices = dataset.summary.longest
    else:
        order = None
    page = Paginator(indices, _ROWS_A_PAGE).get_page(request.GET.get("page"))
    shown = []
    for index in page:
        line, problem = dataset.numbered(index)
        turns = [*problem.history, ("user", problem.question)]
        shown.append(
            {"line": line, "turns": turns, "pair": problem.preference, "notes": dataset.notes_on(index)}
        )
    return {"page": page, "rows": shown, "order": order}


def skipped(request: HttpRequest, name: str, number: int) -> HttpResponse:
    version, dataset = find_version(name, number)
    page = Paginator(range(version.summary.skipped), _SKIPPED_A_PAGE).get_page(request.GET.get("page"))
    shown = list(islice(dataset.skipped((page.number - 1) * _SKIPPED_A_PAGE), _SKIPPED_A_PAGE))
    return render(request, "datasets/skipped.html", _frame(version) | {"page": page, "rows": shown})


def download(request: HttpRequest, name: str, number: int) -> StreamingHttpResponse:
    version, dataset = find_version(name, number)

    async def blocks() -> AsyncIterator[bytes]:  # under ASGI, Django would read a plain iterator into memory
        remaining = dataset.canonical()
        read = sync_to_async(lambda: next(remaining, None))
        while (block := await read()) is not None:
            yield block

    headers = {"Content-Disposition": f'attachment; filename="{version.name}-{version.version}.jsonl"'}
    return StreamingHttpResponse(blocks(), content_type="application/jsonl", headers=headers)


def find_version(name: str, number: int) -> tuple[library.Version, Dataset]:
    try:
        version = library.find(f"{name}@{number}")
        return version, version.open()
    except UserError:
        raise Http404 from None


def _readable(reference: str) -> str:
    """Tests and accepted answers go one to a line."""
    items = unpacked(reference)
    texts = isinstance(items, list) and all(isinstance(item, str) for item in items)
    return whole("\n".join(items)) if texts else reference


def _frame(version: library.Version) -> dict[str, Any]:
    return {
        "version": version,
        "summary": version.summary,
        "owner": owner_of_dataset(version.name),
        "offers_pairs": offers_pairs(version.summary),
        "offers_demonstrations": offers_demonstrations(version.summary),
        "offers_problems": offers_problems(version.summary),
        "offered": settings_for(version.summary.format),
        "siblings": library.versions(version.name),
        "bars": _bars(version.summary.prompt_lengths),
    }


def _bars(lengths: Lengths) -> list[dict[str, int]]:
    step, tallest = lengths.bin_width, max(lengths.histogram)
    return [
        {
            "low": index * step,
            "high": (index + 1) * step - 1,
            "count": count,
            "height": 100 * count // tallest,
        }
        for index, count in enumerate(lengths.histogram)
    ]


def _open_imports() -> list[Job]:
    """Those under way, and the last try at each upload that is not in the library yet."""
    latest: dict[object, Job] = {}
    for job in Job.objects.filter(kind="import").order_by("-pk")[:100]:
        upload = job.request.get("upload")
        if job.active or (upload and importing.uploaded(upload)):
            latest.setdefault(upload or job.pk, job)
    return list(latest.values())
