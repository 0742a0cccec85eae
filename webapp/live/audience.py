"""The sockets that watch one run. They share one feed, so a hundred cost the database what one does."""

import asyncio
import logging
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from asgiref.sync import sync_to_async
from channels.db import database_sync_to_async
from channels.layers import get_channel_layer
from django.conf import settings

from webapp.live.feed import Feed
from webapp.runs.doorbell import group_of
from webapp.runs.models import Run

_RETRY_SECONDS = 1
logger = logging.getLogger(__name__)
_audiences: dict[tuple[asyncio.AbstractEventLoop, int], "Audience"] = {}


class Audience:
    """It keeps only the latest of each part, so a slow socket skips ahead and holds nobody up."""

    def __init__(self, run_id: int) -> None:
        self.parts: dict[str, Any] = {}  # of a message, all but its HTML
        self.html: dict[str, str] = {}
        self.has_ended = False
        self.seats: set[asyncio.Event] = set()
        self._run_id, self._rung = run_id, asyncio.Event()
        self._newcomers: list[asyncio.Event] = []
        self._answers: dict[Hashable, asyncio.Task[Any]] = {}
        self._tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._listen())]

    def admit(self) -> asyncio.Event:
        """An event that is set whenever there is news, and first once the run has been read afresh."""
        self.seats.add(seat := asyncio.Event())
        self._newcomers.append(seat)
        self._rung.set()
        return seat

    def disperse(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def ask(self, question: Hashable, answer: Callable[[], Any]) -> Any:
        """Those who ask the same before the next news get one answer. `answer` may use the database."""
        if question not in self._answers:
            if len(self._answers) > 2 * len(self.seats):  # every zoom is another question
                self._answers.clear()
            work = database_sync_to_async(answer, thread_sensitive=False)
            self._answers[question] = asyncio.create_task(work())
        try:
            return await asyncio.shield(self._answers[question])
        except Exception:
            self._answers.pop(question, None)
            raise

    async def _read(self) -> None:
        # Not `database_sync_to_async`, which would connect anew for every look. Each socket's opening and
        # closing runs in the same thread, and closes the connection.
        next_message = sync_to_async(Feed(self._run_id, None, True).next_message)
        try:
            while True:
                self._rung.clear()
                newcomers, self._newcomers = self._newcomers, []
                message = await next_message()
                if message is not None:
                    if "seq" in message:
                        self._answers.clear()
                    self.html |= message.pop("html", {})
                    self.parts |= message
                for seat in newcomers if message is None else self.seats.difference(self._newcomers):
                    seat.set()
                with suppress(TimeoutError):
                    async with asyncio.timeout(settings.POLL_SECONDS or None):
                        await self._rung.wait()
        except Run.DoesNotExist:  # it was deleted
            pass
        except Exception:
            logger.exception("A run's live feed failed; its pages will reconnect.")
        self.has_ended = True
        for seat in self.seats:
            seat.set()

    async def _listen(self) -> None:
        layer, group = get_channel_layer(), group_of(self._run_id)
        channel = await layer.new_channel()
        try:
            while True:
                try:
                    await layer.group_add(group, channel)  # again each time, since groups expire
                    self._rung.set()
                    await layer.receive(channel)
                except Exception as error:  # each layer has its own; the timer stands in meanwhile
                    logger.debug("Could not listen for run %s: %s", self._run_id, error)
                    await asyncio.sleep(_RETRY_SECONDS)
        finally:
            with suppress(Exception):
                await layer.group_discard(group, channel)


@contextmanager
def watching(run_id: int) -> Iterator[tuple[Audience, asyncio.Event]]:
    key = asyncio.get_running_loop(), run_id
    if key not in _audiences or _audiences[key].has_ended:
        _audiences[key] = Audience(run_id)
    audience = _audiences[key]
    seat = audience.admit()
    try:
        yield audience, seat
    finally:
        audience.seats.remove(seat)
        if not audience.seats:
            audience.disperse()
            if _audiences.get(key) is audience:
                del _audiences[key]
