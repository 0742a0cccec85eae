"""The built-in tool `python`: an interpreter for each episode, in the code verifier's sandbox."""

import asyncio
import json
import os
import signal
import socket
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import psutil

from rlcore.envs.base import Env, Offer, Outage, Provider, Result, Schema, cut
from rlcore.errors import UserError
from rlcore.system.connections import affordable_connections, raise_file_limit
from rlcore.system.stopwatch import POLL_SECONDS, Stopwatch
from rlcore.verifiers.code.inside.limits import FILE_BYTES, SCRATCH_BYTES, SCRATCH_FILES
from rlcore.verifiers.code.sandbox import Exit, Sandbox, SandboxError
from rlcore.verifiers.code.verifier import sandbox_problem

SCHEMA: Schema = {
    "type": "function",
    "function": {
        "name": "python",
        "description": "Run Python with its standard library, and get what it prints. Variables are kept.",
        "parameters": {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
    },
}

SECONDS = 10.0
_INTERRUPT_SECONDS = 0.5  # for code to give way to a KeyboardInterrupt, which spares its variables
_MOST_OPEN = 4096
_IDLE_BYTES = 16 * 1024**2  # allowed for each sandbox that is kept for later, as starting one is slow
_FILES_EACH = 4
_REPLY_BYTES = 65_536
_SHORT_OUTPUT = 200  # characters. After more, an error comes first, or the limit on a result would hide it
_LOST = "The interpreter was restarted, and its variables are lost."


class Interpreter(Provider):
    def __init__(
        self, seconds: float = SECONDS, memory_bytes: int | None = None, tries_sandbox: bool = True
    ) -> None:
        """`seconds` is the CPU time for each call, and `memory_bytes` what all episodes may keep together."""
        self.seconds, self.tries_sandbox = seconds, tries_sandbox
        self.memory_bytes = memory_bytes or psutil.virtual_memory().available // 2
        self.sessions: set[_Session] = set()
        self.idle: list[Sandbox] = []
        cores = psutil.cpu_count() or 1
        self.running = asyncio.Semaphore(min(max(4, 2 * cores), 64))
        # A sandbox dies with the thread that started it, and these last until `close`.
        self.threads = ThreadPoolExecutor(min(max(2, cores), 16), "sandbox")

    async def start(self) -> Offer:
        if self.tries_sandbox and (
            problem := await _finished(self.threads.submit(sandbox_problem, "python tool"))
        ):
            raise UserError(problem)
        raise_file_limit()
        self.places = asyncio.Semaphore(
            max(1, affordable_connections(_MOST_OPEN * _FILES_EACH) // _FILES_EACH)
        )
        return Offer(tools=(SCHEMA,))

    def episode(self, seed: int, result_characters: int) -> Env:
        return _Episode(self, seed, result_characters)

    async def close(self) -> None:
        await asyncio.gather(*(session.end() for session in list(self.sessions)), return_exceptions=True)
        await asyncio.gather(*(asyncio.wrap_future(self.threads.submit(each.close)) for each in self.idle))
        self.idle.clear()
        self.threads.shutdown(wait=False)


class _Episode(Env):
    def __init__(self, interpreter: Interpreter, seed: int, result_characters: int) -> None:
        self.interpreter, self.seed, self.result_characters = interpreter, seed, result_characters
        self.session: _Session | None = None
        self.has_place = False
        self.turn = asyncio.Lock()

    async def open(self) -> None:
        self.has_place = await self.interpreter.places.acquire()

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Result:
        if set(arguments) != {"code"} or not isinstance(arguments["code"], str):
            complaint = "python takes one argument, code, which is a string."
            return cut(complaint, self.result_characters, "arguments")
        async with self.turn, self.interpreter.running:
            try:
                if self.session is None or self.session.ending:
                    self.session = _Session(self.interpreter)
                    await self.session.start(self.seed)
                printed, failure = await self.session.run(arguments["code"])
            except (SandboxError, OSError, psutil.Error) as error:
                raise Outage(f"The python tool's sandbox failed: {error}.") from error
        if not failure:
            return cut(printed or "Nothing was printed.", self.result_characters)
        parts = (printed, failure) if len(printed) <= _SHORT_OUTPUT else (failure, "It had printed:", printed)
        return cut("\n".join(filter(None, parts)), self.result_characters, "exception")

    async def close(self) -> None:
        try:
            if self.session:
                with suppress(SandboxError):
                    await self.session.end()
        finally:
            if self.has_place:
                self.has_place = False
                self.interpreter.places.release()


class _Session:
    """One interpreter's process.

    Between calls it is frozen, with its sandbox's supervisor, so that neither a thread that the model left
    running nor hundreds of waiting episodes take any CPU time.
    """

    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        self.processes: list[psutil.Process] = []  # the interpreter, and then the supervisor
        self.held_bytes = 0
        self.starting: Future[None] | None = None
        self.ending: Future[Exit | None] | None = None
        self.output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.channel, self.theirs = socket.socketpair()
        self.channel.setblocking(False)
        self.sandbox = interpreter.idle.pop() if interpreter.idle else Sandbox()
        interpreter.sessions.add(self)

    async def start(self, seed: int) -> None:
        self.starting = self.interpreter.threads.submit(self._start)
        await _finished(self.starting)
        await self._send(seed)

    async def run(self, code: str) -> tuple[str, str]:
        """What the code printed, and why it failed if it did."""
        self._signal(psutil.Process.resume)
        seconds = self.interpreter.seconds
        reply = asyncio.ensure_future(self._exchange(code))
        try:
            if is_late := not await self._within(seconds, reply):
                with suppress(psutil.Error):
                    self.processes[0].send_signal(signal.SIGINT)
                await self._within(_INTERRUPT_SECONDS, reply)
            failure = reply.result() if reply.done() else None
        finally:
            reply.cancel()
            await asyncio.wait([reply])  # its socket must not be closed under it
        self._signal(psutil.Process.suspend)
        printed = await _finished(self.interpreter.threads.submit(self._printed))
        late = f"The code was stopped at its time limit of {seconds:g} seconds."
        if failure is None:
            ending = await self.end()
            failure = f"{late if is_late else _why(ending)} {_LOST}"
        else:
            self._check_memory()
            failure = f"{late}\n{failure}".strip() if is_late and failure else failure
        return printed, failure

    async def end(self) -> Exit | None:
        """Raises SandboxError if the sandbox had failed."""
        if self.ending is None:
            self.ending = self.interpreter.threads.submit(self._end)
        return await _finished(self.ending)

    async def _send(self, value: Any) -> None:
        await asyncio.get_running_loop().sock_sendall(self.channel, json.dumps(value).encode() + b"\n")

    async def _exchange(self, code: str) -> str | None:
        """The traceback, or "". It is None if the process has gone or, being the model's, talks nonsense."""
        line = b""
        with suppress(OSError, ValueError, RecursionError):
            await self._send(code)
            while b"\n" not in line and len(line) < _REPLY_BYTES:
                if not (data := await asyncio.get_running_loop().sock_recv(self.channel, _REPLY_BYTES)):
                    break
                line += data
            if isinstance(failure := json.loads(line), str):
                return failure.encode(errors="backslashreplace").decode()
        return None

    async def _within(self, seconds: float, reply: asyncio.Future[Any]) -> bool:
        stopwatch = Stopwatch(self.processes[:1])
        while not reply.done() and stopwatch.seconds < seconds:
            await asyncio.wait([reply], timeout=POLL_SECONDS)
            if not reply.done():
                stopwatch.look(self.processes[:1])
        return reply.done()

    def _check_memory(self) -> None:
        """Each process has its own limit, but hundreds of them could still exhaust the machine."""
        with suppress(psutil.Error):
            memory = self.processes[0].memory_info()
            self.held_bytes = memory.rss - memory.shared
        held = [each.held_bytes for each in list(self.interpreter.sessions)]
        if sum(held) > self.interpreter.memory_bytes and self.held_bytes * len(held) >= sum(held):
            raise Outage(
                f"The python tool's {len(held)} open episodes hold {sum(held) / 1e9:.1f} GB, which is "
                "more than this machine can spare. Sample fewer episodes in a step."
            )

    def _signal(self, send: Callable[[psutil.Process], None]) -> None:
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                send(process)

    def _start(self) -> None:
        with self.theirs:
            try:
                process = self.sandbox.start("session", self.theirs.fileno(), self.output.fileno())
            except SandboxError:  # one that had been idle may have died; it now starts afresh
                process = self.sandbox.start("session", self.theirs.fileno(), self.output.fileno())
        self.processes = [process, psutil.Process(process.ppid())]

    def _printed(self) -> str:
        self.output.seek(0)
        data = self.output.read(min(os.fstat(self.output.fileno()).st_size, FILE_BYTES))
        self.output.truncate(0)
        self.output.seek(0)
        return data.decode(errors="replace").rstrip("\n")

    def _end(self) -> Exit | None:
        ending = None
        try:
            if self.starting and not self.starting.exception():  # waits for it
                for supervisor in self.processes[1:]:
                    with suppress(psutil.NoSuchProcess):
                        supervisor.resume()
                ending = self.sandbox.stop()
            return ending
        finally:
            for each in (self.channel, self.theirs, self.output):
                each.close()
            if ending and len(self.interpreter.idle) * _IDLE_BYTES < self.interpreter.memory_bytes:
                self.interpreter.idle.append(self.sandbox)
            else:
                self.sandbox.close()
            self.interpreter.sessions.discard(self)


async def _finished(work: Future[Any]) -> Any:
    """A thread's work goes on even if the episode is cancelled, so that nothing is left half done."""
    return await asyncio.shield(asyncio.wrap_future(work))


def _why(ending: Exit | None) -> str:
    if ending and ending.filled_scratch:
        return f"The code filled /tmp ({SCRATCH_BYTES // 1024**2} MB or {SCRATCH_FILES:,} files)."
    if not ending or ending.code == -signal.SIGKILL:
        return "The code ended without a result."
    if ending.code >= 0:
        return f"The code exited with status {ending.code}."
    return f"The code crashed ({signal.strsignal(-ending.code)})."
