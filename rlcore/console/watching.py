"""An attempt with all that `rlcore.train` says of it: findings, the live page, progress and the result."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rlcore.config import RunConfig
from rlcore.console.messages import finding_lines, result_lines, what_is_kept
from rlcore.console.progress import RunProgress, progress_for
from rlcore.run import run_attempt
from rlcore.rundir import RunDir, has_results
from rlcore.rundir.events import Event
from rlcore.system.dashboard import live_page


def watch_attempt(config: RunConfig, run: RunDir, on_event: Callable[[Event], None] | None) -> None:
    progress = progress_for(config)

    def listener(event: Event) -> None:
        if event.kind == "start":  # not sooner, or the dashboard would take the last ending for this one's
            _say_page(progress, run, "Watch it live at")
        progress.show(event)
        if on_event:
            on_event(event)

    try:
        with progress, _no_other_bars():
            if not has_results(run.path):  # a run that has begun is past its preflight
                _preflight(config, progress)
            run_attempt(config, run, listener)
    except KeyboardInterrupt:
        words = ["Stopped.", what_is_kept(run.path), "Call rlcore.train again to resume."]
        progress.say(" ".join(filter(None, words)))
        raise
    for line in result_lines(run):
        progress.say(line)


def say_finished(config: RunConfig, run: RunDir) -> None:
    progress = progress_for(config)
    progress.say(
        f"The run in {run.path} has already finished." + " To train on, raise steps." * bool(config.steps)
    )
    _say_page(progress, run, "Its page is at")


def _preflight(config: RunConfig, progress: RunProgress) -> None:
    from rlcore.preflight.static import check

    findings = check(config)
    for line in finding_lines(findings):
        progress.say(line)
    if any(each.severity == "error" for each in findings) and not any(each.fatal for each in findings):
        progress.say("The run starts in spite of these errors. Interrupt it to put them right first.")


def _say_page(progress: RunProgress, run: RunDir, words: str) -> None:
    if address := live_page(run.path):
        progress.say(f"{words} {address}")


@contextmanager
def _no_other_bars() -> Iterator[None]:
    """Those of transformers and the hub would come with every snapshot."""
    from transformers.utils import logging

    if were_on := logging.is_progress_bar_enabled():
        logging.disable_progress_bar()
    try:
        yield
    finally:
        if were_on:
            logging.enable_progress_bar()
