"""A reward-model run: draw pairs, rank, update, record; and rank the held-out pairs before and after."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, cast

from rlcore.algo.schedule import learning_rate
from rlcore.config import RunConfig
from rlcore.distributed.world import World
from rlcore.errors import UserError
from rlcore.kinds.outputs import how_it_runs, save_final_model, save_tokenizer
from rlcore.kinds.reward_model.records import pair_row, step_metrics
from rlcore.kinds.reward_model.trainer import Ranked, RewardTrainer
from rlcore.models.commits import pins
from rlcore.models.hub import download
from rlcore.models.reward.encoding import Encoder
from rlcore.rollouts.evaluation import Evaluator
from rlcore.rundir import RunDir
from rlcore.rundir.recorder import Recorder
from rlcore.stats.length_baselines import length_baselines
from rlcore.system.stopping import held
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.mix import EvalSet
from rlcore.tasks.pairs import PairPrompt, mix_pairs
from rlcore.training.loop import Loop

_PAIRS_AT_ONCE = 32  # for each rank, between two reports of progress


def train_reward_model(
    config: RunConfig,
    assignments: Sequence[Assignment],
    inputs: dict[str, Any],
    run: RunDir,
    recorder: Recorder,
    world: World,
) -> None:
    encoder = Encoder(download(config.model.name, recorder.progress, config.model.revision))
    recorder.progress("Choosing the pairs")
    mix = mix_pairs(config, assignments, encoder, recorder.notice)
    recorder.progress("Loading the model")
    trainer = world.build(RewardTrainer, config, pins())
    if not trainer.scorer.shares_prefixes:
        recorder.notice(f"This model computes a pair's prompt twice: {trainer.scorer.unshared_because}.")
    save_tokenizer(trainer, run, recorder)

    def take_step(step: int) -> None:
        recorder.progress(f"Step {step}: updating the model")
        started, rate = time.perf_counter(), learning_rate(config.optimizer, step, config.steps)
        ranked, norm = trainer.update(
            cast(list[PairPrompt], mix.draw(config.reward_model.pairs_per_step)), rate
        )
        facts = {
            "seconds": time.perf_counter() - started,
            "learning_rate": rate,
            "micro_batch_tokens": trainer.descent.micro_batch_tokens,
            "problems_left_out": mix.left_out,
        }
        recorder.record("step", step_metrics(_finite(ranked), norm) | facts, step)

    loop = Loop(config, mix, trainer, _PairEvaluator(config, mix, recorder, trainer), recorder)
    resumed = loop.resume()
    recorder.record("ready", how_it_runs(config, trainer) | inputs | {"held_out": len(mix.held_out)}, resumed)
    loop.run(resumed or 0, take_step)
    with held(quietly=True):
        save_final_model(trainer, run, recorder)


@dataclass(frozen=True)
class _PairEvaluator(Evaluator):
    trainer: RewardTrainer

    def _answer(self, step: int, chosen: EvalSet) -> list[dict[str, Any]]:
        pairs, size = cast(list[PairPrompt], chosen.prompts), _PAIRS_AT_ONCE * self.trainer.world.size
        ranked: list[Ranked] = []
        for start in range(0, len(pairs), size):
            self.recorder.progress(self._activity("Evaluating", step, chosen), start, len(pairs), "pairs")
            ranked += _finite(self.trainer.rank(pairs[start : start + size]))
        return [
            pair_row(step, self.mix.feeders[pair.task].assignment.label, chosen.label or None, pair, scores)
            for pair, scores in zip(pairs, ranked, strict=True)
        ]

    def _particulars(self, chosen: EvalSet, rows: list[dict[str, Any]]) -> dict[str, Any]:
        return {
            "loss": fmean(row["loss"] for row in rows),
            "margin": fmean(row["chosen_score"] - row["rejected_score"] for row in rows),
            "length": length_baselines(rows),
        }


def _finite(ranked: list[Ranked]) -> list[Ranked]:
    if not all(math.isfinite(each.chosen - each.rejected) for each in ranked):
        raise UserError(
            "The model's scores are no longer finite, so training has diverged. Lower the rate.",
            "optimizer.learning_rate",
        )
    return ranked
