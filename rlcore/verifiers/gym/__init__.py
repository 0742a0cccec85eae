"""The `reasoning_gym` verifier: the generator that made a problem scores its answer, in a child process."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from rlcore.config.sources import GYM
from rlcore.system.pool import Outcome, Pool
from rlcore.types import Problem, Score, Submission
from rlcore.verifiers.base import NO_ANSWER, Verifier, failure

CHILD = "rlcore.verifiers.gym.child"
MEMORY_BYTES = 2 * 1024**3
# The order of sets is in some questions. A generator imports matplotlib, and numpy's threads take memory.
ENVIRONMENT = {"PYTHONHASHSEED": "0", "MPLBACKEND": "agg", "OPENBLAS_NUM_THREADS": "1"}
REFUSED = {
    "codeio": "It makes its problems by running unreviewed programs outside any sandbox. Take another.",
    "composite": "To mix generators, give each a task of its own.",
}
_COLUMNS = ("generator", "options", "answer", "metadata_repr")
_NAMED = re.compile(rb'^DATASET_NAME = "(\w+)"|^register_dataset\(\s*"(\w+)"', re.MULTILINE)


def missing_package() -> str | None:
    if find_spec("reasoning_gym"):
        return None
    return (
        "reasoning-gym is not installed. Run scripts/setup --reasoning-gym in the checkout, or pip install "
        "reasoning-gym where Rollscope is installed. It needs a C compiler."
    )


@cache
def generator_names() -> list[str]:
    """Those that can be used. They are read from its source, since importing it takes seconds."""
    spec = find_spec("reasoning_gym")
    files = Path(spec.origin).parent.rglob("*.py") if spec and spec.origin else ()
    found = {b"".join(match).decode() for file in files for match in _NAMED.findall(file.read_bytes())}
    return sorted(found - REFUSED.keys())


class GymVerifier(Verifier):
    """Passes on `score_answer`, whose partial credit is a score. Only 1 is correct."""

    def __init__(self, seconds: float = 10.0) -> None:
        self._seconds = seconds
        self._pool = Pool(CHILD, seconds, MEMORY_BYTES, ENVIRONMENT)

    def objection(self, problem: Problem) -> str | None:
        if problem.columns.keys() >= {*_COLUMNS} and problem.columns["generator"] in generator_names():
            return None
        return f"no generator of reasoning-gym made it (take a source {GYM}NAME, or another verifier)"

    def score(self, submissions: Sequence[Submission]) -> list[Score]:
        def is_asked(each: Submission) -> bool:
            return bool(each.answer) and not self.objection(each.problem)

        calls = (
            (each.answer, each.problem.question, *(each.problem.columns[name] for name in _COLUMNS))
            for each in filter(is_asked, submissions)
        )
        outcomes = iter(self._pool.map(calls))
        return [
            self._score(each.answer, next(outcomes)) if is_asked(each) else self._unasked(each)
            for each in submissions
        ]

    def close(self) -> None:
        self._pool.close()

    def _unasked(self, submission: Submission) -> Score:
        objection = self.objection(submission.problem)
        return failure(objection, submission.answer) if objection else NO_ANSWER

    def _score(self, answer: str | None, outcome: Outcome) -> Score:
        match outcome.status:
            case "ok":
                return Score(outcome.value[0], "ok", answer, outcome.value[1])
            case "timeout":
                return Score(0.0, "timeout", answer, f"Scoring it took over {self._seconds:g} seconds.")
            case "memory":
                return Score(0.0, "memory", answer, "Scoring it ran out of memory.")
        return failure(outcome.value, answer)
