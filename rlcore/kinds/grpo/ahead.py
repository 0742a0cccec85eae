"""Samples later steps on a vLLM server while the trainer updates the model for this one.

One thread does everything that involves the server, the problems or the verifiers, in the order in which it
was asked. So the weights that a step is sampled from follow from that order, and never from timing. With a
lag of 1, it is: sample 1, sample 2, load 1, sample 3, load 2, sample 4.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, Self, TypeVar

from rlcore.rollouts.collector import PhaseProgress
from rlcore.rollouts.engine import RolloutEngine
from rlcore.rundir.fencing import is_asked_to_stop
from rlcore.rundir.recorder import Recorder
from rlcore.system import stopping

T = TypeVar("T")
_POLL_SECONDS = 0.1
_CLOSING_SECONDS = 5.0  # a judge that does not answer must not hold up the end of a stopped run


class Ahead(Generic[T]):
    """Keeps `sample(step, progress)` up to `lag` steps ahead of the step that is being trained."""

    def __init__(
        self,
        sample: Callable[[int, PhaseProgress], T],
        lag: int,
        last_step: int,
        engine: RolloutEngine,
        recorder: Recorder,
    ) -> None:
        self._sample, self._lag, self._last_step = sample, lag, last_step
        self._engine, self._recorder = engine, recorder
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._steps: dict[int, tuple[Future[T], int]] = {}  # each with its staleness
        self._activity = ""
        self._closing, self._loading = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._work, name="sampling ahead", daemon=True)

    def take(self, step: int) -> tuple[T, int]:
        """The step's rollouts, and how many updates there have been since the weights that sampled them.

        The engine must have been given the weights of the step before. Those sample every step up to
        `step + lag` that has not been asked for: one, or all of them at the start and after a resume.
        """
        for later in range(step, min(step + self._lag, self._last_step) + 1):
            if later not in self._steps:
                job = partial(self._sample, later, partial(self._report, later))
                self._steps[later] = self._submit(job), later - step
        sampling, staleness = self._steps.pop(step)
        return self._result(sampling), staleness

    def weights_updated(self, step: int) -> None:
        """Set the trainer's weights aside now, for the server to load when it has sampled from the older."""
        self._submit(partial(self._load, self._engine.stage_weights(step)))

    def catch_up(self) -> None:
        """Wait until the server is idle with the latest weights. The caller may then evaluate on it."""
        self._result(self._submit(lambda: None))

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Drops whatever was sampled ahead. A load is waited for, or it could reach the server's next run."""
        self._closing.set()
        self._jobs.put(None)
        with self._loading:
            pass
        self._thread.join(_CLOSING_SECONDS)

    def _submit(self, job: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((job, future))
        return future

    def _result(self, future: Future[Any]) -> Any:
        """A stop can end this wait even with several ranks, since they are not inside a call."""
        reported = ""
        while True:
            is_done = bool(wait([future], _POLL_SECONDS).done)
            # Also when it is done: a grading process may have died of the same Ctrl-C.
            if stopping.is_asked() or is_asked_to_stop(self._recorder.path):
                raise stopping.StopAsked
            if is_done:
                return future.result()
            if self._activity != reported:
                self._recorder.progress(reported := self._activity)

    def _work(self) -> None:
        failure: BaseException | None = None  # a job relies on all before it
        with stopping.cancelled_by(self._closing):
            for job, future in iter(self._jobs.get, None):
                try:
                    if failure:
                        raise failure
                    stopping.raise_if_cancelled()
                    future.set_result(job())
                except BaseException as error:
                    future.set_exception(failure := error)

    def _report(self, step: int, phase: str, _done: int) -> None:
        stopping.raise_if_cancelled()
        self._activity = f"Step {step}: {phase}"

    def _load(self, load: Callable[[], None]) -> None:
        self._activity = "Giving the server the weights"
        with self._loading:
            stopping.raise_if_cancelled()
            load()
