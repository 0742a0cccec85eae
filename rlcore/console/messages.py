"""What is printed before and after a run: its findings, its verdict, and what a stop has kept."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

from rlcore.errors import UserError
from rlcore.rundir import RunDir, current_events
from rlcore.rundir.checkpoints import kept_checkpoints, last_checkpoint
from rlcore.rundir.finals import latest_final
from rlcore.stats.verdict import conclusion_of, describe, describe_parts, leading
from rlcore.system.disk import size_of
from rlcore.units import counted

if TYPE_CHECKING:
    from rlcore.preflight.findings import Finding


def finding_lines(findings: Iterable["Finding"]) -> Iterator[str]:
    for finding in findings:
        if finding.severity != "info":
            yield f"{finding.severity.capitalize()}: {finding}"
        elif finding.code in ("verdict_measure", "file_reading"):
            yield f"Note: {finding.message}"


def result_lines(run: RunDir) -> Iterator[str]:
    try:
        if verdict := run.verdict():
            yield from verdict_lines(verdict, "Verdict")
        elif reason := run.why_no_verdict():
            yield f"No verdict. {reason}"
    except UserError as damage:
        yield f"No verdict. {damage}"
    if checkpoint := last_checkpoint(run.path, steps := run.config.steps):
        yield (
            f"A larger `steps` extends the run from its last checkpoint, which takes "
            f"{decimal(size_of(checkpoint))}. To free that: rm -r {shlex.quote(str(checkpoint.absolute()))}"
        )
    yield f"The trained model is in {run.model_path}." if steps else f"The answers are in {run.path}."


def verdict_lines(verdict: dict[str, Any], title: str) -> Iterator[str]:
    yield f"{title}: {conclusion_of(verdict)}. {describe(verdict)}; p = {leading(verdict)['p_value']:.2g}."
    if parts := describe_parts(verdict):
        yield f"Its parts: {parts}."
    is_rewarded = verdict.get("led_by") == "score" and not verdict["score"].get("is_loss")
    if is_rewarded and verdict["conclusion"] == "better":
        yield "That is the reward's opinion. Read some answers: a policy can learn its blind spots."
    if unscored := verdict["unscored"]:
        yield f"It leaves out {counted(unscored, 'problem')} that got no score."
    if summary := verdict.get("summary"):
        yield summary
    for task, own in verdict["tasks"].items() if len(verdict["tasks"]) > 1 else ():
        yield f"  {task}: {conclusion_of(own)}. {describe(own)}"
    for task, reason in verdict["withheld"].items():
        yield f"  {task}: no verdict. {reason}"


def what_is_kept(out: Path) -> str:
    if not (done := max((event.step or 0 for event in current_events(out, "step")), default=0)):
        return ""
    saved = max((event.step or 0 for event in kept_checkpoints(out)), default=0)
    if final := latest_final(RunDir(out)):  # which it is being extended from
        saved = max(saved, final[0])
    words = f"Nothing is lost: step {done} is saved."
    if saved < done:
        lost = f"Step {done} was" if saved + 1 == done else f"Steps {saved + 1} to {done} were"
        words = f"{lost} not saved, and will be done again."
    if models := RunDir(out).snapshots():
        words += f" The model of step {max(models)} is in {models[max(models)]}."
    return words
