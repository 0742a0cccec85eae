"""Tells a run's open pages that the database has news. The message itself carries none."""

import asyncio
import logging

from asgiref.sync import async_to_sync
from channels.layers import get_channel_layer
from redis import RedisError

_PATIENCE_SECONDS = 1.0
logger = logging.getLogger(__name__)


def group_of(run_id: int) -> str:
    return f"run.{run_id}"


def ring(run_id: int) -> None:
    try:
        async_to_sync(_send)(run_id)
    except (RedisError, OSError) as error:
        logger.debug("Could not ring run %s: %s", run_id, error)  # its pages catch up on their timer


async def _send(run_id: int) -> None:
    async with asyncio.timeout(_PATIENCE_SECONDS):  # a Redis that hangs must not hold up the caller
        await get_channel_layer().group_send(group_of(run_id), {"type": "rung"})
