"""Downloads a model as a tar archive, whose size is known before any of it is read."""

import asyncio
import io
import json
import os
import tarfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from rlcore.errors import UserError
from rlcore.kinds.card import CARD, model_card
from rlcore.models.adapters import ADAPTER_CONFIG, is_adapter
from rlcore.models.ancestry import portable_adapter
from rlcore.models.hub import model_files
from rlcore.rundir import RunDir, find_snapshot
from webapp.pages.weights.merging import merge_of
from webapp.pages.weights.weights import starting_folder
from webapp.runs.models import Run

_CHUNK_BYTES = 1024**2
_END = bytes(2 * tarfile.BLOCKSIZE)


class Archive:
    """A model's folder as a tar stream. It opens every file at once, so removing them cannot cut it short."""

    def __init__(self, name: str, folder: Path, card: str) -> None:
        with ExitStack() as opened:
            files: dict[str, BinaryIO] = {CARD: io.BytesIO(card.encode())}
            for path in model_files(folder):
                files[path.relative_to(folder).as_posix()] = opened.enter_context(path.open("rb"))
            if is_adapter(folder):  # its own file may lack the commit, or name the hub's cache
                files[ADAPTER_CONFIG] = io.BytesIO(json.dumps(portable_adapter(folder), indent=2).encode())
            if not folder.is_dir():  # it went while it was being listed
                raise FileNotFoundError(folder)
            self.close = opened.pop_all().close  # which the response calls
        self._members = []
        for path_name, file in files.items():
            info = tarfile.TarInfo(f"{name}/{path_name}")
            info.size, info.mtime = file.seek(0, os.SEEK_END), int(time.time())
            self._members.append((info.tobuf(), file, bytes(-info.size % tarfile.BLOCKSIZE)))
        self.size = len(_END) + sum(len(head) + file.tell() + len(pad) for head, file, pad in self._members)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        """Under ASGI, Django would read an ordinary iterator to its end before sending any of it."""
        chunks = filter(None, self._chunks())
        while chunk := await asyncio.to_thread(next, chunks, b""):
            yield chunk

    def _chunks(self) -> Iterator[bytes]:
        for header, file, padding in self._members:
            yield header
            file.seek(0)
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
            yield padding
        yield _END


def download(request: HttpRequest, pk: int, step: int) -> HttpResponseBase:
    run = get_object_or_404(Run.existing(), pk=pk)
    name = _name(run, step)
    if not (run.kind.trains and run.kind.is_ours and run.seq):
        return _missing(request, run, "This run has no model of its own to download.")
    if run.display.start_refusal and not step:
        return _missing(request, run, run.display.start_refusal)
    try:
        directory = RunDir(run.path)
        folder = find_snapshot(directory, step) if step else starting_folder(run)
        if not folder:
            return _missing(
                request, run, "The starting model is not on this machine. Fetch it from where the run did."
            )
        archive = Archive(name, folder, model_card(directory, step, run.name))
    except UserError as error:
        return _missing(request, run, str(error))
    except FileNotFoundError:
        return _missing(
            request, run, f"The weights of step {step} have just been removed. Choose a later step."
        )
    except OSError as error:
        return _missing(
            request, run, f"The weights cannot be read ({error}). Check who may read the run's directory."
        )
    return _response(name, archive)


def download_merged(request: HttpRequest, pk: int, step: int) -> HttpResponseBase:
    run = get_object_or_404(Run.existing(), pk=pk)
    job, name = merge_of(run), f"{_name(run, step)}-merged"
    gone = f"There is no merged copy of step {step} now. Make one on the run's Model tab."
    if not job or not job.result or job.request["step"] != step:
        return _missing(request, run, gone)
    folder = Path(job.request["out"])
    try:
        card = model_card(RunDir(run.path), step, run.name, merged=True, score=job.result.get("score"))
        archive = Archive(name, folder, card)
    except UserError as error:
        return _missing(request, run, str(error))
    except FileNotFoundError:
        return _missing(request, run, gone)
    return _response(name, archive)


def _name(run: Run, step: int) -> str:
    return f"{slugify(run.name)[:60] or 'run'}-step-{step}"


def _response(name: str, archive: Archive) -> StreamingHttpResponse:
    headers = {
        "Content-Disposition": content_disposition_header(True, f"{name}.tar"),
        "Content-Length": archive.size,
    }
    return StreamingHttpResponse(archive, content_type="application/x-tar", headers=headers)


def _missing(request: HttpRequest, run: Run, message: str) -> HttpResponse:
    return render(request, "weights/missing.html", {"run": run, "message": message}, status=404)
