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
from dataclasses import asdict, replace
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from huggingface_hub.utils import httpx

from rlcore.config import RunConfig, validate
from rlcore.datasets import NotTaskData
from rlcore.datasets.source import HUB_ID
from rlcore.errors import ConfigError, UserError
from rlcore.kinds import kind_of
from rlcore.kinds.stages import has_start, key_in_whole, start_of
from rlcore.models.hub import HubUnavailable, find_base, find_model
from rlcore.models.qlora import settled
from rlcore.monitoring.trackers.listener import missing_trackers
from rlcore.plugins.objects import is_missing, missing
from rlcore.preflight import demonstrations, mixing, pairs, problems
from rlcore.preflight.findings import Finding, Report, from_error, worst_first
from rlcore.preflight.hardware import check_hardware, placement_of
from rlcore.preflight.machine import Machine, this_machine
from rlcore.preflight.marks import check_marks
from rlcore.preflight.memory import check_memory
from rlcore.preflight.quantisation import check_quantisation
from rlcore.preflight.reward_models import check_reward_models, reward_model_bytes
from rlcore.preflight.rows import check_reading
from rlcore.preflight.settings import check_idle, check_lora
from rlcore.preflight.teacher import check_teacher
from rlcore.tasks.assignment import Assignment, CannotPlay, may_go_without, open_assignment
from rlcore.verifiers.registry import Verifiers

if TYPE_CHECKING:
    from rlcore.models.reward.reading import Reader

SAMPLE = 300  # problems of each dataset
_GENERATED_SAMPLE = 20  # a generator's problems are all alike
# The checks that depend on what a kind of run `reads`. Each of these modules has `check_sources`,
# `open_tokenizer`, and `check_tokens`, which is given that tokenizer.
ROW_CHECKS = {"problems": problems, "pairs": pairs, "demonstrations": demonstrations}


def check(config: RunConfig) -> list[Finding]:
    """What is wrong with the run, on this machine, worst first. No weights are loaded."""
    return inspect(config).findings


def inspect(config: RunConfig, machine: Machine | None = None) -> Report:
    """Every finding, and each task's first prompt. `machine` is a worker's, or by default this one."""
    report = _inspect(config, machine)
    if has_start(config) and not any(finding.fatal for finding in report.findings):
        report.findings = worst_first([*report.findings, *_check_start(config, machine, report.findings)])
    return report


def _check_start(config: RunConfig, machine: Machine | None, known: list[Finding]) -> Iterator[Finding]:
    """What is wrong with the supervised start alone."""
    try:
        findings = _inspect(start_of(config), machine).findings
    except ConfigError as invalid:
        yield from (from_error(error, "invalid_config") for error in invalid.errors)
        return
    said = {(each.code, each.key) for each in known}
    for each in findings:
        key = key_in_whole(config, each.key)
        # Its own evaluation is a check on the way. The run's is the one that has to be large enough.
        if each.severity != "info" and (each.code, key) not in said and each.key != "eval.problems":
            yield replace(each, message=f"In the supervised start: {each.message}", key=key)


def _inspect(config: RunConfig, machine: Machine | None) -> Report:
    report, checks = Report(list(check_idle(config))), ROW_CHECKS[kind_of(config).reads]
    if absent := [missing(name, key) for key, name in config.python_objects.items() if is_missing(name)]:
        return Report([from_error(error, "verifier_unavailable") for error in absent])
    with Verifiers(config) as verifiers, ThreadPoolExecutor(1) as background:
        model = background.submit(_open_model, config, checks)  # while the grading processes work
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
        report.findings += mixing.check_mix(tasks) if config.steps else []
        report.findings += [finding for each in assignments for finding in check_reading(each)]
        report.findings += checks.check_sources(config, sampled, verifiers)
        report.findings += check_marks(config)
        reader, folder, base, about_model = model.result()
        report.findings += [*about_model, *check_lora(config, folder if reader else None)]
        report.findings += check_quantisation(config, folder, machine)
        judges: dict[Path, Reader] = {}
        for each, rows in sampled:
            report.findings += check_reward_models(config, each, rows, verifiers, judges)
        taken = reward_model_bytes(config, judges, placement_of(config, machine).on_gpu)
        if (
            reader
            and config.has_teacher
            and (config.steps or any(a.is_graded_by_teacher for a in assignments))
        ):
            about_teacher, size = check_teacher(config, reader, placement_of(config, machine))
            report.findings += about_teacher
            taken += size
        report.findings += check_memory(settled(config, folder), base, machine, taken)
        try:
            report.findings += mixing.check_overlap(config, tasks, assignments[len(tasks) :])
            if reader and not any(finding.fatal for finding in report.findings):
                checks.check_tokens(config, sampled, reader, verifiers, report)
        except UserError as error:
            if not any(finding.severity == "error" for finding in report.findings):  # or this is its result
                report.findings.append(from_error(error, "nothing_to_run"))
    report.findings = worst_first(report.findings)
    return report


def _open_sources(config: RunConfig, machine: Machine, findings: list[Finding]) -> Iterator[Assignment]:
    opened: list[Assignment] = []
    is_hub_silent = False  # then each further dataset would only add its own wait to a fatal finding
    for index, source in enumerate(config.sources.values()):
        if is_hub_silent and HUB_ID.fullmatch(source.source):
            continue
        try:
            assignment = open_assignment(config, kind_of(config).reads, index, opened)
        except UserError as error:
            is_hub_silent |= isinstance((error.__cause__ or error).__context__, httpx.TimeoutException)
            is_other_data = isinstance(error.__cause__, NotTaskData)
            code = "not_task_data" if is_other_data else "unreadable_source"
            findings.append(from_error(error, "cannot_play" if isinstance(error, CannotPlay) else code))
            continue
        if lack := assignment.lack(machine.lacks, opened):
            key = assignment.lacking_key(machine.lacks)
            if may_go_without(config, assignment, opened):
                left_out = UserError(f"The optional task {assignment.label} will be left out. {lack}", key)
                findings.append(from_error(left_out, "task_left_out", "warning"))
                continue
            findings.append(from_error(UserError(lack, key), "verifier_unavailable"))
        opened.append(assignment)
        yield assignment


def _open_model(config: RunConfig, checks: ModuleType) -> tuple[Any, Path, Path, list[Finding]]:
    """What tokenizes the rows, the model's folder, its base's if it is an adapter, and any fault."""
    folder = base = Path(config.model.name)
    with ThreadPoolExecutor(1) as network:
        found = network.submit(find_model, config.model.name, config.model.revision, weights=False)
        import_module("rlcore.models.metadata")  # transformers takes seconds, and so may the hub

    try:
        folder = base = found.result()
        return checks.open_tokenizer(config, folder), folder, find_base(folder, weights=False), []
    except HubUnavailable as error:
        unchecked = UserError(f"The model could not be checked. {error.message}", error.key)
        return None, folder, base, [from_error(unchecked, "model_unchecked", "warning")]
    except UserError as error:
        return None, folder, base, [from_error(error, "unusable_model")]


def hurry() -> None:
    """For a process that only checks, and spends most of its time importing transformers."""
    sys.modules["torch"] = None  # type: ignore[assignment]
    os.environ["TRANSFORMERS_VERBOSITY"] = "error"  # or it would say that torch is missing
    gc.set_threshold(1_000_000)


def answer(request: bytes) -> str:
    """The report on the dashboard's request of a `config` and a worker's `machine`. Both are JSON."""
    asked = json.loads(request)
    worker = asked["machine"] and Machine(**asked["machine"])
    return json.dumps(asdict(inspect(validate(asked["config"]), worker)))


if __name__ == "__main__":
    hurry()
    replies, sys.stdout = sys.stdout, sys.stderr
    replies.write(answer(sys.stdin.buffer.read()))
