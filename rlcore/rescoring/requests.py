"""Rescores and surveys as they are asked for: by `RunDir`, and by the dashboard as a worker's short jobs."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from rlcore.config.objects import verifier_tables
from rlcore.errors import UserError
from rlcore.rescoring.rescore import rescore
from rlcore.rescoring.result import Rescore
from rlcore.rescoring.settings import checked, set_weights, with_overrides
from rlcore.rescoring.survey import survey
from rlcore.rundir import RunDir
from rlcore.types import Progress

_KEPT = 6000  # characters of each text that a job's result keeps in the database


def rescore_in_python(
    run: RunDir,
    overrides: Any,
    verifiers: Sequence[Any] | None,
    weights: Mapping[str, float] | None,
    **options: Any,
) -> Rescore:
    is_many = isinstance(overrides, Iterable) and not isinstance(overrides, str | Mapping)
    overrides = list(overrides) if is_many else [overrides]
    if not all(isinstance(each, str) for each in overrides):
        raise UserError('Give a list of "key=value" strings. Functions go in verifiers=[...].', "overrides")
    data = with_overrides(run.config, overrides)
    if verifiers is not None:
        if not (given := verifier_tables(verifiers)):
            raise UserError("A reward needs at least one verifier. Name one.", "verifiers")
        for table in data["tasks"] or data["eval"]["sets"]:
            table.pop("verifier", None)
            table["verifiers"] = deepcopy(given)
    set_weights(data, {} if weights is None else weights)
    return rescore(run, checked(run.config, data), **options)


def run_rescore(request: dict[str, Any], progress: Progress) -> dict[str, Any]:
    run = RunDir(request["folder"])
    config = checked(run.config, request["settings"])
    options = {name: request[name] for name in ("every", "regrade")}
    result = rescore(run, config, plugins_only=True, progress=progress, **options)
    lists = (result["flips"], result["changes"], result["answers"], result["marks"]["disagreements"])
    for row in (row for rows in lists for row in rows):
        row |= {name: _shortened(row[name]) for name in ("question", "reference", "text")}
    return dict(result)


def run_survey(request: dict[str, Any], progress: Progress) -> dict[str, Any]:
    return survey(RunDir(request["folder"]), request["question"], request["sample"], progress)


def _shortened(text: str) -> str:
    if len(text) <= _KEPT:
        return text
    return f"{text[: _KEPT // 2]}\n[{len(text) - _KEPT:,} characters left out]\n{text[-_KEPT // 2 :]}"
