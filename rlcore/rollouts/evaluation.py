"""Evaluates a run's model: on the held-out problems, and on each evaluation set in its own way."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.models.ancestry import problems_trained_on
from rlcore.rollouts.collector import WAITING, Collector
from rlcore.rollouts.episode_records import episode_fields
from rlcore.rollouts.records import answer_row
from rlcore.rundir import evaluations_at, read_rows
from rlcore.rundir.recorder import Recorder
from rlcore.rundir.records import AnswerRow, EvalRow, Evaluation, Particulars
from rlcore.stats import measures
from rlcore.stats.scores import summarize, summarize_tasks
from rlcore.stats.verdict import compare, why_no_verdict
from rlcore.tasks.mix import EvalSet, Mix


@dataclass(frozen=True)
class Evaluator(ABC):
    """Evaluates when that is due, and records the summary and the verdict. A kind of run gives the rows."""

    config: RunConfig
    mix: Mix
    recorder: Recorder

    def catch_up(self, step: int) -> None:
        """Do the evaluations of the step that an earlier attempt has not."""
        self.evaluate_if_due(step, evaluations_at(self.recorder.run, step))

    def due(self, step: int) -> list[EvalSet]:
        return [
            each
            for each in self.mix.evaluations
            if step in (0, self.config.steps) or (each.every and step % each.every == 0)
        ]

    def evaluate_if_due(self, step: int, done: Container[str] = ()) -> None:
        for each in self.due(step):
            if each.label not in done:
                self._evaluate(step, each)

    def _evaluate(self, step: int, chosen: EvalSet) -> None:
        started = time.perf_counter()
        rows = self._answer(step, chosen)
        samples, measured = 1 + max(row["sample"] for row in rows), self._measures(chosen)
        verdict, no_verdict = self._verdict(step, chosen, rows, measured)
        summary: Evaluation = {
            **summarize(rows, samples, measured),
            **self._particulars(chosen, rows),
            "verdict": verdict,
            "measures": measures.to_record(measured),
            "seconds": time.perf_counter() - started,
        }
        if no_verdict:
            summary["no_verdict"] = no_verdict
        tasks = summarize_tasks(rows, samples, measured)
        if chosen.label:
            self.recorder.record("set", {"set": chosen.label, **summary}, step, rows)
        else:
            self.recorder.record("eval", {"tasks": tasks, **summary}, step, rows)
        for task, own in tasks.items():
            if own["withheld"] and not step:
                what = chosen.label or "the held-out problems" + f" of {task}" * (len(tasks) > 1)
                self.recorder.notice(f"There is no score and no verdict on {what}. {own['withheld']}")

    def _verdict(
        self, step: int, chosen: EvalSet, rows: Sequence[EvalRow], measured: measures.Measures
    ) -> tuple[dict[str, Any] | None, str | None]:
        """The verdict against step 0, or why there is none."""
        # The baseline is read back, since it may have been an earlier attempt that measured it.
        if not (step and (first := evaluations_at(self.recorder.run, 0).get(chosen.label))):
            return None, None
        try:
            baseline = read_rows(self.recorder.run, first)
        except UserError as error:  # which must not cost the model
            return None, str(error)
        verdict = compare(baseline, rows, measured)
        return verdict, None if verdict else why_no_verdict(baseline, rows, measured)

    def _measures(self, chosen: EvalSet) -> measures.Measures:
        return {}

    def _activity(self, doing: str, step: int, chosen: EvalSet) -> str:
        when = f"after step {step}" if step else "before training" * bool(self.config.steps)
        return " ".join(filter(None, [doing, chosen.label, when]))

    @abstractmethod
    def _answer(self, step: int, chosen: EvalSet) -> Sequence[EvalRow]: ...

    @abstractmethod
    def _particulars(self, chosen: EvalSet, rows: Sequence[Any]) -> Particulars:
        """What its kind of evaluation adds to the summary."""


@dataclass(frozen=True)
class PolicyEvaluator(Evaluator):
    collector: Collector
    catch_up_engine: Callable[[], None] = lambda: None  # waits for one that samples ahead

    def _evaluate(self, step: int, chosen: EvalSet) -> None:
        self.catch_up_engine()
        super()._evaluate(step, chosen)

    def _particulars(self, chosen: EvalSet, rows: Sequence[Any]) -> Particulars:
        templates = (self.mix.feeders[p.task].assignment.template(p.problem) for p in chosen.prompts)
        return {
            "temperature": chosen.temperature,
            "top_p": chosen.nucleus.top_p,
            "top_k": chosen.nucleus.top_k,
            "max_tokens": chosen.max_tokens,
            "trained_on": sum(prompt.problem.id in self._trained_on for prompt in chosen.prompts),
            "any_format": all(template.asks == "reply" for template in templates),
        }

    def _measures(self, chosen: EvalSet) -> measures.Measures:
        feeders = (self.mix.feeders[task] for task in dict.fromkeys(p.task for p in chosen.prompts))
        return {feeder.assignment.label: feeder.grader.measure for feeder in feeders}

    @cached_property
    def _trained_on(self) -> set[str]:
        return problems_trained_on(self.config.model.name)

    def _answer(self, step: int, chosen: EvalSet) -> Sequence[EvalRow]:
        def progress(phase: str, done: int) -> None:
            activity = self._activity("Grading" if phase == "grading" else "Evaluating", step, chosen)
            activity += f": {phase}" * (phase == WAITING)
            self.recorder.progress(activity, done, len(chosen.prompts), "problems")

        # The same random numbers at every step, so that less of a difference between two is chance.
        seed = f"{self.config.eval.seed} {chosen.label}"
        groups = self.collector.collect(
            chosen.prompts,
            chosen.samples,
            chosen.temperature,
            chosen.max_tokens,
            seed,
            progress,
            chosen.nucleus,
            evaluating=True,
        )
        labels = {index: feeder.assignment.label for index, feeder in self.mix.feeders.items()}
        self.recorder.store_problems((labels[p.task], p.problem.id, p.problem) for p in chosen.prompts)
        rows: list[AnswerRow] = []
        for group in groups:
            prompt, feeder = group.prompt, self.mix.feeders[group.prompt.task]
            for sample, rollout in enumerate(group.rollouts):
                text, episode = prompt.prefill + rollout.completion.text, rollout.completion.episode
                lenient = rollout.score.correct or feeder.grader.leniently_right(prompt.problem, text)
                rows.append(
                    {
                        **answer_row(step, feeder.assignment.label, prompt, rollout),
                        "set": chosen.label or None,
                        "sample": sample,
                        "lenient_correct": lenient,
                        "token_ids": rollout.completion.all_token_ids,
                        "prompt": None if sample else episode.prompt if episode else prompt.text,
                        **episode_fields(episode),
                    }
                )
        return rows
