"""The sample of a reward-model run: one real update, timed, and what the whole run would cost."""

import math
import time
from dataclasses import asdict
from typing import Any, cast

from rlcore.config import RunConfig
from rlcore.distributed.world import World
from rlcore.errors import UserError
from rlcore.kinds.reward_model.run import batch_of, load, pair_row
from rlcore.preflight.costs import check_disk, peak_memory, times_evaluated
from rlcore.preflight.findings import Finding, worst_first
from rlcore.preflight.footprint import saved_bytes
from rlcore.rundir.events import json_line
from rlcore.tasks.assignment import open_assignments
from rlcore.tasks.pairs import PairPrompt
from rlcore.types import Progress

_MOST_PAIRS = 32


def sample_pairs(config: RunConfig, progress: Progress) -> dict[str, Any]:
    """With no `tasks` and no `groups`, since nothing is sampled."""
    assignments = open_assignments(config, "pairs", {}, lambda notice: None, progress)
    mix, trainer = load(config, assignments, World(), lambda notice: None, progress)
    wanted = config.reward_model.pairs_per_step
    pairs = cast(list[PairPrompt], mix.draw(min(wanted, _MOST_PAIRS)))

    progress("Timing an update")
    trainer.evaluate(*batch_of(config, pairs[:1]))  # the first pass on a device is slow
    started = time.perf_counter()
    trainer.evaluate(*batch_of(config, pairs))
    scored = time.perf_counter()
    report, norm = trainer.update(*batch_of(config, pairs), config.optimizer.learning_rate)
    scores = report.outputs
    step = (time.perf_counter() - scored) * wanted / len(pairs)
    if not math.isfinite(norm):
        raise UserError("The first gradient is not finite. Use float32, or another model.", "model.dtype")

    evaluated = sum(len(each.prompts) * times_evaluated(config, each) for each in mix.evaluations)
    rows = sum(len(json_line(pair_row(0, "", None, *each))) for each in zip(pairs, scores, strict=True))
    trained = sum(value.numel() for value in trainer.model.weights.trained.values())
    saved = saved_bytes(config, trained, trainer.model.network.model.num_parameters())
    estimate = {
        "step_seconds": step,
        "run_seconds": config.steps * step + evaluated * (scored - started) / len(pairs),
        **peak_memory(trainer.model.network.device),
        "disk_bytes": saved + evaluated * rows // len(pairs),
    }
    message = (
        f"An update on {len(pairs)} pairs went through, with a loss of "
        f"{sum(each.loss for each in scores) / len(pairs):.2f}. Before it, the model ranked "
        f"{sum(each.correct for each in scores)} of them right."
    )
    findings = [Finding("info", "can_learn", message, "Nothing to fix."), *check_disk(estimate["disk_bytes"])]
    return {
        "findings": list(map(asdict, worst_first(findings))),
        "tasks": {},
        "estimate": estimate,
        "groups": [],
    }
