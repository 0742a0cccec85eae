"""A fork is a form whose model is another run's snapshot, so nothing else has to remember that it is one."""

from typing import Any

from rlcore.config import to_data
from rlcore.config.schema import MAX_SEED
from rlcore.models.commits import at_commit
from webapp.launch.form import RunForm
from webapp.runs.evaluations import ready_of
from webapp.runs.lineage import origin_of, owner_of, snapshots
from webapp.runs.models import Run


def fork_form(run: Run, wanted: int | None) -> tuple[RunForm, str]:
    """The form, and a notice if it does not start from the step that was asked for."""
    kept, data = snapshots(run), to_data(at_commit(run.config, ready_of(run)))
    data["seed"] = (run.config.seed + 1) % (MAX_SEED + 1)
    if not kept or wanted == 0:
        why = "At step 0 nothing was trained yet" if wanted == 0 else "It keeps no trained weights"
        return RunForm(data), f"{why}, so this starts from the same model as {run.name}, with another seed."
    step = max(kept) if wanted is None else min(kept, key=lambda step: abs(step - wanted))
    data["model"]["name"] = str(kept[step])
    notice = (
        f"The weights of step {wanted} are not kept. This starts from the nearest that are, at step {step}."
    )
    return RunForm(data), "" if wanted in (None, step) else notice


def move_to_step(form: RunForm, step: int | None) -> None:
    if (run := owner_of(form.model)) and step and (folder := snapshots(run).get(step)):
        form.data["model"]["name"] = str(folder)


def fork_of(form: RunForm) -> dict[str, Any] | None:
    origin = origin_of(form.model)
    return {"run": origin.run, "step": origin.step, "steps": list(snapshots(origin.run))} if origin else None
