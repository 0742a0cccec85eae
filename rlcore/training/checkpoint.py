"""What a run needs to carry on: weights, optimizer state and its place in the data.

Sampling and the learning rate are functions of the seed and the step, so they have no state.
"""

import os
from pathlib import Path

import torch

from rlcore.events import Event
from rlcore.recorder import Recorder
from rlcore.rundir import checkpoint_path, remove_checkpoints
from rlcore.training.learner import Learner


def save_checkpoint(
    step: int, drawn: int, learner: Learner, recorder: Recorder, *, with_optimizer: bool
) -> None:
    """A checkpoint counts once its event is recorded, and only then does the one before it go."""
    recorder.progress(f"Saving a checkpoint of step {step}")
    path = recorder.path / f"checkpoint-{step}.pt"
    optimizer = learner.optimizer.state_dict() if with_optimizer else None
    try:
        with path.open("wb") as file:
            torch.save({"model": learner.policy.model.state_dict(), "optimizer": optimizer}, file)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    recorder.record("checkpoint", {"file": path.name, "drawn": drawn}, step)
    remove_checkpoints(recorder.run, keep=path)


def load_checkpoint(run: Path, event: Event, learner: Learner) -> None:
    state = torch.load(checkpoint_path(run, event), map_location="cpu", weights_only=True)
    learner.policy.model.load_state_dict(state["model"])
    if state["optimizer"]:
        learner.optimizer.load_state_dict(state["optimizer"])
