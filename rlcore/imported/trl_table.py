"""One of TRL's `completions_*.parquet` files: its columns, its groups and its messages."""

import json
import math
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet

from rlcore.errors import UserError
from rlcore.imported.logs import Unreadable, number
from rlcore.imported.weights import Scored

_FIXED = ("step", "prompt", "completion", "advantage")
Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    """The last batch that TRL had sampled when it logged."""

    rows: list[Row]  # those of a group are together, also with several ranks
    columns: list[str]  # the reward functions, and then what they gave to `log_extra`
    floats: list[str]  # the first of those, as far as they could be rewards

    def runs(self) -> list[list[Row]]:
        """The stretches of equal prompts."""
        return [list(run) for _, run in groupby(self.rows, lambda row: row["prompt"])]

    def groups(self, usual: int | None) -> list[list[Row]]:
        if not (size := self.group_size(usual)):
            return self.runs()
        return [self.rows[start : start + size] for start in range(0, len(self.rows), size)]

    def group_size(self, usual: int | None) -> int | None:
        """It is not logged. A prompt may come twice in a row, and an environment may vary it in a group."""
        advantages = np.array([number(row["advantage"]) or 0 for row in self.rows])
        sizes = [size for size in range(2, len(advantages) + 1) if not len(advantages) % size]
        balanced = [size for size in sizes if np.abs(advantages.reshape(-1, size).mean(1)).max() < 2e-3]
        shared = math.gcd(*map(len, self.runs()))
        # By default, the advantages of a group that is not tied deviate by 1.
        for size in (size for size in balanced if shared % size == 0 or shared not in balanced):
            spreads = advantages.reshape(-1, size).std(1, ddof=1)
            if (untied := spreads[spreads > 2e-3]).size and ((untied > 0.98) & (untied < 1.0001)).all():
                return size
        if usual in balanced and (shared % usual == 0 or shared == 1):
            return usual
        return shared if shared > 1 else None

    def scored(self, names: list[str], usual: int | None) -> Scored | None:
        if not (size := self.group_size(usual)) or not set(names) <= set(self.floats):
            return None
        scores = np.array([[number(row[name]) for name in names] for row in self.rows], float)
        advantages = np.array([number(row["advantage"]) or 0.0 for row in self.rows])
        return Scored(scores.reshape(-1, size, len(names)), advantages.reshape(-1, size))


def read_table(path: Path) -> Table:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            table = file.read(use_threads=False)
        rows = table.to_pylist()
    except (PermissionError, MemoryError):
        raise
    except (pyarrow.ArrowException, OSError, ValueError):
        raise Unreadable(f"{path} is half written or damaged: it is not a whole Parquet file.") from None
    names = table.column_names
    columns = [name for name in names if name not in _FIXED]
    floats = list(takewhile(lambda name: pyarrow.types.is_floating(table.schema.field(name).type), columns))
    lacking = [f"the column {name}" for name in _FIXED[1:] if name not in names]
    if rows and (lacking := lacking or ["a column of rewards"] * (not floats)):
        raise UserError(
            f"{path} lacks {' and '.join(lacking)}, so it is from another version or another trainer of "
            f"TRL. Its columns are {', '.join(names)}. Rollscope reads what GRPOTrainer writes with "
            "log_completions=True: prompt, completion, a column for each reward function, and advantage."
        )
    kinds = {field.name: field.type for field in table.schema if "json" in str(field.type)}
    rows = [row | {name: _decoded(row[name], kind) for name, kind in kinds.items()} for row in rows]
    return Table(rows, columns, floats)


def _decoded(value: Any, kind: Any) -> Any:
    """`datasets` stores values of mixed shapes, such as messages with and without tool calls, as JSON."""
    if value is None:
        return None
    if getattr(kind, "extension_name", "") == "arrow.json":
        return json.loads(value)
    if isinstance(value, list):
        return [_decoded(each, kind.value_type) for each in value]
    if isinstance(value, dict):
        return {key: _decoded(each, kind.field(key).type) for key, each in value.items()}
    return value


def messages_of(value: Any) -> list[dict[str, Any]] | None:
    """A prompt or a completion as messages, or None if it is text."""
    if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
        return None
    return [{key: part for key, part in each.items() if part is not None} for each in value]


def message_text(message: dict[str, Any]) -> str:
    content = message.get("content", "")
    if blocks := messages_of(content):
        content = "\n".join(str(block.get("text", f"[{block.get('type')}]")) for block in blocks)
    thinking = message.get("reasoning_content") or message.get("thinking")
    calls = [
        f"<tool_call>{json.dumps(call.get('function', call), ensure_ascii=False, default=str)}</tool_call>"
        for call in messages_of(message.get("tool_calls")) or ()
    ]
    return "\n".join(
        filter(None, [thinking and f"<think>{thinking}</think>", content and str(content), *calls])
    )


def completion_text(completion: Any) -> str:
    """An episode with tools becomes one text, in which each result is marked."""
    if (messages := messages_of(completion)) is None:
        return "" if completion is None else str(completion)
    turns = ((each.get("role", "assistant"), message_text(each)) for each in messages)
    return "\n".join(text if role == "assistant" else f"<{role}>{text}</{role}>" for role, text in turns)
