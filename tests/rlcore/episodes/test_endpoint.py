"""The address that an agent gets: who may use it, and what it says of a bad request."""

import asyncio

import openai
import psutil
import pytest

from rlcore.envs.endpoint import ChatReply, Endpoint

HELLO = [{"role": "user", "content": "Hello"}]


async def echo(request):
    return ChatReply({"role": "assistant", "content": request.messages[-1]["content"]}, False, 3, 2)


def with_endpoint(test):
    async def run():
        endpoint = Endpoint()
        try:
            await test(endpoint)
        finally:
            await endpoint.close()

    asyncio.run(run())


def client(base_url, api_key):
    http = openai.DefaultAsyncHttpxClient(trust_env=False)
    return openai.AsyncOpenAI(base_url=base_url, api_key=api_key, max_retries=0, http_client=http)


def test_it_listens_on_loopback_and_a_key_dies_with_its_episode():
    async def test(endpoint):
        async def never(request):
            asked.set()
            await asyncio.Future()

        asked = asyncio.Event()
        async with endpoint.episode(echo) as (url, key), client(url, key) as other:
            async with endpoint.episode(never) as address:
                own = client(*address)
                waiting = asyncio.create_task(own.chat.completions.create(model="m", messages=HELLO))
                await asked.wait()
            for attempt in (waiting, own.models.list(), own.with_options(api_key="x").models.list()):
                with pytest.raises(openai.AuthenticationError):
                    await attempt
            await own.close()
            reply = await other.chat.completions.create(model="m", messages=HELLO, n=2)
            assert [choice.message.content for choice in reply.choices] == ["Hello", "Hello"]
            assert reply.usage.total_tokens == 7
            listening = [each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"]
            assert [each.ip for each in listening if f":{each.port}/" in url] == ["127.0.0.1"]

    with_endpoint(test)


def test_a_bad_request_is_told_its_cause():
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    broken = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{oops"}}
    cases = {
        "only text": [{"role": "user", "content": [image]}],
        "messages.0.role": [{"role": "robot", "content": ""}],
        "messages: List should have at least 1": [],
        "tool_calls.0.function.arguments": [{"role": "assistant", "tool_calls": [broken]}],
    }

    async def test(endpoint):
        async with endpoint.episode(echo) as address, client(*address) as own:
            for cause, messages in cases.items():
                with pytest.raises(openai.BadRequestError, match=cause):
                    await own.chat.completions.create(model="m", messages=messages)
            with pytest.raises(openai.NotFoundError, match="use chat completions"):
                await own.responses.create(model="m", input="Hello")

    with_endpoint(test)
