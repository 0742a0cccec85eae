"""What a few sampled groups say about each task."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlcore.config import RunConfig
from rlcore.preflight.findings import Finding
from rlcore.rundir.transcript import Exchange, transcript_of
from rlcore.stats.measures import MOST_UNSCORED

_LITTLE = 0.25  # of the groups carrying any signal
_FEW_VALID, _ENOUGH_CALLS = 0.5, 4
_ALIKE = 1e-3  # a KL that rounding in bfloat16 could make


def describe_rates(metrics: Mapping[str, Any]) -> str:
    count, teaching = metrics["rollouts"], metrics["groups"] - metrics["tied_groups"]
    outcome = f"{metrics['correct']} of {count} right, {metrics['formatted'] / count:.0%} in format"
    if metrics["led_by"] == "score" and metrics["score"] is not None:
        outcome = f"a mean score of {metrics['score']:.3g}"
    if (kl := metrics.get("teacher_kl")) is not None:
        graded = f"{outcome}, " * (metrics["score"] != -kl)
        return f"{graded}a KL to the teacher of {kl:.3g}, {metrics['truncated'] / count:.0%} cut off"
    return (
        f"{outcome}, {metrics['truncated'] / count:.0%} cut off; "
        f"{teaching} of {metrics['groups']} groups carry a signal"
    )


def check_signal(
    config: RunConfig, tasks: Mapping[str, Mapping[str, Any]], rows: Sequence[Mapping[str, Any]]
) -> Iterator[Finding]:
    for label, metrics in tasks.items():
        key, count = f"tasks.{config.task_labels.index(label)}", metrics["rollouts"]
        scored = count - metrics["unscored"]
        if metrics["unscored"]:
            failure = next(row for row in rows if row["task"] == label and row["score"] is None)
            is_episodes = failure.get("ending") in ("crash", "time_limit")
            yield Finding(
                "error" if 2 * scored <= count else "warning",
                "episode_fails" if is_episodes else "verifier_fails",
                f"{metrics['unscored']} of {count} rollouts of {label} got no score. "
                f"{failure['explanation']}",
                f"Correct {'that' if is_episodes else 'the verifier'}: an unscored rollout teaches nothing.",
                None if is_episodes else f"{key}.verifier",
            )
        if "episodes" in metrics:
            yield from _check_episodes(label, key, metrics, [row for row in rows if row["task"] == label])
        if (kl := metrics.get("teacher_kl")) is not None:
            yield _distance(label, kl)
        elif 2 * metrics.get("episodes", {}).get("forfeits", 0) > count:
            pass  # its rewards say nothing of how hard it is
        elif scored >= (1 - MOST_UNSCORED) * count:  # otherwise the rest may be just the right ones
            own = [row for row in rows if row["task"] == label and row["score"] is not None]
            # Other verifiers and length penalties tell rollouts apart too, but not by how right they are.
            scores = Counter(group for group, _ in {(row["group"], row["score"]) for row in own})
            yield _difficulty(label, key, metrics, scored, sum(kinds > 1 for kinds in scores.values()))
        if 2 * metrics["truncated"] > count:
            yield Finding(
                "warning",
                "mostly_truncated",
                f"{metrics['truncated']} of {count} completions of {label} were cut off at "
                f"{config.sampling.max_tokens:,} tokens.",
                f"Raise the token limit{', or turn model.thinking off' * config.model.thinking}.",
                "sampling.max_tokens",
            )
        elif 2 * metrics["formatted"] < count and metrics["led_by"] != "score":
            yield Finding(
                "warning",
                "mostly_off_format",
                f"Only {metrics['formatted']} of {count} completions of {label} are in the format asked for; "
                f"{metrics['right_off_format']} of those marked wrong have the right answer in another.",
                "Show a worked example, or choose the template that the model already follows.",
                f"{key}.template",
            )


def _check_episodes(
    label: str, key: str, metrics: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]
) -> Iterator[Finding]:
    episodes, rate = metrics["episodes"], metrics["valid_call_rate"]
    count, made = episodes["count"], round(episodes["calls"] * episodes["count"])
    if metrics["has_tools"]:
        words = f"None of {count} episodes of {label} tries to call a tool."
        if made:
            words = (
                f"{made - episodes['invalid_calls']:,} of {made:,} calls of {label} are valid ({rate:.0%}), "
                f"and {episodes['calling']} of {count} episodes make a valid one."
            )
        if (rate or 0) >= _FEW_VALID:
            yield Finding("info", "valid_calls", words, "Nothing to fix.")
        else:
            fix = "Begin with a supervised start on a few worked episodes, or take a model that knows tools."
            yield Finding("warning", "few_valid_calls", words, fix, f"{key}.tools")
    if forfeits := episodes["forfeits"]:
        yield Finding(
            "error" if forfeits == count else "warning",
            "agent_forfeits",
            f"The agent of {label} failed after a limit in {forfeits} of {count} episodes, which then get "
            f"the lowest reward. {metrics['forfeit']}",
            "If the limit is the cause, raise it, or have the agent handle a reply that is cut off or empty. "
            "If not, repair the agent.",
            f"{key}.agent",
        )
    if 2 * (cut := episodes["cut_by_agent"]) > count:
        message = f"In {cut} of {count} episodes of {label}, the agent's own max_tokens cut a turn off."
        fix = "Raise it in the agent's requests, or the model may learn only to be brief."
        yield Finding("warning", "agent_cuts_turns", message, fix, f"{key}.agent")
    for name, use in episodes["tools"].items():
        if use["errors"] == use["calls"] >= _ENOUGH_CALLS:
            calls = (each for episode in map(transcript_of, rows) if episode for each in episode.exchanges)
            failed = [each for each in calls if each.name == name and each.error]
            yield _failing_tool(f"All {use['calls']:,} calls of {name} in {label} failed.", failed, key)
    if 2 * (limited := episodes["endings"].get("turn_limit", 0)) > count:
        message = f"{limited} of {count} episodes of {label} were ended by the turn limit."
        fix = "Raise it, unless they are meant to end so."
        yield Finding("warning", "mostly_turn_limit", message, fix, f"{key}.max_turns")


def _failing_tool(message: str, calls: Sequence[Exchange], key: str) -> Finding:
    """It is an error if the user's code raises the same whatever it is given, which no model can mend."""
    errors = Counter(each.cause or (each.result or "It never answered.")[:300] for each in calls)
    for error, count in errors.most_common(1):
        message += f" The commonest error, in {count:,} of them: {error}"
    arguments = {each.arguments for each in calls}
    if len(errors) == 1 and calls[0].cause and (len(arguments) > 1 or arguments == {()}):
        fix = "Correct the tool: it raised the same whatever its arguments were."
        return Finding("error", "tool_always_fails", message, fix, f"{key}.tools")
    fix = "Correct the tool, or describe its arguments better."
    return Finding("warning", "tool_always_fails", message, fix, f"{key}.tools")


def _distance(label: str, kl: float) -> Finding:
    figure = f"the KL to the teacher on {label} is {kl:.3g} nats a token"
    if abs(kl) > _ALIKE:
        return Finding("info", "can_learn", f"The model has something to learn: {figure}.", "Nothing to fix.")
    message = f"The model already writes as its teacher does: {figure}."
    return Finding("warning", "little_signal", message, "Take a better teacher.", "teacher.name")


def _difficulty(label: str, key: str, metrics: Mapping[str, Any], scored: int, telling: int) -> Finding:
    """In `telling` groups, the verifier that decides what is right gave different scores."""
    rates, share = describe_rates(metrics), metrics["correct"] / scored
    if telling < _LITTLE * metrics["groups"] <= metrics["groups"] - metrics["tied_groups"]:
        rates += ", but it comes from the other parts of the reward"
    if telling >= _LITTLE * metrics["groups"]:
        return Finding(
            "info", "can_learn", f"The model can learn from {label}: {rates}.", "Nothing to fix.", None
        )
    if metrics["led_by"] == "score":
        message = f"Nearly every group of {label} gets one score throughout: {rates}."
        fix = "If the replies are alike, raise the temperature. If not, the reward cannot tell them apart."
        return Finding("warning", "little_signal", message, fix, "sampling.temperature")
    if share <= 0.1:
        start = "on a stronger model's right answers"
        if metrics.get("has_solutions"):
            start = "on its rows' own solutions (`--set kind=sft --set optimizer.learning_rate=2e-5`)"
        fix = (
            f"GRPO learns only from successes. Begin with a supervised start {start}. Or take easier "
            "problems or a stronger model, or sample larger groups."
        )
        return Finding(
            "warning", "too_hard", f"{label} is too hard for this model: {rates}.", fix, f"{key}.source"
        )
    if share >= 0.9:
        message = f"{label} is too easy for this model: {rates}."
        return Finding("warning", "too_easy", message, "Take harder problems.", f"{key}.source")
    message = f"The completions of a group of {label} are nearly all as right as each other: {rates}."
    fix = "Raise the temperature or the group size."
    return Finding("warning", "little_signal", message, fix, "sampling.temperature")
