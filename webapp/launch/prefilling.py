"""The form that a link on another page asks for: train on this dataset, or with this reward model."""

from django.http import QueryDict
from django.shortcuts import get_object_or_404

from rlcore.config import load_config, to_data
from rlcore.config.sources import REWARD_MODEL
from webapp.catalog.lineage import snapshots
from webapp.launch.form import RunForm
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
    data = to_data(load_config("reward-model")) | {"steps": 100, "tasks": [{"source": source}]}
    data["optimizer"]["learning_rate"] = _RATE_FOR_REAL_PAIRS
    return RunForm(data), "", ""


def _rewarded_by(run: Run, step: str) -> tuple[RunForm, str, str]:
    data = to_data(load_config("quickstart")) | {"tasks": [{"source": "open_questions"}]}
    data["tasks"][0]["verifier"] = REWARD_MODEL
    if not run.config.ranks_pairs or run.status != Run.Status.FINISHED:
        return (
            RunForm(data),
            "",
            f"{run.name} is not a finished reward-model run. Choose a reward model below.",
        )
    earlier = {str(each): folder for each, folder in snapshots(run).items() if each != run.config.steps}
    data["tasks"][0]["reward_model"] = str(earlier.get(step, run.path).resolve())
    notice = "A reward model is a guide only on prompts like those of its pairs. Give the task such a source."
    if step not in ("", str(run.config.steps), *earlier):
        notice = f"The weights of that step are not kept, so this takes the final model. {notice}"
    return RunForm(data), f"Rewarded by {run.name}"[:120], notice
