"""Checks the preference pairs of a reward-model run, as its model will read them."""

from collections.abc import Iterator, Sequence
from statistics import median_low
from typing import TYPE_CHECKING, Any, cast

from rlcore.config import RunConfig
from rlcore.datasets import Dataset
from rlcore.preflight.findings import Finding
from rlcore.preflight.lengths import prompts_of
from rlcore.preflight.references import severity_of, share_of
from rlcore.tasks.assignment import Assignment
from rlcore.types import Prompt

if TYPE_CHECKING:  # they import transformers, which the caller does in the background
    from rlcore.models.reward.encoding import Encoder
    from rlcore.tasks.pairs import PairFeeder, PairPrompt

_LOPSIDED = 0.7  # of the pairs. People's preferences usually favour the longer reply in 55 to 65%
_FEWEST = 20


def check_length_bias(assignment: Assignment) -> Iterator[Finding]:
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


def check_margins(config: RunConfig, tasks: Sequence[Assignment]) -> Iterator[Finding]:
    have = any(task.summary and task.summary.pairs and task.summary.pairs.margins for task in tasks)
    if tasks and config.reward_model.row_margins and not have:
        yield Finding(
            "warning",
            "no_margins",
            "Margins are to come from the data, and no training pair has one.",
            "Add a margin column, or score_chosen and score_rejected; or turn this off.",
            "reward_model.row_margins",
        )


def check_pair_lengths(feeder: "PairFeeder", pairs: Sequence[Prompt], context: int) -> Iterator[Finding]:
    assignment, task = feeder.assignment, feeder.assignment.task
    longest = [task[index] for index in task.summary.longest] if isinstance(task, Dataset) else []
    most = max((len(pair.token_ids) for pair in [*pairs, *prompts_of(feeder, longest)]), default=0)
    if most <= feeder.longest:
        return
    over = sum(len(pair.token_ids) > feeder.longest for pair in pairs)
    which = share_of(over, len(pairs), assignment, "pairs") if over else f"a few pairs of {assignment.label}"
    limit, fix = "the length limit", f"Raise reward_model.max_tokens to {min(most, context):,}"
    if feeder.longest == context:
        limit, fix = "the model's whole context", "Take a model with a longer context"
    yield Finding(
        severity_of(over, len(pairs)),
        "pairs_too_long",
        f"The prompt and a reply are over {feeder.longest:,} tokens, {limit}, for {which}; the longest has "
        f"{most:,}. Such pairs are left out, not cut.",
        f"{fix}, or train without them.",
        "reward_model.max_tokens",
    )


def preview(label: str, first: Prompt, sampled: Sequence[Prompt], encoder: "Encoder") -> dict[str, Any]:
    """One of the report's `prompts`, with the same keys as a problem's and two more.

    `text` and `tokens` are of the whole conversation with the chosen reply, special tokens included.
    `rejected` and `rejected_tokens` are the same with the other reply. The median and the most are of the
    longer side of each sampled pair.
    """
    pair, counts = cast("PairPrompt", first), [len(each.token_ids) for each in sampled]
    return {
        "task": label,
        "text": encoder.tokenizer.decode(pair.chosen.tokens),
        "tokens": len(pair.chosen.tokens),
        "rejected": encoder.tokenizer.decode(pair.rejected.tokens),
        "rejected_tokens": len(pair.rejected.tokens),
        "reference": "",
        "template": "plain",
        "verifiers": [],
        "median_tokens": median_low(counts or [0]),
        "most_tokens": max(counts, default=0),
        "chat": bool(encoder.tokenizer.chat_template),
    }
