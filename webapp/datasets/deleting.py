"""Deleting versions of a dataset, for its page and the API."""

import filecmp
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from rlcore.datasets import importing, library
from rlcore.errors import UserError
from webapp.accounts.access import allows
from webapp.runs.models import Run
from webapp.scheduler.models import Job


@dataclass(frozen=True)
class Deletion:
    """What deleting some versions of one dataset would do."""

    name: str
    numbers: list[int]
    kept: list[int]  # its other versions
    blocking: list[Run]  # queued or running, and in need of one
    stranded: list[Run]  # unfinished, and unable to resume afterwards
    uploads: dict[str, str]  # the id and the file name of each waiting upload that goes too
    imports: list[Job]  # those that go too, since a failed one quotes the file's cells

    @property
    def sources(self) -> list[str]:
        return [f"{library.PREFIX}{self.name}@{number}" for number in self.numbers]

    def carry_out(self) -> None:
        if self.blocking:
            raise UserError(
                f"{self.name} is needed by {listed(self.blocking)}, queued or running. "
                "Stop that first, or wait until it has finished."
            )
        # A worker ends an import once its row is gone.
        Job.objects.filter(pk__in=[job.pk for job in self.imports]).delete()
        for upload in self.uploads:
            importing.discard(upload)
        library.delete(self.name, self.numbers)


def plan(name: str, wanted: Iterable[int], user: Any) -> Deletion:
    """Plans the deletion of those of the wanted versions that exist."""
    present = library.numbers(name)
    numbers = sorted(set(wanted) & set(present))
    if not numbers:
        return Deletion(name, [], present, [], [], {}, [])
    kept, versions = [each for each in present if each not in numbers], library.versions(name)
    unfinished = Run.existing().exclude(status=Run.Status.FINISHED).filter(config_toml__icontains=name)
    runs = [run for run in unfinished.order_by("pk") if _needed(run, name, versions) & set(numbers)]
    # An imported run that nothing follows may have ended long ago.
    blocking = [run for run in runs if run.active and not (run.external_path and run.silent)]
    imports = _imports(name, numbers if kept else None, user)
    uploads = {
        upload: job.request["source"]
        for job in imports
        if (upload := job.request.get("upload")) and importing.uploaded(upload)
    }
    stranded = [run for run in runs if run not in blocking]
    return Deletion(name, numbers, kept, blocking, stranded, uploads, imports)


def listed(runs: list[Run]) -> str:
    return ", ".join(f"run {run.pk} ({run.name})" for run in runs)


@never_cache
def confirm(request: HttpRequest, name: str) -> HttpResponse:
    """Asks about the `version` given, or all. A POST deletes only the versions that the page showed."""
    name, posted = name.lower(), request.method == "POST"
    asked = (request.POST if posted else request.GET).getlist("version")
    wanted = [each for each in library.numbers(name) if str(each) in asked or not (asked or posted)]
    deletion, error = plan(name, wanted, request.user), ""
    if posted and deletion.numbers:
        # A run may have been paused, or have failed, since the page was shown.
        if all(str(run.pk) in request.POST.getlist("stranded") for run in deletion.stranded):
            try:
                deletion.carry_out()
                return redirect("datasets")
            except UserError as failure:
                error = str(failure)
        else:
            error = "Nothing was deleted, because more runs need it than when you were asked. Look again."
    context = {"deletion": deletion, "error": error}
    return render(request, "datasets/delete.html", context, status=409 if error else 200)


def _needed(run: Run, name: str, versions: list[library.Version]) -> set[int]:
    """The numbers of the versions that a run reads. `versions` has the newest first."""
    needed = set()
    for each in (*run.config.tasks, *run.config.eval.sets):
        source, _, number = each.source.lower().partition("@")
        if source != library.PREFIX + name:
            needed |= {v.version for v in versions if Path(each.source).is_relative_to(v.folder)}
        elif number.isdecimal():
            needed.add(int(number))
        else:  # whichever is the latest when it starts
            read = [v for v in versions if not run.started_at or v.created <= run.started_at]
            needed |= {v.version for v in read[:1] + (versions[:1] if run.active else [])}
    return needed


def _imports(name: str, numbers: list[int] | None, user: Any) -> list[Job]:
    """The user's imports under this name that made no version. With `numbers`, only those of their files."""
    everything = list(Job.objects.filter(kind="import").order_by("pk"))
    last_try = {job.request["upload"]: job for job in everything if "upload" in job.request}

    def goes(job: Job) -> bool:
        last = last_try.get(job.request.get("upload"), job)
        if (
            "version" in (job.result or {})
            or last.request["name"] != name
            or not allows(user, "change", last)
        ):
            return False
        if numbers is None or (last.result or {}).get("version") in numbers:
            return True
        waiting = "upload" in job.request and importing.uploaded(job.request["upload"])
        originals = (path for n in numbers for path in (library.root() / name / str(n)).glob("original/*"))
        return bool(waiting and any(filecmp.cmp(waiting, path, shallow=False) for path in originals))

    return list(filter(goes, everything))
