"""A run's WebSocket: sends what is new whenever the run's audience has news."""

import asyncio
import json
import logging
from contextlib import suppress
from functools import partial
from typing import Any

from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from django.http import QueryDict

from webapp.live.audience import Audience, watching
from webapp.live.feed import Feed
from webapp.pages.run.downsampling import Window
from webapp.pages.run.series import chart_data
from webapp.runs.models import Run

logger = logging.getLogger(__name__)


class RunConsumer(AsyncJsonWebsocketConsumer):
    """Sends the header; with `?overview`, also the latest rollouts and the log; with `?after=N`, also the
    charted events after sequence number N. It answers `{"charts": [first, last]}` with those steps' curves.
    """

    channel_layer_alias = "none"  # the audience listens for all of its sockets
    _sender: asyncio.Task[None] | None = None
    _audience: Audience | None = None

    async def connect(self) -> None:
        run_id = self._run_id = self.scope["url_route"]["kwargs"]["pk"]
        query = QueryDict(self.scope["query_string"])
        after = query.get("after")
        valid = after is None or (after.isdecimal() and len(after) < 19)
        if not valid or not await database_sync_to_async(Run.objects.filter(pk=run_id).exists)():
            await self.close()
            return
        self._after = None if after is None else int(after)
        self._overview = after is not None or "overview" in query
        self._sent: dict[str, Any] = {}
        await self.accept()
        self._sender = asyncio.create_task(self._send_news())
        await asyncio.sleep(0)  # it joins the audience before a question can come

    async def __call__(self, *arguments: Any) -> None:
        try:
            await super().__call__(*arguments)
        finally:  # also when its user signs out, which skips `disconnect`
            if self._sender:
                self._sender.cancel()

    async def receive(self, text_data: str | None = None, *arguments: Any, **options: Any) -> None:
        try:
            steps = json.loads(text_data or "")["charts"]
            span = (float(steps[0]), float(steps[1])) if steps else ()
            window = Window(*span)
        except (ValueError, TypeError, LookupError, OverflowError):  # no page of ours sent it
            return
        if self._audience and (
            text := await self._audience.ask(span, partial(_charts, self._run_id, window))
        ):
            with suppress(OSError):  # the page has gone
                await self.send(text)

    async def _send_news(self) -> None:
        try:
            with watching(self._run_id) as (self._audience, news):
                while await news.wait() and not self._audience.has_ended:
                    news.clear()
                    while message := await self._next_message(self._audience):
                        await self.send_json(message)
        except OSError:  # the page has gone
            return
        except Run.DoesNotExist:  # it was deleted
            pass
        except Exception:
            logger.exception("A run's live feed failed; its page will reconnect.")
        with suppress(OSError):
            await self.close()

    async def _next_message(self, audience: Audience) -> dict[str, Any]:
        message: dict[str, Any] = {}
        if self._after is not None and self._after < (seq := audience.parts["seq"]):
            events = await audience.ask(
                ("events", self._after, seq), partial(_events, self._run_id, self._after)
            )
            message["events"], self._after = events, events[-1]["seq"] if events else seq
        if self._overview:
            message |= self._unsent(audience.parts)
        html = {name: text for name, text in audience.html.items() if self._overview or name != "latest"}
        if html := self._unsent(html):
            message["html"] = html
        return message

    def _unsent(self, parts: dict[str, Any]) -> dict[str, Any]:
        unsent = {name: part for name, part in parts.items() if self._sent.get(name) != part}
        self._sent |= unsent
        return unsent


def _events(run_id: int, after: int) -> list[dict[str, Any]]:
    return (Feed(run_id, after, False).next_message() or {}).get("events", [])


def _charts(run_id: int, window: Window) -> str | None:
    run = Run.objects.filter(pk=run_id).first()
    return json.dumps({"charts": chart_data(run, window)}) if run else None
