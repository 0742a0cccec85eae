"""Leasing a real `vllm serve`, and what is said when it does not suit or fails."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from rlcore.engines.vllm import client, lease
from rlcore.engines.vllm.server import ServerEngine
from rlcore.engines.vllm.settings import read_settings
from rlcore.errors import UserError
from rlcore.types import Request
from tests import tiny
from tests.engines.rigs import KEY, Rig, open_rig, prepare
from tests.support.system import free_port, wait_for

real = pytest.mark.vllm


@pytest.fixture
def server(served):
    served.start()
    return served


def refusal(folder, **options):
    with pytest.raises(UserError) as caught, open_rig("server", folder, **options):
        pass
    assert "127.0.0.1" not in str(caught.value)
    return str(caught.value)


def test_a_server_also_suits_a_model_that_was_trained_from_its_own(trained, folder):
    first = Path(trained.config.model.name)
    held = lease.Server("1", (str(first),), str(first), (), "float32", 300, "processed_logprobs", 0)
    assert held.own_folder(trained.model_path) == held.own_folder(first) == first
    assert held.own_folder(folder) is None


def test_a_server_that_is_down(folder, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_VLLM_SERVERS", f"http://127.0.0.1:{free_port()}")
    assert "vLLM server 1 is down or cannot be reached" in refusal(folder)


@pytest.mark.parametrize(
    ("models", "said"),
    [(json.dumps({"data": []}), "VLLM_SERVER_DEV_MODE=1"), ("<html>", "does not answer as vLLM")],
)
def test_a_server_without_the_routes_for_weights(models, said, folder, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/v1/models" else 404)
            self.end_headers()
            self.wfile.write(models.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ROLLSCOPE_VLLM_SERVERS", f"http://127.0.0.1:{other.server_port}")
        assert said in refusal(folder)
        other.shutdown()


@real
def test_a_server_that_does_not_suit(server, folder, tmp_path, monkeypatch):
    assert f"holds another model, {folder}" in refusal(tiny.save(tmp_path, tiny.model()))
    assert "--max-model-len 321" in refusal(folder, longest=321)
    assert "--enable-lora --max-lora-rank 16" in refusal(folder, rank=9)
    raw = replace(lease.describe(client.Client(server.url, KEY, 1)), logprobs_mode="raw_logprobs")
    with pytest.raises(UserError, match="--logprobs-mode processed_logprobs"):
        lease._require_fit("It", raw, prepare("server", folder)[1])
    monkeypatch.setenv("ROLLSCOPE_VLLM_API_KEY", "wrong")
    assert "refuses the key" in refusal(folder)


@real
def test_a_second_run_waits_even_under_another_address(server, folder, monkeypatch):
    notices = []
    _, setup = prepare("server", folder, notify=notices.append)
    with ThreadPoolExecutor() as threads:
        with open_rig("server", folder):
            servers = f"http://127.0.0.1:{free_port()},http://localhost:{server.port}"
            monkeypatch.setenv("ROLLSCOPE_VLLM_SERVERS", servers)
            second = threads.submit(ServerEngine, setup)
            wait_for(lambda: notices)
            assert "Waiting" in notices[0]
            assert not second.done()
        second.result().close()
    assert notices[1:] == ["Sampling on vLLM server 2."]


@real
@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("rank", [0, 4])
def test_what_a_run_leaves_behind_does_not_reach_the_next(rank, killed, server, folder):
    trainer, setup = prepare("server", folder, rank=rank)
    first = ServerEngine(setup)
    trainer.perturb(True)
    first.weights_updated(1)
    if killed:
        first._lease.lock.release()  # all that the system does for a dead process
    else:
        first.close()
    trainer, setup = prepare("server", folder, rank=4 * killed)
    second = ServerEngine(setup)  # with no push, so it samples from what the server holds
    try:
        assert Rig(second, trainer, setup).gap() < 1e-3
        assert lease.describe(second._client).adapters == ()
    finally:
        second.close()
    assert not list(read_settings().folder.glob("*/"))


@real
@pytest.mark.parametrize("rank", [0, 4])
def test_a_folder_that_the_server_cannot_see(rank, server, folder, monkeypatch, tmp_path):
    with open_rig("server", folder, rank=rank) as rig:
        with monkeypatch.context() as patch:  # a relative path means another folder to the server
            patch.chdir(tmp_path)
            patch.setattr(rig.engine, "_lease", replace(rig.engine._lease, folder=type(tmp_path)("a/b")))
            (tmp_path / "a/b").mkdir(parents=True)
            with pytest.raises(UserError, match="ROLLSCOPE_VLLM_FOLDER"):
                rig.engine.weights_updated(1)
        rig.engine.weights_updated(1)
        assert rig.gap() < 1e-3


@real
def test_a_server_that_hangs_in_the_middle_of_sampling(server, folder, monkeypatch):
    with open_rig("server", folder) as rig:
        results = rig.engine.generate([Request((3,), 1, 1.0, 1), Request((4,), 32, 0.5, 290)])
        next(results)
        monkeypatch.setattr(client, "SILENCE_SECONDS", 1.0)
        server.signal(signal.SIGSTOP)
        try:
            with pytest.raises(UserError, match="stopped answering"):
                next(results)
            assert "stopped answering" in refusal(folder)
        finally:
            server.signal(signal.SIGCONT)
