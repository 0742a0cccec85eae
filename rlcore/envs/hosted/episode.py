"""Answers one episode's requests, in a process of its own or on a thread, and closes it however it ends."""

import asyncio
import ctypes
import inspect
import os
import pickle
import signal
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from queue import SimpleQueue
from typing import Any, ClassVar

from rlcore.envs.base import Outage
from rlcore.envs.hosted.calls import Calls, Interrupted, Loaded
from rlcore.envs.hosted.forking import Forker, kill_descendants, seed_all
from rlcore.envs.hosted.frames import CLOSE_SECONDS, read_frame, reply

_UNWIND_SECONDS = 1.0  # for a call that was interrupted, before close() is run beside it
_TURN_SECONDS = 0.5


class Episode(ABC):
    """One thread runs the user's code. Another listens, so that the end is heard while that code hangs."""

    def __init__(self, number: int, connection: socket.socket, loaded: Loaded, seed: int) -> None:
        self._number, self._socket, self._seed = number, connection, seed
        self._calls = Calls(loaded, self._finished, seed)
        self._requests: SimpleQueue[bytes] = SimpleQueue()
        self._is_ending = self._is_busy = False
        self._closing = threading.Lock()  # never released, so close() runs once
        self._closed = threading.Event()

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        with suppress(SystemExit, OSError):
            while (request := self._next_request()) and not self._is_ending:
                self._socket.sendall(self._answer(request))
        self._unwind()
        self._close()
        self._closed.wait()
        self._exit()

    def _answer(self, request: bytes) -> bytes:
        try:
            method, arguments = pickle.loads(request)
            with self._beginning() if method == "reset" else nullcontext():
                self._calls.make_environment()  # not interrupted, since half of one could not be closed
                self._is_busy = True
                if self._is_ending:
                    raise Interrupted
                return reply(self._number, "ok", getattr(self._calls, method)(*arguments))
        except Outage as outage:
            return reply(self._number, "failed", str(outage))
        except Interrupted:
            raise
        except BaseException as error:  # from a property, say. The environment must still be closed
            return reply(self._number, "failed", self._calls.failure("The episode", error))
        finally:
            self._is_busy = False

    def _listen(self) -> None:
        with self._socket.makefile("rb") as stream:
            while request := read_frame(stream):
                self._requests.put(request)
        self._is_ending = True
        self._requests.put(b"")
        self._interrupt()
        if not self._closed.wait(_UNWIND_SECONDS) and self._calls.environment is not None:
            threading.Thread(target=self._close, daemon=True).start()
        self._wait_for_exit()

    def _close(self) -> None:
        if self._closing.acquire(blocking=False):
            try:
                self._calls.close()
            finally:
                self._closed.set()

    def _finished(self, result: Any) -> Any:
        """The result of a call, whether or not the function is async."""
        return self._await(result) if inspect.isawaitable(result) else result

    def _beginning(self) -> AbstractContextManager[None]:
        """Is around the making and the reset of the environment."""
        return nullcontext()

    def _next_request(self) -> bytes:
        return self._requests.get()

    def _unwind(self) -> None:  # noqa: B027 - only a process has a loop of its own
        """Cancel an async call that was interrupted."""

    @abstractmethod
    def _wait_for_exit(self) -> None:
        """Give up on code that does not end."""

    @abstractmethod
    def _await(self, result: Awaitable[Any]) -> Any: ...

    @abstractmethod
    def _interrupt(self) -> None:
        """Raise `Interrupted` in the user's code, if it is running."""

    @abstractmethod
    def _exit(self) -> None: ...


class ProcessEpisode(Episode):
    """Runs the user's code on the main thread of a fork of the host."""

    def __init__(
        self, number: int, connection: socket.socket, loaded: Loaded, seed: int, forker: Forker
    ) -> None:
        super().__init__(number, connection, loaded, seed)
        self._forker, self._pid = forker, os.getpid()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._task: asyncio.Future[Any] | None = None
        self._has_unwound = False
        signal.signal(signal.SIGTERM, self._on_signal)

    def _on_signal(self, number: int, _frame: object) -> None:
        if os.getpid() != self._pid:  # the user's own fork, such as a worker of multiprocessing
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self._is_ending = True
        self._requests.put(b"")
        if self._is_busy:
            self._is_busy = False
            raise Interrupted

    def _interrupt(self) -> None:
        if self._is_busy:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    def _await(self, result: Awaitable[Any]) -> Any:
        if threading.current_thread() is not threading.main_thread():  # close(), beside a call that hangs
            return asyncio.run(_awaited(result))
        self._loop = self._loop or asyncio.new_event_loop()
        self._task = self._loop.create_task(_awaited(result))
        return self._loop.run_until_complete(self._task)

    def _next_request(self) -> bytes:
        if self._loop is None:
            return self._requests.get()
        # The user's tasks run on between calls, as one that keeps a connection alive must.
        return self._loop.run_until_complete(self._loop.run_in_executor(None, self._requests.get))

    def _unwind(self) -> None:
        if self._loop and self._task and self._task.cancel():
            self._loop.run_until_complete(asyncio.wait([self._task], timeout=_UNWIND_SECONDS / 2))
        if self._task and self._task.done() and not self._task.cancelled():
            self._task.exception()  # or asyncio would print it
        self._has_unwound = True

    def _wait_for_exit(self) -> None:
        deadline = time.monotonic() + CLOSE_SECONDS - _UNWIND_SECONDS
        if self._closed.wait(CLOSE_SECONDS - _UNWIND_SECONDS):
            time.sleep(_UNWIND_SECONDS / 2)
        if self._has_unwound:  # no call hangs, so it is writing its files out, and then leaves by itself
            time.sleep(max(0, deadline - time.monotonic()))
        self._leave()

    def _exit(self) -> None:
        self._forker.before_exit()
        self._leave()

    def _leave(self) -> None:
        kill_descendants()
        os._exit(0)


class ThreadEpisode(Episode):
    """Runs the user's code on a thread of the host, and async code on the one loop that all of them share."""

    _loop: ClassVar[asyncio.AbstractEventLoop | None] = None
    _resetting = threading.Lock()

    def start(self) -> None:
        if ThreadEpisode._loop is None:
            ThreadEpisode._loop = asyncio.new_event_loop()
            threading.Thread(target=_run_for_ever, args=[ThreadEpisode._loop], daemon=True).start()
        self._future: Future[Any] | None = None
        self._thread = threading.Thread(target=self.serve, daemon=True)
        self._thread.start()

    @contextmanager
    def _beginning(self) -> Iterator[None]:
        """Resets take turns, so that each draws from its own seed. A slow one is not waited for."""
        has_turn = self._resetting.acquire(timeout=_TURN_SECONDS)
        try:
            if has_turn:
                seed_all(self._seed)
            yield
        finally:
            if has_turn:
                self._resetting.release()

    def _await(self, result: Awaitable[Any]) -> Any:
        assert self._loop
        self._future = asyncio.run_coroutine_threadsafe(_awaited(result), self._loop)
        return self._future.result()

    def _interrupt(self) -> None:
        if self._is_busy and not (self._future and self._future.cancel()):
            thread = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(Interrupted))

    def _wait_for_exit(self) -> None:
        self._closed.wait()
        self._thread.join(_UNWIND_SECONDS / 2)
        if self._thread.is_alive():
            with suppress(OSError):
                self._socket.sendall(reply(self._number, "stuck", "was ended"))
            self._exit()

    def _exit(self) -> None:
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


def _run_for_ever(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # one task's sys.exit() stops a loop
            loop.run_forever()
