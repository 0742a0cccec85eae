"""Holds Ctrl-C and SIGTERM back until a run's work can be saved.

While they are held, the first signal only asks for a stop, and a second Ctrl-C ends the run at once. A second
SIGTERM does not, since a service manager and a worker may each send one.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

_SAYING = (
    b"\nSaving a checkpoint before stopping. Another Ctrl-C ends at once, and loses the unsaved steps.\n"
)


class StopAsked(KeyboardInterrupt):
    """Ends work that has changed no weights, so that the last step's can still be saved."""


@dataclass
class Stop:
    """Whether a signal has asked for a stop while signals were `held`."""

    asked: bool = False
    can_interrupt: bool = False  # whether `interruptible` work may be cut short
    _interruptible: bool = False
    _quiet: bool = False

    def _on_signal(self, number: int, _frame: object) -> None:
        if self.asked:
            if number == signal.SIGINT:
                raise KeyboardInterrupt
            return
        self.asked = True
        with suppress(OSError):  # not by print, which the signal may have interrupted
            os.write(2, b"" if self._quiet else _SAYING)
        if self._interruptible:
            raise StopAsked


_held: Stop | None = None
_this_thread = threading.local()


def is_asked() -> bool:
    return bool(_held and _held.asked)


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    """Let the event end this thread's work, as a signal does the main thread's."""
    _this_thread.cancelled = event
    try:
        yield
    finally:
        del _this_thread.cancelled


def raise_if_cancelled() -> None:
    """For a loop that may wait for long in a thread that no signal reaches."""
    if (event := getattr(_this_thread, "cancelled", None)) and event.is_set():
        raise StopAsked


@contextmanager
def held(can_interrupt: bool = False, quietly: bool = False) -> Iterator[Stop]:
    """Hold back those of SIGINT and SIGTERM that would raise KeyboardInterrupt in this thread."""
    global _held
    stop = Stop(can_interrupt=can_interrupt, _quiet=quietly)
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return
    taken = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) is signal.default_int_handler]
    try:
        _held = stop
        for number in taken:
            signal.signal(number, stop._on_signal)
        yield stop
    finally:
        _held = None
        for number in taken:
            signal.signal(number, signal.default_int_handler)


@contextmanager
def interruptible() -> Iterator[None]:
    """Let a stop end long work that changes no weights, such as sampling, with StopAsked."""
    stop = _held
    if not (stop and stop.can_interrupt and threading.current_thread() is threading.main_thread()):
        yield
        return
    try:
        stop._interruptible = True
        if stop.asked:
            raise StopAsked
        yield
    except Exception:
        if not stop.asked:  # otherwise a library has put its own error in the interruption's place
            raise
    finally:
        stop._interruptible = False
    if stop.asked:  # a grading process may have died of the same Ctrl-C, so nothing of this work is kept
        raise StopAsked


def is_interruption(error: BaseException | None) -> bool:
    """Whether it is a KeyboardInterrupt, or came of one. torch.save raises another error in its place."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
