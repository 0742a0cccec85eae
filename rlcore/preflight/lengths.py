"""Checks prompts as the model's tokenizer makes them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from rlcore.config import RunConfig
from rlcore.datasets import Dataset
from rlcore.formats.chat import begun_reply, reply_header
from rlcore.models.prompts import Prompter, RefusedPrompt
from rlcore.preflight.findings import Finding
from rlcore.preflight.references import severity_of, share_of
from rlcore.tasks.mix import BaseFeeder, Feeder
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


def check_templated(feeder: Feeder, problems: Sequence[Problem], prompter: Prompter) -> Iterator[Finding]:
    """Checks the prompts that are already in a chat template."""
    assignment = feeder.assignment
    label, key = assignment.label, assignment.key
    as_is = [problem for problem in problems if prompter.takes_as_is(problem.question)]
    foreign = [h[0].strip() for p in problems if p not in as_is and (h := reply_header(p.question))]
    if foreign:
        yield Finding(
            "error",
            "foreign_chat_template",
            f"The prompt is already in another model's chat template, with {foreign[0]}, for "
            f"{share_of(len(foreign), len(problems), assignment)}. This model does not know those markers.",
            "Give the prompts as lists of messages, or take the model that they were templated for.",
            f"{key}.source",
        )
    for problem in as_is[:1]:
        template = assignment.template(problem)
        if not re.search(template.marker, problem.question, re.IGNORECASE):
            yield Finding(
                "error",
                "instruction_omits_format",
                f"The prompts of {label} are already templated, so they are sent as they are, and they do "
                f"not ask for the format that the task's template reads, `{template.state('...')}`.",
                "Use the template plain.",
                f"{key}.template",
            )
        for name in ("system", "instruction"):
            if getattr(assignment.config, name):
                message = f"The prompts of {label} are already templated, so its {name} is not sent."
                fix = "Write it into the prompts, or give them as lists of messages."
                yield Finding("warning", "wording_not_sent", message, fix, f"{key}.{name}")


def check_thinking(config: RunConfig, prompts: Sequence[Prompt], prompter: Prompter) -> Iterator[Finding]:
    has_switch = "enable_thinking" in str(prompter.tokenizer.chat_template)
    thinks = any(map(_must_think, prompts)) or (config.model.thinking and has_switch)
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


def _must_think(prompt: Prompt) -> bool:
    """Whether the chat template opens the thinking. A row that opens it has set its own length."""
    return prompt.prefill != begun_reply(prompt.problem)
