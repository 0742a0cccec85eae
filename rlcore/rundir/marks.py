"""A reviewer's marks of right and wrong on rollouts. They lie beside the record, and never change it."""

import json
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rlcore.errors import UserError
from rlcore.rundir.events import json_line

MARKS = "marks.jsonl"


class Marked(NamedTuple):
    """Names a rollout. A resumed run may do a step again, so its place alone would not."""

    step: int
    group: int
    sample: int
    checksum: int  # of its text

    @classmethod
    def of(cls, rollout: Mapping[str, Any]) -> "Marked":
        step, group, sample = (int(rollout[name]) for name in ("step", "group", "sample"))  # may be numpy's
        return cls(step, group, sample, zlib.crc32(rollout["text"].encode()))


def save_mark(run: Path, rollout: Marked, right: bool | None) -> None:
    """None takes the mark away. Lines are only appended, so that two reviewers lose none of each other's."""
    try:
        with (run / MARKS).open("a+b", buffering=0) as file:
            is_torn = bool(file.tell()) and file.seek(-1, 2) is not None and file.read(1) != b"\n"
            file.write(b"\n" * is_torn + json_line({**rollout._asdict(), "right": right}))
    except OSError as error:
        raise UserError(
            f"The mark cannot be saved in {run}: {error.strerror}. Make that folder writable."
        ) from None


def read_marks(run: Path) -> dict[Marked, bool]:
    """Whether each marked rollout is right."""
    marks: dict[Marked, bool | None] = {}
    with suppress(FileNotFoundError):
        for line in (run / MARKS).read_bytes().splitlines():
            with suppress(ValueError):  # a full disk cut it off, and said so
                mark = json.loads(line)
                marks[Marked(*(mark[name] for name in Marked._fields))] = mark["right"]
    return {rollout: right for rollout, right in marks.items() if right is not None}
