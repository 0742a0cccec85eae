"""Loads the reward models that a run's verifiers name, and holds a resumed run to the same ones."""

from collections.abc import Sequence
from pathlib import Path

from rlcore.errors import UserError
from rlcore.models.hashes import changes, model_hashes
from rlcore.models.reward.source import identity
from rlcore.rundir import RunDir, began_with
from rlcore.rundir.records import Ready
from rlcore.tasks.assignment import Assignment
from rlcore.types import Progress
from rlcore.verifiers.registry import Verifiers


def load_reward_models(
    assignments: Sequence[Assignment], verifiers: Verifiers, progress: Progress
) -> dict[str, str]:
    """Each one's identity. They load before the policy, whose engine and micro-batches take what is left."""

    def report(file: str, done: int, total: int) -> None:
        progress(f"Downloading the reward model's {file}", done, total, "bytes")

    identities: dict[str, str] = {}
    for key, config in (named for each in assignments for named in each.reward_models.items()):
        progress("Loading the reward model")
        verifier, name = verifiers.reward_model(config), str(config.model)
        try:
            verifier.load(report)
        except UserError as error:
            raise UserError(error.message, key) from None
        if name not in identities:
            identities[name] = identity(name, verifier.reader.folder)
    return identities


def open_reward_models(
    run: RunDir, assignments: Sequence[Assignment], verifiers: Verifiers, progress: Progress
) -> Ready:
    """Loads them, refuses any that changed since the run began, and returns what to record of them."""
    identities = load_reward_models(assignments, verifiers, progress)
    folders: dict[str, Path] = {
        str(config.model): verifiers.reward_model(config).reader.folder
        for each in assignments
        for config in each.reward_models.values()
    }
    began = began_with(run)
    for name, folder in folders.items():
        if hashes := began.get("reward_model_hashes", {}).get(name):  # which tell what has changed
            changed = changes(hashes, folder)
        else:
            changed = "files" * (began.get("reward_models", identities)[name] != identities[name])
        if changed:
            raise UserError(
                f"The reward model {name} has changed since this run began, in its {changed}, so new rewards "
                "could not be compared with the earlier ones. Restore it to resume, or start a new run."
            )
    files = {name: model_hashes(folder) for name, folder in folders.items()}
    return {"reward_models": identities, "reward_model_hashes": files} if folders else {}
