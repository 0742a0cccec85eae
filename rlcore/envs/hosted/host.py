"""The host process: imports the user's code, starts each episode, and relays its frames.

It has one thread and runs none of the user's code after the import, so a fork of it is safe and it is always
there to end an episode. It ends when the trainer closes their socket, as the system does if the trainer dies.
"""

import atexit
import faulthandler
import os
import pickle
import resource
import select
import selectors
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from rlcore.envs.hosted.calls import Loaded
from rlcore.envs.hosted.episode import ProcessEpisode, ThreadEpisode
from rlcore.envs.hosted.forking import Forker, adopt_orphans, kill_descendants, open_files, seed_all
from rlcore.envs.hosted.frames import CLOSE_SECONDS, HEADER, HOST, frame, read_frame, reply
from rlcore.errors import UserError
from rlcore.system.children import explain_death
from rlcore.system.secrets import redact_output


class _Link:
    """A socket that never blocks, to the trainer or to one episode."""

    def __init__(self, number: int, connection: socket.socket, selector: selectors.BaseSelector) -> None:
        self.number, self.socket, self._selector = number, connection, selector
        self.pid = 0  # an episode on a thread has none
        self.is_open = True
        self._incoming, self._outgoing = bytearray(), bytearray()
        connection.setblocking(False)
        selector.register(connection, selectors.EVENT_READ, self)

    def send(self, content: bytes = b"") -> None:
        if not self.is_open:
            return
        self._outgoing += content
        try:
            del self._outgoing[: self.socket.send(self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:  # reading will find that it has gone
            self._outgoing.clear()
        events = selectors.EVENT_READ | (selectors.EVENT_WRITE if self._outgoing else 0)
        self._selector.modify(self.socket, events, self)

    def receive(self) -> Iterator[tuple[int, bytes]]:
        while self.is_open:
            try:
                chunk = self.socket.recv(1 << 16)
            except BlockingIOError:
                break
            except OSError:
                chunk = b""
            self._incoming += chunk
            if not chunk:
                self.close()
        while len(self._incoming) >= HEADER.size:
            number, size = HEADER.unpack_from(self._incoming)
            if len(self._incoming) < (end := HEADER.size + size):
                return
            content = bytes(self._incoming[HEADER.size : end])
            del self._incoming[:end]
            yield number, content

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._selector.unregister(self.socket)
            self.socket.close()


class Host:
    def __init__(self, trainer: socket.socket, loaded: Loaded, forker: Forker | None) -> None:
        """Without a `forker`, episodes run on threads."""
        self._loaded, self._forker = loaded, forker
        self._selector = selectors.DefaultSelector()
        self._trainer = _Link(HOST, trainer, self._selector)
        self._episodes: dict[int, _Link] = {}
        self._deadlines: dict[int, float] = {}  # of those that were told to end, the earliest first
        self._latest = HOST
        self._signals, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._selector.register(self._signals, selectors.EVENT_READ)
        signal.set_wakeup_fd(self._ringer.fileno(), warn_on_full_buffer=False)
        self._on_child = signal.signal(signal.SIGCHLD, lambda *_: None) if forker else None
        signal.signal(signal.SIGTERM, lambda *_: None)

    def serve(self) -> None:
        self._trainer.send(reply(HOST, "ok"))
        while self._trainer.is_open or self._episodes:
            deadline = next(iter(self._deadlines.values()), None)
            for key, events in self._selector.select(deadline and deadline - time.monotonic()):
                if key.data is None:
                    self._on_signals()
                    continue
                if events & selectors.EVENT_WRITE:
                    key.data.send()
                if key.data is self._trainer:
                    self._on_requests()
                else:
                    self._on_replies(key.data)
            if not self._trainer.is_open:
                for link in self._episodes.values():
                    self._close(link)
            for number in [number for number, end in self._deadlines.items() if end <= time.monotonic()]:
                self._kill(self._episodes[number])

    def _on_requests(self) -> None:
        for number, content in self._trainer.receive():
            if number > self._latest:
                self._latest = number
                try:
                    self._start(number, pickle.loads(content))
                except (OSError, RuntimeError) as error:  # no more processes, threads or files
                    self._trainer.send(reply(number, "ended", f"could not start: {error}"))
            elif (link := self._episodes.get(number)) and content:
                link.send(frame(number, content))
            elif link:
                self._close(link)

    def _on_replies(self, link: _Link) -> None:
        for _, content in link.receive():
            self._trainer.send(frame(link.number, content))
        if not (link.is_open or link.pid):
            self._forget(link, reply(link.number, "ended", "was ended"))

    def _on_signals(self) -> None:
        if signal.SIGTERM in self._signals.recv(1 << 16):
            self._trainer.close()
        while self._forker and self._reap(self._forker):
            pass

    def _reap(self, forker: Forker) -> bool:
        """Reports a child that has ended, if there is one."""
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return False
        if link := next((each for each in self._episodes.values() if pid and each.pid == pid), None):
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            if status:  # it had no time to end what it started, and those are our children now
                kill_descendants(but={*forker.children, *(each.pid for each in self._episodes.values())})
            self._on_replies(link)
            self._forget(link, reply(link.number, "ended", explain_death(os.waitstatus_to_exitcode(status))))
        return pid != 0

    def _start(self, number: int, seed: int) -> None:
        ours, theirs = socket.socketpair()
        pid = 0
        if self._forker is None:
            ThreadEpisode(number, theirs, self._loaded, seed).start()
        else:
            with theirs:
                if (pid := os.fork()) == 0:
                    ours.close()
                    self._become_episode(number, theirs, seed, self._forker)
        self._episodes[number] = _Link(number, ours, self._selector)
        self._episodes[number].pid = pid

    def _become_episode(self, number: int, connection: socket.socket, seed: int, forker: Forker) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, self._on_child or signal.SIG_DFL)
            self._selector.close()
            # Or the others would not see their sockets close when the host dies.
            for link in (self._trainer, *self._episodes.values()):
                link.socket.close()
            forker.after_fork(seed)
            ProcessEpisode(number, connection, self._loaded, seed, forker).serve()
        except BaseException as error:
            sys.excepthook(type(error), error, error.__traceback__)
        finally:
            os._exit(1)

    def _close(self, link: _Link) -> None:
        if link.number not in self._deadlines:
            self._deadlines[link.number] = time.monotonic() + CLOSE_SECONDS + 0.5
            link.send(frame(link.number))

    def _kill(self, link: _Link) -> None:
        del self._deadlines[link.number]
        if link.pid:
            os.kill(link.pid, signal.SIGKILL)
        else:
            self._forget(link, reply(link.number, "stuck", "was ended"))

    def _forget(self, link: _Link, last_frame: bytes) -> None:
        if self._episodes.pop(link.number, None):
            self._deadlines.pop(link.number, None)
            link.close()
            self._trainer.send(last_frame)


@contextmanager
def _ending_with(trainer: socket.socket) -> Iterator[None]:
    """Ends this process if the trainer goes meanwhile. It sends nothing until the import is done."""
    done, finish = socket.socketpair()

    def watch() -> None:
        if trainer in select.select([trainer, done], [], [])[0]:
            kill_descendants()
            os._exit(0)

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        finish.shutdown(socket.SHUT_WR)
        watcher.join()
        done.close()
        finish.close()


def main() -> None:
    trainer = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    redact_output()
    adopt_orphans()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # each episode takes a socket
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files % 2**63, 10_240), most_files))
    with trainer.makefile("rb") as stream:
        named = pickle.loads(read_frame(stream))
    before = open_files()
    seed_all(0)
    try:
        with _ending_with(trainer):
            loaded = Loaded(named)
    except UserError as error:
        trainer.sendall(reply(HOST, "failed", str(error)))
        return
    forker = Forker(before)
    if forker.obstacle:
        names = ", ".join(each.attribute for each in named.all)
        print(f"The episodes of {names} share one process, because {forker.obstacle}.", file=sys.stderr)
    Host(trainer, loaded, None if forker.obstacle else forker).serve()


if __name__ == "__main__":
    try:
        main()
        faulthandler.dump_traceback_later(2, exit=True, file=os.open(os.devnull, os.O_WRONLY))
        atexit._run_exitfuncs()  # the user's may stop what the import started
    finally:
        kill_descendants()
    os._exit(0)  # a thread that the user's code started must not keep us
