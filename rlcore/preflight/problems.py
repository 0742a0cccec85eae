"""The checks of a run that reads problems: their grading, and their prompts as the tokenizer makes them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.formats.chat import begun_reply, reply_header
from rlcore.models.prompts import Prompter
from rlcore.preflight import mixing, wording
from rlcore.preflight.findings import Finding, Report, Sampled, from_error, share_of
from rlcore.preflight.grading import check_deciders, check_references
from rlcore.preflight.rows import check_rows
from rlcore.tasks.mix import Feeder, Mix, make_feeders
from rlcore.types import Problem, Prompt
from rlcore.verifiers.grader import describe_deciders
from rlcore.verifiers.registry import Verifiers, unavailable

_THINKING_TOKENS = 1024


def check_sources(config: RunConfig, sampled: Sampled, verifiers: Verifiers) -> Iterator[Finding]:
    """Checks that each source's rows, wording and verifiers agree."""
    yield from wording.check_stops(config, sampled) if sampled else ()
    for assignment, problems in sampled:
        if not _is_asked(config, assignment.index):
            continue
        yield from mixing.check_skipped(assignment)
        yield from check_rows(assignment)
        yield from check_deciders(config, assignment)
        yield from wording.check_template(assignment, problems)
        try:
            # The machine that trains may have a sandbox or a judge that this one lacks.
            if not any(map(unavailable, assignment.verifier_names)):
                yield from check_references(assignment, problems, assignment.grader(verifiers))
        except UserError as error:
            yield from_error(UserError(error.message, f"{assignment.key}.verifier"), "verifier_unavailable")


def open_tokenizer(config: RunConfig, folder: Path) -> Prompter:
    from rlcore.models.metadata import load_metadata

    return Prompter(config, *load_metadata(folder))


def check_tokens(
    config: RunConfig, sampled: Sampled, prompter: Prompter, verifiers: Verifiers, report: Report
) -> None:
    """Adds to the report the findings on the rows as the model will see them, and each task's first."""
    # What a run would note as it goes, the checks say in full.
    feeders = make_feeders(config, [each for each, _ in sampled], prompter, verifiers, lambda notice: None)
    for each, problems in sampled:
        report.findings += _check_templated(feeders[each.index], problems, prompter)
    try:
        mix = Mix(config, feeders)
    finally:  # when the mix cannot be made, over-long prompts are the likeliest reason
        prompts = {a.index: mixing.prompts_of(feeders[a.index], problems) for a, problems in sampled}
        for index, feeder in feeders.items():
            if _is_asked(config, index):
                report.findings += _check_lengths(config, feeder, prompts[index], prompter)
    report.findings += _check_thinking(config, mix.first_prompts, prompter)
    report.findings += [*mixing.check_held_out(config, mix), *mixing.check_already_trained(config, mix)]
    report.findings += mixing.check_twins(mix) if config.steps else ()
    episodes = _rehearse(config, mix, prompter, report)
    for prompt in mix.first_prompts:
        assignment = feeders[prompt.task].assignment
        report.prompts.append(
            {
                "task": assignment.label,
                "text": prompt.text,
                "tokens": len(prompt.token_ids),
                "reference": prompt.problem.reference,
                "template": assignment.template_name,
                "verifiers": assignment.verifier_names,
                "measure": describe_deciders(assignment.verifiers),
                **mixing.token_counts(prompts[prompt.task]),
                "chat": prompter.is_chat and not assignment.template(prompt.problem).reminder,
                **episodes.get(prompt.task, {}),
            }
        )


def _rehearse(config: RunConfig, mix: Mix[Feeder], prompter: Prompter, report: Report) -> dict[int, Any]:
    """Adds the findings on each source's episodes to the report. Returns their previews, by task."""
    firsts = {prompt.task: prompt for prompt in (*(each.prompts[0] for each in mix.sets), *mix.first_prompts)}
    previews: dict[int, Any] = {}
    for index in sorted(index for index in firsts if mix.feeders[index].assignment.offer):
        from rlcore.models.conversations import ConversationEncoder
        from rlcore.models.metadata import end_token_ids
        from rlcore.preflight.episodes import rehearse

        tokenizer = prompter.tokenizer
        ends = end_token_ids(Path(tokenizer.name_or_path), tokenizer)
        encoder = ConversationEncoder(tokenizer, ends, config.model.thinking)
        findings, previews[index] = rehearse(config, mix.feeders[index], firsts[index].problem, encoder)
        report.findings += findings
    return previews


def _is_asked(config: RunConfig, index: int) -> bool:
    """Whether the source is answered. An evaluation that holds nothing out has its tasks for wording."""
    return bool(config.steps or config.eval.problems or index >= len(config.tasks))


def _check_lengths(
    config: RunConfig, feeder: Feeder, prompts: Sequence[Prompt], prompter: Prompter
) -> Iterator[Finding]:
    if not (excess := mixing.over_the_limit(feeder, prompts, "problems")):
        return
    severity, which, most = excess
    limit, fix = "the prompt limit", "Raise sampling.max_prompt_tokens"
    if feeder.longest < config.sampling.max_prompt_tokens:
        limit = f"what the model's context of {prompter.context:,} leaves beside the completion"
        fix = "Lower the token limit, take a model with a longer context"
    yield Finding(
        severity,
        "prompts_too_long",
        f"The prompt is over {feeder.longest:,} tokens, {limit}, for {which}; the longest has {most:,}. "
        "Such problems are left out.",
        f"{fix}, or shorten the prompts.",
        "sampling.max_prompt_tokens",
    )


def _check_templated(feeder: Feeder, problems: Sequence[Problem], prompter: Prompter) -> Iterator[Finding]:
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


def _check_thinking(config: RunConfig, prompts: Sequence[Prompt], prompter: Prompter) -> Iterator[Finding]:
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
