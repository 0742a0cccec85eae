"""A DPO step: draw pairs, score them under the starting model, update, record."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from rlcore.algo.dpo import DpoExample, DpoObjective, ImplicitRewards, PairLogprobs, ReplyLogprobs
from rlcore.algo.ranking import PairExample
from rlcore.config import RunConfig
from rlcore.distributed.loading import load_language_model
from rlcore.distributed.world import World
from rlcore.kinds.attempt import Attempt
from rlcore.kinds.ranking import PairEvaluator, finite, ranking_figures, scored, step_metrics
from rlcore.models.commits import pins
from rlcore.models.device import choose_device
from rlcore.models.hub import download
from rlcore.models.replies import ReplyEncoder
from rlcore.rundir.records import DpoStep, Particulars
from rlcore.stats.measures import Measure, Measures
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
        report, norm = trainer.update(*batch_of(config, trainer, mix.draw(config.dpo.pairs_per_step)), rate)
        rewards = finite(report.outputs)
        metrics: DpoStep = {
            **step_metrics(rewards, norm, time.perf_counter() - started, rate),
            "chosen_logprob": fmean(each.logprobs.chosen_logprob for each in rewards),
            "rejected_logprob": fmean(each.logprobs.rejected_logprob for each in rewards),
            "micro_batch_tokens": trainer.micro_batch_tokens,
            "problems_left_out": mix.left_out,
        }
        recorder.record("step", metrics, step)

    attempt.train(trainer, mix, _RewardEvaluator(config, mix, recorder, trainer), step)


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
    mix = mix_pairs(config, assignments, ReplyEncoder(config, folder), notify, data_order(folder))
    progress("Loading the model")
    model = world.build(load_language_model, config, pins(), False, True)  # nothing samples; a reference
    if not model.network.shares_prefixes:
        notify(f"This model computes a pair's prompt twice: {model.network.unshared_because}.")
    return mix, world.build(Trainer, config, model)


def batch_of(
    config: RunConfig, trainer: Trainer, pairs: Sequence[Prompt]
) -> tuple[list[DpoExample], DpoObjective]:
    """The pairs with their log-probs under the starting model, and their loss, as the trainer takes them."""
    reference = _logprobs(trainer, pairs, reference=True)
    examples = [DpoExample(**_sides(pair), reference=own) for pair, own in zip(pairs, reference, strict=True)]
    return examples, DpoObjective.over(config.dpo, reference)


def against_start(
    config: RunConfig, start: Sequence[Any], rows: Sequence[Any]
) -> tuple[list[Any], Particulars]:
    """The rows of other weights' step 0, with their rewards over the model that gave the rows `start`."""
    by_id = {row["problem_id"]: row for row in start}
    policy, reference = (
        [ReplyLogprobs(**{each.name: row[each.name] for each in fields(ReplyLogprobs)}) for row in side]
        for side in (rows, [by_id[row["problem_id"]] for row in rows])
    )
    rewards = DpoObjective.over(config.dpo, reference).rewards(policy, reference)
    rescored = [row | scored(own) for row, own in zip(rows, rewards, strict=True)]
    return rescored, ranking_figures(rescored)


@dataclass(frozen=True)
class _RewardEvaluator(PairEvaluator):
    references: dict[str, list[ReplyLogprobs]] = field(default_factory=dict)  # by the evaluation's label

    def _scores(self, step: int, chosen: EvalSet) -> Sequence[ImplicitRewards]:
        def logprobs(reference: bool) -> list[ReplyLogprobs]:
            batches = self._batches(step, chosen)
            return [each for pairs in batches for each in _logprobs(self.trainer, pairs, reference)]

        if chosen.label not in self.references:
            self.references[chosen.label] = logprobs(reference=True)
        reference = self.references[chosen.label]
        # The two models are the same at first, and a second pass could only add rounding.
        policy = logprobs(reference=False) if step else reference
        return DpoObjective.over(self.config.dpo, reference).rewards(policy, reference)

    def _own_fields(self, scores: Any) -> dict[str, Any]:
        return asdict(scores.logprobs)

    def _measures(self, chosen: EvalSet) -> Measures:
        return {self.mix.feeders[pair.task].assignment.label: Measure("ranking") for pair in chosen.prompts}


def _logprobs(trainer: Trainer, pairs: Sequence[Prompt], reference: bool) -> list[ReplyLogprobs]:
    return trainer.evaluate(
        [PairExample(**_sides(pair)) for pair in pairs], PairLogprobs(), reference
    ).outputs


def _sides(prompt: Prompt) -> dict[str, Any]:
    pair = cast(PairPrompt, prompt)
    return {"tokens": pair.chosen.tokens, "mask": pair.chosen.mask, "rejected": pair.rejected}
