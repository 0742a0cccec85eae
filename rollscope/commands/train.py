"""`rollscope train`: a progress bar, and a line for each step and evaluation."""

import signal
import sys
from pathlib import Path

from rlcore import RunConfig, RunDir, UserError, check, load_config, train
from rlcore.console.messages import finding_lines, result_lines, what_is_kept
from rlcore.console.progress import InTerminal
from rlcore.kinds.stages import has_start, train_start
from rlcore.rundir import START, evaluations_at, has_results
from rlcore.system.children import follow_parent
from rlcore.system.secrets import redact_output
from rlcore.system.torchrun import follows


def run_training(source: str, out: Path, overrides: list[str], force: bool) -> None:
    redact_output()  # under a worker, it goes into the run directory
    config = load_config(source, overrides)
    if follows():  # rank 0 checks, and speaks for all
        train(config, out, quiet=True)
        return
    resume = "" if follow_parent() else "Run the same command to resume."

    def train_first(start: RunConfig, folder: Path) -> None:
        print(f"First the supervised start, in {folder}.")
        run_config(start, folder, True, resume, extendable=False)
        print(f"Now GRPO from its model, in {out}.")

    if has_start(config):
        if not (force or has_results(out) or has_results(out / START)):
            _preflight(config)  # of both runs
        config, force = train_start(config, out, train_first), True
    run = run_config(config, out, force, resume)
    for line in result_lines(run):
        print(line)


def run_config(config: RunConfig, out: Path, force: bool, resume: str, extendable: bool = True) -> RunDir:
    """Checks a config and runs it, with a progress bar. `resume` is what to say after an interruption."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # a worker may have been started with Ctrl-C ignored
        signal.signal(stop, signal.default_int_handler)
    display = InTerminal(config)
    try:
        if not force and not has_results(out):  # a run that has begun is past its preflight
            _preflight(config)
        with display:
            run = train(config, out, on_event=display.show, quiet=True)
    except KeyboardInterrupt:
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.SIG_IGN)
        print(" ".join(filter(None, ["Stopped.", what_is_kept(out), resume])), file=sys.stderr)
        sys.exit(130)
    if not display.attempt:
        advice = " To train on, raise `steps`." * bool(config.steps and extendable)
        print(f"The run in {out} has already finished.{advice}")
    for event in () if config.steps else evaluations_at(out, 0).values():
        if event.attempt != display.attempt:
            display.show(event)
    return run


def _preflight(config: RunConfig) -> None:
    findings = check(config)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        way_out = "" if any(error.fatal for error in errors) else "\nTo start anyway, add --force."
        raise UserError("\n".join(map(str, errors)) + way_out)
    for line in finding_lines(findings):
        print(line)
