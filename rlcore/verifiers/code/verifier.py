"""The `code` verifier: the share of a problem's tests that a program passes."""

import io
import json
import math
import os
import platform
import re
import shutil
import signal
import socket
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import psutil

from rlcore.errors import UserError
from rlcore.system.stopwatch import ASLEEP_FACTOR, POLL_SECONDS, Stopwatch
from rlcore.types import Problem, Score, Submission
from rlcore.verifiers.base import Verifier
from rlcore.verifiers.code.inside.limits import FILE_BYTES, MACHINES, SCRATCH_BYTES, SCRATCH_FILES
from rlcore.verifiers.code.reference import Tests, read_tests, shown_tests
from rlcore.verifiers.code.sandbox import Exit, Sandbox, SandboxError

SECONDS = 3.0
_MAX_WORKERS = 16
MAX_STRIKES = 3  # timeouts, and under asserts also exits and crashes, each of which costs a restart
TOTAL_IN_TESTS = 10  # all of a program's tests together get the time of this many
_REPORT_BYTES = 16_384
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")


@cache
def sandbox_problem(user: str = "code verifier") -> str | None:
    """None if a real program can be graded here; otherwise the cause, and what to do on this system."""
    if sys.platform != "linux" or platform.machine() not in MACHINES:
        return (
            f"The {user}'s sandbox needs Linux, on x86-64 or ARM64. On a Mac, run the worker in a "
            "Linux container; on Windows, in a container or WSL 2."
        )
    if not shutil.which("bwrap"):
        return (
            f"The {user} runs programs under bubblewrap, which is not installed. Install it with "
            "`sudo apt install bubblewrap` (or dnf, pacman or apk), then start again."
        )
    tests = Tests(asserts=("assert middle([1, 2, 4]) == 2",))
    try:
        with closing(Harness(60)) as harness:
            [result] = harness.grade("from statistics import median as middle", tests, "")
    except (SandboxError, OSError) as error:
        return f"The {user}'s sandbox did not start ({error}). {_fix()}"
    if result.status == "passed":
        return None
    return (
        f"Python does not work in the {user}'s sandbox ({result.why}). "
        f"Make {sys.base_prefix} readable by all users, or use the system's Python."
    )


def _fix() -> str:
    with suppress(OSError):
        if Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").read_text().strip() == "1":
            return (
                "AppArmor blocks user namespaces here, as on Ubuntu 24.04. Give bwrap a profile that allows "
                "them (see docs/rewards.md), or run "
                "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
            )
    return (
        "It needs user namespaces. In a container, whose seccomp profile blocks them, start it with "
        "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined`. Elsewhere, set the sysctl "
        "user.max_user_namespaces above 0 and, if there is one, kernel.unprivileged_userns_clone to 1."
    )


class CodeVerifier(Verifier):
    """Runs each program against its tests, several at a time. Sandboxes last for one call of `score`."""

    def __init__(self, seconds: float = SECONDS) -> None:
        """`seconds` is the CPU time for each test."""
        if problem := sandbox_problem():
            raise UserError(problem)
        self._seconds = seconds

    def objection(self, problem: Problem) -> str | None:
        try:
            read_tests(problem.reference)
        except ValueError as error:
            return str(error)
        return None

    def score(self, submissions: Sequence[Submission]) -> list[Score]:
        programs = [(submission.problem, submission.answer or "") for submission in submissions]
        waiting = deque(key for key in dict.fromkeys(programs) if key[1].strip())  # a group repeats itself
        scores: dict[tuple[Problem, str], Score] = {}
        tests_of = cache(read_tests)

        def work() -> None:
            with closing(Harness(self._seconds)) as harness:
                while key := _next(waiting):
                    scores[key] = _score(harness, tests_of, *key)

        workers = min(len(waiting), len(os.sched_getaffinity(0)), _MAX_WORKERS)
        with ThreadPoolExecutor(_MAX_WORKERS) as threads:
            try:
                for future in [threads.submit(work) for _ in range(workers)]:
                    future.result()
            finally:
                waiting.clear()  # on Ctrl-C
        no_answer = Score(0.0, "no_answer", None, "No program in a closed code block.")
        return [scores.get(key, no_answer) for key in programs]


def _next(waiting: deque[tuple[Problem, str]]) -> tuple[Problem, str] | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


@dataclass(frozen=True)
class Result:
    """The outcome of one test."""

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

    def send(self, request: Any) -> None:
        self._end.settimeout(60)
        with suppress(OSError):  # the missing report tells of it
            self._end.sendall(json.dumps(request).encode() + b"\n")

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


class Harness:
    """Runs programs against their tests, keeping the time from outside.

    It has two sandboxes: programs run in one, and asserts in the other, where no program can reach them.
    """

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
            request = {**vars(tests), "asserts": asserts, "program": program, "question": question}
            results = self._asserts(request, clock)
        if len(results) < len(tests) and clock.strikes < MAX_STRIKES:
            results.append(clock.time_out())
        return results

    def close(self) -> None:
        self._programs.close()
        self._judges.close()

    def _asserts(self, request: dict[str, Any], clock: _Clock) -> list[Result]:
        """A test that hangs or ends the program is set aside, and the rest go on in new processes."""
        asserts: tuple[str, ...] = request["asserts"]
        results: list[Result] = []
        replay: list[int] = []  # finished tests that may have defined what later ones use
        while len(results) < len(asserts) and not clock.spent:
            run = [*replay, *range(len(results), len(asserts))]
            with self._judging({**request, "run": run}, clock) as channel:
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
    def _judging(self, request: dict[str, Any], clock: _Clock) -> Iterator[_Channel]:
        (mine, judges), (to_program, to_judge) = socket.socketpair(), socket.socketpair()
        with mine:
            with judges, to_program, to_judge:
                module = self._programs.start("module", to_judge.fileno())
                judge = self._judges.start("judge", judges.fileno(), to_program.fileno())
            channel = _Channel(mine, clock, module, judge)
            channel.send(request)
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


def _score(harness: Harness, tests_of: Callable[[str], Tests], problem: Problem, program: str) -> Score:
    try:
        tests = tests_of(problem.reference)
    except ValueError as error:
        return Score(None, "error", program, f"The reference cannot be used: {error}.")
    try:
        results = harness.grade(program, tests, problem.question)
    except (SandboxError, OSError) as error:
        harness.close()
        return Score(None, "error", program, f"The sandbox failed: {error}.")
    return _summed(results, len(tests), shown_tests(tests, problem.question), program)


def _summed(results: list[Result], total: int, shown: frozenset[int], program: str) -> Score:
    """A test that the question shows earns nothing while there are others, but failing it still costs."""
    failures = [result for result in results if result.status != "passed"]
    passed, statuses = len(results) - len(failures), {result.status for result in failures}
    explanation = f"{passed} of {total} {'test' if total == 1 else 'tests'} passed."
    free = sum(results[i].status == "passed" for i in shown if i < len(results)) if len(shown) < total else 0
    value = (passed - free) / (total - free)
    if free and value < 1:
        explanation += f" The prompt shows {free} of those, which {'earns' if free == 1 else 'earn'} nothing."
    if not_run := total - len(results):
        explanation += f" {not_run} not run, after too many timeouts or crashes."
    if reasons := list(dict.fromkeys(result.why for result in failures))[:3]:
        explanation += " " + "\n".join(reasons)
    explanation = explanation.encode(errors="replace").decode()  # a program's message may be any string
    if "timeout" in statuses:
        return Score(value, "timeout", program, explanation)
    return Score(value, "memory" if "memory" in statuses else "ok", program, explanation)
