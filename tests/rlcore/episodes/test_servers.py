"""Whole runs with the sandbox, an MCP server and an OpenEnv server."""

import sys
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import pytest

from rlcore.rollouts import collector
from rlcore.system.event_loop import EventLoop
from tests.support import mcp_server
from tests.support.episodes import call, episode_config
from tests.support.runs import train
from tests.support.servers import Guessing, configure, serving
from tests.support.system import require

KEY = "a-key-for-this-test"
RESULTS = {
    call("python", code="6 * 7"): "42",
    call("variable", name="GIVEN"): "[hidden]",
    call("step", guess="1"): "Wrong.",
    call("step", guess="7"): "Right.",
}


def test_a_step_that_meets_an_outage_is_played_again(tmp_path, monkeypatch):
    monkeypatch.setattr(collector, "OUTAGE_WAITS", (0.1,) * 50)
    game, stack, waited = Guessing(capacity=8), AsyncExitStack(), []
    with EventLoop() as loop:
        address = loop.run(stack.enter_async_context(game.serving()))
        config = episode_config(tmp_path, {call("step", guess="7"): 1}, {"environment": address}, steps=2)

        def watch(event):
            if (event.kind, event.step) == ("step", 1):
                loop.run(stack.aclose())
            elif collector.WAITING in event.data.get("activity", "") and not waited:
                waited.append(loop.run(stack.enter_async_context(game.serving(urlsplit(address).port))))

        run = train(config, tmp_path / "run", on_event=watch)
        loop.run(stack.aclose())
    assert waited
    assert {(row["step"], row["reward"]) for row in run.rollouts()} == {(1, 1), (2, 1)}


def test_an_episode_that_never_calls_the_server_does_not_hide_its_outage(tmp_path, monkeypatch):
    monkeypatch.setattr(collector, "OUTAGE_WAITS", (0.1,))
    app, is_down = mcp_server.make_server().streamable_http_app(), []

    async def front(scope, receive, send):
        if is_down and (b"mcp-method", b"tools/call") in scope.get("headers", ()):
            await send({"type": "http.response.start", "status": 502})
            return await send({"type": "http.response.body"})
        return await app(scope, receive, send)

    def watch(event):
        if event.kind == "ready":
            is_down.append(True)
        elif collector.WAITING in event.data.get("activity", ""):
            is_down.clear()

    with EventLoop() as loop:
        port = loop.run((stack := AsyncExitStack()).enter_async_context(serving(front)))
        task = {"tools": [f"http://127.0.0.1:{port}/mcp"], "max_turns": 1}
        turns = {call("divide", a=1, b=2): 1, "Answer: 7": 1}
        config = episode_config(tmp_path, turns, task, sampling={"max_prompt_tokens": 4000})
        run = train(config, tmp_path / "run", on_event=watch)
        loop.run(stack.aclose())
    assert not is_down
    assert {row["ending"] for row in run.rollouts()} == {"finished", "turn_limit"}


@pytest.mark.slow
def test_a_run_uses_all_three_at_once_and_stores_no_key(tmp_path, monkeypatch):
    require("bubblewrap", "bwrap")
    monkeypatch.setenv("NOTES", KEY)
    game, stack = Guessing(capacity=2), AsyncExitStack()
    task = {"tools": ["python", "server:notes"], "environment": "server:game"}
    sampling = {"max_tokens": 6000, "max_prompt_tokens": 4000}
    config = episode_config(tmp_path, dict.fromkeys(RESULTS, 1), task, sampling=sampling)
    with EventLoop() as loop:
        address = loop.run(stack.enter_async_context(game.serving()))
        command = [sys.executable, mcp_server.__file__]
        configure(
            notes={"kind": "mcp", "command": command, "env": {"GIVEN": "${NOTES}"}, "shared": True},
            game={"kind": "openenv", "address": address, "headers": {"X-Key": "${NOTES}"}},
        )
        try:
            run = train(config, tmp_path / "run")
            assert not game.sessions
        finally:
            loop.run(stack.aclose())
    rows, seen = list(run.rollouts()), set()
    for row in rows:
        results = [message["content"] for message in row["conversation"] if message["role"] == "tool"]
        seen |= set(results)
        assert row["reward"] == results.count("Right.") - results.count("Wrong.") / 4
    assert (len(rows), seen) == (8, set(RESULTS.values()))
    stored = b"".join(path.read_bytes() for path in run.path.rglob("*") if path.is_file())
    assert (KEY.encode() in stored, address.encode() in stored) == (False, False)
