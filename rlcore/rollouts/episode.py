"""The episode loop: the model takes a turn, its tools or its environment answer, and so on to an ending."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from rlcore.envs.base import Env, Outage, Outcome, Result, Row, Schema
from rlcore.errors import suggest
from rlcore.formats.templates import Template
from rlcore.models.prompts import RefusedPrompt
from rlcore.rollouts.transcript import LimitReached, Reply, Transcript
from rlcore.system.secrets import redact
from rlcore.types import Call, Completion, Message


async def play(transcript: Transcript, env: Env, turns: Callable[[], Awaitable[None]]) -> Completion:
    """Take the `turns` within the episode's time, and say how it ended. The caller closes the `env`."""
    try:
        await env.open()
        async with transcript.clock.running():
            with suppress(LimitReached):  # it is graded as it stands
                await turns()
            outcome = await env.outcome()
    except TimeoutError:
        transcript.ending = "time_limit"
        failure = (
            f"The episode spent over {transcript.limits.seconds:g} seconds in its tools, environment or "
            "agent. Make them faster, or raise the task's episode_seconds."
        )
    except Outage as error:
        transcript.ending, failure = "crash", redact(str(error))
    except RefusedPrompt as error:
        transcript.ending, failure = "crash", f"The model's chat template refuses the conversation: {error}"
    else:
        return transcript.completion(outcome)
    return transcript.completion(Outcome(), failure)


async def opening_messages(env: Env, row: Row, messages: Sequence[Message]) -> list[Message]:
    """Reset the environment. As in TRL, what it says is appended to the last message with nothing between."""
    *earlier, last = messages
    return [*earlier, last | {"content": last["content"] + _text(await env.reset(row) or "")}]


async def converse(
    transcript: Transcript,
    env: Env,
    row: Row,
    messages: Sequence[Message],
    tools: Sequence[Schema],
    template: Template,
) -> None:
    encoder, names = transcript.encoder, [tool["function"]["name"] for tool in tools]
    transcript.conversation = list(messages)  # which is what a failed reset leaves to be seen
    transcript.conversation = await opening_messages(env, row, messages)
    context, reply = encoder.open(tuple(transcript.conversation), tools, template, is_authored=True), None
    while True:
        reply = await transcript.reply(context, reply)
        if reply.completion.truncated or not await _answer(transcript, env, reply, names):
            return
        new = transcript.conversation[reply.place + 1 :]
        context = encoder.extend(context, reply.completion, reply.turn.message, new)


async def _answer(transcript: Transcript, env: Env, reply: Reply, names: Sequence[str]) -> bool:
    """Add the messages that answer a turn. Says whether the episode goes on."""
    turn = reply.turn
    for call in turn.message.get("tool_calls", ()):  # in order, since one may change what the next finds
        name, started = call["function"]["name"], time.monotonic()
        if name not in names:
            unknown = Result(f"There is no tool called {name[:80]!r}. {suggest(name, names)}", "unknown_tool")
            _add_result(transcript, unknown, {"name": name, "tool_call_id": call["id"]})
            continue
        try:
            result = await env.call(name, call["function"]["arguments"])
        except (Outage, asyncio.CancelledError):  # so that the record shows which tool never answered
            transcript.calls.append(Call(name, None, "exception", time.monotonic() - started))
            raise
        named = {"name": name, "tool_call_id": call["id"]}
        _add_result(transcript, result, named, name, time.monotonic() - started)
        if result.ends:
            return False
    if turn.malformed:
        _add_result(transcript, Result(turn.malformed, "malformed"), {})
    elif not turn.message.get("tool_calls"):
        if (answer := await env.on_reply(turn.message["content"])) is None:
            return False
        transcript.add({"role": "user", "content": _text(answer)})
    return True


def _add_result(
    transcript: Transcript, result: Result, named: Message, tool: str | None = None, seconds: float = 0.0
) -> None:
    text = _text(result.text)
    kept = transcript.encoder.cut(text, transcript.limits.result_tokens) if tool else text
    if cut := result.cut + len(text) - len(kept):
        kept += f"\n[{cut:,} more characters were cut]"
    place = transcript.add({"role": "tool", **named, "content": kept})
    transcript.calls.append(Call(tool, place, result.error, seconds, cut, result.cause))


def _text(text: str) -> str:
    """Without this machine's keys, which would be stored, and the half characters that no tokenizer takes."""
    return redact(text).encode(errors="replace").decode()
