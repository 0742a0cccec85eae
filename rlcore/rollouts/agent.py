"""An episode that an outside agent leads. Each request is matched to the tokens that it goes on from."""

import json
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from rlcore.envs.base import Env, Outage, Row
from rlcore.envs.endpoint import ChatReply, ChatRequest, Endpoint, Refusal
from rlcore.models.prompts import RefusedPrompt
from rlcore.models.turns import Context
from rlcore.rollouts.transcript import LimitReached, Reply, Transcript
from rlcore.stats.forfeits import forfeit_reward
from rlcore.system.secrets import redact
from rlcore.types import Call, Completion, Message

# Past a limit the model has nothing more to say, so that the agent can wind up and give its reward.
_MOST_EMPTY_REPLIES = 32
_NO_HISTORY = -1


class AgentEpisode:
    """The histories that an agent sends form a tree, whose nodes are numbered as they are first seen."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._nodes: dict[tuple[int, str], int] = {}  # by the node before, and the message's gist
        self._replies: dict[int, list[Reply]] = defaultdict(list)  # that ended at a node
        self._unanswered: dict[
            tuple[int, str], tuple[int, float]
        ] = {}  # by the reply's node and the call's id
        self._unrecorded: dict[int, tuple[Message, int | None]] = {}  # by node, with the call that it answers
        self._places: dict[int, int] = {}  # in the conversation, by node
        self._empty_replies = 0
        self._failure: Exception | None = None

    async def run(self, env: Env, row: Row, endpoint: Endpoint) -> None:
        try:
            async with endpoint.episode(self.complete) as (base_url, api_key):
                await env.solve(row, base_url, api_key)
        except Outage as error:
            if not self._failure and self._transcript.ending == "finished":
                raise
            self._transcript.forfeit = redact(str(error))  # the empty reply at a limit has tripped it
        if self._failure:
            raise self._failure
        if not self._replies and self._transcript.ending == "finished":
            raise Outage("The agent never asked the model. Give its client the base_url and the api_key.")

    async def complete(self, request: ChatRequest) -> ChatReply:
        path: list[int] = []
        continued: dict[int, int] = {}  # by node, the place of the reply that it goes on from, of alike ones
        record = partial(self._record, path, continued)
        try:
            after, context = self._context(request, path)
            if after:
                continued[next(node for node in reversed(path) if node in self._replies)] = after.place
            reply = await self._transcript.reply(context, after, request.stop, request.max_tokens, record)
        except LimitReached:
            self._empty_replies += 1
            if self._empty_replies <= _MOST_EMPTY_REPLIES:
                return ChatReply({"role": "assistant", "content": ""}, is_cut=True)
            limit = self._transcript.ending
            raise Refusal(f"The episode has reached its {limit.replace('_', ' ')}.", limit) from None
        except RefusedPrompt as error:
            raise Refusal(f"The model's chat template refuses these messages: {error}") from None
        except Exception as error:  # which an agent that catches errors must not hide
            self._failure = error
            raise Refusal(str(error)) from None
        finally:
            record()
        message, completion = reply.turn.message, reply.completion
        node = self._nodes.setdefault((path[-1] if path else _NO_HISTORY, _gist(message)), len(self._nodes))
        self._replies[node].append(reply)
        self._transcript.parents.append(continued.get(path[-1], self._places[path[-1]]))
        self._places[node] = reply.place
        self._note_calls(node, reply)
        return ChatReply(message, completion.truncated, len(context.token_ids), len(completion.token_ids))

    def _context(self, request: ChatRequest, path: list[int]) -> tuple[Reply | None, Context]:
        """The latest of the model's turns that the request holds unchanged, and its tokens. Fills `path`."""
        node, held, place = _NO_HISTORY, _NO_HISTORY, 0
        for index, message in enumerate(request.messages):
            if (key := (node, _gist(message))) not in self._nodes:
                self._nodes[key] = len(self._nodes)
                self._unrecorded[self._nodes[key]] = message, self._answered(held, message)
            path.append(node := self._nodes[key])
            if node in self._replies:
                held, place = node, index
        encoder = self._transcript.encoder
        if held == _NO_HISTORY:
            return None, encoder.open(request.messages, request.tools)
        # Alike replies may differ in their tokens. Each goes on in turn, as when an agent asks for several.
        self._replies[held].append(after := self._replies[held].pop(0))
        sent, new = request.messages[place], request.messages[place + 1 :]
        drops_thinking = after.turn.message.get("reasoning_content") and not sent.get("reasoning_content")
        if drops_thinking or not new or tuple(after.context.tools) != request.tools:
            return after, encoder.open(request.messages, request.tools)
        reply = after.turn.message | {key: sent[key] for key in ("tool_calls",) if key in sent}  # its own ids
        return after, encoder.extend(after.context, after.completion, reply, new)

    def _note_calls(self, node: int, reply: Reply) -> None:
        calls, names = self._transcript.calls, {tool["function"]["name"] for tool in reply.context.tools}
        for call in reply.turn.message.get("tool_calls", ()):
            self._unanswered[node, call["id"]] = len(calls), time.monotonic()
            name = call["function"]["name"]
            calls.append(Call(name, None) if name in names else Call(None, None, "unknown_tool"))
        if reply.turn.malformed and not reply.completion.truncated:
            calls.append(Call(None, None, "malformed"))

    def _answered(self, held: int, message: Message) -> int | None:
        """The index of the call whose result the message is, which has now taken its time."""
        if not (found := self._unanswered.pop((held, message.get("tool_call_id", "")), None)):
            return None
        (index, asked), calls = found, self._transcript.calls
        calls[index] = replace(calls[index], seconds=time.monotonic() - asked)
        return index

    def _record(self, path: Sequence[int], continued: Mapping[int, int]) -> None:
        """Add a request's new messages only with their reply, so that concurrent ones do not interleave."""
        calls = self._transcript.calls
        for before, node in pairwise([_NO_HISTORY, *path]):
            if node not in self._unrecorded:
                continue
            message, index = self._unrecorded.pop(node)
            self._places[node] = place = self._transcript.add(message)
            self._transcript.parents.append(continued.get(before, self._places.get(before)))
            if index is not None:
                calls[index] = replace(calls[index], message=place)


def _gist(message: Message) -> str:
    """What stays the same when a framework sends a message back, with its own spacing and ids."""
    calls = [call["function"] for call in message.get("tool_calls", ())]
    content = message["content"].strip() if message["role"] == "assistant" else message["content"]
    return json.dumps([message["role"], content, calls], sort_keys=True)


def with_forfeits_paid(
    group: Sequence[Completion], batch: Iterable[Completion], pass_mark: float | None
) -> list[Completion]:
    """The group, with a reward for each episode whose agent failed at a limit and so gave none."""
    reward = forfeit_reward((each.episode.reward or 0.0 for each in batch if each.episode), pass_mark)
    return [
        replace(each, episode=replace(each.episode, reward=reward))
        if each.episode and each.episode.forfeit
        else each
        for each in group
    ]
