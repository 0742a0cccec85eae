"""Checks the reward models that a source's verifiers name, from their configs and tokenizers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rlcore.config import RunConfig
from rlcore.config.sources import REWARD_MODEL
from rlcore.errors import UserError
from rlcore.models.hub import HubUnavailable
from rlcore.models.prompts import RefusedPrompt
from rlcore.preflight.findings import Finding, from_error, severity_of, share_of
from rlcore.preflight.footprint import compute_bytes
from rlcore.preflight.shape import read_shape
from rlcore.tasks.assignment import Assignment
from rlcore.types import Problem
from rlcore.verifiers.registry import Verifiers

if TYPE_CHECKING:
    from rlcore.models.reward.reading import Reader


def check_reward_models(
    config: RunConfig,
    assignment: Assignment,
    problems: Sequence[Problem],
    verifiers: Verifiers,
    opened: dict[Path, "Reader"],
) -> Iterator[Finding]:
    """Checks each of a source's reward models, and adds those that open to `opened`."""
    for key, own in assignment.reward_models.items():
        try:
            reader = verifiers.reward_model(own).reader
        except HubUnavailable as error:
            unchecked = UserError(f"The reward model could not be checked. {error.message}", key)
            yield from_error(unchecked, "model_unchecked", "warning")
        except UserError as error:
            yield from_error(UserError(error.message, key), "unusable_model")
        else:
            opened[reader.folder] = reader
            yield from _check_reading(config, assignment, problems, reader, key)
    if config.steps and assignment.reward_models and assignment.index < len(config.tasks):
        yield from _check_training(config, assignment)


def reward_model_bytes(config: RunConfig, opened: dict[Path, "Reader"], on_gpu: bool) -> int:
    total = 0
    for folder, reader in opened.items():
        with suppress(OSError, ValueError, TypeError):  # as for the policy, a size may be unknown
            total += read_shape(folder).parameters * (
                4 if reader.encoder.needs_float32 else compute_bytes(config, on_gpu)
            )
    return total


def _check_reading(
    config: RunConfig, assignment: Assignment, problems: Sequence[Problem], reader: "Reader", key: str
) -> Iterator[Finding]:
    lengths, refusals = [], []
    for problem in problems:
        try:
            lengths.append(len(reader.whole(problem, "").tokens))
        except RefusedPrompt as error:
            refusals.append(str(error))
    if refusals:
        yield Finding(
            severity_of(len(refusals), len(problems)),
            "verifier_fails",
            f"The reward model's chat template refuses {share_of(len(refusals), len(problems), assignment)}, "
            f"whose rollouts would get no score: {refusals[0][:200].rstrip('.')}.",
            "Correct those conversations, or have the reward model read the reply alone.",
            key,
        )
    context = reader.encoder.context
    limit = getattr(assignment.config, "max_tokens", None) or config.sampling.max_tokens
    if over := sum(length + limit > context for length in lengths):
        yield Finding(
            "warning",
            "reward_model_too_short",
            f"The reward model takes {context:,} tokens, too few for a reply of {limit:,} to "
            f"{share_of(over, len(problems), assignment)}. It would then not read the start of the prompt or "
            "the end of the reply, where the policy could write anything.",
            "Lower the token limit, or take a reward model with a longer context.",
            key,
        )
    if reader.labels[1:]:
        yield Finding(
            "info",
            "rewarded_label",
            f"{assignment.label} is scored by how surely the reward model labels the {reader.reads} "
            f"{reader.labels[reader.label]}.",
            "If that is not what you meant, set the verifier's label or reads.",
            key,
        )


def _check_training(config: RunConfig, task: Assignment) -> Iterator[Finding]:
    if task.decider or (first := task.verifiers[0]).name != REWARD_MODEL:
        return
    if first.weight < 0 and not task.verifiers[1:]:
        yield Finding(
            "warning",
            "useless_weight",
            f"With a weight of {first.weight:g}, {task.label} trains towards a lower score, which the "
            "verdict will call worse and the best step will avoid.",
            "Reward another label with a weight above 0, or add a verifier that decides what is correct.",
            f"{task.key}.verifiers.0.weight",
        )
    if not config.algorithm.kl_weight:
        yield Finding(
            "info",
            "reward_model_unanchored",
            f"A reward model leads {task.label} and the KL weight is 0, so nothing holds the policy near the "
            "kind of text that the reward model can judge.",
            "For a long run, set a KL weight such as 0.02, and read the rollouts as the score rises.",
            "algorithm.kl_weight",
        )
