"""Checks a source's episodes: one is begun for real, and shown to its end with made-up turns.

No tool is called, since made-up arguments could do harm. An agent runs until it first asks the model.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from rlcore.config import RunConfig
from rlcore.config.episodes import is_server
from rlcore.envs.base import Env, Outage, Outcome, Row, Schema
from rlcore.envs.endpoint import ChatReply, ChatRequest, Endpoint
from rlcore.envs.opening import Providers
from rlcore.errors import UserError
from rlcore.models.conversations import ConversationEncoder
from rlcore.models.prompts import RefusedPrompt
from rlcore.preflight.findings import Finding, from_error
from rlcore.preflight.grading import check_functions
from rlcore.preflight.previews import shaded
from rlcore.preflight.stored_state import check_stored_state
from rlcore.rollouts.episode import opening_messages
from rlcore.system.event_loop import EventLoop
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.episodes import episode_messages, episode_row
from rlcore.tasks.mix import Feeder
from rlcore.types import Episode, Message, Problem

_MOST_SECONDS = 60.0
_SEEDS = 6
_HOOKS = ("get_reward", "on_reply")
_MADE_UP: dict[str, Any] = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}
_ROOM_TO_THINK = 3  # times the tokens of the made-up episode, whose turns and results are as short as can be


@dataclass(frozen=True)
class _Opening:
    messages: Sequence[Message]
    tools: Sequence[Schema]
    outcome: Outcome | None = None  # that of an episode in which nothing is done, if it has one
    unrewarded: str = ""  # why it has none
    is_fixed: bool = False  # whether the environment begins alike under every seed that was tried


def rehearse(
    config: RunConfig, feeder: Feeder, problem: Problem, encoder: ConversationEncoder
) -> tuple[list[Finding], dict[str, Any]]:
    """The findings, and what to add to the source's preview."""
    assignment = feeder.assignment
    key = f"{assignment.key}.{list(assignment.config.episode_parts)[-1].partition('.')[0]}"
    try:
        with EventLoop() as loop:
            opening = loop.run(_open(assignment, problem))
        answer = {
            "role": "assistant",
            "content": assignment.template(problem).state(problem.reference or "..."),
        }
        messages, start = (
            [*opening.messages, *_made_up(assignment, opening.tools), answer],
            len(opening.messages),
        )
        if assignment.config.agent:
            examples = encoder.encode(messages, opening.tools, start, is_authored=False)
        else:
            examples = encoder.encode(messages, opening.tools, start, assignment.template(problem))
    except UserError as error:
        return [from_error(UserError(error.message, key), "cannot_play")], {}
    except Outage as error:
        message = f"An episode of {assignment.label} cannot begin. {error}"
        return [
            Finding("error", "episode_fails", message, "Correct that: such an episode has no score.", key)
        ], {}
    except RefusedPrompt as error:
        message = f"The model's chat template refuses an episode of {assignment.label}: {error}."
        return [
            Finding("error", "episode_fails", message, "Change the prompt, or take another model.", key)
        ], {}
    except TimeoutError:
        is_limit = assignment.config.time_limit <= _MOST_SECONDS
        message = f"An episode of {assignment.label} had not begun after {_seconds(assignment):g} seconds."
        fix = "See that it does not hang, and that the task's episode_seconds leaves it time."
        return [Finding("error" if is_limit else "warning", "episode_fails", message, fix, key)], {}
    prompt = examples[0].trained[0]
    findings = list(_check_room(config, feeder, prompt, len(examples[-1].tokens) - prompt))
    findings += _check_offer(config, assignment, opening.tools)
    if opening.is_fixed:
        message = (
            f"The rows of {assignment.label} are copies, and its environment began {_SEEDS} episodes in just "
            "the same way. If it is meant to draw a problem for each, they will all be the same one."
        )
        fix = "Draw it with `random`, or take it from the row. A global counter or iterator does not move on."
        findings.append(Finding("warning", "same_episode", message, fix, key))
    if opening.unrewarded:
        message = f"An episode of {assignment.label} in which the model does nothing has no score. "
        message += opening.unrewarded
        fix = "Give it a reward too, or a model that gives up or is cut off will go unpunished."
        findings.append(Finding("warning", "reward_fails", message, fix, key))
    if outcome := opening.outcome:
        episode = Episode((*opening.messages, answer), (start,), "finished", **vars(outcome))
        # A function may well count on what a real episode would have done.
        found = check_functions(assignment, [problem], feeder.grader, episode)
        findings += (replace(each, severity="warning") for each in found)
        findings += check_stored_state(assignment, [outcome.state])
    text = encoder.tokenizer.decode(examples[0].tokens[:prompt])
    return findings, {"text": text, "tokens": prompt, "episode": shaded(examples, encoder.tokenizer)}


def _seconds(assignment: Assignment) -> float:
    return min(assignment.config.time_limit, _MOST_SECONDS)


async def _open(assignment: Assignment, problem: Problem) -> _Opening:
    providers, source = Providers(assignment.config, makes_calls=False), assignment.config
    is_own = source.environment and not is_server(source.environment)  # whose state can be seen
    draws = is_own and assignment.summary and assignment.summary.copies
    try:
        await providers.start()
        first = await _begin(assignment, problem, providers.episode(0, 1000))
        for seed in range(1, _SEEDS) if draws else ():
            if await _begin(assignment, problem, providers.episode(seed, 1000)) != first:
                return first
        return replace(first, is_fixed=bool(draws and first.outcome))
    finally:
        await providers.close()


async def _begin(assignment: Assignment, problem: Problem, env: Env) -> _Opening:
    messages = episode_messages(assignment.template(problem), problem)
    row = episode_row(problem, messages)
    try:
        async with asyncio.timeout(_seconds(assignment)):
            await env.open()
            if assignment.config.agent:
                return await _first_request(env, row)
            opening = _Opening(await opening_messages(env, row, messages), assignment.tools)
            try:
                return replace(opening, outcome=await env.outcome())
            except Outage as error:
                return replace(opening, unrewarded=str(error))
    finally:
        await env.close()


async def _first_request(env: Env, row: Row) -> _Opening:
    requests: list[ChatRequest] = []

    async def complete(request: ChatRequest) -> ChatReply:
        requests.append(request)
        solving.cancel()
        return await asyncio.Future()  # until the key dies

    endpoint = Endpoint()
    try:
        async with endpoint.episode(complete) as (base_url, api_key):
            solving = asyncio.create_task(env.solve(row, base_url, api_key))
            try:
                await solving
            except asyncio.CancelledError:
                if not requests:
                    raise
            await env.close()  # first, or the agent would report the dead key as its own failure
    finally:
        await endpoint.close()
    if not requests:
        raise Outage("The agent never asked the model. Give its client the base_url and the api_key.")
    return _Opening(requests[0].messages, requests[0].tools)


def _made_up(assignment: Assignment, tools: Sequence[Schema]) -> Iterator[Message]:
    for tool in (each["function"] for each in tools[:1]):
        properties = tool.get("parameters", {}).get("properties", {})
        arguments = {name: _made_up_value(schema) for name, schema in properties.items()}
        call = {"id": "c1", "type": "function", "function": {"name": tool["name"], "arguments": arguments}}
        yield {"role": "assistant", "content": "", "tool_calls": [call]}
        yield {"role": "tool", "name": tool["name"], "tool_call_id": "c1", "content": "(its result)"}
    if assignment.offer and assignment.offer.talks_back:
        yield {"role": "assistant", "content": "(a reply)"}
        yield {"role": "user", "content": "(the environment's answer)"}


def _made_up_value(schema: Any) -> Any:
    return _MADE_UP.get(str(schema.get("type")), "...") if isinstance(schema, Mapping) else "..."


def _check_room(config: RunConfig, feeder: Feeder, prompt: int, played: int) -> Iterator[Finding]:
    label = feeder.assignment.label
    if prompt > feeder.longest:
        yield Finding(
            "error",
            "prompts_too_long",
            f"An episode of {label} begins with a prompt of {prompt:,} tokens, and the limit is "
            f"{feeder.longest:,}. Such an episode has no score.",
            "Raise sampling.max_prompt_tokens as far as the model's context allows, or shorten the prompt.",
            "sampling.max_prompt_tokens",
        )
    limit = getattr(feeder.assignment.config, "max_tokens", None) or config.sampling.max_tokens
    if played > limit:
        yield Finding(
            "warning",
            "episode_budget",
            f"The token limit of {limit:,} is for all of an episode's turns and results together, and even "
            f"a made-up episode of {label} takes {played:,}.",
            f"Raise it to {_ROOM_TO_THINK * played:,} or more.",
            "sampling.max_tokens",
        )


def _undescribed(tool: Schema) -> str:
    """What its schema lacks, in words."""
    function = tool["function"]
    properties = function.get("parameters", {}).get("properties", {})
    unknown = ", ".join(name for name, schema in properties.items() if not schema)
    lacks = ["no description"] * (not function.get("description"))
    return " and ".join(lacks + [f"neither a type nor a description for {unknown}"] * bool(unknown))


def _check_offer(config: RunConfig, assignment: Assignment, tools: Sequence[Schema]) -> Iterator[Finding]:
    source, key = assignment.config, f"{assignment.key}.max_turns"
    names = ", ".join(tool["function"]["name"] for tool in tools)
    parts = [f"the tools {names}"] * bool(tools) + ["its environment"] * bool(source.environment)
    played = " and ".join(parts + ["its agent"] * bool(source.agent))
    turns = f"{source.turn_limit:,} turn{'s' * (source.turn_limit > 1)}"
    message = f"{assignment.label} is played in episodes of up to {turns}, with {played}."
    is_set = assignment.index >= len(config.tasks)
    fix = 'To ask it without them, set its tools to ["none"].' if is_set else "Nothing to fix."
    yield Finding("info", "episodes", message, fix)
    own = f"{assignment.key}.{'agent' if source.agent else 'environment'}"
    if lack := assignment.lacks_own_reward:
        message = f"{lack}, so the verifier {assignment.main_verifier} grades the model's last turn."
        fix = f"If that is meant, set the verifier to {assignment.main_verifier}."
        yield Finding("warning", "no_own_reward", message, fix, own)
    for name in (tool["function"]["name"] for tool in tools if source.environment):
        if not is_server(str(source.environment)) and (meant := get_close_matches(name, _HOOKS, 1, 0.87)):
            message = f"The model is offered {name} as a tool, which looks like a misspelt {meant[0]}."
            yield Finding(
                "error", "misspelt_method", message, f"Call it {meant[0]}, or something unlike it.", own
            )
    if vague := [f"{tool['function']['name']} has {lack}" for tool in tools if (lack := _undescribed(tool))]:
        message = f"The model is told too little of the tools of {assignment.label}: {'; '.join(vague)}."
        fix = "Give each a docstring and type hints."
        fix += " A method that is no tool needs a name that starts with _." * bool(source.environment)
        yield Finding(
            "warning", "undescribed_tool", message, fix, f"{assignment.key}.tools" if source.tools else own
        )
    if tools and source.turn_limit == 1 and not source.environment:
        message = f"With one turn, the model never sees what a tool of {assignment.label} returns."
        yield Finding("warning", "episode_budget", message, "Allow 2 turns or more.", key)
