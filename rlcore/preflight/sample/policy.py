"""The trial of a model that writes completions: a step's worth of real groups, and their rates."""

import time
from collections.abc import Container, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import torch

from rlcore.algo.advantages import compute_advantages
from rlcore.config import RunConfig
from rlcore.distributed.world import World
from rlcore.kinds.grpo.run import update_policy
from rlcore.kinds.sampling import Sampling, open_sampling
from rlcore.kinds.stages import has_start
from rlcore.models.qlora import settled
from rlcore.preflight.findings import Finding, worst_first
from rlcore.preflight.footprint import peak_bytes, saved_bytes
from rlcore.preflight.rates import check_signal
from rlcore.preflight.sample.cost import check_disk, peak_memory, times_evaluated
from rlcore.preflight.sample.opening import open_graded, unheard
from rlcore.preflight.shape import read_shape
from rlcore.preflight.stored_state import check_stored_state
from rlcore.rollouts.episode_records import episode_fields, episode_metrics, is_valid
from rlcore.rollouts.records import Update, answer_row, rollout_rows, task_metrics
from rlcore.rundir.events import json_line
from rlcore.rundir.records import Played
from rlcore.tasks.demonstrations import has_solution
from rlcore.types import Group, Progress
from rlcore.verifiers.grader import task_measures

_GROUPS, _GROUPS_PER_TASK = 8, 3
_BEFORE_START = Finding(
    "info",
    "before_start",
    "These samples are from the model as it is before its supervised start, so they do not show what GRPO "
    "will have to work with. The estimate is for GRPO alone.",
    "Nothing to fix.",
)
_OF_ANY_MODEL = (
    "episode_fails",
    "agent_forfeits",
    "agent_cuts_turns",
    "verifier_fails",
    "disk_too_small",
)  # what a supervised start would not mend
_SHOWN = (
    "prefill",
    "text",
    "status",
    "length",
    "finish_reason",
    "extracted",
    "correct",
    "formatted",
    "explanation",
    "reward",
    "score",
    "scores",
)


def sample_policy(config: RunConfig, progress: Progress) -> dict[str, Any]:
    """The sample of a run whose model writes completions."""
    settings = config.sampling
    with (
        open_graded(config, "problems", progress) as (assignments, verifiers),
        open_sampling(config, assignments, verifiers, World(), unheard, progress) as sampling,
    ):
        if not config.steps:
            return _sample_evaluation(config, sampling, progress)
        each = max(_GROUPS_PER_TASK, _GROUPS // len(sampling.mix.streams))
        prompts = [prompt for stream in sampling.mix.streams for prompt in islice(stream, each)]
        started = time.perf_counter()
        scored = sampling.collector.collect(
            prompts,
            settings.group_size,
            settings.temperature,
            settings.max_tokens,
            f"sample {config.seed}",
            lambda phase, done: progress(phase.capitalize(), done, len(prompts), "groups"),
            settings.nucleus,
        )
        sampling_seconds = (time.perf_counter() - started) / len(prompts)
        groups = [compute_advantages(group, config) for group in scored]
        lenient = [
            sum(
                not rollout.score.correct
                and sampling.collector.graders[group.prompt.task].leniently_right(
                    group.prompt.problem, group.prompt.prefill + rollout.completion.text
                )
                for rollout in group.rollouts
            )
            for group in groups
        ]
        progress("Timing an update")
        updating_seconds = _time_update(config, sampling, groups)
    rows = list(rollout_rows(1, config.task_labels, groups, Update(0.0)))
    outcomes = task_metrics(config.task_labels, groups, task_measures(config, sampling.collector.graders))
    tasks: dict[str, dict[str, Any]] = {
        label: {"led_by": "accuracy", **own, "right_off_format": 0} for label, own in outcomes.items()
    }
    for group, count in zip(groups, lenient, strict=True):
        own, problem = tasks[config.task_labels[group.prompt.task]], group.prompt.problem
        own["right_off_format"] += count
        assignment = sampling.mix.feeders[group.prompt.task].assignment
        own["has_solutions"] = own.get("has_solutions") or has_solution(assignment, problem)
    for label, metrics in tasks.items():
        own_groups = (group for group in groups if config.task_labels[group.prompt.task] == label)
        if episodes := [r.completion.episode for g in own_groups for r in g.rollouts if r.completion.episode]:
            calls = [call for episode in episodes for call in episode.calls]
            metrics["episodes"] = episode_metrics(episodes)
            metrics["forfeit"] = next(filter(None, (episode.forfeit for episode in episodes)), "")
            metrics["valid_call_rate"] = sum(map(is_valid, calls)) / len(calls) if calls else None
            metrics["has_tools"] = bool(
                calls or sampling.mix.feeders[config.task_labels.index(label)].assignment.tools
            )
        counts = {"pass_rate": "correct", "format_rate": "formatted", "truncation_rate": "truncated"}
        metrics |= {rate: metrics[count] / metrics["rollouts"] for rate, count in counts.items()}
        metrics["signal_rate"] = 1 - metrics["tied_groups"] / metrics["groups"]
    by_score = {label for label, metrics in tasks.items() if metrics["led_by"] == "score"}
    row_bytes = sum(len(json_line(row)) for row in rows) / len(rows)
    estimate = _estimate(config, sampling, groups, sampling_seconds, updating_seconds, row_bytes)
    findings = [*check_signal(config, tasks, rows), *check_disk(estimate["disk_bytes"])]
    if has_start(config):
        # Better arguments may yet mend a tool that raises the same for all of these.
        raising = [each for each in findings if (each.code, each.severity) == ("tool_always_fails", "error")]
        findings = [_BEFORE_START, *(each for each in findings if each.code in _OF_ANY_MODEL)]
        findings += (replace(each, severity="warning") for each in raising)
    for assignment in assignments:
        states = (row.get("environment", {}) for row in rows if row["task"] == assignment.label)
        findings += check_stored_state(assignment, states)
    return {
        "findings": [asdict(finding) for finding in worst_first(findings)],
        "supervised_start": any(each.code in ("too_hard", "few_valid_calls") for each in findings)
        and all(metrics["has_solutions"] for metrics in tasks.values()),
        "tasks": tasks,
        "estimate": estimate,
        "groups": [
            _shown([row for row in rows if row["group"] == index], by_score) for index in range(len(groups))
        ],
    }


def _sample_evaluation(config: RunConfig, sampling: Sampling, progress: Progress) -> dict[str, Any]:
    """A few problems of each evaluation, asked as it would ask them."""
    groups, seconds, size = [], 0.0, 0.0
    for each in sampling.mix.evaluations:
        progress(f"Sampling {each.label}".strip())
        prompts, started = (
            each.prompts[:: max(1, len(each.prompts) // _GROUPS)][:_GROUPS],
            time.perf_counter(),
        )
        scored = sampling.collector.collect(
            prompts,
            each.samples,
            each.temperature,
            each.max_tokens,
            "sample",
            lambda *_: None,
            each.nucleus,
            evaluating=True,
        )
        scale = len(each.prompts) / len(prompts)
        seconds += scale * (time.perf_counter() - started)
        for group in scored:
            label = sampling.mix.feeders[group.prompt.task].assignment.label
            by_score = sampling.collector.graders[group.prompt.task].measure.by_score
            rows = [answer_row(0, label, group.prompt, rollout) for rollout in group.rollouts]
            size += scale * sum(len(json_line(row)) + 6 * row["length"] for row in rows)  # with the token ids
            shown = [
                {
                    **row,
                    "prompt": group.prompt.text,
                    "reward": row["score"],
                    **episode_fields(r.completion.episode),
                }
                for row, r in zip(rows, group.rollouts, strict=True)
            ]
            groups.append(_shown(shown, [label] if by_score else []))
    estimate = {
        "step_seconds": 0,
        "run_seconds": seconds,
        **peak_memory(sampling.trainer.model.network.device),
        "disk_bytes": round(size),
    }
    return {"findings": [], "tasks": {}, "estimate": estimate, "groups": groups}


def _shown(rows: Sequence[Mapping[str, Any]], by_score: Container[str]) -> dict[str, Any]:
    """Of one group."""
    problem = {key: rows[0][key] for key in ("task", "question", "reference", "prompt")}
    problem["led_by"] = "score" if problem["task"] in by_score else "accuracy"
    shown = [
        *_SHOWN,
        *(key for key in Played.__annotations__ if key in rows[0] and key not in ("branches", "tools")),
    ]
    return problem | {"rollouts": [{key: row[key] for key in shown} for row in rows]}


def _time_update(config: RunConfig, sampling: Sampling, groups: Sequence[Group]) -> float:
    """Seconds for one group. Made-up advantages put every rollout through the backward pass."""
    busy = [
        replace(group, rollouts=tuple(replace(r, advantage=1.0, left_out=None) for r in group.rollouts))
        for group in groups[:: max(1, len(groups) // 3)][:3]
    ]
    started = time.perf_counter()
    update_policy(config, sampling.trainer, busy, 1, sampling.engine.importance_cap)
    return (time.perf_counter() - started) / len(busy)


def _estimate(
    config: RunConfig,
    sampling: Sampling,
    groups: Sequence[Group],
    sampling_seconds: float,
    updating_seconds: float,
    row_bytes: float,
) -> dict[str, Any]:
    """The time, memory and disk of the whole run, given the seconds for one group."""
    size, mix = config.sampling.group_size, sampling.mix
    teaching = sum(group.teaches for group in groups) / len(groups)
    refills = min(1 + config.groups.refill_tries, 1 / max(teaching, 1e-9))
    # Tied groups skip the backward pass. Fewer are likely to tie once the model has learned a little.
    step = config.sampling.prompts_per_step * (
        sampling_seconds * refills + updating_seconds * min(1, max(0.5, teaching) * refills)
    )
    answers = sum(
        len(each.prompts) * each.samples * times_evaluated(config, each) for each in mix.evaluations
    )
    rollouts = config.steps * config.sampling.prompts_per_step * size * refills
    parameters = sum(value.numel() for value in sampling.trainer.model.weights.trained.values())
    return {
        "step_seconds": step,
        "run_seconds": config.steps * step + answers * sampling_seconds / size,
        **peak_memory(sampling.trainer.model.network.device, _gpu_peak(config, sampling, groups)),
        # A trained rollout's row also has the trainer's log-probs and entropies, which these lack.
        "disk_bytes": round(saved_bytes(config, parameters) + (rollouts + answers) * row_bytes * 1.5),
    }


def _gpu_peak(config: RunConfig, sampling: Sampling, groups: Sequence[Group]) -> int:
    """What a whole step would take of a GPU. The sample's few groups show too little of that."""
    model = sampling.trainer.model
    if model.network.device.type != "cuda":
        return 0
    prompt_tokens = sum(len(group.prompt.token_ids) for group in groups) // len(groups)
    memory = torch.cuda.mem_get_info(model.network.device)[1]
    teacher = sampling.collector.teacher
    held = sum(value.nbytes for value in teacher.network.model.parameters()) if teacher else 0
    config = settled(config, model.folder)
    return held + int(peak_bytes(config, read_shape(model.weights.base), memory - held, prompt_tokens))
