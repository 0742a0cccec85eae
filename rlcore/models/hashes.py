"""Hashes the files that make a model what it is, and names those that have changed."""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from rlcore.models.adapters import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from rlcore.models.commits import hub_origin
from rlcore.models.hub import PICKLED_WEIGHTS, SAFE_WEIGHTS, find_base
from rlcore.models.trust import allows_remote_code, named_weights
from rlcore.system.home import home, private_folder

# Anything else in the folder, such as a README or results.json, may change.
_PARTS = {
    "chat template": ("chat_template.*", "additional_chat_templates/*.jinja"),
    "tokenizer or chat template": ("tokenizer_config.json",),
    "tokenizer": (
        *("tokenizer.*", "special_tokens_map.json", "added_tokens.json", "tekken.json"),
        *("vocab.*", "merges.txt", "*.model", "*.tiktoken"),
    ),
    "config": ("config.json", ADAPTER_CONFIG),
    "generation config": ("generation_config.json",),
}
_CODE = "*.py"
_CACHED_FROM_BYTES = 2**20
_SETTLED_SECONDS = 2  # a file system's clock may tick this slowly, and hide a second write within a tick
_MOST_NAMED = 4


def model_hashes(folder: Path) -> dict[str, str]:
    """The SHA-256 of each whole file that loading reads, by its name in the folder."""
    patterns = [pattern for own in _PARTS.values() for pattern in own]
    patterns += ["model*.index.json", "pytorch_model*.index.json", *[_CODE] * allows_remote_code()]
    paths = {path for pattern in patterns for path in folder.glob(pattern)}
    paths |= {*_weights(folder), *(folder / name for name in named_weights(folder))}
    files = sorted(filter(Path.is_file, paths))
    with ThreadPoolExecutor(4) as pool:
        names = (path.relative_to(folder).as_posix() for path in files)
        return dict(zip(names, pool.map(file_hash, files), strict=True))


def changes(then: Mapping[str, str], folder: Path) -> str:
    """What differs from earlier hashes, as in "chat template (chat_template.jinja)"; empty if nothing."""
    now, parts = model_hashes(folder), dict[str, list[str]]()
    # A commit gains no files, but the hub's cache may have held only some of them.
    for name in sorted(then.keys() if hub_origin(folder) else then.keys() | now.keys()):
        if then.get(name) != now.get(name):
            fate = " is new" if name not in then else " is gone" if name not in now else ""
            parts.setdefault(_part(name), []).append(name + fate)
    return " and ".join(
        f"{part} ({', '.join(names[:_MOST_NAMED])}{' and more' * (len(names) > _MOST_NAMED)})"
        for part, names in parts.items()
    )


def file_hash(path: Path) -> str:
    """The SHA-256 of a whole file. That of a large one is remembered until the file is touched."""
    real = path.resolve()
    is_blob = real.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", real.name)
    if is_blob and path.suffix in (".safetensors", ".bin"):  # people do edit a cached tokenizer in place
        return real.name
    stat = real.stat()
    stamp = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]
    note = home() / "hashes" / hashlib.sha256(os.fsencode(real)).hexdigest()
    with suppress(OSError, ValueError):
        *noted, digest = json.loads(note.read_bytes())
        if noted == stamp:
            return digest
    is_settled = time.time() - stat.st_ctime > _SETTLED_SECONDS
    with real.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if is_settled and stat.st_size >= _CACHED_FROM_BYTES:
        with suppress(OSError):
            private_folder(note.parent.name)
            note.write_text(json.dumps([*stamp, digest]))
    return digest


def weight_files(folder: Path) -> Iterator[Path]:
    """A model's, or an adapter's and then its base's."""
    for each in dict.fromkeys([folder, find_base(folder)]):
        yield from _weights(each)


def _weights(folder: Path) -> list[Path]:
    return sorted({*folder.glob(SAFE_WEIGHTS), *folder.glob(ADAPTER_WEIGHTS)} or folder.glob(PICKLED_WEIGHTS))


def _part(name: str) -> str:
    parts = (_PARTS | {"code": (_CODE,)}).items()
    return next((part for part, patterns in parts if any(fnmatch(name, p) for p in patterns)), "weights")
