"""`rollscope submit`. The server cannot read this machine's files, so data goes by way of its library."""

import hashlib
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any, BinaryIO

import tomli_w

from rlcore.config import RECIPES, RunConfig, validate
from rlcore.config.fields import flatten
from rlcore.config.files import NAMES_A_MODEL, NAMES_A_POLICY, read_config
from rlcore.config.overrides import apply_overrides, expand_mix, locate
from rlcore.config.sources import BUILT_IN
from rlcore.datasets.source import CHOICES
from rlcore.datasets.upgrade import RULES
from rlcore.errors import UserError
from rlcore.kinds import kind_of
from rlcore.rundir.events import storable
from rollscope.remote.client import Dashboard, Refused, finding_line, printable
from rollscope.remote.status import follow_run

_SOURCE = re.compile(r"(tasks|eval\.sets)\.\d+\.source")
_LONGEST_NAME, _LONGEST_LABEL = 120, 80
_LOOK_SECONDS = 0.5


def run_submit(
    source: str,
    overrides: list[str],
    name: str | None,
    force: bool,
    upload: bool,
    follow: bool,
    as_json: bool,
) -> None:
    data = read_config(source)
    apply_overrides(data, overrides)
    expand_mix(data)
    dashboard = Dashboard()
    if keys := _local_files(data) if upload else []:
        config = validate(data)  # a typing mistake should not cost an upload
        for key in keys:
            _move_to_library(dashboard, locate(data, key)[0], _needs_no_reference(config, key))
    name = name or (RECIPES[source].title if source in RECIPES else Path(source).stem[:_LONGEST_NAME])
    launch = {"toml": tomli_w.dumps(storable(data)), "name": storable(name), "force": force}
    try:
        run = dashboard.post("/api/runs", json=launch)
    except Refused as refused:
        raise UserError(refused.message + _about_folders(data, refused)) from None
    for finding in run["findings"]:
        if finding["severity"] != "info":
            _say(f"{'Overridden' if finding['severity'] == 'error' else 'Warning'}: {finding_line(finding)}")
    (_say if as_json else print)(printable(f"Run {run['id']} is queued: {run['url']}"))
    if follow:
        follow_run(dashboard, run["id"], as_json)
    elif as_json:
        print(json.dumps(run))


def _local_files(data: dict[str, Any]) -> list[str]:
    """The keys of the sources that are files on this machine."""
    return [
        key
        for key, value in flatten(data).items()
        if _SOURCE.fullmatch(key) and isinstance(value, str) and value not in BUILT_IN
        if os.path.isfile(os.path.expanduser(value))  # noqa: PTH111, PTH113 - never raise
    ]


def _needs_no_reference(config: RunConfig, key: str) -> bool:
    verifiers = config.sources[key.removesuffix(".source")].all_verifiers
    return kind_of(config).reads == "problems" and all(each.is_free for each in verifiers)


def _move_to_library(dashboard: Dashboard, table: dict[str, Any], reference_optional: bool) -> None:
    """Uploads a table's file, and makes the library's dataset its source.

    Named after its content, it is sent once, and never becomes the latest version of another dataset.
    """
    path = Path(table["source"]).expanduser()
    reading = {key: str(table.pop(key)) for key in CHOICES if key in table}  # the library keeps them
    try:
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
            stem = re.sub(r"[^a-z0-9_]+", "-", path.name.lower().partition(".")[0])[:50].strip("-_") or "data"
            # What an earlier release made of the same file is not used again.
            name = f"{stem}-{hashlib.sha256(repr([content, reading, RULES]).encode()).hexdigest()[:10]}"
            versions = dashboard.get("/api/datasets", name=name)["items"]
            dataset = next((each for each in versions if each["file_sha256"] == content), None)
            if not dataset:
                _say(f"Uploading {path} to the dashboard's library, which all its users can read.")
                job = _upload(dashboard, file, {"name": name, **reading})
                if job["columns"] and reference_optional:  # prompts alone, as `rollscope train` takes them
                    job = _upload(dashboard, file, {"name": name, "reference_column": "none", **reading})
                if not (dataset := job["dataset"]):
                    raise UserError(printable(job["reason"]))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    _say(f"{path} is {dataset['source']}: {dataset['rows']:,} rows, {dataset['skipped']:,} skipped.")
    table["source"] = dataset["source"]
    table.setdefault("name", path.name[:_LONGEST_LABEL])  # so that charts call it as `rollscope train` would


def _upload(dashboard: Dashboard, file: BinaryIO, fields: dict[str, str]) -> dict[str, Any]:
    """The import, once it has ended."""
    file.seek(0)
    job = dashboard.post("/api/datasets", data=fields, files={"file": (storable(Path(file.name).name), file)})
    told = False
    while job["status"] in ("queued", "running"):
        if job["unattended"] and not told:
            told = True
            _say("Waiting for a worker to read it. None is running: start one with `rollscope worker`.")
        time.sleep(_LOOK_SECONDS)
        job = dashboard.get(f"/api/imports/{job['id']}")
    return job


def _about_folders(data: dict[str, Any], refused: Refused) -> str:
    values = flatten(data)
    faulty = (finding["key"] or "" for finding in refused.findings)
    keys = [key for key in faulty if key in NAMES_A_POLICY or NAMES_A_MODEL.fullmatch(key)]
    if any(os.path.isdir(os.path.expanduser(str(values.get(key)))) for key in keys):  # noqa: PTH111, PTH112
        return "\nA model's folder is not uploaded. Copy it to the server, and give its full path there."
    return ""


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
