"""Sessions on an OpenEnv server, and the wait for a free one. Each is a WebSocket that carries JSON."""

import asyncio
import json
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from rlcore.config.servers import Server
from rlcore.envs.base import Outage
from rlcore.envs.remote import CONNECT_SECONDS, MESSAGE_BYTES
from rlcore.system.connections import affordable_connections, is_loopback, raise_file_limit

_MOST_SESSIONS = 1024
_MOST_DIALLING = 16
_CLOSE_SECONDS = 3.0
_RETRY_SECONDS = (0.05, 1.0)  # the first wait after a refusal, and the longest
_ANSWERS = ("VALIDATION_ERROR", "EXECUTION_ERROR")  # the errors after which a session goes on
# When an action's own validator rejects it, OpenEnv 0.10 fails to write that error, and hangs up with this.
_UNSAID = "Unable to serialize unknown type: <class 'ValueError'>"


class Refused(Exception):
    """The environment rejected a message or raised an exception. Unless it `ends`, the session goes on."""

    def __init__(self, data: dict[str, Any], ends: bool = False) -> None:
        faults = [
            f"{'.'.join(map(str, each.get('loc', ())))}: {each.get('msg')}".removeprefix(": ")
            for each in data.get("errors") or ()
        ]
        super().__init__("; ".join(faults) or str(data.get("message")))
        self.is_invalid = data.get("code") == "VALIDATION_ERROR"
        self.ends = ends


class _Full(Outage):
    """Every session is in use."""

    capacity: Any = None


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # following it could take the server's headers elsewhere


def endpoint(address: str, scheme: str, path: str) -> str:
    """The address of one of a server's routes. `scheme` is http or ws, and gains an s if the address has."""
    parts = urlsplit(address)
    base = parts.path.rstrip("/").removesuffix("/ws")
    return parts._replace(scheme=scheme + "s" * (parts.scheme in ("https", "wss")), path=base + path).geturl()


class Sessions:
    """Opens as many sessions as the server allows. It says how many only when it refuses one."""

    def __init__(self, name: str, server: Server) -> None:
        self.name, self.server = name, server
        raise_file_limit()
        self._most = affordable_connections(server.sessions or _MOST_SESSIONS)
        self._capacity = self._most
        self._open: set[Session] = set()
        self._dialling = 0
        self._queue = asyncio.Lock()  # first come, first served
        self._changed = asyncio.Event()
        self._last_held = 0.0

    async def open(self, patience: float) -> "Session":
        """It waits while episodes here hold sessions, and for `patience` seconds while only others do."""
        began, pause = time.monotonic(), _RETRY_SECONDS[0]
        while True:
            async with self._queue:
                while self._dialling >= min(_MOST_DIALLING, self._capacity - len(self._open)):
                    self._changed.clear()
                    await self._changed.wait()
                self._dialling += 1
            try:
                self._open.add(session := await self._dial())
                return session
            except _Full as full:
                if isinstance(full.capacity, int):
                    self._capacity = max(1, min(self._most, full.capacity))
                if not self._open and time.monotonic() - max(began, self._last_held) >= patience:
                    raise Outage(
                        f"Others have held every session of the OpenEnv server {self.name} for {patience:g} "
                        "seconds. Raise its max_concurrent_envs, or give this run a server of its own."
                    ) from None
                await asyncio.sleep(pause)  # still counted as dialling, which keeps the rest from asking
                pause = min(2 * pause, _RETRY_SECONDS[1])
            finally:
                self._dialling -= 1
                self._changed.set()

    async def give_back(self, session: "Session") -> None:
        try:
            await session.close()
        finally:
            self._open.discard(session)
            self._last_held = time.monotonic()
            self._changed.set()

    async def close(self) -> None:
        await asyncio.gather(*map(self.give_back, list(self._open)))

    def outage(self, cause: BaseException | str) -> Outage:
        why = self.server.explain(Exception(cause) if isinstance(cause, str) else cause)
        return Outage(f"The OpenEnv server {self.name} failed: {why}.")

    async def _dial(self) -> "Session":
        address = endpoint(self.server.address, "ws", "/ws")
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                socket = await _Connect(
                    address,
                    additional_headers=self.server.headers,
                    proxy=None if is_loopback(address) else True,
                    open_timeout=None,
                    ping_timeout=None,  # a busy environment may not answer one, and the episode has a limit
                    max_size=MESSAGE_BYTES,
                )
                try:
                    session = Session(self, socket)
                    with suppress(Refused):  # some have no state before a reset
                        await session.ask("state")  # only an answer tells that the session is ours
                    return session
                except BaseException:
                    socket.transport.abort()
                    raise
        except TimeoutError:
            raise self.outage(f"it did not answer within {CONNECT_SECONDS:g} seconds") from None
        except (OSError, ValueError, WebSocketException) as error:
            raise self.outage(error) from None


class Session:
    def __init__(self, sessions: Sessions, socket: ClientConnection) -> None:
        self._sessions, self._socket = sessions, socket

    async def ask(self, kind: str, data: dict[str, Any] | None = None) -> dict[str, Any]:
        """The data of the reply. Raises `Refused` or `Outage`. Ask one thing at a time."""
        try:
            with suppress(ConnectionClosed):  # it may have said why before it closed
                await self._socket.send(json.dumps({"type": kind} | ({} if data is None else {"data": data})))
            reply = json.loads(await self._socket.recv())
        except ConnectionClosed as closed:
            raise self._sessions.outage(f"the connection was lost ({closed})") from None
        except (ValueError, RecursionError):
            reply = None
        match reply:
            case {"type": "error", "data": {"code": "CAPACITY_REACHED"} as error}:
                full = _Full(f"The OpenEnv server {self._sessions.name} has no free session.")
                full.capacity = error.get("max_sessions")
                raise full
            case {"type": "error", "data": dict(error)} if error.get("code") in _ANSWERS:
                raise Refused(error)
            case {"type": "error", "data": {"message": str(message)}} if message.startswith(_UNSAID):
                raise Refused({"code": "VALIDATION_ERROR", "message": "The action is not valid."}, ends=True)
            case {"type": "error", "data": dict(error)}:
                raise self._sessions.outage(str(error.get("message")))
            case {"data": dict(answer)}:
                return answer
        raise self._sessions.outage("its reply is not in OpenEnv's protocol")

    async def close(self) -> None:
        """The server hangs up only once it has freed the session, so that the next one finds it free."""
        try:
            with suppress(ConnectionClosed, TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await self._socket.send('{"type": "close"}')
                    await self._socket.wait_closed()
        finally:
            self._socket.transport.abort()
