"""Tells a run's open pages that the database has news. The message itself carries none."""

import logging

from asgiref.sync import async_to_sync
from channels.layers import get_channel_layer
from redis import RedisError

logger = logging.getLogger(__name__)


def group_of(run_id: int) -> str:
    return f"run.{run_id}"


def ring(run_id: int) -> None:
    try:
        async_to_sync(get_channel_layer().group_send)(group_of(run_id), {"type": "rung"})
    except (RedisError, OSError) as error:
        logger.debug("Could not ring run %s: %s", run_id, error)  # its pages catch up on their timer
