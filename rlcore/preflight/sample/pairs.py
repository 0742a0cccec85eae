"""The trial of a kind that reads preference pairs."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from rlcore.config import RunConfig
from rlcore.distributed.world import World
from rlcore.errors import UserError
from rlcore.kinds import kind_of
from rlcore.kinds.dpo import run as dpo
from rlcore.kinds.ranking import pair_row
from rlcore.kinds.reward_model import run as reward_model
from rlcore.preflight.footprint import saved_bytes
from rlcore.preflight.sample.cost import peak_memory, times_evaluated, updated
from rlcore.preflight.sample.opening import unheard
from rlcore.rundir.events import json_line
from rlcore.tasks.assignment import open_assignments
from rlcore.tasks.mix import Mix
from rlcore.tasks.pairs import PairPrompt
from rlcore.training.trainer import Trainer
from rlcore.types import Progress

_MOST_PAIRS = 32


def sample_pairs(config: RunConfig, progress: Progress) -> dict[str, Any]:
    """One real update of a reward model, timed. The result has no `tasks` or `groups`."""
    assignments = open_assignments(config, "pairs", {}, unheard, progress)
    mix, trainer = reward_model.load(config, assignments, World(), unheard, progress)
    return _time_pairs(config, mix, trainer, partial(reward_model.batch_of, config), progress)


def sample_dpo(config: RunConfig, progress: Progress) -> dict[str, Any]:
    """One real DPO update, timed with its pass of the reference."""
    assignments = open_assignments(config, "pairs", {}, unheard, progress)
    mix, trainer = dpo.load(config, assignments, World(), unheard, progress)
    return _time_pairs(config, mix, trainer, partial(dpo.batch_of, config, trainer), progress)


def _time_pairs(
    config: RunConfig,
    mix: Mix,
    trainer: Trainer,
    batch_of: Callable[[Sequence[PairPrompt]], tuple[Sequence[Any], Any]],
    progress: Progress,
) -> dict[str, Any]:
    training = kind_of(config).training
    assert training
    wanted = training.batch_size(config)
    pairs = cast(list[PairPrompt], mix.draw(min(wanted, _MOST_PAIRS)))

    progress("Timing an update")
    batch = batch_of(pairs)
    trainer.evaluate(*batch_of(pairs[:1]))  # the first pass on a device is slow
    started = time.perf_counter()
    trainer.evaluate(*batch)
    scored = time.perf_counter()
    report, norm = trainer.update(*batch_of(pairs), config.optimizer.learning_rate)
    scores = report.outputs
    step = (time.perf_counter() - scored) * wanted / len(pairs)
    if not math.isfinite(norm):
        raise UserError("The first gradient is not finite. Use float32, or another model.", "model.dtype")

    evaluated = sum(len(each.prompts) * times_evaluated(config, each) for each in mix.evaluations)
    rows = sum(len(json_line(pair_row(0, "", None, *each))) for each in zip(pairs, scores, strict=True))
    trained = sum(value.numel() for value in trainer.model.weights.trained.values())
    whole = 0 if training.saves_adapters else trainer.model.network.model.num_parameters()
    saved = saved_bytes(config, trained, whole)
    estimate = {
        "step_seconds": step,
        "run_seconds": config.steps * step + evaluated * (scored - started) / len(pairs),
        **peak_memory(trainer.model.network.device),
        "disk_bytes": saved + evaluated * rows // len(pairs),
    }
    message = (
        f"An update on {len(pairs)} pairs went through, with a loss of "
        f"{sum(each.loss for each in scores) / len(pairs):.2f}."
    )
    if not training.against_start:  # or they are all ties
        message += f" Before it, the model ranked {sum(each.correct for each in scores)} of them right."
    return updated(message, estimate)
