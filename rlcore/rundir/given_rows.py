"""Rows that were given as a Python object. The run keeps them as data/DIGEST/train.jsonl, or eval.jsonl."""

import hashlib
import json
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rlcore.config import RunConfig, to_data, validate
from rlcore.errors import UserError
from rlcore.plugins.rows import MAX_BYTES, as_plain
from rlcore.system.disk import lack_of_disk, publish, remove

DATA = "data"
_STORED = re.compile(r".*/(data/[0-9a-f]{16}/(?:train|eval)\.jsonl)")


def place_in_run(source: object) -> str | None:
    """The source's path inside its run directory, if it is rows that were given so."""
    return match[1] if (match := _STORED.fullmatch(str(source))) else None


def write_rows(rows: Any, folder: Path, file: str) -> Path:
    """Writes a Dataset, a DataFrame or any iterable of dicts under `folder`. Returns the relative path."""
    digest, size, draft = hashlib.sha256(), 0, folder / file
    with draft.open("wb") as out:
        for number, row in enumerate(_each_row(rows), 1):
            line = _line(row, number)
            if (size := size + len(line)) > MAX_BYTES:
                raise UserError(f"The rows are over {MAX_BYTES // 1024**3} GB. Train on a part of them.")
            digest.update(line)
            out.write(line)
    if not size:
        raise UserError("There are no rows. Check what made them: a generator gives its rows only once.")
    place = Path(DATA, digest.hexdigest()[:16], file)
    (folder / place).parent.mkdir(parents=True, exist_ok=True)
    draft.replace(folder / place)
    return place


def keep_rows(folder: Path, run: Path, config: RunConfig) -> None:
    """Copies what `write_rows` wrote into the run, and removes the rows of a config that this replaced."""
    used = {place_in_run(each.source) for each in config.sources.values()}
    for path in list(run.glob(f"{DATA}/*/*.jsonl")):
        if (place := place_in_run(path.absolute())) and place not in used:
            remove(path)
    try:
        for path in folder.glob(f"{DATA}/*/*"):
            if not (kept := run / path.relative_to(folder)).exists():
                kept.parent.mkdir(parents=True, exist_ok=True)
                publish(shutil.copyfile(path, kept.with_suffix(".draft")), kept)
    except OSError as error:
        raise UserError(f"Cannot store the rows in {run}: {lack_of_disk(error) or error}") from None


def with_own_rows(config: RunConfig, run: Path) -> RunConfig:
    """The config with its given rows where the run's directory has them now, as that may have moved."""
    places = [place_in_run(each.source) for each in config.sources.values()]
    if not any(places):
        return config
    data = to_data(config)
    for table, place in zip([*data["tasks"], *data["eval"].get("sets", [])], places, strict=True):
        if place and (run / place).is_file():
            table["source"] = str(run.resolve() / place)
    return validate(data)


def _each_row(rows: Any) -> Iterable[Any]:
    kind = type(rows).__name__
    if (pandas := sys.modules.get("pandas")) and isinstance(rows, pandas.DataFrame):
        if not rows.columns.is_unique:
            raise UserError(
                f"Two columns are called {rows.columns[rows.columns.duplicated()][0]}. Rename one."
            )
        return rows.astype(object).where(rows.notna(), None).to_dict("records")
    if kind.endswith("DatasetDict"):
        raise UserError(f'This has the splits {", ".join(map(str, rows))}. Give one, as in dataset["train"].')
    if isinstance(rows, Mapping):
        raise UserError("This is one dict. Give a list of them, or datasets.Dataset.from_dict(columns).")
    if callable(rows):
        raise UserError("This is a function. Call it, and give the rows that it returns.")
    if not isinstance(rows, Iterable) or isinstance(rows, bytes):
        raise UserError(f"This is {kind}. Give a datasets.Dataset, a DataFrame, a list of dicts or a path.")
    datasets = sys.modules.get("datasets")
    if datasets and isinstance(rows, datasets.Dataset) and rows.format["type"] != "custom":
        return rows.with_format(None)  # a transform, which is "custom", makes the rows what they are
    return rows


def _line(row: Any, number: int) -> bytes:
    if not isinstance(row, Mapping):
        raise UserError(
            f'Row {number} is {type(row).__name__}. Give each as a dict, as in {{"prompt": text}}.'
        )
    try:
        return json.dumps(row, default=_plain).encode() + b"\n"
    except (TypeError, ValueError, RecursionError) as error:
        raise UserError(
            f"Row {number} cannot be stored: {error}. Use text, numbers, lists and dicts only."
        ) from None


def _plain(value: Any) -> Any:
    """A set is sorted, since its own order would differ after a restart."""
    return sorted(value, key=repr) if isinstance(value, set | frozenset) else as_plain(value)
