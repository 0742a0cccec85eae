"""Problems from a JSON Lines file of questions and answers."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from rlcore.errors import UserError
from rlcore.types import Problem

MAX_FILE_BYTES = 2_000_000_000
_QUESTION_KEYS = ("question", "problem", "prompt")
_ANSWER_KEYS = ("answer", "ground_truth", "solution")
_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")  # GSM8K's working carries these
_EXAMPLE_ROW = '{"question": "What is 2 + 3?", "answer": "5"}'


@dataclass(frozen=True)
class ProblemFile:
    problems: list[Problem]
    skipped: dict[str, list[int]]  # line numbers by reason
    sha256: str

    @property
    def size(self) -> int:
        return len(self.problems)

    def shuffled(self, seed: str) -> Iterator[Problem]:
        return iter(Random(seed).sample(self.problems, len(self.problems)))

    def describe_skipped(self) -> str:
        return "; ".join(f"{reason} ({_lines(lines)})" for reason, lines in self.skipped.items())


def read_problems(path: Path) -> ProblemFile:
    problems: dict[str, Problem] = {}
    skipped: dict[str, list[int]] = defaultdict(list)
    try:
        if not path.is_file():
            raise UserError(f"There is no file at {path}. Give the path of a JSON Lines file.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is over the limit of 2 GB. Train on a part of it.")
        with path.open(encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, start=1):
                if not line.strip():
                    continue
                try:
                    problem = _problem(line)
                except ValueError as reason:
                    skipped[str(reason)].append(number)
                    continue
                if problems.setdefault(problem.question, problem) is not problem:
                    skipped["repeats an earlier question"].append(number)
        with path.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as JSON Lines in the UTF-8 encoding.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check its path and permissions.") from None
    file = ProblemFile(list(problems.values()), dict(skipped), digest)
    if not problems:
        cause = file.describe_skipped() or "it is empty"
        raise UserError(f"{path} holds no problems: {cause}. Each line should look like {_EXAMPLE_ROW}.")
    return file


def _problem(line: str) -> Problem:
    try:
        row = json.loads(line, parse_int=str, parse_float=str)  # numbers stay as typed
    except (json.JSONDecodeError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise ValueError("not a JSON object")
    row = {key.strip().lower(): value for key, value in row.items()}
    question, answer = _text(row, _QUESTION_KEYS), _text(row, _ANSWER_KEYS)
    working, _, reference = answer.rpartition("####")
    if not reference.strip():
        raise ValueError("nothing after ####")
    return Problem(question, reference.strip(), _CALCULATOR_NOTE.sub("", working).strip() or None)


def _text(row: dict[str, Any], keys: tuple[str, ...]) -> str:
    value = next((row[key] for key in keys if key in row), None)
    if value is None or (isinstance(value, str) and not value.strip()):
        raise ValueError(f'no "{keys[0]}"')
    if not isinstance(value, str):
        raise ValueError(f'the "{keys[0]}" is not text or a number')
    if re.search("[\ud800-\udfff]", value):
        raise ValueError("half of a Unicode character")
    return value.strip()


def _lines(numbers: list[int]) -> str:
    more = f" and {len(numbers) - 5:,} more" if len(numbers) > 5 else ""
    return f"line{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers[:5]))}{more}"
