"""Some of a run's rollouts, as conversations for a supervised run to imitate."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rlcore.datasets.source import Row
from rlcore.errors import UserError
from rlcore.formats.cells import to_line
from rlcore.formats.thinking import channels, split_thinking
from rlcore.formats.tools import text_with_calls
from rlcore.rundir import RunDir, current_events, read_rows
from rlcore.units import counted


class RunDemonstrations:
    """The rollouts at these places, as lines of `messages`. Once read, `account` says what was left out."""

    def __init__(self, run: RunDir, places: Iterable[Sequence[int]]) -> None:
        """A place is a step, a group and a sample."""
        self._run, self._places = run, {tuple(place) for place in places}
        self.read = self.kept = 0
        self._left_out: Counter[str] = Counter()

    def __iter__(self) -> Iterator[bytes]:
        steps, seen = {step for step, _, _ in self._places}, set()
        config = self._run.config
        agents = {label for label, task in zip(config.task_labels, config.tasks, strict=True) if task.agent}
        for event in (event for event in current_events(self._run.path, "step") if event.step in steps):
            rows = read_rows(self._run.path, event)
            prompts = {row["group"]: row.get("messages") for row in rows if not row["sample"]}
            for row in (row for row in rows if (row["step"], row["group"], row["sample"]) in self._places):
                self.read += 1
                asked = prompts[row["group"]] or [{"role": "user", "content": row["question"]}]
                line = to_line(
                    _episode(dict(row)) if "ending" in row else {"messages": [*asked, _reply(dict(row))]}
                )
                digest = hashlib.sha256(line).digest()
                if reason := _fault(dict(row), row["task"] in agents) or "the same as another" * (
                    digest in seen
                ):
                    self._left_out[reason] += 1
                else:
                    seen.add(digest)
                    self.kept += 1
                    yield line

    def account(self) -> str:
        left_out = "".join(f", {count:,} {reason}" for reason, count in self._left_out.items())
        return f"{self.kept:,} of {counted(self.read, 'rollout')}" + f" (left out: {left_out[2:]})" * bool(
            left_out
        )

    def none_found(self) -> UserError:
        return UserError(f"There is nothing to save: {self.account()}. Widen the filter.")


def _fault(row: Row, has_agent: bool) -> str:
    """A model that imitated a cut-off reply would learn to stop in the middle."""
    if "ending" in row:
        return _episode_fault(row, has_agent)
    if row["finish_reason"] == "length":
        return "cut off"
    return "" if split_thinking(_written(row))[1].strip() else "with no reply"


def _episode_fault(row: Row, has_agent: bool) -> str:
    if row["ending"] != "finished":
        return "that crashed" if row["ending"] == "crash" else "that hit a limit"
    if any(call["error"] not in (None, "exception") for call in row["calls"]):
        return "with an invalid call"
    # After an agent's summary, the messages before a turn are not what the model had read. What a chat
    # template rewrites, as Qwen3's does, it rewrites in a supervised run too.
    later = range(row["replies"][0], len(row["conversation"])) if row["replies"] else ()
    given = (row["conversation"][place] for place in later if place not in row["replies"])
    if has_agent and (row["branches"] or any(each["role"] in ("system", "assistant") for each in given)):
        return "whose context was rewritten"
    turns = [row["conversation"][place] for place in row["replies"]]
    return "" if turns and all(text_with_calls(turn).strip() for turn in turns) else "with no reply"


def _episode(row: Row) -> Row:
    """Its prompt may have replies, as of worked examples, which are not trained on."""
    messages = [
        message | {"weight": 0} if message["role"] == "assistant" and place not in row["replies"] else message
        for place, message in enumerate(row["conversation"])
    ]
    return {"messages": messages} | ({"tools": row["tools"]} if row.get("tools") else {})


def _written(row: Row) -> str:
    return (row.get("prefill") or "") + row["text"]


def _reply(row: Row) -> Row:
    """With its thinking, which is apart from the reply where its markers are those of one model's format."""
    if parts := channels(_written(row)):
        return {"role": "assistant", "content": parts[1], "reasoning_content": parts[0]}
    return {"role": "assistant", "content": _written(row)}
