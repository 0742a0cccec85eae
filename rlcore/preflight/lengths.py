"""Checks prompts as the model's tokenizer makes them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from rlcore.config import RunConfig
from rlcore.datasets import Dataset
from rlcore.preflight.findings import Finding
from rlcore.preflight.references import severity_of, share_of
from rlcore.prompts import Prompter, RefusedPrompt
from rlcore.tasks.feeder import BaseFeeder, Feeder
from rlcore.types import Problem, Prompt

_THINKING_TOKENS = 1024


def prompts_of(feeder: BaseFeeder, problems: Sequence[Problem]) -> list[Prompt]:
    prompts = []
    for problem in problems:
        with suppress(RefusedPrompt):
            prompts.append(feeder.prompt(problem))
    return prompts


def check_lengths(
    config: RunConfig, feeder: Feeder, prompts: Sequence[Prompt], prompter: Prompter
) -> Iterator[Finding]:
    assignment, task = feeder.assignment, feeder.assignment.task
    longest = [task[index] for index in task.summary.longest] if isinstance(task, Dataset) else []
    most = max((len(prompt.token_ids) for prompt in [*prompts, *prompts_of(feeder, longest)]), default=0)
    if most <= feeder.longest:
        return
    over = sum(len(prompt.token_ids) > feeder.longest for prompt in prompts)
    which = share_of(over, len(prompts), assignment) if over else f"a few problems of {assignment.label}"
    limit, fix = "the prompt limit", "Raise sampling.max_prompt_tokens"
    if feeder.longest < config.sampling.max_prompt_tokens:
        limit = f"what the model's context of {prompter.context:,} leaves beside the completion"
        fix = "Lower the token limit, take a model with a longer context"
    yield Finding(
        severity_of(over, len(prompts)),
        "prompts_too_long",
        f"The prompt is over {feeder.longest:,} tokens, {limit}, for {which}; the longest has {most:,}. "
        "Such problems are left out.",
        f"{fix}, or shorten the prompts.",
        "sampling.max_prompt_tokens",
    )


def check_thinking(config: RunConfig, prompts: Sequence[Prompt], prompter: Prompter) -> Iterator[Finding]:
    has_switch = "enable_thinking" in str(prompter.tokenizer.chat_template)
    thinks = any(prompt.prefill for prompt in prompts) or (config.model.thinking and has_switch)
    if thinks and config.sampling.max_tokens < _THINKING_TOKENS:
        yield Finding(
            "warning",
            "thinking_budget",
            f"The model thinks before it answers, and {config.sampling.max_tokens:,} tokens will seldom be "
            "enough. A completion that is cut off while thinking has no answer.",
            f"Raise the token limit to 2,000 or more{', or turn model.thinking off' * has_switch}.",
            "sampling.max_tokens",
        )
    if config.model.thinking and not thinks:
        message = "The model's chat template has no thinking switch, so model.thinking does nothing."
        yield Finding("info", "no_thinking_switch", message, "Turn it off.", "model.thinking")
