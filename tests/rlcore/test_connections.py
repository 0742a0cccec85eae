"""Proxies and open files, for each of the HTTP clients."""

import os
import resource
import socket
import subprocess
import sys
from contextlib import closing, suppress

import psutil
import pytest

from rlcore.engines.rows import Sampler, rows_of
from rlcore.engines.vllm.client import Client, Streams
from rlcore.errors import UserError
from rlcore.system.connections import is_loopback
from rlcore.types import Problem, Request, Submission
from rlcore.verifiers.judge import JudgeVerifier
from rollscope.remote.client import Dashboard
from tests import tiny
from tests.support.receiver import receiving
from tests.support.system import running
from workers.webhook import Webhook


@pytest.mark.parametrize(
    "host",
    [
        *("localhost", "LOCALHOST.", "judge.localhost", "127.0.0.1", "127.8.0.2", "127.1", "0.0.0.0"),
        *("[::1]", "[::]", "[::ffff:127.0.0.1]", "me:secret@localhost"),
    ],
)
def test_this_machines_addresses(host):
    assert is_loopback(f"https://{host}:8001/v1")
    assert is_loopback(f"http://{socket.gethostname()}")


@pytest.mark.parametrize(
    "host", ["localhost.invalid", "127.0.0.1.invalid", "localhost@a.invalid", "192.0.2.1", "[", ""]
)
def test_other_addresses(host):
    assert not is_loopback(f"http://{host}/v1")


def judge(url, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_JUDGE_URL", url)
    with closing(JudgeVerifier()) as verifier:
        verifier.score([Submission(Problem("Why?", ""), "Because.")])


def vllm(url, _):
    Client(url, "key", 1).post("/pause")


def vllm_stream(url, _, samples=1):
    rows = rows_of(Request((3, 4), samples, 1.0, 1))
    finished = []
    with closing(Streams(Client(url, "key", 1), "m", Sampler(tiny.tokenizer(), frozenset()))) as streams:
        for row in rows:
            streams.add(row)
        while len(finished) < samples:
            finished += streams.finished()
    return finished


def webhook(url, _):
    Webhook(url)._post(b"{}")


def dashboard(url, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_URL", url)
    monkeypatch.setenv("ROLLSCOPE_TOKEN", "token")
    Dashboard().get("/api/runs")


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
@pytest.mark.parametrize("call", [judge, vllm, vllm_stream, webhook, dashboard])
def test_the_proxy_gets_only_what_is_for_another_machine(call, variable, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with receiving() as proxy, receiving() as server:
        monkeypatch.setenv(variable, proxy.origin)
        for url in (server.origin, server.origin.replace("127.0.0.1", "localhost"), "http://far.invalid"):
            with suppress(UserError):  # neither server answers as the real one would
                call(url, monkeypatch)
    assert len(server.requests) == 2
    assert [headers["Host"] for headers, _ in proxy.requests] == ["far.invalid"]


STREAMING = """import json, time
from tests.support.judge_server import Judge, Response
choice = {"token_ids": [5], "logprobs": {"token_logprobs": [-1.0]}, "finish_reason": "length"}
event = f"data: {json.dumps({'choices': [choice]})}\\n\\n"
Judge.request_queue_size = 1024
server = Judge(lambda request: time.sleep(0.3) or Response(200, event, {"Content-Type": "text/event-stream"}))
print(server.url.removesuffix("/v1"), flush=True)
server.serve_forever()
"""


def test_512_completions_stream_within_256_open_files():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with running([sys.executable, "-c", STREAMING], stdout=subprocess.PIPE, text=True) as server:
        url = server.stdout.readline().strip()
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(256, psutil.Process().num_fds() + 64), limits[1]))
        try:
            finished = vllm_stream(url, None, samples=512)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(set(map(id, finished))) == 512
