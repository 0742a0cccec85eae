"""The `code` verifier: the share of a problem's tests that a program passes."""

import os
import platform
import shutil
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from rlcore.errors import UserError
from rlcore.types import Problem, Score, Submission
from rlcore.verifiers.code.grader import Grader, Result
from rlcore.verifiers.code.inside.limits import MACHINES
from rlcore.verifiers.code.reference import Tests, read_tests
from rlcore.verifiers.code.sandbox import SandboxError
from rlcore.verifiers.code.shown import shown_tests

SECONDS = 3.0
_MAX_WORKERS = 16


@cache
def sandbox_problem() -> str | None:
    """None if a real program can be graded here; otherwise the cause, and what to do on this system."""
    if sys.platform != "linux" or platform.machine() not in MACHINES:
        return (
            "The code verifier's sandbox needs Linux, on x86-64 or ARM64. On a Mac, run the worker in a "
            "Linux container; on Windows, in a container or WSL 2."
        )
    if not shutil.which("bwrap"):
        return (
            "The code verifier runs programs under bubblewrap, which is not installed. Install it with "
            "`sudo apt install bubblewrap` (or dnf, pacman or apk), then start again."
        )
    tests = Tests(asserts=("assert middle([1, 2, 4]) == 2",))
    try:
        with closing(Grader(60)) as grader:
            [result] = grader.grade("from statistics import median as middle", tests, "")
    except (SandboxError, OSError) as error:
        return f"The code verifier's sandbox did not start ({error}). {_fix()}"
    if result.status == "passed":
        return None
    return (
        f"Python does not work in the code verifier's sandbox ({result.why}). "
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


class CodeVerifier:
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
        pairs = [(submission.problem, submission.answer or "") for submission in submissions]
        waiting = deque(pair for pair in dict.fromkeys(pairs) if pair[1].strip())  # a group repeats itself
        scores: dict[tuple[Problem, str], Score] = {}
        tests_of = cache(read_tests)

        def work() -> None:
            with closing(Grader(self._seconds)) as grader:
                while pair := _next(waiting):
                    scores[pair] = _score(grader, tests_of, *pair)

        workers = min(len(waiting), len(os.sched_getaffinity(0)), _MAX_WORKERS)
        with ThreadPoolExecutor(_MAX_WORKERS) as threads:
            try:
                for future in [threads.submit(work) for _ in range(workers)]:
                    future.result()
            finally:
                waiting.clear()  # on Ctrl-C
        no_answer = Score(0.0, "no_answer", None, "No program in a closed code block.")
        return [scores.get(pair, no_answer) for pair in pairs]

    def close(self) -> None:
        """Sandboxes last for one call of `score`, so there is nothing to close."""


def _next(waiting: deque[tuple[Problem, str]]) -> tuple[Problem, str] | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _score(grader: Grader, tests_of: Callable[[str], Tests], problem: Problem, program: str) -> Score:
    try:
        tests = tests_of(problem.reference)
    except ValueError as error:
        return Score(None, "error", program, f"The reference cannot be used: {error}.")
    try:
        results = grader.grade(program, tests, problem.question)
    except (SandboxError, OSError) as error:
        grader.close()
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
