"""The checks that need no weights. They use the same code as training, on a seeded sample of each source.

As a program, this reads a config and a machine as JSON on standard input, and prints the report.
The dashboard runs it so, which keeps transformers and users' code out of the web process.
"""

import gc
import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING, Any

from huggingface_hub.utils import httpx

from rlcore.config import RunConfig, validate
from rlcore.datasets import NotTaskData
from rlcore.datasets.source import HUB_ID
from rlcore.errors import UserError
from rlcore.kinds import kind_of
from rlcore.models.hub import HubUnavailable, find_base, find_model
from rlcore.models.prompts import Prompter
from rlcore.monitoring.trackers.requirements import missing_trackers
from rlcore.preflight import lengths, mixing, pairs, wording
from rlcore.preflight.deciding import check_deciders
from rlcore.preflight.findings import Finding, from_error, worst_first
from rlcore.preflight.hardware import check_hardware, placement_of
from rlcore.preflight.idle import check_idle
from rlcore.preflight.lora import check_lora
from rlcore.preflight.machine import Machine, this_machine
from rlcore.preflight.memory import check_memory
from rlcore.preflight.reading import check_reading
from rlcore.preflight.references import check_references
from rlcore.preflight.reward_models import check_reward_models, reward_model_bytes
from rlcore.preflight.rows import check_rows
from rlcore.tasks.assignment import Assignment, may_go_without, open_assignment
from rlcore.tasks.mix import Mix, make_feeders
from rlcore.verifiers.grader import describe_deciders
from rlcore.verifiers.registry import Verifiers, unavailable

if TYPE_CHECKING:
    from rlcore.models.reward.encoding import Encoder
    from rlcore.models.reward.reading import Reader

SAMPLE = 300  # problems of each dataset
_GENERATED_SAMPLE = 20  # a generator's problems are all alike


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    # Each task's first, as the model will see it. `pairs.preview` has the shape of a preference pair's.
    prompts: list[dict[str, Any]] = field(default_factory=list)


def check(config: RunConfig) -> list[Finding]:
    """What is wrong with the run, on this machine, worst first. No weights are loaded."""
    return inspect(config).findings


def inspect(config: RunConfig, machine: Machine | None = None) -> Report:
    report = Report(list(check_idle(config)))
    with Verifiers(config) as verifiers, ThreadPoolExecutor(1) as background:
        model = background.submit(_open_model, config)  # while the grading processes work
        is_worker, machine = machine is not None, machine or this_machine()
        report.findings += check_hardware(config, machine, is_worker)
        report.findings += [
            from_error(each, "tracker_missing") for each in missing_trackers(config, machine.lacks)
        ]
        assignments = list(_open_sources(config, machine, report.findings))
        tasks = [each for each in assignments if each.index < len(config.tasks)]
        sampled = [
            (each, list(islice(each.task.shuffled("check"), SAMPLE if each.summary else _GENERATED_SAMPLE)))
            for each in assignments
        ]
        report.findings += mixing.check_sources(tasks) if config.trains else []
        report.findings += [finding for each in assignments for finding in check_reading(each)]
        if config.ranks_pairs:
            report.findings += pairs.check_margins(config, tasks)
            for each in assignments:
                report.findings += [
                    *mixing.check_skipped(each),
                    *check_rows(each),
                    *pairs.check_length_bias(each),
                ]
        else:
            report.findings += _check_grading(config, sampled, verifiers)
        reader, folder, base, about_model = model.result()
        report.findings += [*about_model, *check_lora(config, folder if reader else None)]
        judges: dict[Path, Reader] = {}
        for each, problems in sampled:
            report.findings += check_reward_models(config, each, problems, verifiers, judges)
        taken = reward_model_bytes(config, judges, placement_of(config, machine).on_gpu)
        report.findings += check_memory(config, base, machine, taken)
        try:
            report.findings += mixing.check_overlap(config, tasks, assignments[len(tasks) :])
            if reader and not any(finding.fatal for finding in report.findings):
                if isinstance(reader, Prompter):
                    _check_prompts(config, sampled, reader, verifiers, report)
                else:
                    _check_pairs(config, sampled, reader, report)
        except UserError as error:
            if not any(finding.severity == "error" for finding in report.findings):  # or this is its result
                report.findings.append(from_error(error, "nothing_to_run"))
    report.findings = worst_first(report.findings)
    return report


def _check_grading(config: RunConfig, sampled: wording.Sampled, verifiers: Verifiers) -> Iterator[Finding]:
    yield from wording.check_stops(config, sampled) if sampled else ()
    for assignment, problems in sampled:
        if not _is_asked(config, assignment.index):
            continue
        yield from mixing.check_skipped(assignment)
        yield from check_rows(assignment)
        yield from check_deciders(config, assignment)
        yield from wording.check_template(assignment, problems)
        try:
            if _can_grade_here(assignment):
                yield from check_references(assignment, problems, assignment.grader(verifiers))
        except UserError as error:
            yield from_error(UserError(error.message, f"{assignment.key}.verifier"), "verifier_unavailable")


def _open_sources(config: RunConfig, machine: Machine, findings: list[Finding]) -> Iterator[Assignment]:
    opened: list[Assignment] = []
    is_hub_silent = False  # then each further dataset would only add its own wait to a fatal finding
    for index, source in enumerate([*config.tasks, *config.eval.sets]):
        if is_hub_silent and HUB_ID.fullmatch(source.source):
            continue
        try:
            assignment = open_assignment(config, kind_of(config).reads, index, opened)
        except UserError as error:
            is_hub_silent |= isinstance((error.__cause__ or error).__context__, httpx.TimeoutException)
            is_other_data = isinstance(error.__cause__, NotTaskData)
            findings.append(from_error(error, "not_task_data" if is_other_data else "unreadable_source"))
            continue
        if lack := assignment.lack(machine.lacks, opened):
            key = f"{assignment.key}.verifier"
            if may_go_without(config, assignment, opened):
                left_out = UserError(f"The optional task {assignment.label} will be left out. {lack}", key)
                findings.append(from_error(left_out, "task_left_out", "warning"))
                continue
            findings.append(from_error(UserError(lack, key), "verifier_unavailable"))
        opened.append(assignment)
        yield assignment


def _is_asked(config: RunConfig, index: int) -> bool:
    """An evaluation that holds nothing out has its tasks only for their wording and worked examples."""
    return bool(config.trains or config.eval.problems or index >= len(config.tasks))


def _can_grade_here(assignment: Assignment) -> bool:
    """The machine that trains may have a sandbox or a judge that this one lacks."""
    return not any(map(unavailable, assignment.verifier_names))


def _open_model(config: RunConfig) -> tuple["Prompter | Encoder | None", Path, Path, list[Finding]]:
    """With the model's folder and, which differs for an adapter, that of the whole model."""
    folder = base = Path(config.model.name)
    with ThreadPoolExecutor(1) as network:
        found = network.submit(find_model, config.model.name, config.model.revision, weights=False)
        from rlcore.models.metadata import load_metadata
        from rlcore.models.reward.encoding import Encoder

    try:
        folder = base = found.result()
        if config.ranks_pairs:
            return Encoder(folder), folder, base, []
        base = find_base(folder, weights=False)
        return Prompter(config, *load_metadata(folder)), folder, base, []
    except HubUnavailable as error:
        unchecked = UserError(f"The model could not be checked. {error.message}", error.key)
        return None, folder, base, [from_error(unchecked, "model_unchecked", "warning")]
    except UserError as error:
        return None, folder, base, [from_error(error, "unusable_model")]


def _check_prompts(
    config: RunConfig, sampled: wording.Sampled, prompter: Prompter, verifiers: Verifiers, report: Report
) -> None:
    # What a run would note as it goes, the checks say in full.
    feeders = make_feeders(config, [each for each, _ in sampled], prompter, verifiers, lambda notice: None)
    for each, problems in sampled:
        report.findings += lengths.check_templated(feeders[each.index], problems, prompter)
    try:
        mix = Mix(config, feeders)
    finally:  # when the mix cannot be made, over-long prompts are the likeliest reason
        prompts = {a.index: lengths.prompts_of(feeders[a.index], problems) for a, problems in sampled}
        for index, feeder in feeders.items():
            if _is_asked(config, index):
                report.findings += lengths.check_lengths(config, feeder, prompts[index], prompter)
    report.findings += lengths.check_thinking(config, mix.first_prompts, prompter)
    report.findings += [*mixing.check_held_out(config, mix), *mixing.check_already_trained(config, mix)]
    for prompt in mix.first_prompts:
        assignment, counts = feeders[prompt.task].assignment, [len(p.token_ids) for p in prompts[prompt.task]]
        report.prompts.append(
            {
                "task": assignment.label,
                "text": prompt.text,
                "tokens": len(prompt.token_ids),
                "reference": prompt.problem.reference,
                "template": assignment.template_name,
                "verifiers": assignment.verifier_names,
                "measure": describe_deciders(assignment.verifiers),
                "median_tokens": median_low(counts or [0]),
                "most_tokens": max(counts, default=0),
                "chat": prompter.is_chat and not assignment.template(prompt.problem).reminder,
            }
        )


def _check_pairs(config: RunConfig, sampled: wording.Sampled, encoder: "Encoder", report: Report) -> None:
    from rlcore.tasks.pairs import PairFeeder

    feeders = {each.index: PairFeeder(config, each, encoder, lambda notice: None) for each, _ in sampled}
    encoded = {each.index: lengths.prompts_of(feeders[each.index], problems) for each, problems in sampled}
    for index, feeder in feeders.items():
        report.findings += pairs.check_pair_lengths(feeder, encoded[index], encoder.context)
    mix = Mix(config, feeders)
    report.findings += [*mixing.check_held_out(config, mix), *mixing.check_already_trained(config, mix)]
    report.prompts += [
        pairs.preview(feeders[first.task].assignment.label, first, encoded[first.task], encoder)
        for first in mix.first_prompts
    ]


def hurry() -> None:
    """For a process that only checks, and spends most of its time importing transformers."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    os.environ["TRANSFORMERS_VERBOSITY"] = "error"  # or it would say that torch is missing
    gc.set_threshold(1_000_000)


if __name__ == "__main__":
    hurry()
    replies, sys.stdout = sys.stdout, sys.stderr
    request = json.load(sys.stdin)
    worker = request["machine"] and Machine(**request["machine"])
    json.dump(asdict(inspect(validate(request["config"]), worker)), replies)
