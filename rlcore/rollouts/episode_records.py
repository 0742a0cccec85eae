"""What episodes add to a step's metrics and rows. docs/run-directory.md describes each field."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from rlcore.rundir.records import Episodes, Played, ToolUse
from rlcore.types import Call, Episode


def episode_fields(episode: Episode | None) -> Played:
    if not episode:
        return {}
    return {
        "turns": len(episode.replies),
        "conversation": episode.conversation,
        "replies": episode.replies,
        "calls": [vars(call) | {"seconds": round(call.seconds, 4)} for call in episode.calls],
        "rewritten": [
            next(segment.message or 0 for segment in branch.segments if segment.trainable)
            for branch in episode.branches[1:]
        ],
        "cut_turns": episode.cut_turns,
        "parents": episode.parents,
        "ending": episode.ending,
        "waiting_seconds": round(episode.waiting_seconds, 4),
        "episode_reward": episode.reward,
        "forfeit": (episode.reward is not None and episode.forfeit) or None,
        "environment": dict(episode.state),
    }


def recorded_episode(row: Mapping[str, Any]) -> Episode | None:
    """The episode of a stored row, as far as a verifier needs it: without its tokens."""
    if "ending" not in row:
        return None
    return Episode(
        tuple(row["conversation"]),
        tuple(row["replies"]),
        row["ending"],
        tuple(Call(**call) for call in row["calls"]),
        failure=row["explanation"] if row["ending"] in ("crash", "time_limit") else "",
        reward=row["episode_reward"],
        forfeit=row.get("forfeit") or "",
        state=row["environment"],
    )


def episode_metrics(episodes: Sequence[Episode]) -> Episodes:
    calls = [call for episode in episodes for call in episode.calls]
    tools: dict[str, ToolUse] = {}
    for call in calls:
        if call.tool:
            use = tools.setdefault(call.tool, {"calls": 0, "errors": 0, "seconds": 0.0})
            use["calls"] += 1
            use["errors"] += bool(call.error)
            use["seconds"] += call.seconds
    return {
        "count": len(episodes),
        "turns": fmean(len(episode.replies) for episode in episodes),
        "calls": len(calls) / len(episodes),
        "branches": fmean(len(episode.branches) for episode in episodes),
        "calling": sum(any(map(is_valid, episode.calls)) for episode in episodes),
        "invalid_calls": sum(not is_valid(call) for call in calls),
        "endings": dict(sorted(Counter(episode.ending for episode in episodes).items())),
        "forfeits": sum(bool(episode.forfeit) for episode in episodes),
        "cut_by_agent": sum(bool(episode.cut_turns) for episode in episodes),
        "tools": dict(sorted(tools.items())),
        "waiting_seconds": max(episode.waiting_seconds for episode in episodes),
    }


def is_valid(call: Call) -> bool:
    """Whether it reached its tool, whatever then happened."""
    return call.error in (None, "exception")
