import asyncio
from urllib.parse import urlsplit

import pytest

from rlcore.envs.base import Outage, Result
from rlcore.envs.openenv import OpenEnvServer
from rlcore.errors import UserError
from tests.support.servers import Guessing, configure, episode_of, started


def against(game, play, **options):
    async def main():
        async with game.serving() as address, started(OpenEnvServer(address, **options)) as provider:
            await play(provider)

    asyncio.run(main())
    assert not game.sessions


def test_the_action_is_a_tool_and_the_rewards_of_its_steps_add_up():
    async def play(provider):
        [tool] = provider.offer.tools
        assert tool["function"]["parameters"]["properties"] == {"guess": {"type": "string"}}
        assert (provider.offer.has_reward, provider.offer.talks_back) == (True, False)
        async with episode_of(provider, seed=2**40 + 5) as episode:
            assert await episode.reset({"prompt": [], "size": 3, "blob": b"x"}) == "Guess my number."
            calls = [{"guess": "1"}, {}, {"guess": "x"}, {"guess": "7"}, {"guess": "7"}]
            assert [await episode.call("step", each) for each in calls] == [
                Result("Wrong."),
                Result("guess: Field required", "arguments"),
                Result("not a number", "exception"),
                Result("Right.", ends=True),
                Result("The episode is over.", ends=True),
            ]
            assert (await episode.outcome()).reward == 0.75
        async with episode_of(provider) as episode:
            vetoed = await episode.call("step", {"guess": "vetoed"})
            assert (vetoed.error, vetoed.ends) == ("arguments", True)

    against(game := Guessing(), play)
    assert game.resets == [{"seed": 5, "size": 3}]


def test_a_text_game_takes_a_plain_reply_as_its_move():
    async def play(provider):
        assert provider.offer.talks_back
        async with episode_of(provider) as episode:
            await episode.reset({"seed": 9})
            assert [await episode.on_reply(text) for text in "17"] == ["Wrong.", None]
            assert (await episode.outcome()).state == {"rewards": [-0.25, 1], "done": True}

    against(game := Guessing("message"), play)
    assert game.resets == [{"seed": 9}]


def test_an_environment_with_mcp_tools_offers_those():
    async def play(provider):
        assert [tool["function"]["name"] for tool in provider.offer.tools] == ["guess"]
        async with episode_of(provider) as episode:
            assert await episode.reset({}) == "Find my number."
            assert await episode.call("guess", {"number": "x"}) == Result("not a number", "exception")
            assert await episode.call("guess", {"number": "7"}) == Result("Right.", ends=True)

    against(Guessing(None), play)


@pytest.mark.parametrize("capacity", [1, 3])
def test_episodes_wait_for_a_free_session(capacity):
    async def one(provider):
        async with episode_of(provider) as episode:
            while game.most_at_once < capacity:
                await asyncio.sleep(0.01)
            await episode.call("step", {"guess": "7"})
            return (await episode.outcome()).reward

    async def play(provider):
        assert await asyncio.gather(*(one(provider) for _ in range(30))) == [1] * 30

    against(game := Guessing(capacity=capacity), play)


def test_a_server_that_others_keep_full_is_an_outage_and_a_cancelled_wait_costs_no_session():
    async def play(provider):
        async with started(OpenEnvServer(provider.name)) as other, episode_of(other):
            with pytest.raises(Outage, match="max_concurrent_envs"):
                await provider.episode(0, 10).open()
            for waiting in (provider, other):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(waiting.episode(0, 10).open(), 0.02)
        async with episode_of(provider) as episode:
            with pytest.raises(Outage, match="no such level"):
                await episode.reset({"level": 9})

    against(Guessing(), play, patience=0.2)


def test_a_server_that_drops_is_an_outage_until_it_is_back():
    async def main():
        async with Guessing().serving() as address:
            configure(game={"kind": "openenv", "address": f"ws{address[4:]}/ws", "reward": "last"})
            await (provider := OpenEnvServer("server:game")).start()
            await (episode := provider.episode(0, 10)).open()
        with pytest.raises(Outage, match="connection was lost"):
            await episode.call("step", {"guess": "1"})
        await episode.close()
        with pytest.raises(Outage, match="server:game failed"):
            await provider.episode(0, 10).open()
        with pytest.raises(UserError, match="Check that it is running"):
            await OpenEnvServer(address).start()
        async with Guessing().serving(urlsplit(address).port), episode_of(provider) as episode:
            for guess in "17":
                await episode.call("step", {"guess": guess})
            assert (await episode.outcome()).reward == 1

    asyncio.run(main())
