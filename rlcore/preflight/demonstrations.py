"""The checks of a supervised run: its rows' lengths, and which of their tokens are trained on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING, Any, cast

from rlcore.config import RunConfig
from rlcore.datasets import Dataset
from rlcore.models.prompts import RefusedPrompt
from rlcore.preflight import mixing, problems
from rlcore.preflight.findings import Finding, Report, Sampled, severity_of, share_of
from rlcore.preflight.previews import shaded
from rlcore.preflight.rows import check_rows
from rlcore.tasks.mix import Mix
from rlcore.types import Problem
from rlcore.verifiers.registry import Verifiers

if TYPE_CHECKING:  # they import transformers, which the caller does in the background
    from rlcore.models.conversations import ConversationEncoder
    from rlcore.tasks.demonstrations import Demonstrated, DemonstrationFeeder


def check_sources(config: RunConfig, sampled: Sampled, verifiers: Verifiers) -> Iterator[Finding]:
    """Checks problems as GRPO's are checked, since their answers are graded."""
    yield from problems.check_sources(config, [each for each in sampled if each[0].verifiers], verifiers)
    for assignment, _ in sampled:
        if not assignment.verifiers:
            yield from (*mixing.check_skipped(assignment), *check_rows(assignment))


def open_tokenizer(config: RunConfig, folder: Path) -> "ConversationEncoder":
    from rlcore.models.conversations import ConversationEncoder

    return ConversationEncoder.load(folder, config.model.thinking)


def check_tokens(
    config: RunConfig, sampled: Sampled, encoder: "ConversationEncoder", verifiers: Verifiers, report: Report
) -> None:
    """Adds to the report the findings on the rows as the model will see them, and each task's first."""
    from rlcore.tasks.demonstrations import demonstration_feeders

    feeders = demonstration_feeders(config, [each for each, _ in sampled], encoder, verifiers, lambda _: None)
    encoded: dict[int, list[Demonstrated]] = {}
    for each, rows in sampled:
        feeder = feeders[each.index]
        own = encoded[each.index] = cast("list[Demonstrated]", mixing.prompts_of(feeder, rows))
        report.findings += _check_refused(feeder, rows, len(own))
        if feeder.needs_examples and own:
            report.findings += [*_check_solved(feeder, own), *_check_lengths(feeder, own, encoder.context)]
    mix = Mix(config, feeders)
    report.findings += [*mixing.check_held_out(config, mix), *mixing.check_already_trained(config, mix)]
    for first in cast("list[Demonstrated]", mix.first_prompts):
        report.prompts.append(_preview(feeders[first.task], first, encoded[first.task], encoder.tokenizer))


def _check_refused(feeder: "DemonstrationFeeder", rows: Sequence[Problem], taken: int) -> Iterator[Finding]:
    for row in rows if taken < len(rows) else ():
        try:
            feeder.prompt(row)
        except RefusedPrompt as error:
            which = share_of(len(rows) - taken, len(rows), feeder.assignment, "rows")
            yield Finding(
                severity_of(len(rows) - taken, len(rows)),
                "rows_refused",
                f"The model's chat template refuses {which}, which are left out: {str(error)[:300]}",
                "Correct those rows, or take a model whose template allows them.",
                f"{feeder.assignment.key}.source",
            )
            return


def _check_solved(feeder: "DemonstrationFeeder", rows: Sequence["Demonstrated"]) -> Iterator[Finding]:
    if feeder.assignment.offer:
        yield from _check_calls(feeder, rows)
    elif unsolved := sum(not row.examples for row in rows):
        yield Finding(
            severity_of(unsolved, len(rows)),
            "no_solutions",
            f"There is no worked solution for {share_of(unsolved, len(rows), feeder.assignment)}.",
            'Put one in a "solution" column, or take another source.',
            f"{feeder.assignment.key}.source",
        )


def _check_calls(feeder: "DemonstrationFeeder", rows: Sequence["Demonstrated"]) -> Iterator[Finding]:
    assignment = feeder.assignment
    given = [row.problem.demonstration for row in rows if row.problem.demonstration]
    if given and assignment.tools and not any(m.get("tool_calls") for each in given for m in each.messages):
        yield Finding(
            "error",
            "no_calls",
            f"No row of {assignment.label} calls a tool, so the model would learn to skip the task's tools.",
            "Take conversations with calls, or remove the tools.",
            f"{assignment.key}.tools",
        )
    if lacks := Counter(row.lack for row in rows if not row.examples):
        yield Finding(
            severity_of(lacks.total(), len(rows)),
            "no_calls",
            f"There is no episode to train on for {share_of(lacks.total(), len(rows), assignment)}. They are "
            f"left out when {lacks.most_common(1)[0][0]}.",
            'Write calls into a solution as <<48/2=24>> for the calculator or <<tool("argument")=result>>, '
            "or train on conversations with calls.",
            f"{assignment.key}.source",
        )


def _check_lengths(
    feeder: "DemonstrationFeeder", rows: Sequence["Demonstrated"], context: int | None
) -> Iterator[Finding]:
    assignment, task, limit = feeder.assignment, feeder.assignment.task, feeder.most_tokens
    longest = [task[index] for index in task.summary.longest] if isinstance(task, Dataset) else []
    most = max(row.length for row in [*rows, *cast("list[Demonstrated]", mixing.prompts_of(feeder, longest))])
    if most <= limit:
        return
    over = sum(row.length > limit for row in rows)
    which = share_of(over, len(rows), assignment, "rows") if over else f"a few rows of {assignment.label}"
    what, fix = "the length limit", f"Raise sft.max_tokens to {min(most, context or most):,}"
    if limit == context:
        what, fix = "the model's whole context", "Take a model with a longer context"
    yield Finding(
        severity_of(over, len(rows)),
        "rows_too_long",
        f"The row is over {limit:,} tokens, {what}, for {which}; the longest has {most:,}. Such rows are "
        "left out, not cut.",
        f"{fix}, split those rows, or train without them.",
        "sft.max_tokens",
    )


def _preview(
    feeder: "DemonstrationFeeder", first: "Demonstrated", sampled: Sequence["Demonstrated"], tokenizer: Any
) -> dict[str, Any]:
    """One of the report's `prompts`. Each of its `sequences` is stretches of text, trained on or not."""
    lengths, last = [row.length for row in sampled if row.examples] or [first.length], first.examples[-1]
    return {
        "task": feeder.assignment.label,
        "text": tokenizer.decode(last.tokens),
        "tokens": first.length,
        "sequences": shaded(first.examples, tokenizer),
        "trained_tokens": sum(len(example.trained) for example in first.examples),
        "reference": first.problem.reference,
        "template": feeder.assignment.template_name,
        "verifiers": feeder.assignment.verifier_names,
        "median_tokens": median_low(lengths),
        "most_tokens": max(lengths),
        "chat": bool(tokenizer.chat_template),
    }
