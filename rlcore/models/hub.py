"""Finds a model's files: in a folder, on the Hugging Face hub, or in the hub's local cache."""

import io
import json
import os
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    RevisionNotFoundError,
)
from huggingface_hub.utils import httpx, validate_repo_id
from tqdm import tqdm

from rlcore.errors import UserError
from rlcore.models.adapters import ADAPTER_CONFIG, ADAPTER_WEIGHTS, is_adapter, read_adapter
from rlcore.models.ancestry import base_origin, makers_of
from rlcore.models.commits import held_folder, hub_origin, pins, reference
from rlcore.models.trust import allows_remote_code, check_weights, refuse_pickles
from rlcore.rundir.finals import run_of_final
from rlcore.system import folders
from rlcore.system.disk import lack_of_disk
from rlcore.types import Progress

DownloadProgress = Callable[[str, int, int], None]  # file name, bytes so far, bytes in all

_KEY = "model.name"
_SMALL_FILES = ("*.json", "*.jinja", "*.model", "*.tiktoken", "merges.txt", "vocab.txt")
_VOCABULARIES = ("tokenizer.json", "*.model", "*.tiktoken", "vocab.*")
SAFE_WEIGHTS, PICKLED_WEIGHTS = "model*.safetensors", "pytorch_model*.bin"
TIMEOUT_SECONDS = 15
HUB_ERRORS = (HfHubHTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled, httpx.TransportError)


class HubUnavailable(UserError):
    """The hub could not say whether the model exists."""


def find_model(
    name: str, revision: str | None = None, *, weights: bool = True, progress: DownloadProgress | None = None
) -> Path:
    """The model's or the adapter's folder. With `weights` off, only its small files are downloaded."""
    folder = _find(held_folder(name), revision, weights, progress)
    check_weights(name, folder)
    return folder


def _find(name: str, revision: str | None, weights: bool, progress: DownloadProgress | None) -> Path:
    if os.path.isdir(name):  # noqa: PTH112 - Path.is_dir raises on an over-long name
        _weight_files(name, [file.name for file in Path(name).glob("*")])
        return Path(name)
    try:
        validate_repo_id(name)
    except HFValidationError:
        raise UserError(
            f"{name} is neither a folder nor a hub id. Check the path, or write the id as owner/name.", _KEY
        ) from None
    wanted = pins().get(reference(name, revision), revision)
    try:
        folder = _download(name, wanted, weights, progress)
    except HUB_ERRORS as error:
        if not (cached := _cached(name, wanted, weights)):
            raise _explain(name, wanted, error) from None
        folder = cached
    pins()[reference(name, revision)] = folder.name
    return folder


def find_base(folder: Path, *, weights: bool = True, progress: DownloadProgress | None = None) -> Path:
    """The folder itself, or if it holds an adapter, that of the model that it adapts."""
    if not is_adapter(folder):
        return folder
    name, revision = _base_source(folder)
    if os.path.lexists(name) or name.startswith("/"):
        _check_local_base(folder, folders.real(name))
    try:
        base = find_model(name, revision, weights=weights, progress=progress)
    except UserError as error:
        raise type(error)(f"The adapter needs its base model. {error.message}", _KEY) from None
    if is_adapter(base):
        raise UserError(f"The adapter's base, {name}, is an adapter too. Merge that one first.", _KEY)
    return base


def model_files(folder: Path) -> list[Path]:
    """What `from_pretrained` reads of a folder, which may hold anything else too."""
    patterns = (
        *_small_files(),
        SAFE_WEIGHTS,
        PICKLED_WEIGHTS,
        ADAPTER_WEIGHTS,
        "additional_chat_templates/*.jinja",
    )
    return sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})


def fetch(
    name: str, file: str, revision: str | None, progress: DownloadProgress | None = None, kind: str = "model"
) -> Path:
    """Downloads one file of a model or a dataset, and returns its place in the hub's cache.

    Unlike `snapshot_download`, this lets a failure and a report of progress name the file.
    """
    bar = _reporting_bar(file, progress)
    try:
        return Path(hf_hub_download(name, file, repo_type=kind, revision=revision, tqdm_class=bar))
    except HUB_ERRORS:
        raise
    except (
        RuntimeError,
        OSError,
    ) as error:  # Xet, which carries the hub's large files, has no kind of its own
        message = f"The download of {name} broke off at {file}: {_transfer_failure(error)}"
        raise HubUnavailable(message, _KEY if kind == "model" else None) from None


def cause_of(error: BaseException) -> tuple[BaseException, int | None]:
    """The error behind one of `HUB_ERRORS`, and the hub's HTTP status if it answered."""
    if isinstance(error, LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    return error, error.response.status_code if isinstance(error, HfHubHTTPError) else None


def _transfer_failure(error: BaseException) -> str:
    if lack_of_disk(error):
        return f"the disk is full. Make room in {constants.HF_HUB_CACHE}, or set HF_HOME to another disk."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename} cannot be written ({error.strerror}). Set HF_HOME to a folder of your own."
    # Xet's own message may hold a signed address.
    return (
        "the transfer failed. Try again: finished files are kept. If it keeps failing, as behind some "
        "proxies, set HF_HUB_DISABLE_XET=1."
    )


def _base_source(adapter: Path) -> tuple[str, str | None]:
    """The name and the revision by which to find an adapter's base."""
    stated = read_adapter(adapter)
    name, revision = stated["base_model_name_or_path"], stated["revision"]
    if os.path.isdir(name) and not run_of_final(name):  # noqa: PTH112
        return name, None
    origin = base_origin(adapter)
    for run in makers_of(str(adapter.absolute())):
        # It was trained from a folder of another cache, perhaps on a machine that has no network.
        if hub_origin(start := run.config.model.name) == origin and Path(start).is_dir():
            return start, None
    if origin[0] == name and origin[1] and not revision:  # only the run that made it knows, and may go
        pins().setdefault(reference(name), origin[1])
    return origin


def _check_local_base(adapter: Path, base: Path) -> None:
    """Anyone can put an adapter on the hub, and so have it name any folder of this machine."""
    cache = folders.real(constants.HF_HUB_CACHE)
    if folders.real(adapter).is_relative_to(cache) and not folders.is_inside(
        base, [cache, *folders.shared()]
    ):
        raise UserError(
            f"This adapter from the hub names a folder of this machine, {base}, as its base. "
            f"If that is intended, {folders.how_to_add(base)}.",
            _KEY,
        )


def _small_files() -> tuple[str, ...]:
    return (*_SMALL_FILES, "*.py") if allows_remote_code() else _SMALL_FILES


def _download(name: str, revision: str | None, weights: bool, progress: DownloadProgress | None) -> Path:
    commit, files = _listing(name, revision)
    _weight_files(name, files)
    # Fetching one file by branch checks access, and notes the commit for offline use.
    folder = fetch(name, "config.json" if "config.json" in files else ADAPTER_CONFIG, revision).parent
    if folder.name != commit:  # the branch has moved, or a mirror's files lag behind its listing
        _, files = _listing(name, folder.name)
    small_files = [file for file in files if any(fnmatch(file, pattern) for pattern in _small_files())]
    for file in small_files + (_weight_files(name, files) if weights else []):
        try:
            fetch(name, file, folder.name, progress)
        except HUB_ERRORS as error:
            if whole := _cached(name, folder.name, True):  # transformers caches only the files that it reads
                return whole
            raise _explain(name, revision, error, file) from None
    return folder


def _listing(name: str, revision: str | None) -> tuple[str | None, list[str]]:
    info = HfApi().model_info(name, revision=revision, timeout=TIMEOUT_SECONDS)
    return info.sha, [file.rfilename for file in info.siblings or [] if "/" not in file.rfilename]


def _cached(name: str, revision: str | None, weights: bool) -> Path | None:
    """Not what a broken download has left. The weights come last, so with them the rest is there."""
    configs = (
        try_to_load_from_cache(name, file, revision=revision) for file in ("config.json", ADAPTER_CONFIG)
    )
    if not (folder := next((Path(config).parent for config in configs if isinstance(config, str)), None)):
        return None

    def has(*patterns: str) -> bool:
        return any(any(folder.glob(pattern)) for pattern in patterns)

    if not has(SAFE_WEIGHTS, PICKLED_WEIGHTS, ADAPTER_WEIGHTS):
        has_tokenizer = has("tokenizer_config.json") and has(*_VOCABULARIES)
        return folder if not weights and (has_tokenizer or has(ADAPTER_CONFIG)) else None
    held = _weight_files(name, [file.name for file in folder.iterdir()])
    index = folder / f"{'model.safetensors' if has(SAFE_WEIGHTS) else 'pytorch_model.bin'}.index.json"
    shards = json.loads(index.read_bytes())["weight_map"].values() if weights and index.exists() else ()
    return folder if set(shards) <= set(held) else None


def _weight_files(name: str, files: list[str]) -> list[str]:
    if "config.json" not in files and ADAPTER_CONFIG in files:
        if ADAPTER_WEIGHTS not in files:
            raise UserError(f"{name} has no {ADAPTER_WEIGHTS}. Save the adapter again with peft.", _KEY)
        return [ADAPTER_WEIGHTS]
    if "config.json" not in files:
        raise UserError(
            f"{name} has no config.json, so it is not a transformers model. Name a model that "
            "AutoModelForCausalLM can load; a run's final model is in its model/ folder.",
            _KEY,
        )
    if safe := [file for file in files if fnmatch(file, SAFE_WEIGHTS)]:
        return safe
    pickled = [file for file in files if fnmatch(file, PICKLED_WEIGHTS)]
    if not pickled:
        raise UserError(f"{name} has no model.safetensors. Name a model with its full weights.", _KEY)
    refuse_pickles(name)
    return pickled


def _explain(name: str, revision: str | None, error: BaseException, file: str | None = None) -> UserError:
    """`file` is the one that failed, after the model was found."""
    error, status = cause_of(error)
    if isinstance(error, RevisionNotFoundError):
        return UserError(
            f"The hub has no revision {revision} of {name}. Name a branch, tag or commit that it has.",
            "model.revision",
        )
    if isinstance(error, GatedRepoError):
        message = (
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, then run `hf auth login` "
            "or set HF_TOKEN."
        )
    elif file:
        cause = f"HTTP {status}" if status else "no connection"
        return HubUnavailable(
            f"The download of {name} broke off at {file} ({cause}). Try again: finished files are kept.",
            _KEY,
        )
    elif status in (401, 403, 404):
        message = (
            f"The hub has no model named {name} that you can read (HTTP {status}), and it is not a folder. "
            "Check the spelling; for a private model, run `hf auth login`."
        )
    elif status:
        message = f"The hub answered HTTP {status}, and {name} is not in the local cache. Try again later."
    elif isinstance(error, OfflineModeIsEnabled):
        message = (
            f"HF_HUB_OFFLINE is set and {name} is not in the local cache. Unset it, or name a model folder."
        )
    else:
        message = (
            f"The Hugging Face hub cannot be reached, and {name} is not in the local cache. "
            "Check the network connection, or name a model folder."
        )
    # The hub says 401 or 404 of a name that it does not know. A bare 403 is a proxy's or a token's.
    is_certain = isinstance(error, GatedRepoError) or status in (401, 404)
    return (UserError if is_certain else HubUnavailable)(message, _KEY)


def _reporting_bar(file: str, progress: DownloadProgress | None) -> Any:
    # One download may run two bars, for bytes received and bytes written. Report the one ahead.
    bars: list[tqdm] = []

    class Bar(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options, file=io.StringIO())
            self.size = self.total or 0
            bars.append(self)

        def update(self, n: int = 1) -> None:
            self.n += n
            if progress and self.size:
                progress(file, min(self.size, max(bar.n for bar in bars)), self.size)

    return Bar


def download(name: str, progress: Progress, revision: str | None = None) -> Path:
    """The model's folder. An adapter's base is fetched too."""

    def report(file: str, done: int, total: int) -> None:
        progress(f"Downloading {file}", done, total, "bytes")

    progress("Finding the model")
    folder = find_model(name, revision, progress=report)
    find_base(folder, progress=report)
    return folder
