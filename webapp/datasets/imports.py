"""Starting an import, following it, and trying it again with other settings."""

import re
from typing import Any

from django.core.exceptions import PermissionDenied
from django.core.files.storage import FileSystemStorage
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from rlcore.datasets import importing, library
from rlcore.datasets.source import CHOICES, HUB_ID, MAX_FILE_BYTES, SETTINGS, Reading
from rlcore.errors import UserError
from webapp.accounts.access import allows, require
from webapp.datasets.limits import TOO_LARGE
from webapp.datasets.views import find_version, index
from webapp.runs.models import Run
from webapp.scheduler.models import Job
from webapp.scheduler.queue import submit


@require_POST
def upload(request: HttpRequest) -> HttpResponse:
    try:
        what = keep_upload(request.FILES.get("file"), request.POST.get("name", ""), request.user)
    except (UserError, PermissionDenied) as error:
        if "X-Fragment" in request.headers:
            return HttpResponse(str(error), content_type="text/plain; charset=utf-8", status=400)
        return index(request, {"upload": str(error)})
    return _start(request, what)


def keep_upload(file: UploadedFile | None, name: str, user: Any = None) -> dict[str, Any]:
    """The request of the job that imports it. With a `user`, a name that is another's keeps nothing."""
    if not file or not file.name:
        raise UserError("Choose a file to upload.")
    if (file.size or 0) > MAX_FILE_BYTES:
        raise UserError(TOO_LARGE)
    name = _name(name, re.sub(r"(\.[a-z]+)?(\.gz)?$", "", file.name.lower(), count=1))
    if user:
        require(user, "change", name)
    try:
        token, path = importing.new_upload(file.name)
        FileSystemStorage(path.parent).save(path.name, file)
    except OSError as error:
        raise UserError(f"Cannot keep the file: {error.strerror}. Check the server's free space.") from None
    return {"name": name, "source": file.name, "upload": token}


@require_POST
def from_hub(request: HttpRequest) -> HttpResponse:
    try:
        what = hub_request(*(request.POST.get(key, "") for key in ("source", "split", "name")))
        require(request.user, "change", what["name"])
    except (UserError, PermissionDenied) as error:
        return index(request, {"hub": str(error)})
    return _start(request, what)


def hub_request(source: str, split: str, name: str) -> dict[str, Any]:
    source, split = source.strip(), split.strip()
    if not HUB_ID.fullmatch(source):
        raise UserError("Write the id as owner/name, as in openai/gsm8k. A path or a URL is not accepted.")
    otherwise = source.partition("/")[2] + (f"-{split}" if split not in ("", "train") else "")
    return {"name": _name(name, otherwise), "source": source}


@require_POST
def from_run(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(Run.existing(), pk=pk)
    name = derived_name(f"{derived_name(run.name)[:40].rstrip('-')}-{run.pk}-pairs")
    if not allows(request.user, "change", name):  # someone else has saved them, and the form asks for no name
        name = f"{name}-{request.user.pk}"
    pairs = {"run": str(run.path), "has_rollouts": run.kind.has_rollouts}
    return _start(request, {"name": name, "source": f"Run {run.pk}, {run.name}", **pairs})


def from_rollouts(request: HttpRequest, run: Run, places: list[Any], chosen_by: str) -> HttpResponse:
    """Save the rollouts at these places as demonstrations, under the name that was posted."""
    name = _name(request.POST.get("name", ""), f"{derived_name(run.name)[:40].rstrip('-')}-{run.pk}-replies")
    source = f"Run {run.pk}, {run.name}" + f" ({chosen_by})" * bool(chosen_by)
    return _start(request, {"name": name, "source": source, "run": str(run.path), "rollouts": places})


@require_POST
def remap(request: HttpRequest, name: str, number: int) -> HttpResponse:
    version, _ = find_version(name, number)
    return _start(request, {"name": version.name, "source": version.source})


@require_POST
def retry(request: HttpRequest, pk: int) -> HttpResponse:
    return _start(request, get_object_or_404(Job, pk=pk, kind="import").request)


@require_POST
def discard(request: HttpRequest, pk: int) -> HttpResponse:
    if token := get_object_or_404(Job, pk=pk, kind="import").request.get("upload"):
        importing.discard(token)
    return redirect("datasets")


def follow(request: HttpRequest, pk: int) -> HttpResponse:
    job = get_object_or_404(Job, pk=pk, kind="import")
    result = job.result or {}
    if "version" in result:
        if result["version"] not in library.numbers(result["name"]):  # it has been deleted since
            return redirect("datasets")
        page = reverse("dataset", args=[result["name"], result["version"]])
        return redirect(page if result["new"] else f"{page}?unchanged=1")
    token = job.request.get("upload")
    reading = Reading(**result.get("reading", {}))
    if result.get("setting") == "sheet":
        reading.sheets = tuple(dict.fromkeys([*reading.sheets, *result["options"]]))
    # After an error, nothing is known of the file's format.
    offered = [key for key in SETTINGS if "reading" not in result or getattr(reading, key, None)]
    context = {
        "job": job,
        "asked": result.get("setting"),
        "reading": reading,
        "offered": offered,
        "columns": [name for name, _ in result.get("columns", [])],
        "gone": token and not importing.uploaded(token),
        "kept_days": importing.KEPT_DAYS,
    }
    return render(request, "datasets/import.html", context)


def _name(typed: str, otherwise: str) -> str:
    return library.check_name(typed.strip() or derived_name(otherwise))


def derived_name(text: str) -> str:
    return re.sub(r"[^a-z0-9._]+", "-", text.lower())[:64].strip("-._") or "dataset"


def _start(request: HttpRequest, what: dict[str, Any]) -> HttpResponse:
    require(request.user, "change", what["name"])
    choices = {key: request.POST[key].strip() for key in CHOICES if key in request.POST}
    job = submit("import", what | choices, request.user if request.user.is_authenticated else None)
    return redirect("dataset-import", job.pk)
