"""How a config names the tools, the environment and the agent of a source's episodes."""

import re
from urllib.parse import urlsplit

from rlcore.errors import suggest
from rlcore.plugins import is_python

BUILT_IN_TOOLS = ("calculator", "python", "price")
NO_TOOLS = "none"  # keeps an evaluation set from taking on its task's tools, environment or agent
SERVER = "server:"  # begins the name of a server that the operator has configured
EPISODE_LIMITS = ("max_turns", "max_result_tokens", "episode_seconds")
USUAL_LIMITS = {"max_turns": 8, "episode_seconds": 300}
EPISODE_SETTINGS = ("tools", "environment", "agent", *EPISODE_LIMITS)
SERVER_NAME = re.compile(r"[\w-]{1,64}")
_LIKE_A_KEY = re.compile(r"(?=[A-Za-z]*[0-9])[A-Za-z0-9]{20}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def is_server(name: str) -> bool:
    """Whether it names an MCP server among tools, or an OpenEnv server as an environment."""
    return name.startswith((SERVER, "http://", "https://", "ws://", "wss://"))


def holds_key(name: str) -> bool:
    """Whether it is an address with a password, a query, or something like a key in its path."""
    rest = name.partition("://")[2]
    return bool(re.search("[@?#]", rest) or _LIKE_A_KEY.search(rest.partition("/")[2]))


def check_address(name: str) -> None:
    """A config is stored, exported and shown, so no address in it may hold a key. No error quotes one."""
    if name.startswith(SERVER) and not SERVER_NAME.fullmatch(name.removeprefix(SERVER)):
        raise ValueError("A server's name has only letters, digits, - and _, as in server:search.")
    if "://" not in name:
        return
    try:
        parts = urlsplit(name)
        is_whole = bool(parts.hostname) and parts.port != 0 and name.isprintable() and " " not in name
    except ValueError:
        is_whole = False
    if holds_key(name):
        raise ValueError(
            "This address may hold a password or a key, which would be stored with the run. Put it in "
            "servers.toml in ROLLSCOPE_HOME, and write server:NAME here."
        )
    if not is_whole:
        raise ValueError("This is not a valid address. Write it as in http://localhost:8000.")


def check_tool(name: str) -> None:
    check_address(name)
    if not (name in (*BUILT_IN_TOOLS, NO_TOOLS) or is_server(name) or is_python(name)):
        raise ValueError(
            f"{name[:80]!r} is not a tool. {suggest(name, BUILT_IN_TOOLS)} For your own function, write "
            "FILE.py:function; for an MCP server, its address or server:NAME."
        )


def check_environment(name: str) -> None:
    check_address(name)
    if not (is_server(name) or is_python(name)):
        raise ValueError(
            f"{name[:80]!r} is not an environment. For your own class, write FILE.py:Class; for an OpenEnv "
            "server, its address or server:NAME."
        )


def check_agent(name: str) -> None:
    check_address(name)
    if not is_python(name) or is_server(name):
        raise ValueError(f"{name[:80]!r} is not an agent. Write FILE.py:function, or plugin:NAME.")
