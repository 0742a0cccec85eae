"""Checks the `math` verifier against public data: python benchmarks/math_conformance.py DATA_DIR."""

import json
import sys
from contextlib import closing
from pathlib import Path

from rlcore.formats.templates import TEMPLATES
from rlcore.types import Problem, Submission
from rlcore.verifiers.math import MathVerifier


def disagreements(name: str, template: str, cases: list[tuple[str, str, bool]]) -> int:
    """Each case is a reference, a response and whether the response is right."""
    with closing(MathVerifier()) as verifier:
        extract = TEMPLATES[template].extract
        scores = verifier.score(
            [Submission(Problem("", reference), extract(response)) for reference, response, _ in cases]
        )
        refused = [reference for reference, _, _ in cases if verifier.objection(Problem("", reference))]
    wrong = [(case, score) for case, score in zip(cases, scores, strict=True) if score.correct != case[2]]
    print(f"{name}: agrees on {len(cases) - len(wrong):,} of {len(cases):,}")
    for (reference, _, label), score in wrong:
        print(f"  {score.extracted!r} against {reference!r} is labelled {label}: {score.explanation}")
    for reference in refused:
        print(f"  {reference!r} is refused as a reference")
    return len(wrong) + len(refused)


def main(data: Path) -> int:
    graded, math500 = (
        [json.loads(line) for line in (data / name).read_bytes().splitlines()]
        for name in ("graded/gsm8k.jsonl", "math500/test.jsonl")
    )
    labelled = [(row["reference"], row["response"], row["label"]) for row in graded]
    solved = [(row["answer"], row["solution"], True) for row in math500]
    return disagreements("GSM8K", "answer_line", labelled) + disagreements("MATH-500", "boxed", solved)


if __name__ == "__main__":
    sys.exit(bool(main(Path(sys.argv[1]))))
