"""The checks of a run that reads preference pairs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from rlcore.config import RunConfig
from rlcore.kinds import kind_of
from rlcore.preflight import mixing
from rlcore.preflight.findings import Finding, Report, Sampled
from rlcore.preflight.rows import check_rows
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.mix import Mix
from rlcore.types import Prompt
from rlcore.verifiers.registry import Verifiers

if TYPE_CHECKING:  # they import transformers, which the caller does in the background
    from rlcore.tasks.pairs import PairEncoder, PairFeeder, PairPrompt

_LOPSIDED = 0.7  # of the pairs. People's preferences usually favour the longer reply in 55 to 65%
_FEWEST = 20


def check_sources(config: RunConfig, sampled: Sampled, verifiers: Verifiers) -> Iterator[Finding]:
    """Checks each source's pairs, and that margins which are to come from the data are there."""
    yield from _check_margins(config, [each for each, _ in sampled if each.index < len(config.tasks)])
    for each, _ in sampled:
        yield from (*mixing.check_skipped(each), *check_rows(each), *_check_length_bias(each))


def open_tokenizer(config: RunConfig, folder: Path) -> "PairEncoder":
    from rlcore.models.replies import ReplyEncoder
    from rlcore.models.reward.encoding import Encoder

    return ReplyEncoder(config, folder) if kind_of(config).writes else Encoder(folder)


def check_tokens(
    config: RunConfig, sampled: Sampled, encoder: "PairEncoder", verifiers: Verifiers, report: Report
) -> None:
    """Adds to the report the findings on the rows as the model will see them, and each task's first."""
    from rlcore.tasks.pairs import PairFeeder

    feeders = {each.index: PairFeeder(config, each, encoder, lambda notice: None) for each, _ in sampled}
    encoded = {each.index: mixing.prompts_of(feeders[each.index], problems) for each, problems in sampled}
    for index, feeder in feeders.items():
        report.findings += _check_lengths(feeder, encoded[index], encoder)
    mix = Mix(config, feeders)
    report.findings += [*mixing.check_held_out(config, mix), *mixing.check_already_trained(config, mix)]
    report.prompts += [
        _preview(feeders[first.task].assignment.label, first, encoded[first.task], encoder)
        for first in mix.first_prompts
    ]


def _check_length_bias(assignment: Assignment) -> Iterator[Finding]:
    if not ((summary := assignment.summary) and (pairs := summary.pairs)) or summary.rows < _FEWEST:
        return
    count, which = max((pairs.chosen_longer, "longer"), (pairs.chosen_shorter, "shorter"))
    if count >= _LOPSIDED * summary.rows:
        yield Finding(
            "warning",
            "length_predicts_choice",
            f"The {which} reply is the chosen one in {count / summary.rows:.0%} of the pairs of "
            f"{assignment.label}, so a model that only measures length would be that accurate.",
            "Add pairs that go the other way, or judge the model by its lead over the length baseline.",
            f"{assignment.key}.source",
        )


def _check_margins(config: RunConfig, tasks: Sequence[Assignment]) -> Iterator[Finding]:
    have = any(task.summary and task.summary.pairs and task.summary.pairs.margins for task in tasks)
    if tasks and config.reward_model.row_margins and kind_of(config).uses("reward_model") and not have:
        yield Finding(
            "warning",
            "no_margins",
            "Margins are to come from the data, and no training pair has one.",
            "Add a margin column, or score_chosen and score_rejected; or turn this off.",
            "reward_model.row_margins",
        )


def _check_lengths(
    feeder: "PairFeeder", pairs: Sequence[Prompt], encoder: "PairEncoder"
) -> Iterator[Finding]:
    if not (excess := mixing.over_the_limit(feeder, pairs, "pairs")):
        return
    severity, which, most = excess
    context = encoder.context
    limit, fix = "the length limit", f"Raise {encoder.limit_key} to {min(most, context):,}"
    if feeder.longest == context:
        limit, fix = "the model's whole context", "Take a model with a longer context"
    yield Finding(
        severity,
        "pairs_too_long",
        f"The prompt and a reply are over {feeder.longest:,} tokens, {limit}, for {which}; the longest has "
        f"{most:,}. Such pairs are left out, not cut.",
        f"{fix}, or train without them.",
        encoder.limit_key,
    )


def _preview(label: str, first: Prompt, sampled: Sequence[Prompt], encoder: "PairEncoder") -> dict[str, Any]:
    """One of the report's `prompts`, with the same keys as a problem's and two more.

    `text` and `tokens` are of the whole conversation with the chosen reply, special tokens included.
    `rejected` and `rejected_tokens` are the same with the other reply. The median and the most are of the
    longer side of each sampled pair.
    """
    pair = cast("PairPrompt", first)
    return {
        "task": label,
        "text": encoder.tokenizer.decode(pair.chosen.tokens),
        "tokens": len(pair.chosen.tokens),
        "rejected": encoder.tokenizer.decode(pair.rejected.tokens),
        "rejected_tokens": len(pair.rejected.tokens),
        "reference": "",
        "template": "plain",
        "verifiers": [],
        **mixing.token_counts(sampled),
        "chat": bool(encoder.tokenizer.chat_template),
    }
