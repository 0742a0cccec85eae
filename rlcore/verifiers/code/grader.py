"""Runs one program against its tests, keeping the time from outside."""

import io
import json
import math
import re
import signal
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import psutil

from rlcore.system.stopwatch import ASLEEP_FACTOR, POLL_SECONDS, Stopwatch
from rlcore.verifiers.code.inside.limits import FILE_BYTES, SCRATCH_BYTES, SCRATCH_FILES
from rlcore.verifiers.code.reference import Tests
from rlcore.verifiers.code.sandbox import Exit, Sandbox

MAX_STRIKES = 3  # timeouts, and under asserts also exits and crashes, each of which costs a restart
TOTAL_IN_TESTS = 10  # all of a program's tests together get the time of this many
_REPORT_BYTES = 16_384
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")


@dataclass(frozen=True)
class Result:
    status: str  # passed, failed, timeout or memory; and lost, until it is known why the process ended
    why: str = ""


class _Clock:
    """What is left of one program's time, as a Stopwatch counts it."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.left = TOTAL_IN_TESTS * seconds
        self.strikes = 0

    @property
    def spent(self) -> bool:
        return self.strikes >= MAX_STRIKES or self.left <= 0

    @property
    def limit(self) -> float:
        """For the next test."""
        return min(self._seconds, self.left)

    def time_out(self) -> Result:
        self.strikes += 1
        if self.left <= 0:
            return Result("timeout", f"the {TOTAL_IN_TESTS * self._seconds:g} seconds for all tests ran out")
        limits = f"{self._seconds:g} seconds of CPU time, or {ASLEEP_FACTOR * self._seconds:g} asleep"
        return Result("timeout", f"not finished within {limits}")


class _Channel:
    """Lines of JSON from a process that is not trusted to be brief, prompt or well formed."""

    def __init__(self, end: socket.socket, clock: _Clock, *timed: psutil.Process) -> None:
        self._end, self._clock, self._timed, self._buffer = end, clock, timed, b""

    def send(self, job: Any) -> None:
        self._end.settimeout(60)
        with suppress(OSError):  # the missing report tells of it
            self._end.sendall(json.dumps(job).encode() + b"\n")

    def receive(self) -> Result:
        try:
            match json.loads(self._line()):
                case ["passed" | "failed" | "memory" as status, str(why)]:
                    return Result(status, why)
        except TimeoutError:
            return self._clock.time_out()
        except (OSError, ValueError, RecursionError):
            pass
        return Result("lost")

    def _line(self) -> bytes:
        """Raises TimeoutError once the processes have used a test's time."""
        stopwatch = Stopwatch(self._timed)
        self._end.settimeout(POLL_SECONDS)
        try:
            while b"\n" not in self._buffer and len(self._buffer) < _REPORT_BYTES:
                if stopwatch.seconds >= self._clock.limit:
                    raise TimeoutError
                data = None
                with suppress(TimeoutError):
                    data = self._end.recv(_REPORT_BYTES)
                stopwatch.look(self._timed)
                if data == b"":
                    break
                self._buffer += data or b""
        finally:
            self._clock.left -= stopwatch.seconds
        line, _, self._buffer = self._buffer.partition(b"\n")
        return line


class Grader:
    """Two sandboxes: programs run in one, and asserts in the other, where no program can reach them."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._programs, self._judges = Sandbox(), Sandbox()

    def grade(self, program: str, tests: Tests, question: str) -> list[Result]:
        """A result for each test, until the time is spent. Raises SandboxError."""
        clock = _Clock(self._seconds)
        if tests.cases:
            results = [self._case(program, *c, tests.contest, clock) for c in tests.cases if not clock.spent]
        else:
            asserts = tests.asserts or [call.written(tests.entry_point) for call in tests.calls]
            job = {**vars(tests), "asserts": asserts, "program": program, "question": question}
            results = self._asserts(job, clock)
        if len(results) < len(tests) and clock.strikes < MAX_STRIKES:
            results.append(clock.time_out())
        return results

    def close(self) -> None:
        self._programs.close()
        self._judges.close()

    def _asserts(self, job: dict[str, Any], clock: _Clock) -> list[Result]:
        """A test that hangs or ends the program is set aside, and the rest go on in new processes."""
        asserts: tuple[str, ...] = job["asserts"]
        results: list[Result] = []
        replay: list[int] = []  # finished tests that may have defined what later ones use
        while len(results) < len(asserts) and not clock.spent:
            run = [*replay, *range(len(results), len(asserts))]
            with self._judging({**job, "run": run}, clock) as channel:
                loading = channel.receive()
                for index in run if loading.status == "passed" else ():
                    result = channel.receive()
                    if index == len(results):
                        results.append(result)
                        replay += [] if asserts[index].startswith("assert") else [index]
                    if result.status in ("timeout", "lost"):
                        results[index] = result
                        replay = [other for other in replay if other != index]
                        break
            ending = self._programs.stop()
            if loading.status != "passed":
                failed = _explained(loading, ending, "Loading the program and the set-up")
                return results + [failed] * (len(asserts) - len(results))
            clock.strikes += result.status == "lost"
            if result.status in ("timeout", "lost"):
                results[index] = _explained(result, ending, asserts[index].rpartition("\n")[2].strip()[:200])
        return results

    @contextmanager
    def _judging(self, job: dict[str, Any], clock: _Clock) -> Iterator[_Channel]:
        (mine, judges), (to_program, to_judge) = socket.socketpair(), socket.socketpair()
        with mine:
            with judges, to_program, to_judge:
                module = self._programs.start("module", to_judge.fileno())
                judge = self._judges.start("judge", judges.fileno(), to_program.fileno())
            channel = _Channel(mine, clock, module, judge)
            channel.send(job)
            yield channel
            self._judges.stop()

    def _case(self, program: str, given: str, expected: str, contest: bool, clock: _Clock) -> Result:
        mine, theirs = socket.socketpair()
        with mine, theirs, tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout:
            stdin.write((given.replace("\r\n", "\n").removesuffix("\n") + "\n").encode(errors="replace"))
            stdin.seek(0)
            script = self._programs.start("script", theirs.fileno(), stdin.fileno(), stdout.fileno())
            theirs.close()
            channel = _Channel(mine, clock, script)
            channel.send(program)
            result = channel.receive()  # a script reports only its exception; otherwise its end closes this
            ending = self._programs.stop()
            stdout.seek(0)
            printed = stdout.read(FILE_BYTES).decode(errors="replace")
        label = f"Input {_short(given)}"
        if result.status == "passed":  # not the program's to say
            result = Result("lost")
        if result.status != "lost" or ending.code != 0:
            return _explained(result, ending, label)
        for number, (got, wanted) in enumerate(zip_longest(_lines(printed), _lines(expected)), 1):
            if got != wanted and not (contest and got and wanted and _same_words(got, wanted)):
                return Result("failed", f"{label}: line {number} is {_short(got)}, expected {_short(wanted)}")
        return Result("passed")


def _explained(result: Result, ending: Exit, label: str) -> Result:
    if ending.filled_scratch:
        why = f"filled /tmp ({SCRATCH_BYTES // 1024**2} MB or {SCRATCH_FILES:,} files)"
    elif result.status != "lost":
        return Result(result.status, f"{label}: {result.why}")
    elif ending.code > 0:
        why = f"the program exited with status {ending.code}"
    elif ending.code in (0, -signal.SIGKILL):
        why = "the program ended without giving a result"
    else:
        why = f"the program crashed ({signal.strsignal(-ending.code)})"
    return Result("failed", f"{label}: {why}")


def _lines(text: str) -> Iterator[str]:
    return (line.strip() for line in io.StringIO(text.strip()))


def _same_words(got: str, wanted: str) -> bool:
    """As a contest judges a line: its spacing is free, and a decimal need only be right to 1e-6."""
    try:
        return all(
            word == expected
            or (
                _DECIMAL.fullmatch(expected)
                and math.isclose(float(word), float(expected), rel_tol=1e-6, abs_tol=1e-6)
            )
            for word, expected in zip(got.split(), wanted.split(), strict=True)
        )
    except ValueError:  # another number of words, or a word for a number
        return False


def _short(text: str | None) -> str:
    return "nothing" if text is None else repr(text if len(text) <= 80 else text[:80] + "...")
