"""Evaluates a folder of weights that came from a run, on the problems that the run held out."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

from rlcore.config import RunConfig, validate
from rlcore.errors import UserError
from rlcore.kinds import kind_of
from rlcore.kinds.card import verdict_of
from rlcore.kinds.eval.config import evaluation_of, for_evaluating
from rlcore.models.adapters import is_adapter
from rlcore.models.commits import commits_of, pinned
from rlcore.models.loading import for_short_job
from rlcore.plugins.objects import function_name, is_missing, role
from rlcore.run import run_attempt
from rlcore.rundir import RunDir, current_events, evaluations_at, last_ready, read_rows, recorded_measures
from rlcore.rundir.events import Event, storable
from rlcore.rundir.recorder import claim_directory
from rlcore.stats.saved_score import SavedScore
from rlcore.stats.scores import summarize, summarize_tasks
from rlcore.stats.verdict import compare
from rlcore.system.secrets import redact
from rlcore.types import Progress
from rlcore.verifiers.identity import grading_difference, recorded_graders


class _Evaluated(Exception):
    """Ends the attempt at its first evaluation: that of the held-out rows, or else of the first set."""


def try_to_score(run: RunDir, step: int, folder: Path, progress: Progress) -> tuple[SavedScore | None, str]:
    """The score of the weights in `folder`, which are from the run's `step`; or None, and the reason."""
    try:
        return _score(run, step, folder, progress), ""
    except Exception as error:  # whatever is wrong, the weights are worth more than their score
        return None, redact(str(error) if isinstance(error, UserError) else f"Evaluating crashed: {error!r}")


def _score(run: RunDir, step: int, folder: Path, progress: Progress) -> SavedScore:
    if not (firsts := evaluations_at(run.path, 0)):
        raise UserError(f"The run held out no {kind_of(run.config).unit}s.")
    for key, name in run.config.python_objects.items():
        if is_missing(name):
            what = f"The {role(key)} {function_name(name)}"
            raise UserError(f"{what} was a Python object, and a run stores no code.")
    saved_in = "float32" if is_adapter(folder) else json.loads((folder / "config.json").read_bytes())["dtype"]
    config = _config(run.config, folder, saved_in)
    with TemporaryDirectory(prefix="rollscope-eval-") as out, claim_directory(Path(out), config) as evaluated:
        with pinned(commits_of(run)), suppress(_Evaluated):
            run_attempt(config, evaluated, _listener(progress))
        [event] = current_events(evaluated.path, "eval", "set")
        rows, ready = read_rows(evaluated.path, event), last_ready(evaluated)
    name, measures = event.data.get("set", ""), recorded_measures(event.data)
    before = read_rows(run.path, firsts[name]) if name in firsts else []
    if {row["problem_id"] for row in before} != {row["problem_id"] for row in rows}:
        raise UserError("The run's data has changed, and no longer gives the rows that it held out.")
    old, new = (recorded_graders(each, name) for each in (last_ready(run), ready))
    if difference := grading_difference(before, old, rows, new, measures):
        raise UserError(f"The grader is no longer the run's: {difference}.")
    own, figures = evaluations_at(run.path, step).get(name), dict(event.data)
    if (training := kind_of(run.config).training) and training.against_start:
        rows, particulars = resolve_name(training.against_start)(config, before, rows)
        figures |= {**summarize(rows, 1, measures), **particulars}
        figures |= {} if name else {"tasks": summarize_tasks(rows, 1, measures)}
    score: SavedScore = {
        # A copy outside the run cannot tell what its ancestors trained on.
        "evaluation": {**figures, "trained_on": firsts[name].data.get("trained_on", 0)},
        "saved_in": saved_in,
        "computed_in": ready["dtype"],
        "verdict": compare(before, rows, measures),
        "own_evaluation": dict(own.data) if own else None,
        "own_verdict": verdict_of(run, firsts[name], own) if own else None,
        "against_own": compare(read_rows(run.path, own), rows, measures) if own else None,
    }
    return storable(score)


def _config(config: RunConfig, folder: Path, saved_in: str) -> RunConfig:
    data = for_evaluating(config)
    data["model"]["name"] = str(folder.absolute())
    data["model"].pop("revision", None)
    data["model"]["quantize"] = "auto"  # an adapter knows its base, and a merged model is scored as saved
    if saved_in == "float32" and not is_adapter(folder):  # or a GPU would round them on loading
        data["model"]["dtype"] = "float32"
    # A kind that holds out anything but problems is evaluated as the start of a run like its own.
    return for_short_job(validate(evaluation_of(data) if kind_of(config).reads == "problems" else data))


def _listener(progress: Progress) -> Callable[[Event], None]:
    def listen(event: Event) -> None:
        if event.kind in ("eval", "set"):
            raise _Evaluated
        if event.kind == "progress":
            progress("Evaluating the saved weights", *(event.data[key] for key in ("done", "total", "unit")))

    return listen
