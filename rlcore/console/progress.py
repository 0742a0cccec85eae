"""Shows a run's events as they come: a progress bar, and a line for each step and evaluation."""

import sys
import time
from collections import deque
from html import escape
from typing import Any, Self

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from rlcore.config import RunConfig
from rlcore.kinds import kind_of
from rlcore.rundir.events import Event
from rlcore.stats.length_baselines import describe_baselines
from rlcore.units import duration

_RECENT_STEPS = 8
_REDRAW_SECONDS = 0.25  # Jupyter drops a kernel's output when there is too much of it


class RunProgress:
    """Puts events into words. A subclass shows those, and its bar, for as long as it is entered."""

    def __init__(self, config: RunConfig) -> None:
        self._steps, self._kind = config.steps, kind_of(config)
        self.attempt = self.done = 0
        self._activity, self._amount = "Starting", ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def say(self, line: str) -> None:
        raise NotImplementedError

    def show(self, event: Event) -> None:
        data, say, figures = event.data, self.say, self._kind.evaluation_line
        when = f" at step {event.step}" if self._steps else ""
        lengths = _baselines(event)
        match event.kind:
            case "start":
                self.attempt = event.attempt
            case "progress":
                self._begin(data)
            case "notice":
                say(f"Note: {data['message']}")
            case "ready" if not self._steps:
                say(f"Loaded {data['parameters']:,} parameters on {_hardware(data)}.")
            case "ready":
                self.done = event.step or 0
                say(
                    f"Training {data['trained_parameters']:,} parameters on {_hardware(data)}, "
                    f"in micro-batches of {data['micro_batch_tokens']:,} tokens."
                )
                if event.step:
                    say(f"Resuming after step {event.step}.")
                elif event.attempt > 1:
                    say("There is no checkpoint, so the run starts from step 1.")
            case "step" if training := self._kind.training:
                self.done = event.step or 0
                self._say_step(
                    f"step {event.step:>{len(str(self._steps))}}/{self._steps}  {training.step_line(data)}"
                )
            case "eval":
                say(f"{'eval' if when else 'held out'}{when}  {figures(data)}{lengths}")
                for task, own in data["tasks"].items() if len(data["tasks"]) > 1 else ():
                    say(f"  {task}: {figures(own)}")
            case "alert":
                subject = f" ({data['subject']})" if data["subject"] else ""
                say(f"Alert, {data['severity']}: {data['title']}{subject}. {data['seen']} {data['fix']}")
            case "set":
                say(f"{data['set']}{when}  {figures(data)}{lengths}")
        self._draw()

    def _say_step(self, line: str) -> None:
        self.say(line)

    def _begin(self, data: dict[str, Any]) -> None:
        size = decimal if data["unit"] == "bytes" else str
        self._activity = data["activity"]
        self._amount = f" ({size(data['done'])} of {size(data['total'])})" if data["total"] else ""

    def _draw(self) -> None:
        raise NotImplementedError


class InTerminal(RunProgress):
    def __init__(self, config: RunConfig, stderr: bool = False) -> None:
        super().__init__(config)
        self._console = Console(
            stderr=stderr, force_jupyter=False, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._bar = Progress(
            BarColumn(),
            *([MofNCompleteColumn()] if config.steps else []),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=sys.stdout.isatty(),  # what a script prints to a file must get there
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task(self._activity, total=config.steps or None)

    def __enter__(self) -> Self:
        self._bar.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.__exit__(None, None, None)

    def say(self, line: str) -> None:
        self._console.print(line)

    def _begin(self, data: dict[str, Any]) -> None:
        # A log has no bar, so it gets a line for each thing that happens outside the steps.
        activity = data["activity"]
        if self._bar.disable and activity != self._activity and not activity.startswith("Step"):
            self.say(f"{activity}...")
        super()._begin(data)

    def _draw(self) -> None:
        self._bar.update(self._task, completed=self.done, description=self._activity + self._amount)


class InNotebook(RunProgress):
    """The bar and the latest steps are one output that changes in place. It needs no widget extension."""

    def __init__(self, config: RunConfig) -> None:
        super().__init__(config)
        self._recent: deque[str] = deque(maxlen=_RECENT_STEPS)
        self._stepped: list[float] = []  # when each step of this attempt ended
        self._output: Any = None
        self._drawn = ("", 0.0)  # the activity, and when

    def __enter__(self) -> Self:
        from IPython.display import display

        self._output = display(self._bundle(), raw=True, display_id=True)
        return self

    def __exit__(self, failure: object = None, *_: object) -> None:
        self._activity, self._amount, self._stepped = "Stopped" if failure else "Finished", "", []
        self._output.update(self._bundle(), raw=True)

    def say(self, line: str) -> None:
        print(line, flush=True)

    def _say_step(self, line: str) -> None:
        self._recent.append(line)
        self._stepped.append(time.monotonic())

    def _draw(self) -> None:
        activity, when = self._drawn
        is_quick = len(self._stepped) > 1 and self._stepped[-1] - self._stepped[-2] < _REDRAW_SECONDS
        if time.monotonic() - when > _REDRAW_SECONDS or (activity != self._activity and not is_quick):
            self._drawn = (self._activity, time.monotonic())
            self._output.update(self._bundle(), raw=True)

    def _bundle(self) -> dict[str, str]:
        status, bar, times = self._activity + self._amount, "", self._stepped
        if self._steps:
            status = f"{self.done}/{self._steps} · {status}"
            bar = f'<progress value="{self.done}" max="{self._steps}" aria-label="Steps"></progress> '
        if len(times) > 1 and (left := self._steps - self.done):
            status += f" · about {duration(left * (times[-1] - times[0]) / (len(times) - 1))} left"
        steps = "\n".join(self._recent)
        html = f"<div>{bar}{escape(status)}<pre>{escape(steps)}</pre></div>"
        return {"text/html": html, "text/plain": f"{status}\n{steps}".strip()}


def progress_for(config: RunConfig) -> RunProgress:
    """For a library call. Outside a notebook it uses standard error, and leaves the output to the program."""
    return InNotebook(config) if Console().is_jupyter else InTerminal(config, stderr=True)


def _hardware(ready: dict[str, Any]) -> str:
    ranks = f" ({ready['ranks']} ranks)" * (ready["ranks"] > 1)
    engine = {"vllm": ", with vLLM", "vllm-server": ", with a vLLM server"}.get(ready.get("engine", ""), "")
    return f"{ready['gpu'] or ready['device']}{ranks} in {ready['dtype']}{engine}"


def _baselines(event: Event) -> str:
    """How length alone would rank the pairs. It is empty before training, when a new head is random."""
    length = event.data.get("length") if event.step and event.kind in ("eval", "set") else None
    return f"\n  {describe_baselines(length)}" if length else ""
