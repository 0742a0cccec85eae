"""Checks the `code` verifier against public data: python benchmarks/code_conformance.py DATA_DIR."""

import json
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from rlcore.types import Problem, Submission
from rlcore.verifiers.code.verifier import CodeVerifier

# Reference solutions get longer than the default: MBPP 123's is a brute-force search of several seconds.
RIGHT_SECONDS, WRONG_SECONDS = 30, 1
EXPLAINED: dict[str, str] = {}  # why a case, by its name, gets the other verdict


@dataclass(frozen=True)
class Solved:
    name: str
    problem: Problem
    function: str
    program: str


def disagreements(title: str, cases: list[tuple[str, Problem, str]], right: bool) -> int:
    """Each case is a name, a problem and a program. Returns how many verdicts are unexplained."""
    verifier = CodeVerifier(RIGHT_SECONDS if right else WRONG_SECONDS)
    start = time.monotonic()
    scores = verifier.score([Submission(problem, program) for _, problem, program in cases])
    seconds = time.monotonic() - start
    print(f"{title}: {sum(score.correct for score in scores)} of {len(cases)} pass, in {seconds:.1f} s")
    unexplained = 0
    for (name, _, _), score in zip(cases, scores, strict=True):
        if score.value is None or score.correct != right:
            explanation = None if score.value is None else EXPLAINED.get(name)
            unexplained += explanation is None
            print(f"  {name}: {explanation or 'UNEXPLAINED. ' + score.explanation}")
    return unexplained


def check(title: str, rows: list[Solved]) -> int:
    own = [(row.name, row.problem, row.program) for row in rows]
    swapped, renamed = [], []
    for row, other in zip(rows, rows[1:] + rows[:1], strict=True):
        name = f"{row.name} by {other.name}"
        swapped.append((name, row.problem, other.program))
        renamed.append((name, row.problem, re.sub(rf"\b{other.function}\b", row.function, other.program)))
    return (
        disagreements(f"{title}, reference solutions", own, right=True)
        + disagreements(f"{title}, the next problem's solution", swapped, right=False)
        + disagreements(f"{title}, the same under the expected name", renamed, right=False)
    )


def main(data: Path) -> int:
    humaneval, mbpp = [], []
    bodies = []
    for row in map(json.loads, (data / "code/humaneval.jsonl").read_bytes().splitlines()):
        reference = json.dumps({key: row[key] for key in ("test", "entry_point", "prompt")})
        program = row["prompt"] + row["canonical_solution"]
        humaneval.append(Solved(row["task_id"], Problem("", reference), row["entry_point"], program))
        bodies.append((row["task_id"], Problem(row["prompt"], row["test"]), row["canonical_solution"]))
    for row in map(json.loads, (data / "code/mbpp.jsonl").read_bytes().splitlines()):
        reference = json.dumps({"tests": row["test_list"], "setup": row["test_setup_code"]})
        function = re.findall(r"(\w+) *\(", row["test_list"][0])[0]
        mbpp.append(Solved(f"MBPP/{row['task_id']}", Problem(row["text"], reference), function, row["code"]))
    return (
        check("HumanEval", humaneval)
        + disagreements("HumanEval, the body alone against the bare check", bodies, right=True)
        + check("MBPP", mbpp)
    )


if __name__ == "__main__":
    sys.exit(bool(main(Path(sys.argv[1]))))
