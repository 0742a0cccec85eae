"""Fills the form: from a link on another page, from another run's snapshot, or from a TOML file."""

from typing import Any

from django.http import QueryDict
from django.shortcuts import get_object_or_404

from rlcore.config import load_config, parse_toml, to_data
from rlcore.config.fields import flatten
from rlcore.config.schema import MAX_SEED
from rlcore.config.sources import REWARD_MODEL, DatasetSource
from rlcore.datasets.source import NO_REFERENCE
from rlcore.errors import UserError
from rlcore.kinds import reward_model
from rlcore.models.commits import at_commit, starting_model
from rlcore.models.qlora import is_merged_from_nf4
from rlcore.rescoring.result import describe_marks
from rlcore.rescoring.settings import copy_rewards
from webapp.launch.fieldsets import Field
from webapp.launch.form import RunForm
from webapp.runs.evaluations import ready_of
from webapp.runs.lineage import origin_of, owner_of, snapshots
from webapp.runs.models import Run
from webapp.scheduler.models import Job

# By recipe, whose own rate suits only its generated pairs.
_RATES_FOR_REAL_PAIRS = {"reward-model": 1e-5, "dpo": 1e-6}


def prefilled(query: QueryDict) -> tuple[RunForm, str, str] | None:
    """The form that a link asks for, the run's name and a notice. It is None if the link asks for none."""
    if (pk := number_in(query.get("reward", ""))) is not None:
        return _rewarded_by(get_object_or_404(Run.existing(), pk=pk), query.get("step", ""))
    if not (source := query.get("source")):
        return None
    if query.get("kind") == "sft":
        model = {"name": load_config("sft-warm-start").model.name}
        return RunForm({"kind": "sft", "model": model, "tasks": [{"source": source}]}), "", ""
    if (recipe := query.get("recipe", "")) not in _RATES_FOR_REAL_PAIRS:
        model = {"name": load_config("quickstart").model.name}
        return RunForm({"model": model, "tasks": [{"source": source}]}), "", ""
    data = to_data(load_config(recipe))
    data |= {"steps": 100, "tasks": [{"source": source}]}
    data["optimizer"]["learning_rate"] = _RATES_FOR_REAL_PAIRS[recipe]
    return RunForm(data), "", ""


def _rewarded_by(run: Run, step: str) -> tuple[RunForm, str, str]:
    task: dict[str, Any] = {"source": "open_questions", "verifier": REWARD_MODEL}
    data = to_data(load_config("quickstart")) | {"tasks": [task]}
    if run.kind is not reward_model.REWARD_MODEL or run.status != Run.Status.FINISHED:
        notice = f"{run.name} is not a finished reward-model run. Choose a reward model below."
        return RunForm(data), "", notice
    # A reward model is a guide only on prompts like those of its pairs.
    pairs = run.config.tasks[0]
    if isinstance(pairs, DatasetSource):
        task |= pairs.model_dump(include={"source", "subset", "split", "prompt_column"}, exclude_none=True)
        if pairs.prompt_column or pairs.chosen_column or pairs.rejected_column:
            task["reference_column"] = NO_REFERENCE  # it is not known for pairs, but reads as prompts
    earlier = {str(each): folder for each, folder in snapshots(run).items() if each != run.config.steps}
    task["reward_model"] = str(earlier.get(step, run.path).resolve())
    is_gone = step not in ("", str(run.config.steps), *earlier)
    notice = "The weights of that step are not kept, so this takes the final model." * is_gone
    return RunForm(data), f"Rewarded by {run.name}"[:120], notice


def fork_form(run: Run, wanted: int | None) -> tuple[RunForm, str]:
    """The form for a fork, and a notice if it does not start from the step that was asked for.

    A fork is a form whose model is another run's snapshot, so nothing else has to remember that it is one.
    """
    kept, data = snapshots(run), to_data(at_commit(run.config, ready_of(run)))
    data["seed"] = (run.config.seed + 1) % (MAX_SEED + 1)
    if not kept or wanted == 0:
        why = "At step 0 nothing was trained yet" if wanted == 0 else "It keeps no trained weights"
        return RunForm(data), f"{why}, so this starts from the same model as {run.name}, with another seed."
    step = max(kept) if wanted is None else min(kept, key=lambda step: abs(step - wanted))
    data["model"]["name"] = str(kept[step])
    if is_merged_from_nf4(kept[step]):  # quantising it again would round its update away
        data["model"]["quantize"] = "auto"
    notice = (
        f"The weights of step {wanted} are not kept. This starts from the nearest that are, at step {step}."
    )
    return RunForm(data), "" if wanted in (None, step) else notice


def clone_form(run: Run) -> RunForm:
    """The run's settings, with the weights that it began from even if their run has been extended since."""
    model = run.config.model.model_copy(update={"name": starting_model(run.config, ready_of(run))})
    return RunForm.of_config(run.config.model_copy(update={"model": model}))


def take_rewards(form: RunForm, rescore: Job) -> str:
    """Give a fork the rewards that were tried in the rescore. Returns a notice that says so."""
    copy_rewards(rescore.request["settings"], form.data)
    marks = describe_marks(rescore.result["marks"]) if rescore.result else ""
    return f"It has the reward that you rescored with: {rescore.request['title']}. {marks}"


def move_to_step(form: RunForm, step: int | None) -> None:
    if (run := owner_of(form.model)) and step and (folder := snapshots(run).get(step)):
        form.data["model"]["name"] = str(folder)


def fork_of(form: RunForm) -> dict[str, Any] | None:
    origin = origin_of(form.model)
    return {"run": origin.run, "step": origin.step, "steps": list(snapshots(origin.run))} if origin else None


def imported(content: bytes, name: str) -> RunForm:
    """The form for a config file, with those of its mistakes that no field would go on showing.

    It raises UserError if the file is not TOML.
    """
    form = RunForm(parse_toml(content, name))
    if config := form.config():
        return RunForm.of_config(config)
    values = flatten(form.data)
    fields = {field.setting.key: field for each in form.fieldsets for field in each.fields}
    errors = {error.key or "": error for error in form.errors}
    # The schema says nothing about the other keys of a source that it does not know.
    unchecked = tuple(key.removesuffix("source") for key in errors if key.endswith(".source"))
    lost = {key: error for key, error in errors.items() if key not in fields}
    for key, value in values.items():
        if key in fields and (not _holds(fields[key]) or (value == "" and key in errors)):
            lost[key] = errors.get(key) or UserError(f"{value!r} does not fit here. Set it below.", key)
        elif key not in fields and key.startswith(unchecked):
            lost.setdefault(key, UserError("This source has no such setting.", key))
    form.mistakes = [f"In {name}, {error}" for error in lost.values()]
    form.errors = [error for key, error in errors.items() if key not in lost]
    return form


def _holds(field: Field) -> bool:
    """Whether its control can show the value, and so send it back as it was."""
    if field.setting.kind == "span":
        return isinstance(field.value, list) and len(field.value) == 2
    return field.setting.kind != "switch" or isinstance(field.value, bool)


def number_in(text: str) -> int | None:
    """The number in a link or a field, if it is one that the database could hold."""
    return int(text) if text.isdecimal() and len(text) < 19 else None
