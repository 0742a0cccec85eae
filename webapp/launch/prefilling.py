"""The form that a link on another page asks for: train on this dataset, or with this reward model."""

from typing import Any

from django.http import QueryDict
from django.shortcuts import get_object_or_404

from rlcore.config import load_config, to_data
from rlcore.config.sources import REWARD_MODEL, DatasetSource
from rlcore.datasets.source import NO_REFERENCE
from rlcore.kinds import reward_model
from webapp.launch.form import RunForm
from webapp.runs.lineage import snapshots
from webapp.runs.models import Run

_RATE_FOR_REAL_PAIRS = 1e-5  # the recipe's suits only its own, generated pairs


def prefilled(query: QueryDict) -> tuple[RunForm, str, str] | None:
    """The form, the run's name and a notice."""
    if (pk := query.get("reward", "")).isdecimal() and len(pk) < 19:
        return _rewarded_by(get_object_or_404(Run.existing(), pk=pk), query.get("step", ""))
    if not (source := query.get("source")):
        return None
    if query.get("recipe") != "reward-model":
        return (
            RunForm({"model": {"name": load_config("quickstart").model.name}, "tasks": [{"source": source}]}),
            "",
            "",
        )
    data = to_data(load_config("reward-model"))
    data |= {"steps": 100, "tasks": [{"source": source}]}
    data["optimizer"]["learning_rate"] = _RATE_FOR_REAL_PAIRS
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
