"""From one kind of run to the next: a supervised start for a task that is too hard, and GRPO after it."""

from copy import deepcopy
from typing import Any

from rlcore.config import to_data
from rlcore.config.verifiers import TEACHER
from rlcore.kinds.grpo import GRPO
from rlcore.kinds.sft import SFT
from rlcore.rescoring.settings import sources_in
from webapp.launch.form import RunForm
from webapp.runs.evaluations import ready_of
from webapp.runs.lineage import snapshots
from webapp.runs.models import Run

# What says how a model is asked, judged and held. The rest is one kind's way of training it.
_SHARED = ("seed", "model", "tasks", "sampling", "eval", "lora", "engine", "hardware", "tracking")
_OF_A_BATCH = ("prompts_per_step", "group_size")
_LORA_RATE = 1e-5


def supervised_start(form: RunForm) -> tuple[RunForm, str]:
    """The form for training on the solutions of its tasks, and a notice."""
    notice = (
        "These settings now train on the same tasks' solutions, and hold out the same problems. When that "
        "run has finished, its page offers to continue with GRPO."
    )
    return RunForm(_shared(form.data) | {"kind": SFT.name, "steps": 50}), notice


def grpo_after(run: Run) -> tuple[RunForm, str]:
    """The form for GRPO from the run's last weights, on those of its tasks that a verifier can check."""
    config, data, kept = run.config, _shared(to_data(run.config)), snapshots(run)
    if not (run.continuable and kept):
        return RunForm({}), f"{run.name} has no finished language model to continue from. Name a model below."
    ready = ready_of(run)
    used = {**ready.get("tasks", {}), **ready.get("sets", {})}
    graded = {
        key
        for key, label in zip(config.sources, [*config.task_labels, *config.set_labels], strict=True)
        if label in used and set(used[label]["verifiers"]) - {TEACHER}
    }
    sources = {key: table for key, table in sources_in(data).items() if key in graded}
    tasks = [table for key, table in sources.items() if key.startswith("tasks.")]
    data["eval"]["sets"] = [table for key, table in sources.items() if key.startswith("eval.")]
    data["model"] |= {"name": str(kept[max(kept)])}
    data |= {"kind": GRPO.name, "tasks": tasks or [{"source": ""}]}
    data |= {"optimizer": {"learning_rate": _LORA_RATE}} if config.lora.rank else {}
    if not tasks:
        del data["eval"]["problems"]
        return RunForm(data), f"{run.name} had no problems with a checker. Choose some for Task 1."
    # Each task holds out its share. A larger one would reach into the rows that have just been trained on.
    if len(tasks) < len(config.tasks):
        data["eval"]["problems"] = config.eval.problems // len(config.tasks) * len(tasks)
    return RunForm(data), ""


def _shared(data: dict[str, Any]) -> dict[str, Any]:
    shared = deepcopy({name: data[name] for name in _SHARED if name in data})
    shared["sampling"] = {k: v for k, v in shared.get("sampling", {}).items() if k not in _OF_A_BATCH}
    return shared
