"""From one kind of run to the next: a supervised start for a task that is too hard, and GRPO after it."""

from rlcore.config import to_data
from rlcore.kinds.eval.config import with_verifiers
from rlcore.kinds.grpo import GRPO
from rlcore.kinds.sft import SFT
from rlcore.kinds.stages import shared_settings
from webapp.launch.form import RunForm
from webapp.runs.evaluations import ready_of
from webapp.runs.lineage import snapshots
from webapp.runs.models import Run

_LORA_RATE = 1e-5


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
    data |= {"optimizer": {"learning_rate": _LORA_RATE}} if config.lora.rank else {}
    if data["tasks"]:
        return RunForm(data), ""
    del data["eval"]["problems"]
    notice = f"{run.name} had no problems with a checker. Choose some for Task 1."
    return RunForm(data | {"tasks": [{"source": ""}]}), notice
