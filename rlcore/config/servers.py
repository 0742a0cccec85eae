"""The MCP and OpenEnv servers that the operator has configured, which a config names as server:NAME.

Their addresses, commands and keys stay in one file in the home folder. A run stores only the name.
"""

import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, model_validator

from rlcore.config.base import Section
from rlcore.config.episodes import SERVER, SERVER_NAME, check_address
from rlcore.errors import UserError, suggest
from rlcore.system.home import SERVERS, home
from rlcore.system.secrets import HIDDEN, redact

ServerKind = Literal["mcp", "openenv"]

NOUNS = {"mcp": "MCP server", "openenv": "OpenEnv server"}
_SCHEMES = {"mcp": ("http://", "https://"), "openenv": ("http://", "https://", "ws://", "wss://")}
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_PUBLIC_VARIABLES = ("HOME", "PATH", "USER", "ROLLSCOPE_HOME")
_SECRET_NAME = re.compile(r"auth|cookie|key|passw|secret|token", re.IGNORECASE)
_SHORTEST_SECRET = 8


class Server(Section):
    """One table of the file. It has no `repr`, since it may hold keys."""

    model_config = ConfigDict(hide_input_in_errors=True)

    kind: ServerKind
    description: str = ""
    address: str = ""
    headers: dict[str, str] = {}
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    folder: str = ""  # where the command starts. A relative one is in the home folder
    sessions: int | None = Field(None, ge=1)  # the most episodes that use it at once
    shared: bool = False  # whether one process of the command serves every episode
    reward: Literal["sum", "last"] = "sum"  # of an OpenEnv episode's steps
    _secrets: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if bool(self.address) == bool(self.command) or (self.command and self.kind == "openenv"):
            raise ValueError("Give it an address or, for an MCP server over stdio, a command instead")
        foreign = ["headers"] if self.command else ["env", "folder", "shared"]
        for name in (*foreign, *(["reward"] if self.kind == "mcp" else [])):
            if name in self.model_fields_set:
                raise ValueError(f"{name} does not apply to this kind of server. Remove it")
        return self

    def __repr_args__(self) -> Any:
        return []

    def hide(self, text: str) -> str:
        """The text without this server's keys, which it may quote in an error or a result."""
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return text

    def explain(self, error: BaseException) -> str:
        """An error's cause in one line that may be stored and shown."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        text = str(error).replace(self.address, "its address") if self.address else str(error)
        return " ".join(redact(self.hide(text)).split())[:500].rstrip(".") or type(error).__name__


def available(kind: ServerKind) -> dict[str, str]:
    """The description of each server of that kind, by its name in a config."""
    found = {}
    with suppress(UserError):  # a fault is reported when the server is asked for
        for name, table in _tables().items():
            with suppress(ValidationError):
                if SERVER_NAME.fullmatch(name) and (server := Server.model_validate(table)).kind == kind:
                    found[SERVER + name] = server.description
    return found


def configured(name: str, kind: ServerKind) -> Server:
    """The table for server:NAME, with its variables not yet filled in."""
    if (table := _tables().get(name.removeprefix(SERVER))) is None:
        known = available(kind)
        fix = suggest(name, known) if known else f"Describe it in {home() / SERVERS}."
        raise UserError(f"There is no {NOUNS[kind]} called {name}. {fix}")
    try:
        server = Server.model_validate(table)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = ".".join(map(str, (name.removeprefix(SERVER), *error["loc"])))
        why = error["msg"].removeprefix("Value error, ")
        raise UserError(f"{home() / SERVERS} has a mistake at {place}: {why}.") from None
    if server.kind != kind:
        place = "Name it among the tools" if kind == "openenv" else "Name it as the environment"
        raise UserError(f"{name} is an {NOUNS[server.kind]}. {place}.")
    return server


def resolve(name: str, kind: ServerKind) -> Server:
    """The server that a config names by address or as server:NAME, ready to connect to."""
    try:
        check_address(name)
    except ValueError as error:
        raise UserError(str(error)) from None
    is_named = name.startswith(SERVER)
    server = _expanded(name, configured(name, kind)) if is_named else Server(kind=kind, address=name)
    if server.address and not server.address.startswith(_SCHEMES[kind]):
        raise UserError(f"The address of {name} must start with {' or '.join(_SCHEMES[kind])}.")
    if not all(each.isascii() and each.isprintable() for pair in server.headers.items() for each in pair):
        raise UserError(f"A header of {name} holds a line break or a character that HTTP does not allow.")
    return server


def _expanded(name: str, server: Server) -> Server:
    secrets = set()

    def value_of(variable: re.Match[str]) -> str:
        if not (value := os.environ.get(variable[1], "").strip()):
            raise UserError(f"{name} needs the environment variable {variable[1]}. Set it where runs start.")
        if variable[1] not in _PUBLIC_VARIABLES:
            secrets.add(value)
        return value

    def expand(text: str) -> str:
        return _VARIABLE.sub(value_of, text)

    headers, env = (
        {key: expand(text) for key, text in each.items()} for each in (server.headers, server.env)
    )
    texts = {"address": expand(server.address), "folder": expand(server.folder)}
    server = server.model_copy(
        update={**texts, "headers": headers, "env": env, "command": tuple(map(expand, server.command))}
    )
    # Keys that were written into the file itself.
    secrets |= {text.rpartition(" ")[2] for key, text in (headers | env).items() if _SECRET_NAME.search(key)}
    secrets |= set(re.findall(r"(?<=:)[^:/@]+(?=@)|(?<==)[^&]+", server.address))
    long = (each for each in secrets if len(each) >= _SHORTEST_SECRET)
    server._secrets = tuple(sorted(long, key=len, reverse=True))
    return server


def _tables() -> dict[str, Any]:
    path: Path = home() / SERVERS
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as that.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from None
