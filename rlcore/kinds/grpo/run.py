"""A GRPO step: draw problems, sample, grade, compute advantages, update, record.

A distillation takes the same step. Its collector has a teacher, whose log-probs become advantages.
With `sampling.ahead`, `Grpo.sample` runs for later steps beside the update: see `ahead.py`.
"""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace

from rlcore.algo.advantages import compute_advantages
from rlcore.algo.loss import PolicyExample, PolicyObjective, token_weights
from rlcore.algo.objective import Logprobs
from rlcore.config import RunConfig
from rlcore.errors import CannotGoOn
from rlcore.kinds.attempt import Attempt
from rlcore.kinds.grpo.ahead import Ahead
from rlcore.kinds.sampling import Sampling, sampling_for
from rlcore.rollouts.collector import PhaseProgress
from rlcore.rollouts.evaluation import PolicyEvaluator
from rlcore.rollouts.records import Key, Update, rollout_rows, step_metrics, task_metrics, thinned
from rlcore.rundir import current_events, recorded_measures
from rlcore.rundir.records import MasteryRecord
from rlcore.stats.measures import Measures, to_record
from rlcore.tasks.mastery import Mastery
from rlcore.training.trainer import Trainer, learning_rate
from rlcore.types import Group
from rlcore.verifiers.grader import task_measures

_MOST_UNSCORED_STEPS = 5
_MOST_LOGGED_NAMES = 50  # each gets a chart

Batch = dict[Key, PolicyExample]  # what one optimizer step trains on


def run(attempt: Attempt) -> None:
    with sampling_for(attempt) as sampling:
        grpo = Grpo(attempt, sampling)
        evaluator = PolicyEvaluator(
            attempt.config, sampling.mix, attempt.recorder, sampling.collector, grpo.before_evaluating
        )
        with grpo.ahead or nullcontext():
            attempt.train(sampling.trainer, sampling.mix, evaluator, grpo.step, grpo.resumed)


@dataclass(frozen=True)
class Sampled:
    """A step's groups, with how the problems and the verifiers stood then. Sampling may have moved on."""

    groups: list[Group]
    drawn: int
    left_out: int
    measures: Measures
    mastery: MasteryRecord
    logged: dict[str, float]
    seconds: float
    grading_seconds: float


class Grpo:
    """The step, and what it remembers from one to the next."""

    def __init__(self, attempt: Attempt, sampling: Sampling) -> None:
        config, recorder = attempt.config, attempt.recorder
        self.attempt, self.config, self.recorder, self.sampling = attempt, config, recorder, sampling
        lag = config.sampling.ahead
        self.ahead = Ahead(self.sample, lag, config.steps, sampling.engine, recorder) if lag else None
        self._mastery = Mastery(sampling.mix, config.groups.skip_mastered, config.seed)
        self._steps_done = 0
        self._waited = 0.0  # seconds, for sampling to end before an evaluation. The next step counts them
        self._tasks_that_failed: set[int] = set()
        self._unscored_steps = 0  # in a row
        self._last_taught = 0, 0  # this attempt's latest step that could teach anything, and its `drawn`
        self._tasks_that_forfeited: set[int] = set()
        self._logged_names: list[str] = []  # all that `log_metric` has been given

    def sample(self, step: int, progress: PhaseProgress) -> Sampled:
        """The first half of a step, which leaves the trainer alone, and so can run ahead of it."""
        config, sampling, collector = self.config, self.sampling, self.sampling.collector
        started, graded = time.perf_counter(), collector.grading_seconds

        sampling.verifiers.step = step - 1
        sampling.verifiers.take_logged()  # that was an evaluation's
        groups: list[Group] = []
        for draw in range(1 + config.groups.refill_tries):  # further draws replace groups that teach nothing
            if not (missing := config.sampling.prompts_per_step - sum(group.teaches for group in groups)):
                break
            prompts = self._mastery.draw(missing)
            scored = collector.collect(  # the engine samples, and the verifiers and any teacher score
                prompts,
                config.sampling.group_size,
                config.sampling.temperature,
                config.sampling.max_tokens,
                seed=f"{config.seed} {step} {draw}",
                progress=progress,
                nucleus=config.sampling.nucleus,
            )
            groups += [compute_advantages(group, config) for group in scored]

        measures = task_measures(config, collector.graders)
        by_score = {
            i for i, label in enumerate(config.task_labels) if label in measures and measures[label].by_score
        }
        return Sampled(
            groups,
            sampling.mix.drawn,
            sampling.mix.left_out,
            measures,
            self._mastery.end_step(groups, by_score) if config.groups.skip_mastered else {},
            sampling.verifiers.take_logged(),
            time.perf_counter() - started,
            collector.grading_seconds - graded,
        )

    def step(self, step: int) -> int:
        config, trainer, engine = self.config, self.sampling.trainer, self.sampling.engine
        started, self._waited = time.perf_counter() - self._waited, 0.0
        if self.ahead:
            sampled, staleness = self.ahead.take(step)
        else:
            sampled = self.sample(step, lambda phase, _: self.recorder.progress(f"Step {step}: {phase}"))
        groups, measures, ready = sampled.groups, sampled.measures, time.perf_counter()

        self.recorder.progress(f"Step {step}: updating the model")
        engine.sleep()
        update = update_policy(config, trainer, groups, step, engine.importance_cap)
        updated = time.perf_counter()
        (self.ahead or engine).weights_updated(step)
        self._steps_done = step

        metrics = step_metrics(groups, update, ready - started, time.perf_counter() - ready)
        metrics["grading_seconds"] = min(sampled.grading_seconds, ready - started)
        metrics["syncing_seconds"] = time.perf_counter() - updated
        if self.ahead:
            metrics["staleness"], metrics["ahead_seconds"] = staleness, sampled.seconds
        metrics["micro_batch_tokens"] = trainer.micro_batch_tokens
        metrics["problems_left_out"] = sampled.left_out
        metrics["tasks"] = task_metrics(config.task_labels, groups, measures)
        graders = [
            grader for task, grader in self.sampling.collector.graders.items() if task < len(config.tasks)
        ]
        if any(len(each.configs) > 1 or each.configs[0].is_reward for each in graders):
            metrics["measures"] = to_record(measures)  # which the config alone does not tell
        if all(measure.by_score for measure in measures.values()):
            metrics["led_by"] = "score"
            if step == 1 and config.groups.skip_mastered:
                self.recorder.notice(
                    "groups.skip_mastered skips nothing here, because the rewards are scores with no right "
                    "answer. It needs a verifier that says which answers are correct."
                )
        metrics.update(sampled.mastery)
        if logged := self._logged(sampled.logged):
            metrics["logged"] = logged
        rows = rollout_rows(step, config.task_labels, groups, update)
        share, labels = config.sampling.token_detail, config.task_labels
        asked = [group.prompt for group in groups]
        self.recorder.store_problems((labels[p.task], p.problem.id, p.problem) for p in asked)
        self.recorder.record("step", metrics, step, (thinned(row, share, config.seed) for row in rows))
        self._watch_verifiers(step, sampled)
        return sampled.drawn

    def before_evaluating(self) -> None:
        """Bring the engine and the verifiers to the latest step, and have them to ourselves."""
        if self.ahead:
            started = time.perf_counter()
            self.ahead.catch_up()
            self._waited += time.perf_counter() - started
        self.sampling.verifiers.step = self._steps_done

    def resumed(self, step: int | None) -> None:
        """Bring the engine and the verifiers to the checkpoint of the step, or with None to the start."""
        sampling, config = self.sampling, self.config
        self._steps_done = step or 0
        sampling.check_engine(self.attempt, step or 0)
        self.attempt.facts.update(
            {"corrected": bool(sampling.engine.importance_cap), "loss": asdict(config.algorithm.loss)}
        )
        if self.ahead:
            self.attempt.facts["ahead"] = config.sampling.ahead
        # What a user's function has paid so far decides which of its scores are correct.
        events = current_events(self.recorder.run, "step", "eval", "set") if step is not None else []
        for event in events if config.groups.skip_mastered else ():
            if event.kind == "step" and (event.step or 0) <= (step or 0):
                self._mastery.apply(event.data)
        latest = {(e.kind, e.data.get("set")): e for e in events if (e.step or 0) <= (step or 0)}
        for (kind, _), event in latest.items():
            self._logged_names += event.data.get("logged", ())
            for index, feeder in sampling.mix.feeders.items():
                measure = recorded_measures(event.data).get(feeder.assignment.label)
                if measure and (kind == "set") == (index >= len(config.tasks)):
                    feeder.grader.remember(measure)

    def _logged(self, means: dict[str, float]) -> dict[str, float | None]:
        """With every name so far, so that the latest step tells which charts the run has."""
        known = self._logged_names
        new = [name for name in means if name not in known]
        if len(known) <= _MOST_LOGGED_NAMES < len(known) + len(new):
            self.recorder.notice(f"log_metric keeps {_MOST_LOGGED_NAMES} names, and leaves out any others.")
        known += new[: _MOST_LOGGED_NAMES + 1 - len(known)]  # one too many marks that this has been said
        return {name: means.get(name) for name in known[:_MOST_LOGGED_NAMES]}

    def _watch_verifiers(self, step: int, sampled: Sampled) -> None:
        groups = sampled.groups
        scores = [rollout.score for group in groups for rollout in group.rollouts]
        beyond = " beyond the teacher's log-probs" * self.config.has_teacher
        self._unscored_steps = self._unscored_steps + 1 if all(s.value is None for s in scores) else 0
        if not self._unscored_steps or self.config.has_teacher:
            self._last_taught = step, sampled.drawn
        if self._unscored_steps == _MOST_UNSCORED_STEPS:
            episode = groups[0].rollouts[0].completion.episode
            broken = "that" if episode and episode.failure else "the verifier"
            raise CannotGoOn(
                f"No rollout has got a score for {_MOST_UNSCORED_STEPS} steps, so nothing is being learned"
                f"{beyond}. {scores[0].explanation} Repair {broken}, then resume the run.",
                *self._last_taught,
            )
        for group in groups:
            forfeit = next(
                filter(None, (e.forfeit for r in group.rollouts if (e := r.completion.episode))), ""
            )
            if forfeit and group.prompt.task not in self._tasks_that_forfeited:
                self._tasks_that_forfeited.add(group.prompt.task)
                self.recorder.notice(
                    f"{self.config.task_labels[group.prompt.task]}: in step {step} the agent failed after a "
                    f"limit, so that episode gets the lowest reward. {forfeit} If the limit is not "
                    "the cause, repair the agent."
                )
            failed = next((rollout for rollout in group.rollouts if rollout.score.value is None), None)
            if failed and group.prompt.task not in self._tasks_that_failed:
                self._tasks_that_failed.add(group.prompt.task)
                self.recorder.notice(
                    f"{self.config.task_labels[group.prompt.task]}: a rollout of step {step} got no score, "
                    f"so it teaches nothing{beyond} and is counted as unscored. "
                    f"{failed.score.explanation}"
                )


def update_policy(
    config: RunConfig, trainer: Trainer, groups: Sequence[Group], step: int, importance_cap: float = 0.0
) -> Update:
    """Train on the step's groups: one optimizer step for each batch, in each epoch."""
    settings, temperature, nucleus = (
        config.algorithm.loss,
        config.sampling.temperature,
        config.sampling.nucleus,
    )
    update = Update(learning_rate(config.optimizer, step, config.steps), importance_cap)
    batches = _batches(config, groups)

    # The first update's own forward pass gives its old log-probs; later ones need them from now. With nothing
    # to learn there is no optimizer step, and one group still measures the gap to the sampler.
    first_group = [(0, i) for i, each in enumerate(groups[0].rollouts) if each.completion.written]
    for batch in batches[1:] if batches else filter(None, [_batch(config, groups, first_group)]):
        update.note(
            batch, trainer.evaluate(list(batch.values()), Logprobs(temperature, nucleus=nucleus)).outputs
        )
    for batch in batches if settings.kl_weight else ():
        references = trainer.logprobs(list(batch.values()), temperature, reference=True, nucleus=nucleus)
        for key, logprobs in zip(batch, references, strict=True):
            batch[key] = replace(batch[key], reference_logprobs=logprobs)

    objective = PolicyObjective(temperature, settings, importance_cap, nucleus=nucleus)
    for batch in batches * config.algorithm.epochs:
        examples = [replace(each, old_logprobs=update.logprobs.get(key, ())) for key, each in batch.items()]
        report, norm = trainer.update(examples, objective, update.learning_rate)
        update.note(batch, report.outputs)
        update.losses.append(report.sums["loss"])
        update.grad_norms.append(norm)
        update.tokens += sum(len(each.trained) for each in examples)
        update.clipped_tokens += int(report.sums["clipped"])
        if settings.kl_weight:
            update.kl_sum = (update.kl_sum or 0.0) + report.sums["kl"]
    return update


def _batches(config: RunConfig, groups: Sequence[Group]) -> list[Batch]:
    """The rollouts that need a backward pass, for each of the step's updates."""
    kept = [
        [(g, i) for i, r in enumerate(group.rollouts) if r.completion.written and not r.left_out]
        for g, group in enumerate(groups)
    ]
    kept = [keys for keys in kept if keys]
    count = min(config.algorithm.updates_per_batch, len(kept))
    batches = [_batch(config, groups, [key for keys in kept[i::count] for key in keys]) for i in range(count)]
    if not (config.algorithm.loss.kl_weight or config.algorithm.loss.entropy_bonus):
        # No advantage, no gradient. Such rollouts have already counted in the weights.
        batches = [{key: each for key, each in batch.items() if each.advantage} for batch in batches]
    return [batch for batch in batches if batch]


def _batch(config: RunConfig, groups: Sequence[Group], keys: list[tuple[int, int]]) -> Batch:
    """An episode counts as one rollout, however many turns and branches it has."""
    lengths = [len(groups[g].rollouts[i].completion.written) for g, i in keys]
    normalize, limit = config.algorithm.loss.normalize, config.sampling.max_tokens
    batch = {}
    for (g, i), weight in zip(keys, token_weights(lengths, normalize, limit) if keys else (), strict=True):
        rollout = groups[g].rollouts[i]
        for b, branch in enumerate(rollout.completion.branches(groups[g].prompt.token_ids)):
            batch[g, i, b] = PolicyExample(
                branch.prompt_ids + branch.token_ids,
                (False,) * len(branch.prompt_ids) + branch.mask,
                is_branch=b > 0,
                advantage=rollout.advantage,
                weight=weight,
                sampler_logprobs=branch.trained_logprobs,
                token_advantages=rollout.token_advantages,
            )
    return batch
