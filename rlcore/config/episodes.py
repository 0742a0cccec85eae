"""How a config names the tools, the environment and the agent of a source's episodes."""

from rlcore.errors import suggest
from rlcore.plugins import is_python

BUILT_IN_TOOLS = ("calculator", "python")
NO_TOOLS = "none"  # keeps an evaluation set from taking on its task's tools, environment or agent
SERVER = "server:"  # begins the name of a server that the operator has configured
EPISODE_LIMITS = ("max_turns", "max_result_tokens", "episode_seconds")
EPISODE_SETTINGS = ("tools", "environment", "agent", *EPISODE_LIMITS)


def is_server(name: str) -> bool:
    """Whether it names an MCP server among tools, or an OpenEnv server as an environment."""
    return name.startswith((SERVER, "http://", "https://", "ws://", "wss://"))


def check_tool(name: str) -> None:
    if not (name in (*BUILT_IN_TOOLS, NO_TOOLS) or is_server(name) or is_python(name)):
        raise ValueError(
            f"{name[:80]!r} is not a tool. {suggest(name, BUILT_IN_TOOLS)} For your own function, write "
            "FILE.py:function; for an MCP server, its address or server:NAME."
        )


def check_environment(name: str) -> None:
    if not (is_server(name) or is_python(name)):
        raise ValueError(
            f"{name[:80]!r} is not an environment. For your own class, write FILE.py:Class; for an OpenEnv "
            "server, its address or server:NAME."
        )


def check_agent(name: str) -> None:
    if not is_python(name):
        raise ValueError(f"{name[:80]!r} is not an agent. Write FILE.py:function, or plugin:NAME.")
