"""From one kind of run to the next: a supervised start for a task that is too hard, and GRPO after it."""

from rlcore.config import RECIPES, RunConfig, load_config, to_data
from rlcore.config.files import Recipe
from rlcore.kinds.eval.config import with_verifiers
from rlcore.kinds.grpo import GRPO
from rlcore.kinds.sft import SFT
from rlcore.kinds.stages import shared_settings
from webapp.launch.form import RunForm
from webapp.runs.evaluations import ready_of
from webapp.runs.lineage import snapshots
from webapp.runs.models import Run

_LORA_RATE = 1e-5
_OF_A_BATCH = ("prompts_per_step", "group_size")
_OF_MEMORY = ("micro_batch_tokens", "gradient_checkpointing")


def supervised_start(form: RunForm) -> tuple[RunForm, str]:
    """The form for training on the solutions of its tasks, and a notice."""
    notice = (
        "These settings now train on the same tasks' solutions, and hold out the same problems. When that "
        "run has finished, its page offers to continue with GRPO."
    )
    return RunForm(shared_settings(form.data) | {"kind": SFT.name, "steps": 50}), notice


def grpo_after(run: Run) -> tuple[RunForm, str]:
    """The form for GRPO from the run's last weights, on those of its tasks that a verifier can check."""
    config, kept = run.config, snapshots(run)
    if not (run.continuable and kept):
        return RunForm({}), f"{run.name} has no finished language model to continue from. Name a model below."
    data = with_verifiers(shared_settings(to_data(config)), config, ready_of(run))
    data["kind"], data["model"]["name"] = GRPO.name, str(kept[max(kept)])
    del data["eval"]["every"]  # it counted another kind of step
    data["optimizer"], notice = {"learning_rate": _LORA_RATE} if config.lora.rank else {}, ""
    if recipe := _recipe_for(config, {task["source"] for task in data["tasks"]}):
        known = to_data(load_config(recipe.name))
        data |= {name: known[name] for name in ("steps", "optimizer")}
        data["sampling"] |= {name: known["sampling"][name] for name in _OF_A_BATCH}
        data["eval"]["every"] = known["eval"]["every"]
        notice = f"The steps, batch and rate are those of the recipe {recipe.title}, for this model and task."
    data["optimizer"] |= config.optimizer.model_dump(include=set(_OF_MEMORY), exclude_none=True)
    if data["tasks"]:
        return RunForm(data), notice
    del data["eval"]["problems"]
    notice = f"{run.name} had no problems with a checker. Choose some for Task 1."
    return RunForm(data | {"tasks": [{"source": ""}]}), notice


def _recipe_for(config: RunConfig, sources: set[str]) -> Recipe | None:
    """The GRPO recipe that trains the run's starting model in the same way on these sources, if any does."""

    def gist(of: RunConfig) -> tuple[str, bool, set[tuple[str, ...]]]:
        return of.model.name, bool(of.lora.rank), {t.tools for t in of.tasks if t.source in sources}

    for recipe in (each for each in RECIPES.values() if each.kind == GRPO.name):
        known = load_config(recipe.name)
        if {task.source for task in known.tasks} == sources and gist(known) == gist(config):
            return recipe
    return None
