"""`rollscope train`: a progress bar, and a line for each step and evaluation."""

import shlex
import signal
import sys
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from rlcore import Event, RunConfig, RunDir, UserError, check, load_config, train
from rlcore.kinds import kind_of
from rlcore.rundir import current_events, evaluations_at, has_results
from rlcore.rundir.checkpoints import kept_checkpoints, last_checkpoint
from rlcore.rundir.finals import latest_final
from rlcore.stats.length_baselines import describe_baselines
from rlcore.stats.verdict import conclusion_of, describe, describe_parts, leading
from rlcore.system.children import follow_parent
from rlcore.system.disk import size_of
from rlcore.system.secrets import redact_output
from rlcore.system.torchrun import follows
from rlcore.units import counted


def run_training(source: str, out: Path, overrides: list[str], force: bool) -> None:
    redact_output()  # under a worker, it goes into the run directory
    config = load_config(source, overrides)
    if follows():  # rank 0 checks, and speaks for all
        train(config, out)
        return
    run = run_config(config, out, force, resume="" if follow_parent() else "Run the same command to resume.")
    try:
        if verdict := run.verdict():
            print_verdict(verdict, "Verdict")
        elif reason := run.why_no_verdict():
            print(f"No verdict. {reason}")
    except UserError as damage:
        print(f"No verdict. {damage}")
    if checkpoint := last_checkpoint(out, config.steps):
        print(
            f"A larger `steps` extends the run from its last checkpoint, which takes "
            f"{decimal(size_of(checkpoint))}. To free that: rm -r {shlex.quote(str(checkpoint.absolute()))}"
        )
    print(f"The trained model is in {run.model_path}." if config.steps else f"The answers are in {out}.")


def run_config(config: RunConfig, out: Path, force: bool, resume: str) -> RunDir:
    """Checks a config and runs it, with a progress bar. `resume` is what to say after an interruption."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # a worker may have been started with Ctrl-C ignored
        signal.signal(stop, signal.default_int_handler)
    display = _Display(config)
    try:
        if not force and not has_results(out):  # a run that has begun is past its preflight
            _preflight(config)
        with display.bar:
            run = train(config, out, on_event=display.show)
    except KeyboardInterrupt:
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.SIG_IGN)
        print(" ".join(filter(None, ["Stopped.", _what_is_kept(out), resume])), file=sys.stderr)
        sys.exit(130)
    if not display.attempt:
        print(f"The run in {out} has already finished." + " To train on, raise `steps`." * bool(config.steps))
    for event in () if config.steps else evaluations_at(out, 0).values():
        if event.attempt != display.attempt:
            display.show(event)
    return run


def _what_is_kept(out: Path) -> str:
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


def print_verdict(verdict: dict[str, Any], title: str) -> None:
    print(f"{title}: {conclusion_of(verdict)}. {describe(verdict)}; p = {leading(verdict)['p_value']:.2g}.")
    if parts := describe_parts(verdict):
        print(f"Its parts: {parts}.")
    if verdict.get("led_by") == "score" and verdict["conclusion"] == "better":
        print("That is the reward's opinion. Read some answers: a policy can learn its blind spots.")
    if unscored := verdict["unscored"]:
        print(f"It leaves out {counted(unscored, 'problem')} that got no score.")
    if summary := verdict.get("summary"):
        print(summary)
    for task, own in verdict["tasks"].items() if len(verdict["tasks"]) > 1 else ():
        print(f"  {task}: {conclusion_of(own)}. {describe(own)}")
    for task, reason in verdict["withheld"].items():
        print(f"  {task}: no verdict. {reason}")


def _preflight(config: RunConfig) -> None:
    findings = check(config)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        way_out = "" if any(error.fatal for error in errors) else "\nTo start anyway, add --force."
        raise UserError("\n".join(map(str, errors)) + way_out)
    for finding in findings:
        if finding.severity == "warning":
            print(f"Warning: {finding}")
        elif finding.code in ("verdict_measure", "file_reading"):
            print(f"Note: {finding.message}")


class _Display:
    def __init__(self, config: RunConfig) -> None:
        steps, self._kind = config.steps, kind_of(config)
        self._steps, self._activity, self.attempt = steps, "", 0
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.bar = Progress(
            BarColumn(),
            *([MofNCompleteColumn()] if steps else []),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._task = self.bar.add_task("Starting", total=steps or None)

    def show(self, event: Event) -> None:
        data, say, figures = event.data, self._console.print, self._kind.evaluation_line
        when = f" at step {event.step}" if self._steps else ""
        lengths = _baselines(event)
        match event.kind:
            case "start":
                self.attempt = event.attempt
            case "progress":
                self._progress(data)
            case "notice":
                say(f"Note: {data['message']}")
            case "ready" if not self._steps:
                say(f"Loaded {data['parameters']:,} parameters on {_hardware(data)}.")
            case "ready":
                self.bar.update(self._task, completed=event.step or 0)
                say(
                    f"Training {data['trained_parameters']:,} parameters on {_hardware(data)}, "
                    f"in micro-batches of {data['micro_batch_tokens']:,} tokens."
                )
                if event.step:
                    say(f"Resuming after step {event.step}.")
                elif event.attempt > 1:
                    say("There is no checkpoint, so the run starts from step 1.")
            case "step" if training := self._kind.training:
                self.bar.update(self._task, completed=event.step)
                say(f"step {event.step:>{len(str(self._steps))}}/{self._steps}  {training.step_line(data)}")
            case "eval":
                say(f"{'eval' if when else 'held out'}{when}  {figures(data)}{lengths}")
                for task, own in data["tasks"].items() if len(data["tasks"]) > 1 else ():
                    say(f"  {task}: {figures(own)}")
            case "alert":
                subject = f" ({data['subject']})" if data["subject"] else ""
                say(f"Alert, {data['severity']}: {data['title']}{subject}. {data['seen']} {data['fix']}")
            case "set":
                say(f"{data['set']}{when}  {figures(data)}{lengths}")

    def _progress(self, data: dict[str, Any]) -> None:
        activity, amount = data["activity"], ""
        if data["total"]:
            size = decimal if data["unit"] == "bytes" else str
            amount = f" ({size(data['done'])} of {size(data['total'])})"
        self.bar.update(self._task, description=activity + amount)
        # A log has no bar, so it gets a line for each thing that happens outside the steps.
        if self.bar.disable and activity != self._activity and not activity.startswith("Step"):
            self._console.print(f"{activity}...")
        self._activity = activity


def _hardware(ready: dict[str, Any]) -> str:
    ranks = f" ({ready['ranks']} ranks)" * (ready["ranks"] > 1)
    engine = {"vllm": ", with vLLM", "vllm-server": ", with a vLLM server"}.get(ready.get("engine", ""), "")
    return f"{ready['gpu'] or ready['device']}{ranks} in {ready['dtype']}{engine}"


def _baselines(event: Event) -> str:
    """How length alone would rank the pairs. It is empty before training, when a new head is random."""
    length = event.data.get("length") if event.step and event.kind in ("eval", "set") else None
    return f"\n  {describe_baselines(length)}" if length else ""
