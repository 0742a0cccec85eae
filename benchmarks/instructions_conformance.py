"""Checks `instructions` against public data: python benchmarks/instructions_conformance.py DATA_DIR."""

import json
import sys
from pathlib import Path
from typing import Any

from rlcore.types import Problem, Submission
from rlcore.verifiers.instructions import InstructionsVerifier, read_constraints

# Not all: the labels come from another checker, with its own sentence splitter.
LEAST_AGREEMENT = 0.98


def unreadable(prompts: list[dict[str, Any]]) -> int:
    verifier = InstructionsVerifier()
    objections = [verifier.objection(Problem(row["prompt"], json.dumps(row))) for row in prompts]
    print(f"IFEval references: reads {objections.count(None):,} of {len(prompts):,}")
    for line, objection in enumerate(objections, 1):
        if objection:
            print(f"  line {line}: {objection}")
    return len(prompts) - objections.count(None)


def agreement(graded: list[dict[str, Any]]) -> float:
    attempts = [
        Submission(Problem(row["prompt"], json.dumps(row["reference"])), row["response"]) for row in graded
    ]
    scores = InstructionsVerifier().score(attempts)
    agreed = sum(score.correct == row["label"] for row, score in zip(graded, scores, strict=True))
    print(f"IFEval responses: agrees on {agreed:,} of {len(graded):,} ({agreed / len(graded):.1%})")
    total, wrong = 0, []
    for line, row in enumerate(graded, 1):
        constraints = read_constraints(json.dumps(row["reference"]))
        total += len(constraints)
        for constraint, label in zip(constraints, row["label_per_constraint"], strict=True):
            fault = constraint.fault(row["response"]) if row["response"].strip() else "the reply is empty"
            if (fault is None) != label:
                wrong.append(f"  line {line}, {constraint.id}, is labelled {label}: {fault or 'met'}")
    print(f"IFEval constraints: agrees on {total - len(wrong):,} of {total:,}", *wrong, sep="\n")
    return agreed / len(graded)


def main(data: Path) -> int:
    prompts, graded = (
        [json.loads(line) for line in (data / name).read_bytes().splitlines()]
        for name in ("ifeval/prompts.jsonl", "graded/ifeval.jsonl")
    )
    return unreadable(prompts) + (agreement(graded) < LEAST_AGREEMENT)


if __name__ == "__main__":
    sys.exit(bool(main(Path(sys.argv[1]))))
