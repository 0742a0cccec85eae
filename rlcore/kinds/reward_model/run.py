"""A reward model's step: draw pairs, score, update, record. Held-out pairs are scored before and after."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from rlcore.algo.ranking import PairExample, PairScores, RankingObjective
from rlcore.config import RunConfig
from rlcore.distributed.loading import load_classifier
from rlcore.distributed.world import World
from rlcore.kinds.attempt import Attempt
from rlcore.kinds.ranking import PairEvaluator, finite, step_metrics
from rlcore.models.commits import pins
from rlcore.models.device import choose_device
from rlcore.models.hub import download
from rlcore.models.reward.encoding import Encoder
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.mix import EvalSet, Mix, Notify
from rlcore.tasks.pairs import PairPrompt, mix_pairs
from rlcore.training.trainer import Trainer, learning_rate
from rlcore.types import Progress, Prompt


def run(attempt: Attempt) -> None:
    config, recorder = attempt.config, attempt.recorder
    choose_device(config)  # which may refuse, and so comes before the download
    mix, trainer = load(
        config, attempt.read_tasks(), attempt.world, recorder.notice, recorder.progress, attempt.data_order
    )

    def step(step: int) -> None:
        recorder.progress(f"Step {step}: updating the model")
        started, rate = time.perf_counter(), learning_rate(config.optimizer, step, config.steps)
        report, norm = trainer.update(*batch_of(config, mix.draw(config.reward_model.pairs_per_step)), rate)
        metrics = step_metrics(finite(report.outputs), norm, time.perf_counter() - started, rate)
        metrics["micro_batch_tokens"] = trainer.micro_batch_tokens
        metrics["problems_left_out"] = mix.left_out
        recorder.record("step", metrics, step)

    attempt.train(trainer, mix, _ScoreEvaluator(config, mix, recorder, trainer), step)


def load(
    config: RunConfig,
    assignments: Sequence[Assignment],
    world: World,
    notify: Notify,
    progress: Progress,
    data_order: Callable[[Path], str] = lambda model: "",
) -> tuple[Mix, Trainer]:
    folder = download(config.model.name, progress, config.model.revision)
    progress("Choosing the pairs")
    mix = mix_pairs(config, assignments, Encoder(folder), notify, data_order(folder))
    progress("Loading the model")
    model = world.build(load_classifier, config, pins())
    if not model.network.shares_prefixes:
        notify(f"This model computes a pair's prompt twice: {model.network.unshared_because}.")
    return mix, world.build(Trainer, config, model)


def batch_of(config: RunConfig, pairs: Sequence[Prompt]) -> tuple[list[PairExample], RankingObjective]:
    """The pairs and their loss, as the trainer takes them."""
    settings = config.reward_model
    examples = [
        PairExample(
            pair.chosen.tokens,
            types=pair.chosen.types,
            rejected=pair.rejected,
            margin=settings.margin + settings.row_margins * (pair.preference.margin or 0),
        )
        for pair in cast(Sequence[PairPrompt], pairs)
    ]
    return examples, RankingObjective(settings.centering, len(examples))


class _ScoreEvaluator(PairEvaluator):
    def _scores(self, step: int, chosen: EvalSet) -> Sequence[PairScores]:
        batches = (batch_of(self.config, pairs) for pairs in self._batches(step, chosen))
        return [each for batch in batches for each in self.trainer.evaluate(*batch).outputs]
