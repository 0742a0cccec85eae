"""The alerts about tools and episodes. Those about the model's habits wait for a full window."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from rlcore.monitoring.alerts.rules import NEARLY_ALL, Alert, Window, severe_if
from rlcore.rundir.transcript import ENDINGS, NO_TOOL

_FEWEST_CALLS = _FEWEST_EPISODES = 20
_AT_THE_LIMIT = {
    "turn_limit": "If they are still working, raise the task's max_turns. If they go round in circles, check "
    "what the tools tell them. An environment that never ends by itself always reaches this limit.",
    "token_limit": "If they are still working, raise sampling.max_tokens, which covers all turns and results "
    "together. If results fill it, lower the task's max_result_tokens.",
    "time_limit": "They got no score, and taught nothing. Look for a tool that hangs, or raise the task's "
    "episode_seconds.",
}


@dataclass(frozen=True)
class _Tally:
    """What the episodes of a window did."""

    window: Window
    totals: Counter[str]
    endings: Counter[str]
    calls: Counter[str]  # by tool, like the next
    errors: Counter[str]

    @classmethod
    def of(cls, window: Window) -> "_Tally":
        tally = cls(window, Counter(), Counter(), Counter(), Counter())
        for step in filter(None, (row.get("episodes") for row in window.rows)):
            tally.totals.update({key: step[key] for key in ("count", "calling", "invalid_calls")})
            tally.totals["calls"] += round(step["calls"] * step["count"])
            tally.totals["forfeits"] += step.get("forfeits", 0)
            tally.endings.update(step["endings"])
            tally.calls.update({tool: use["calls"] for tool, use in step["tools"].items()})
            tally.errors.update({tool: use["errors"] for tool, use in step["tools"].items()})
        return tally

    @property
    def count(self) -> int:
        return self.totals["count"]

    @property
    def calling(self) -> float:
        """The share that reached a tool, of those that did not crash."""
        return min(1.0, self.totals["calling"] / max(1, self.count - self.endings["crash"]))

    @property
    def is_enough(self) -> bool:
        return self.window.is_full and self.count - self.endings["crash"] >= _FEWEST_EPISODES

    @property
    def is_solved(self) -> bool:
        """Whether nearly all are right, so that however the model goes about it will do."""
        return not self.window.by_score and self.window.share("correct") >= NEARLY_ALL


class EpisodeRules:
    """Remembers when tools were used most, as their use may rise before it dies out."""

    def __init__(self) -> None:
        self._peak: _Tally | None = None

    def __call__(self, window: Window, first: Window | None) -> Iterator[Alert]:
        if not (now := _Tally.of(window)).count:
            return
        yield from _crashes(now)
        yield from _limits(now, _Tally.of(first) if first else None)
        yield from _failing_tools(now)
        if not now.is_enough:
            return
        if first:  # a model that is new to its tools gets some steps to learn their format
            yield from _invalid_calls(now)
        if self._peak is None or now.calling > self._peak.calling:
            self._peak = now
        yield from _dying_use(now, self._peak)


def _failing_tools(now: _Tally) -> Iterator[Alert]:
    for tool, calls in now.calls.items():
        if calls >= _FEWEST_CALLS and now.errors[tool] >= 0.95 * calls:
            yield Alert(
                "tool_failing",
                "warning",
                "A tool keeps failing",
                f"{now.errors[tool]:,} of its {calls:,} calls in {now.window} failed.",
                "Read the errors. Repair the tool if the fault is its own. If the arguments are wrong, "
                "describe them better in its docstring. Otherwise the model will learn to avoid it.",
                now.window.steps,
                {"tool": tool, "error": "any"},
                tool,
            )


def _invalid_calls(now: _Tally) -> Iterator[Alert]:
    invalid, calls = now.totals["invalid_calls"], now.totals["calls"]
    # A model that hardly calls at all is another matter.
    if calls >= max(_FEWEST_CALLS, now.count / 4) and invalid > 0.6 * calls:
        yield Alert(
            "invalid_calls",
            "warning",
            "Most calls are invalid",
            f"{invalid:,} of {calls:,} calls in {now.window} were malformed, named an unknown tool or had "
            "the wrong arguments.",
            "Check how the prompt describes the tools. If the model cannot keep to the format, begin with a "
            "supervised start, lower the temperature, or take a model that was trained to call tools.",
            now.window.steps,
            {"error": "invalid"},
        )


def _dying_use(now: _Tally, peak: _Tally) -> Iterator[Alert]:
    if peak.calling >= 0.3 and now.calling < peak.calling / 4 and not now.is_solved:
        yield Alert(
            "tool_use_dying",
            "warning",
            "Tool use is dying out",
            f"A call reached a tool in {now.calling:.0%} of episodes in {now.window}, down from "
            f"{peak.calling:.0%} in {peak.window}.",
            "Check that calling pays: that the tools work, that the problems need them, and that no length "
            "penalty favours a guess. Then fork from a step at which they were still used.",
            now.window.steps,
            {"tool": NO_TOOL},
        )


def _limits(now: _Tally, first: _Tally | None) -> Iterator[Alert]:
    for ending, fix in _AT_THE_LIMIT.items():
        count, share = now.endings[ending], now.endings[ending] / now.count
        start = first.endings[ending] / first.count if first and first.count else None
        if ending == "time_limit":
            is_many, is_severe = share >= 0.05 and count >= 3, share >= 0.5
        else:
            has_risen = start is not None and share >= start + 0.25
            is_many = now.is_enough and (share >= 0.5 or has_risen) and not now.is_solved
            is_severe = has_risen and share >= NEARLY_ALL
        if is_many:
            since = f", up from {start:.0%}" if start is not None and share >= start + 0.1 else ""
            forfeits = now.totals["forfeits"] * (ending != "time_limit")
            lost = f" In {forfeits:,}, the agent failed after a limit: their explanations say how." * bool(
                forfeits
            )
            yield Alert(
                ending,
                severe_if(is_severe),
                f"Episodes are hitting the {ENDINGS[ending].lower()}",
                f"{count:,} of {now.count:,} episodes in {now.window} ended there ({share:.0%}{since})."
                + lost,
                fix,
                now.window.steps,
                {"ending": ending},
            )


def _crashes(now: _Tally) -> Iterator[Alert]:
    if (count := now.endings["crash"]) >= max(3, 0.05 * now.count):
        yield Alert(
            "episode_crashes",
            severe_if(count >= now.count / 2),
            "Episodes are crashing",
            f"{count:,} of {now.count:,} episodes in {now.window} crashed, got no score and taught nothing.",
            "Each one's explanation has the cause. Repair the tool, environment or agent, or bring its "
            "server back.",
            now.window.steps,
            {"ending": "crash"},
        )
