"""`rollscope job`: the process in which a worker runs a short job."""

import json
import signal
import time
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from rlcore.errors import UserError
from rlcore.rundir.events import json_line
from rlcore.system.children import follow_parent
from workers.exchange import OUTCOME, PROGRESS, REQUEST

# Each takes the request and a progress function, and returns the result.
_KINDS = {
    "import": "rlcore.datasets.importing:run_import",
    "sample": "rlcore.preflight.sample:run_sample",
    "grade": "rlcore.verifiers.standalone:run_trial",
    "ask": "rlcore.jobs.ask:run_ask",
    "merge": "rlcore.jobs.merge:run_merge",
    "rescore": "rlcore.rescoring.requests:run_rescore",
    "survey": "rlcore.rescoring.requests:run_survey",
}
_PROGRESS_SECONDS = 0.1


def run_job(kind: str, folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the job tidies up
    follow_parent()
    reported = ("", 0.0)

    def progress(activity: str, done: int | None = None, total: int | None = None, unit: str = "") -> None:
        nonlocal reported
        if activity != reported[0] or time.monotonic() - reported[1] > _PROGRESS_SECONDS:
            reported = (activity, time.monotonic())
            _write(folder / PROGRESS, {"activity": activity, "done": done, "total": total, "unit": unit})

    progress("Loading")
    try:
        outcome = {
            "result": resolve_name(_KINDS[kind])(json.loads((folder / REQUEST).read_bytes()), progress)
        }
    except UserError as error:
        outcome = {"error": str(error)}
    _write(folder / OUTCOME, outcome)


def _write(path: Path, value: Any) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(json_line(value))
    draft.replace(path)
