"""Calls the user's tools, environment and agent as TRL does, and checks what they return."""

import base64
import dis
import inspect
import math
import sys
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from itertools import pairwise
from numbers import Real
from typing import Any

from rlcore.envs.base import Outage
from rlcore.envs.hosted.forking import generators_among, reseed
from rlcore.envs.hosted.frames import Named
from rlcore.envs.hosted.hints import as_kind, hinted_kinds
from rlcore.envs.hosted.schemas import tool_schema
from rlcore.errors import UserError
from rlcore.formats.cells import keyword_of, whole
from rlcore.plugins.copies import pickled_copy, state_of
from rlcore.plugins.loading import Given, describe, load
from rlcore.plugins.source import HOOKS
from rlcore.system.secrets import hide, redact, without_keys
from rlcore.types import CallError

_MESSAGE_CHARACTERS = 4_000_000  # of what reset and on_reply say: more than any model's context
_LONGEST_KEY = 4096


class Interrupted(SystemExit):
    """Raised in the user's code when its episode ends. Both `except Exception` and asyncio let it pass."""


class Loaded:
    """The user's code, once it is imported."""

    def __init__(self, named: Named) -> None:
        self.named = named
        self.tools: dict[str, Callable[..., Any]] = {}
        for given in named.tools:
            if (name := _name(given)) in self.tools:
                raise UserError(f"Two tools are called {name}. Rename one of them, or leave it out.")
            self.tools[name] = _function(given)
        self.agent = _function(named.agent) if named.agent else None
        self.factory = load(named.environment) if named.environment else None
        if named.environment and not callable(self.factory):
            raise UserError(
                f"{named.environment.attribute} is not a class. Name the environment's class, or a function "
                "that makes one, and not an instance: each episode makes its own."
            )
        if named.environment and (why := _mismatch(self.factory, (), {})):
            raise UserError(
                f"{named.environment.attribute} cannot be made without arguments: {why}. "
                "Give each a default, or name a function that makes the environment."
            )
        if named.agent and (why := _mismatch(self.agent, *_agent_arguments(self.agent, {}, "", ""))):
            raise UserError(
                f"{named.agent.attribute} is no agent: {why}. Define it with (row, base_url, api_key)."
            )


class Calls:
    """One episode's use of that code. `finished` waits for what an async function returns."""

    def __init__(self, loaded: Loaded, finished: Callable[[Any], Any], seed: int) -> None:
        self._loaded, self._finished, self._seed = loaded, finished, seed
        self._tools = dict(loaded.tools)
        self.environment: Any = None

    def make_environment(self) -> None:
        if not (given := self._loaded.named.environment) or self.environment is not None:
            return
        self.environment = self._run(f"Making {given.attribute}", self._loaded.factory)
        # TRL makes an instance once and resets it often, so its own generators move on between episodes.
        reseed(generators_among(list(getattr(self.environment, "__dict__", {}).values())), self._seed)
        if not self._has("reset"):
            raise Outage(
                f"{given.attribute} makes {type(self.environment).__name__}, which has no reset method. "
                "An environment needs one, as in def reset(self, **row)."
            )
        # Of the class, since looking at the instance would run its properties.
        for name, _ in inspect.getmembers(type(self.environment), inspect.isfunction):
            if name in self._loaded.tools:
                raise Outage(f"A tool and a method of {given.attribute} are both called {name}. Rename one.")
            if not name.startswith("_") and name not in HOOKS:
                self._tools[name] = getattr(self.environment, name)

    def offer(self) -> dict[str, Any]:
        rewarding = self._loaded.agent or getattr(self.environment, "get_reward", None)
        return {
            "tools": [
                self._run(f"Describing {name}", tool_schema, name, tool) for name, tool in self._tools.items()
            ],
            "has_reward": callable(rewarding) and _may_return(rewarding),
            "talks_back": self._has("on_reply"),
            "hinted": list(hinted_kinds(self.environment.reset)) if self._has("reset") else [],
        }

    def reset(self, row: dict[str, Any]) -> str | None:
        parameters = inspect.signature(self.environment.reset).parameters.values()
        spelled = {keyword_of(name): value for name, value in row.items()} | row
        keywords: dict[str, Any] = {}
        for each in parameters:
            if each.kind is each.VAR_KEYWORD:
                keywords |= {name: value for name, value in row.items() if name != "self"}
            elif each.kind is not each.VAR_POSITIONAL and each.name in spelled:
                keywords[each.name] = spelled[each.name]
            elif each.kind is not each.VAR_POSITIONAL and each.default is each.empty:
                raise Outage(
                    f"{self._method('reset')} takes {each.name}, which is no column. "
                    f"It can take {', '.join(row)}."
                )
        for name, kind in hinted_kinds(self.environment.reset).items():
            try:
                keywords |= {name: as_kind(spelled[name], kind)} if name in spelled else {}
            except ValueError:
                raise Outage(
                    f"{self._method('reset')} takes {name} as {kind.__name__}, but the row has "
                    f"{spelled[name][:40]!r}. Correct that cell, or the hint."
                ) from None
        return self._message("reset", partial(self.environment.reset, **keywords))

    def call(
        self, name: str, arguments: dict[str, Any], characters: int
    ) -> tuple[str, CallError | None, int, str]:
        """The result's text, its kind of error, how many characters were cut, and any exception's cause."""
        error: CallError | None = None
        cause = ""
        if (tool := self._tools.get(name)) is None:
            text, error = str({"error": f"Tool {name} not found."}), "unknown_tool"
        elif why := _mismatch(tool, (), arguments):
            text, error = str({"error": f"{name}() {why}"}), "arguments"
        else:
            try:
                result = self._finished(tool(**arguments))
                text = _blocks_text(result) or str(result)
            except Interrupted:
                raise
            except BaseException as raised:
                text, error = str({"error": redact(str(raised))}), "exception"
                cause = self.failure(name, raised)
        head = text[: characters + _LONGEST_KEY]  # so that the cut leaves no half of a key
        shown = whole(without_keys(head))
        return shown[:characters], error, max(0, len(shown) - characters) + len(text) - len(head), cause

    def on_reply(self, text: str) -> str | None:
        return self._message("on_reply", partial(self.environment.on_reply, text))

    def solve(self, row: dict[str, Any], base_url: str, api_key: str) -> float | None:
        assert self._loaded.agent
        assert self._loaded.named.agent
        hide(api_key)
        name = self._loaded.named.agent.attribute
        positional, keywords = _agent_arguments(self._loaded.agent, row, base_url, api_key)
        return _reward(name, self._run(name, partial(self._loaded.agent, *positional, **keywords)))

    def outcome(self, keeps_copy: bool) -> tuple[float | None, dict[str, Any], str]:
        """The reward, the attributes as JSON, and any pickled copy in base 64."""
        reward = None
        if self._has("get_reward"):
            name = self._method("get_reward")
            reward = _reward(name, self._run(name, self.environment.get_reward))
        copy = pickled_copy(self.environment) if keeps_copy else b""
        return reward, state_of(self.environment), base64.b64encode(copy).decode()

    def close(self) -> None:
        try:
            if self._has("close"):
                self._run(self._method("close"), self.environment.close)
        except Outage as outage:
            print(outage, file=sys.stderr)
        self.environment, self._tools = None, {}  # so that what it holds, such as a folder, is given up

    def failure(self, what: str, error: BaseException) -> str:
        return whole(f"{what} raised {describe(error, *self._loaded.named.all)}.")

    def _has(self, method: str) -> bool:
        return callable(getattr(self.environment, method, None))

    def _method(self, name: str) -> str:
        return f"{type(self.environment).__name__}.{name}"

    def _run(self, what: str, function: Any, *arguments: Any) -> Any:
        try:
            return self._finished(function(*arguments))
        except Interrupted:
            raise
        except BaseException as error:
            raise Outage(self.failure(what, error)) from None

    def _message(self, method: str, call: Callable[[], Any]) -> str | None:
        name = self._method(method)
        if (said := self._run(name, call)) is None:
            return None
        if not isinstance(text := _blocks_text(said) or said, str):
            raise Outage(f"{name} returned {type(said).__name__}. Return text, or None.")
        return whole(without_keys(text[:_MESSAGE_CHARACTERS]))


def _name(given: Given) -> str:
    return given.attribute.rpartition(".")[2]


def _function(given: Given) -> Callable[..., Any]:
    function = load(given)
    if inspect.isclass(function):
        raise UserError(
            f"{given.attribute} is a class. Name a function, or give the class as the environment."
        )
    if not callable(function):
        raise UserError(f"{given.attribute} is not a function. Name a function or a callable object.")
    return function


def _mismatch(function: Any, positional: tuple[Any, ...], keywords: Mapping[str, Any]) -> str:
    """Why the function cannot be called with these, if it cannot."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # compiled code: only calling it will tell
        return ""
    try:
        signature.bind_partial(*positional, **keywords)  # a misspelt name says more than the missing one
        signature.bind(*positional, **keywords)
    except TypeError as error:
        return str(error)
    return ""


def _agent_arguments(
    agent: Any, row: dict[str, Any], base_url: str, api_key: str
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """By name where it uses our names, in whatever order, and otherwise by position."""
    keywords = {"base_url": base_url, "api_key": api_key}
    if not _mismatch(agent, (row,), keywords):
        return (row,), keywords
    if not _mismatch(agent, (), keywords | {"row": row}):
        return (), keywords | {"row": row}
    return (row, base_url, api_key), {}


def _blocks_text(value: Any) -> str:
    """The text of a list of content blocks, which TRL passes on as a message's content."""
    if isinstance(value, list) and all(type(each) is dict and each.get("type") == "text" for each in value):
        return "".join(str(each.get("text", "")) for each in value)
    return ""


def _reward(name: str, value: Any) -> float | None:
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:  # numpy and torch
        value = value.item()
    if value is None:
        return None
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise Outage(f"{name} returned a number that is too large to train on. Scale or clip it.")
    if not isinstance(value, Real | Decimal) or not math.isfinite(value):
        raise Outage(f"{name} returned {redact(repr(value)):.100}. Return a finite number, or None.")
    return float(value)


def _may_return(function: Any) -> bool:
    """Whether it may return anything but None. Its bytecode is read, since a notebook's has no source."""
    while isinstance(function, partial):
        function = function.func
    code = getattr(function if inspect.isroutine(function) else type(function).__call__, "__code__", None)
    if code is None:
        return True
    for before, step in pairwise(dis.get_instructions(code)):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return True
        follows_none = before.opname == "LOAD_CONST" and before.argval is None and not step.is_jump_target
        if step.opname == "RETURN_VALUE" and not follows_none:
            return True
    return False
