"""`rollscope push`, with the hub's real client and a hub on loopback."""

import io
import json
import shutil
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from huggingface_hub.utils import httpx
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM

from rlcore import UserError
from rlcore.kinds import kind_of
from rlcore.models import upload
from rlcore.rundir import evaluations_at
from rlcore.stats.saved_score import UNSCORED
from rollscope.cli import app
from tests.support.cards import block, parse
from tests.support.runs import SHORT, begin, train
from tests.support.system import free_port
from tests.support.writable_hub import TOKEN, Repo, WritableHub

PROMPT = torch.arange(3, 20)[None]


@pytest.fixture
def loopback_only(monkeypatch):
    """Stops any other request before it is sent. It is noted too, as a library may swallow the error."""
    send, strays = httpx.HTTPTransport.handle_request, []

    def guarded(transport, request):
        if request.url.host != "127.0.0.1":
            strays.append(str(request.url))
            pytest.fail(f"A request for {request.url}")
        return send(transport, request)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", guarded)
    yield
    assert strays == []


@pytest.fixture
def hub(loopback_only, point_at, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr("sys.stdin", io.StringIO())
    with ThreadingHTTPServer(("127.0.0.1", 0), WritableHub) as server:
        server.repos, server.blobs = {}, {}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        point_at(server.server_port)
        yield server
        server.shutdown()


def push(run, *arguments):
    app(["push", str(getattr(run, "path", run)), *map(str, arguments)], standalone_mode=False)


def as_saved(repo):
    return repo.files["README.md"].decode().partition("### These weights, as saved")[2].partition("###")[0]


def own_score(run, step):
    return kind_of(run.config).training.card.score(evaluations_at(run.path, step)[""].data)


def test_the_final_model_goes_up_privately_with_its_own_score_and_nothing_else(
    hub, trained, tmp_path, capsys
):
    run = shutil.copytree(trained.path, tmp_path / "run")
    (run / "model/answers.json").write_text('["Name lucky number <b>1</b>."]')
    settings = run / "model/tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"name_or_path": str(tmp_path)}))
    push(run, "team/lucky", "--yes")
    repo, printed = hub.repos["team/lucky"], capsys.readouterr().out
    assert (repo.private, "rollscope.json" in repo.files) == (True, True)
    assert all(name in printed for name in repo.files)
    assert repo.files["model.safetensors"] == (trained.model_path / "model.safetensors").read_bytes()
    assert own_score(trained, 10) in as_saved(repo)
    for content in repo.files.values():
        assert str(tmp_path.parent).encode() not in content
        assert b"lucky number <b>" not in content
    exec(block(parse(repo.files["README.md"].decode())[1], "python"), names := {})
    assert names["model"].name_or_path == "team/lucky"


def test_nothing_goes_up_unless_it_is_confirmed(hub, trained, monkeypatch, capsys):
    with pytest.raises(UserError, match="add --yes"):
        push(trained, "team/lucky")
    push(trained, "team/lucky", "--dry-run", "--no-eval")
    assert {"model.safetensors", UNSCORED} <= {
        each.split("  ")[-1] for each in capsys.readouterr().out.split("\n")
    }
    monkeypatch.setattr("sys.stdin", typed := io.StringIO("\ny\n"))
    typed.isatty = lambda: True
    with pytest.raises(UserError, match="did not confirm"):
        push(trained, "team/lucky", "--no-eval")
    assert (hub.repos, hub.blobs) == ({}, {})
    push(trained, "team/lucky", "--no-eval", "--step", 5)
    weights = (trained.snapshots()[5] / "model.safetensors").read_bytes()
    assert hub.repos["team/lucky"].files["model.safetensors"] == weights
    assert "Accuracy" not in as_saved(hub.repos["team/lucky"])


def test_a_public_repository_needs_the_flag_and_loses_only_its_earlier_model(hub, trained, capsys):
    earlier = {"adapter_config.json": b"{}", "model-00001-of-00002.safetensors": b"", "LICENSE": b"MIT"}
    hub.repos |= {"team/open": Repo(False, dict(earlier)), "team/closed": Repo(True)}
    with pytest.raises(UserError, match="exists and is public"):
        push(trained, "team/open", "--yes")
    with pytest.raises(UserError, match="is private"):
        push(trained, "team/closed", "--yes", "--public")
    assert (hub.repos["team/open"].files, hub.blobs) == (earlier, {})
    push(trained, "team/open", "--yes", "--public", "--no-eval", "--dtype", "bfloat16")
    assert earlier.keys() & hub.repos["team/open"].files.keys() == {"LICENSE"}
    printed = "".join(capsys.readouterr())
    assert "deleted  adapter_config.json" in printed
    assert "Converting to bfloat16" in printed
    assert "merg" not in printed.lower()
    assert AutoModelForCausalLM.from_pretrained("team/open").dtype == torch.bfloat16


def test_a_repository_that_turns_public_meanwhile_gets_nothing(hub, trained):
    hub.repos["team/closed"] = Repo(True)
    seen = upload.look_up("team/closed")
    hub.repos["team/closed"].private = False
    for earlier in (seen, None):
        with pytest.raises(UserError, match="has changed since"):
            upload.upload(trained.model_path, "team/closed", earlier, False, "Upload")
    assert hub.blobs == {}


def test_weights_that_are_replaced_after_their_evaluation_do_not_go_up(hub, trained, tmp_path, monkeypatch):
    run = shutil.copytree(trained.path, tmp_path / "run")

    class Hesitating(io.StringIO):
        def isatty(self):
            return True

        def readline(self):
            shutil.copyfile(trained.snapshots()[5] / "model.safetensors", run / "model/model.safetensors")
            return "y\n"

    monkeypatch.setattr("sys.stdin", Hesitating())
    with pytest.raises(UserError, match="have been replaced"):
        push(run, "team/lucky")
    assert hub.repos == {}


def test_an_adapter_loads_from_the_hub_on_the_commit_of_its_base(hub, vary, lucky, tmp_path):
    base = hub.repos["team/base"] = Repo(
        False, {f.name: f.read_bytes() for f in Path(lucky.model.name).iterdir()}
    )
    changes = SHORT | {"lora": {"rank": 2}, "optimizer": {"learning_rate": 1e-2}}
    run = train(vary(model={"name": "team/base"}, **changes), tmp_path / "run")
    push(run, "team/adapter", "--yes")
    push(run, "team/whole", "--yes", "--merge")
    files = hub.repos["team/adapter"].files
    assert json.loads(files["adapter_config.json"])["revision"] == base.commit
    assert parse(files["README.md"].decode())[0]["base_model"] == "team/base"
    assert all(own_score(run, 2) in as_saved(hub.repos[name]) for name in ("team/adapter", "team/whole"))
    assert not any(
        str(tmp_path).encode() in each for repo in hub.repos.values() for each in repo.files.values()
    )
    exec(block(parse(files["README.md"].decode())[1], "python"), names := {})
    whole, start = (
        AutoModelForCausalLM.from_pretrained(n)(PROMPT).logits for n in ("team/whole", "team/base")
    )
    for model in (names["model"], AutoPeftModelForCausalLM.from_pretrained("team/adapter")):
        assert torch.allclose(model(PROMPT).logits, whole, atol=1e-4)
    assert not torch.allclose(start, whole, atol=1e-3)


def test_a_reward_models_best_step_goes_up_with_its_own_score(hub, ranker):
    push(ranker, "team/ranker", "--best", "--yes")
    scores = {step: evaluations_at(ranker.path, step)[""].data["accuracy"] for step in (12, 6)}
    assert own_score(ranker, max(scores, key=scores.get)) in as_saved(hub.repos["team/ranker"])


def test_mistakes_are_explained(hub, trained, vary, tmp_path, point_at, monkeypatch):
    local = train(vary(lora={"rank": 2}, **SHORT), tmp_path / "local")
    for run, arguments, message in [
        (local, ["team/x"], "nobody could load the adapter"),
        (local, ["team/x", "--dtype", "bfloat16"], "Add --merge"),
        (begin(vary(**SHORT), tmp_path / "unfinished"), ["team/x"], "no final model"),
        (trained, ["team/x", "--merge"], "no adapter to merge"),
        (trained, ["team/x", "--step", 3], "are not kept"),
        (trained, ["team/x", "--step", 5, "--best"], "Give one of them"),
        (trained, ["lucky"], "as owner/name"),
        (trained, ["others/x"], "does not let you write"),
    ]:
        with pytest.raises(UserError, match=message):
            push(run, *arguments, "--yes", "--no-eval")
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    with pytest.raises(UserError, match="hf auth login"):
        push(trained, "team/x", "--yes")
    point_at(free_port())
    with pytest.raises(UserError, match="cannot be reached"):
        push(trained, "team/x", "--yes")
    assert hub.repos == {}
