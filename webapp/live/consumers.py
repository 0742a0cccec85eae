"""A run's WebSockets, and the broadcast that they share."""

import asyncio
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from asgiref.sync import sync_to_async
from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from channels.layers import get_channel_layer
from django.conf import settings
from django.http import QueryDict

from webapp.live.feed import Feed
from webapp.pages.run.downsampling import Window
from webapp.pages.run.series import chart_data
from webapp.runs.doorbell import group_of
from webapp.runs.models import Run

_RETRY_SECONDS = 1
logger = logging.getLogger(__name__)
_broadcasts: dict[tuple[asyncio.AbstractEventLoop, int], "Broadcast"] = {}


class Broadcast:
    """One run's feed, shared by all its sockets, so that a hundred cost the database what one does.

    It keeps only the latest of each part, so a slow socket skips ahead and holds nobody up.
    """

    def __init__(self, run_id: int) -> None:
        self.parts: dict[str, Any] = {}  # of a message, all but its HTML
        self.html: dict[str, str] = {}
        self.has_ended = False
        self.subscribers: set[asyncio.Event] = set()
        self._run_id, self._rung = run_id, asyncio.Event()
        self._newcomers: list[asyncio.Event] = []
        self._charts: dict[Window, asyncio.Task[str | None]] = {}
        self._tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._listen())]

    def subscribe(self) -> asyncio.Event:
        """An event that is set whenever the run has changed, and first once it has been read afresh."""
        self.subscribers.add(subscriber := asyncio.Event())
        self._newcomers.append(subscriber)
        self._rung.set()
        return subscriber

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def charts(self, window: Window) -> str | None:
        """The message with the window's curves. Until the run's next event, all who ask share one."""
        if window not in self._charts:
            if len(self._charts) > 2 * len(self.subscribers):  # every zoom is another window
                self._charts.clear()
            read = database_sync_to_async(_read_charts, thread_sensitive=False)
            self._charts[window] = asyncio.create_task(read(self._run_id, window))
        try:
            return await asyncio.shield(self._charts[window])
        except Exception:
            self._charts.pop(window, None)
            raise

    async def _read(self) -> None:
        # Not `database_sync_to_async`, which would connect anew for every look. Each socket's opening and
        # closing runs in the same thread, and closes the connection.
        next_message = sync_to_async(Feed(self._run_id).next_message)
        try:
            while True:
                self._rung.clear()
                newcomers, self._newcomers = self._newcomers, []
                message = await next_message()
                if message is not None:
                    if "seq" in message:
                        self._charts.clear()
                    self.html |= message.pop("html", {})
                    self.parts |= message
                due = newcomers if message is None else self.subscribers.difference(self._newcomers)
                for subscriber in due:
                    subscriber.set()
                with suppress(TimeoutError):
                    async with asyncio.timeout(settings.POLL_SECONDS or None):
                        await self._rung.wait()
        except Run.DoesNotExist:  # it was deleted
            pass
        except Exception:
            logger.exception("A run's live feed failed; its pages will reconnect.")
        self.has_ended = True
        for subscriber in self.subscribers:
            subscriber.set()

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
def _subscribed(run_id: int) -> Iterator[tuple[Broadcast, asyncio.Event]]:
    """Subscribe to the run's broadcast, which its first subscriber starts and its last one ends."""
    key = asyncio.get_running_loop(), run_id
    if key not in _broadcasts or _broadcasts[key].has_ended:
        _broadcasts[key] = Broadcast(run_id)
    broadcast = _broadcasts[key]
    subscriber = broadcast.subscribe()
    try:
        yield broadcast, subscriber
    finally:
        broadcast.subscribers.remove(subscriber)
        if not broadcast.subscribers:
            broadcast.close()
            if _broadcasts.get(key) is broadcast:
                del _broadcasts[key]


class RunConsumer(AsyncJsonWebsocketConsumer):
    """A page's socket. It sends the header, and with `?overview` all of the run's `Feed`.

    It answers `{"charts": [first, last]}` with those steps' curves, and `{"charts": []}` with all.
    """

    channel_layer_alias = "none"  # the broadcast listens for all of its sockets
    _sender: asyncio.Task[None] | None = None
    _broadcast: Broadcast | None = None

    async def connect(self) -> None:
        run_id = self._run_id = self.scope["url_route"]["kwargs"]["pk"]
        if not await database_sync_to_async(Run.objects.filter(pk=run_id).exists)():
            await self.close()
            return
        self._overview = "overview" in QueryDict(self.scope["query_string"])
        self._sent: dict[str, Any] = {}
        await self.accept()
        self._sender = asyncio.create_task(self._send_changes())
        await asyncio.sleep(0)  # it joins the broadcast before a question can come

    async def __call__(self, *arguments: Any) -> None:
        try:
            await super().__call__(*arguments)
        finally:  # also when its user signs out, which skips `disconnect`
            if self._sender:
                self._sender.cancel()

    async def receive(self, text_data: str | None = None, *arguments: Any, **options: Any) -> None:
        try:
            steps = json.loads(text_data or "")["charts"]
            window = Window(float(steps[0]), float(steps[1])) if steps else Window()
        except (ValueError, TypeError, LookupError, OverflowError):  # no page of ours sent it
            return
        if self._broadcast and (text := await self._broadcast.charts(window)):
            with suppress(OSError):  # the page has gone
                await self.send(text)

    async def _send_changes(self) -> None:
        try:
            with _subscribed(self._run_id) as (self._broadcast, changed):
                while await changed.wait() and not self._broadcast.has_ended:
                    changed.clear()
                    while message := self._next_message(self._broadcast):
                        await self.send_json(message)
        except OSError:  # the page has gone
            return
        except Exception:
            logger.exception("A run's live feed failed; its page will reconnect.")
        with suppress(OSError):
            await self.close()

    def _next_message(self, broadcast: Broadcast) -> dict[str, Any]:
        message = self._unsent(broadcast.parts) if self._overview else {}
        html = {name: text for name, text in broadcast.html.items() if self._overview or name != "latest"}
        if html := self._unsent(html):
            message["html"] = html
        return message

    def _unsent(self, parts: dict[str, Any]) -> dict[str, Any]:
        unsent = {name: part for name, part in parts.items() if self._sent.get(name) != part}
        self._sent |= unsent
        return unsent


def _read_charts(run_id: int, window: Window) -> str | None:
    run = Run.objects.filter(pk=run_id).first()
    return json.dumps({"charts": chart_data(run, window)}) if run else None
