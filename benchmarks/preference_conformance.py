"""Accounts for every row of hh-rlhf's transcripts: python benchmarks/preference_conformance.py DATA_DIR."""

import json
import re
import sys
from collections import Counter
from pathlib import Path

from rlcore.datasets import Source, open_dataset
from rlcore.types import Problem

_MARKER = re.compile(r"\n\n(?:Human|Assistant):")


def faults(problem: Problem, row: dict[str, str]) -> list[str]:
    """Compares with the raw text, and shares no code with the reader."""
    assert problem.preference
    found = []
    roles = "".join(role[0] for role, _ in problem.history)
    if not re.fullmatch("(ua)*", roles):
        found.append("turns do not alternate")
    prompt = [word for _, said in (*problem.history, ("user", problem.question)) for word in said.split()]
    for side in ("chosen", "rejected"):
        if prompt + getattr(problem.preference, side).split() != _MARKER.sub(" ", row[side]).split():
            found.append("a word is cut, lost or added")
        if prompt != _MARKER.sub(" ", _through_last_question(row[side])).split():
            found.append("the prompt does not end where the last question does")
    return found


def _through_last_question(transcript: str) -> str:
    return transcript[: transcript.index("\n\nAssistant:", transcript.rindex("\n\nHuman:"))]


def main(data: Path) -> int:
    path = (data / "hh-rlhf" / "harmless.jsonl").absolute()
    rows = dict(enumerate(map(json.loads, path.read_bytes().splitlines()), start=1))
    dataset = open_dataset(Source(str(path), holds="pairs"))
    kept, skipped = list(map(dataset.numbered, range(dataset.size))), list(dataset.skipped())
    seen = Counter([*(line for line, _ in kept), *(row.line for row in skipped)])
    wrong = [(line, f"accounted for {seen[line]} times") for line in rows if seen[line] != 1]
    wrong += [(line, fault) for line, problem in kept for fault in faults(problem, rows[line])]
    print(f"hh-rlhf: {len(rows):,} rows, {len(kept):,} read, {len(skipped):,} skipped, {len(wrong):,} faults")
    remarks = [(row.line, f"skipped: {row.reason}") for row in skipped]
    remarks += [(line, f"read: {'; '.join(notes)}") for _, line, notes in dataset.notes()]
    for line, remark in [*remarks, *wrong]:
        print(f"  line {line}: {remark}")
    return len(wrong)


if __name__ == "__main__":
    sys.exit(bool(main(Path(sys.argv[1]))))
