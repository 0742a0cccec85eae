"""Tells from its first rows whether a dataset holds problems or pairs, and in which columns."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from rlcore.datasets import detection, layouts
from rlcore.datasets.layouts import Layout
from rlcore.datasets.pairs.reading import NO_PROMPT, Columns, read_pair
from rlcore.datasets.source import NO_REFERENCE, NeedsMapping, NotTaskData, Row, Source
from rlcore.datasets.summary import Summary
from rlcore.formats.cells import column_name

PROBLEMS = "problems to solve"
_PROMPTS = ("prompt", "question", "instruction", "problem", "query", "input", "messages", "conversations")
_REPLIES = (
    ("chosen", "rejected"),
    ("chosen_response", "rejected_response"),
    ("chosen_messages", "rejected_messages"),
    ("response_chosen", "response_rejected"),
    ("text_chosen", "text_rejected"),
    ("response_j", "response_k"),
)
_NEEDS = (
    'A reward model needs a prompt with a better and a worse reply in each row, such as {"prompt": "Say '
    'hello.", "chosen": "Hello!", "rejected": "No."}. If it has those under other names, name the chosen and '
    "the rejected column."
)
_USES = {
    PROBLEMS: 'It can be a task for GRPO (kind = "grpo"), and that run\'s best and worst rollouts can be '
    "exported as pairs.",
    detection.STEPWISE: "That trains a process reward model, which Rollscope does not; its prompts can be a "
    "task for GRPO.",
    detection.UNPAIRED: "That suits KTO, which Rollscope does not train; its prompts can be a task for GRPO, "
    "and a good and a bad completion of one prompt make a pair.",
    detection.PLAIN_TEXT: "That suits pretraining or supervised fine-tuning, which Rollscope does not do.",
}


def reply_columns(names: Collection[str]) -> tuple[str, str] | None:
    return next((both for both in _REPLIES if all(name in names for name in both)), None)


def offers_pairs(summary: Summary) -> bool:
    """Whether it holds pairs, or problems whose rows have a chosen and a rejected reply as well."""
    return summary.holds == "pairs" or bool(reply_columns({*map(column_name, summary.columns)}))


def detect(sample: Sequence[Row], source: Source) -> Layout | Columns:
    """What reads as a task is one, unless pairs are asked for or their columns are named."""
    named = source.chosen_column or source.rejected_column
    if source.holds == "any" and named and (source.reference_column or NO_REFERENCE) != NO_REFERENCE:
        raise NeedsMapping(
            "Pairs have no reference. Name either the reference column, for a task, or the chosen and "
            "the rejected column.",
            sample,
        )
    if source.holds == "pairs" or (source.holds == "any" and named):
        return _columns(sample, source)
    try:
        return detection.detect(sample, source)
    except (NotTaskData, NeedsMapping) as error:
        paired = any(reply_columns(layouts.normalised(row)) for row in sample)
        if source.holds == "any" and isinstance(error, NotTaskData) and not paired:
            raise NotTaskData(f"{error} {_NEEDS}") from None
        if source.holds == "problems" or source.reference_column or not paired:
            raise
    return _columns(sample, source)


def not_pairs(name: str, kind: str) -> NotTaskData:
    return NotTaskData(f"{name} holds {kind}, not preference pairs. {_USES[kind]} {_NEEDS}")


def _columns(sample: Sequence[Row], source: Source) -> Columns:
    rows = [layouts.normalised(row) for row in sample]
    names = {name for row in rows for name in row}
    usual = reply_columns(names)
    if not usual and not (source.chosen_column or source.rejected_column):
        raise _without_pairs(rows, sample, source)
    chosen, rejected = (
        detection.existing(given or default, rows, sample, source)
        for given, default in zip(
            (source.chosen_column, source.rejected_column), usual or _REPLIES[0], strict=True
        )
    )
    if chosen == rejected:
        raise NeedsMapping(
            f'"{chosen}" is named as both the chosen and the rejected column of {source.name}. Name two.',
            sample,
        )
    if not source.prompt_column:
        columns = Columns(
            tuple(name for name in _PROMPTS if name not in (chosen, rejected)), chosen, rejected
        )
        # The rest would pass for implicit pairs whose prompt is "I" or "The".
        if 2 * sum(_lacks_prompt(row, columns) for row in sample) > len(sample):
            raise NeedsMapping(
                f"{source.name} has chosen and rejected replies, but no prompt for them. Its columns are: "
                f"{detection.listed_columns(sample)}. Name the prompt column, or add one.",
                sample,
            )
        explicit = sum(any(name in row for name in columns.prompts) for row in rows)
        return replace(columns, mostly_explicit=2 * explicit > len(rows))
    if source.prompt_column.lower() == NO_REFERENCE:
        return Columns((), chosen, rejected)
    return Columns((detection.existing(source.prompt_column, rows, sample, source),), chosen, rejected)


def _lacks_prompt(row: Row, columns: Columns) -> bool:
    try:
        read_pair(row, columns)
    except (ValueError, RecursionError) as reason:
        return str(reason) == NO_PROMPT
    return False


def _without_pairs(rows: list[Row], sample: Sequence[Row], source: Source) -> NotTaskData | NeedsMapping:
    if (kind := detection.other_kind(rows)) in _USES:
        return not_pairs(source.name, kind)
    try:
        detection.detect(sample, replace(source, prompt_column=None, reference_column=None))
    except NeedsMapping:
        return NeedsMapping(
            f'{source.name} has no "chosen" and "rejected" columns. Its columns are: '
            f"{detection.listed_columns(sample)}. Name the chosen column and the rejected column.",
            sample,
        )
    return not_pairs(source.name, PROBLEMS)
