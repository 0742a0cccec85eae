"""Fetches one split of a dataset on the Hugging Face hub.

`datasets` says which files make up a config and split. Our own readers then read them, because its
loaders retype cells (007 becomes 7), fail on a column of mixed types, and download every split.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.errors import GatedRepoError, OfflineModeIsEnabled

from rlcore.datasets.formats import ACCEPTED
from rlcore.datasets.source import HUB_ID, MAX_FILE_BYTES, RowProgress, Source, too_large
from rlcore.errors import UserError
from rlcore.models.hub import HUB_ERRORS, TIMEOUT_SECONDS, cause_of, fetch
from rlcore.system.home import home, private_folder

_READABLE = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet")


def download(source: Source, progress: RowProgress | None = None) -> tuple[Source, tuple[Path, ...]]:
    """The source with its config and split spelled out, and its files. `progress` counts bytes."""
    if not HUB_ID.fullmatch(source.name):
        raise UserError(f"{source.name} is neither a file nor a hub id. Check the path, or write owner/name.")
    key = hashlib.sha256(json.dumps([source.name, source.subset, source.split]).encode()).hexdigest()
    note = home() / "hub" / f"{key[:32]}.json"  # of the last download, for when the hub is out of reach
    try:
        subset, split, paths = _download(source, progress)
    except HUB_ERRORS as error:
        try:
            subset, split, paths = json.loads(note.read_text())
        except (OSError, ValueError):
            paths = []
        if not paths or not all(Path(path).is_file() for path in paths):
            raise _explain(source.name, error) from None
    else:
        with suppress(OSError):
            private_folder(note.parent.name)
            note.write_text(json.dumps([subset, split, paths]))
    return replace(source, subset=subset, split=split), tuple(map(Path, paths))


def _download(source: Source, progress: RowProgress | None) -> tuple[str, str, list[str]]:
    info = HfApi().dataset_info(source.name, files_metadata=True, timeout=TIMEOUT_SECONDS)
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or []}
    if info.gated:  # its description is public even to those who may not have its files
        HfApi().auth_check(info.id, repo_type="dataset")
    subset, split, addresses = _resolve(source, info.id, str(info.sha))
    names = [address.removeprefix(f"hf://datasets/{info.id}@{info.sha}/") for address in addresses]
    if odd := [
        name for name in names if name not in sizes or not name.removesuffix(".gz").endswith(_READABLE)
    ]:
        raise UserError(f"{source.name} keeps its rows in files such as {odd[0]}. Export them as {ACCEPTED}.")
    if (total := sum(sizes[name] for name in names)) > MAX_FILE_BYTES:
        raise too_large(f"The {split} split of {source.name}")
    paths, done = [], 0
    for name in names:
        if progress:
            progress(done, total)
        paths.append(str(fetch(info.id, name, info.sha, kind="dataset")))
        done += sizes[name]
    return subset, split, paths


def _resolve(source: Source, name: str, commit: str) -> tuple[str, str, list[str]]:
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # a request to a host other than the configured hub
    datasets.disable_progress_bars()
    try:
        configs = datasets.get_dataset_config_names(name, revision=commit)
        default = datasets.get_dataset_default_config_name(name, revision=commit) if configs[1:] else None
        subset = _choose(source.name, "config", source.subset, configs, default)
        splits = datasets.load_dataset_builder(name, subset, revision=commit).config.data_files
    except (UserError, *HUB_ERRORS):
        raise
    except Exception as error:  # it raises many kinds, for scripts, for empty repositories and for bad cards
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise UserError(
            f"{source.name} cannot be loaded ({cause}). Download its rows, and give the file."
        ) from None
    files = {str(split): list(addresses) for split, addresses in splits.items()}
    split = _choose(source.name, "split", source.split, list(files), "train")
    return subset, split, files[split]


def _choose(name: str, what: str, given: str | None, known: list[str], default: str | None) -> str:
    choice = given or (known[0] if len(known) == 1 else default)
    if choice is not None and choice in known:
        return choice
    cause = f"has no {what} named {given}" if given else f"has several {what}s"
    setting = "subset" if what == "config" else what
    raise UserError(f"{name} {cause}. Give one of these as the {setting}: {', '.join(known)}.")


def _explain(name: str, error: BaseException) -> UserError:
    error, status = cause_of(error)
    if isinstance(error, GatedRepoError):
        return UserError(
            f"{name} is gated. Accept its terms at https://huggingface.co/datasets/{name}, then run "
            "`hf auth login` or set HF_TOKEN."
        )
    if status in (401, 403, 404):
        return UserError(
            f"The hub has no dataset named {name} that you can read (HTTP {status}), and it is not a file. "
            "Check the spelling; for a private dataset, run `hf auth login`."
        )
    if status:
        cause, fix = f"The hub answered HTTP {status}", "Try again later"
    elif isinstance(error, OfflineModeIsEnabled):
        cause, fix = "HF_HUB_OFFLINE is set", "Unset it"
    else:
        cause, fix = "The Hugging Face hub cannot be reached", "Check the network connection"
    return UserError(f"{cause}, and {name} has not been downloaded before. {fix}, or give a file.")
