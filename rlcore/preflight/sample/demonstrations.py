"""The trial of a supervised run."""

import time
from typing import Any, cast

from rlcore.config import RunConfig
from rlcore.distributed.world import World
from rlcore.errors import UserError
from rlcore.kinds.sft.run import open_student
from rlcore.preflight.footprint import saved_bytes
from rlcore.preflight.sample.cost import peak_memory, times_evaluated, updated
from rlcore.preflight.sample.opening import open_graded, unheard
from rlcore.tasks.demonstrations import Demonstrated
from rlcore.types import Progress

_MOST_ROWS = 32


def sample_demonstrations(config: RunConfig, progress: Progress) -> dict[str, Any]:
    """One real supervised update, timed, and a few answers wherever a verifier will evaluate."""
    with (
        open_graded(config, "demonstrations", progress) as (assignments, verifiers),
        open_student(config, assignments, verifiers, World(), unheard, progress) as student,
    ):
        mix, wanted, answering = student.mix, config.sft.rows_per_step, 0.0
        for each in mix.evaluations:
            if asked := [prompt for prompt in each.prompts if not prompt.problem.demonstration]:
                progress(f"Sampling {each.label}".strip())
                few, started = asked[:_MOST_ROWS], time.perf_counter()
                student.wake(0).collector.collect(
                    few,
                    each.samples,
                    each.temperature,
                    each.max_tokens,
                    "sample",
                    lambda *_: None,
                    each.nucleus,
                )
                answering += (
                    (time.perf_counter() - started) * len(asked) / len(few) * times_evaluated(config, each)
                )
        progress("Timing an update")
        rows = cast(list[Demonstrated], mix.draw(min(wanted, _MOST_ROWS)))
        student.losses(rows[:1])  # the first pass on a device is slow
        metrics = student.update(rows, config.optimizer.learning_rate)
    if not metrics["updates"]:
        raise UserError("The first gradient is not finite. Use float32, or another model.", "model.dtype")
    each_row, model = metrics["seconds"] / len(rows), student.trainer.model
    evaluated = sum(len(each.prompts) * times_evaluated(config, each) for each in mix.evaluations)
    trained = sum(value.numel() for value in model.weights.trained.values())
    estimate = {
        "step_seconds": each_row * wanted,
        # A forward pass is a third of an update.
        "run_seconds": each_row * (config.steps * wanted + evaluated / 3) + answering,
        **peak_memory(model.network.device),
        "disk_bytes": saved_bytes(config, trained) + 5 * evaluated * max(row.length for row in rows),
    }
    message = (
        f"An update on {len(rows)} rows went through, with a loss of {metrics['loss']:.2f} on "
        f"{metrics['trained_tokens']:,} trained tokens."
    )
    return updated(message, estimate)
