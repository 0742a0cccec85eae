"""Plays episodes with users' own tools, environments and agents, without a model."""

import asyncio
from contextlib import asynccontextmanager

import psutil

from rlcore.envs.hosted import Hosted


@asynccontextmanager
async def started(tools=(), environment=None, agent=None, **options):
    provider = Hosted(tools, environment, agent, **options)
    try:
        await provider.start()
        yield provider
    finally:
        await provider.close()


@asynccontextmanager
async def episode(provider, row=None, seed=0, characters=1000):
    """With a row, it has been reset."""
    env = provider.episode(seed, characters)
    try:
        await env.open()
        if row is not None:
            await env.reset(row)
        yield env
    finally:
        await env.close()


async def until(condition):
    """The limit only keeps a broken test from hanging."""
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
