"""Finding models, against a stand-in for the hub on loopback that speaks its protocol."""

import shutil
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
import transformers
from huggingface_hub import constants

from rlcore.errors import UserError
from rlcore.models.hub import find_model
from rlcore.models.loading import load_policy
from rlcore.models.metadata import load_metadata
from tests import tiny
from tests.support.hub import Hub
from tests.support.system import free_port


@pytest.fixture
def hub(lucky, point_at):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.failing = Path(lucky.model.name), ""
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        point_at(server.server_port)
        yield server
        server.shutdown()


def test_a_model_downloads_with_progress_and_then_works_with_no_network(hub, point_at, lucky):
    reports = []
    folder = find_model("team/open", progress=lambda *report: reports.append(report))
    size = (hub.folder / "model.safetensors").stat().st_size
    assert reports[-1] == ("model.safetensors", size, size)
    assert load_policy(folder, lucky).shares_prefixes
    for offline in (False, True):
        point_at(free_port(), offline)
        assert find_model("team/open") == folder


def test_a_preview_leaves_the_weights_and_does_not_pass_for_a_cached_model(hub, point_at):
    assert not list(find_model("team/open", weights=False).glob("*.safetensors"))
    point_at(free_port())
    with pytest.raises(UserError, match="cannot be reached"):
        find_model("team/open")


def test_the_files_are_those_of_one_commit_when_the_branch_moves_or_a_mirror_lags(hub):
    assert load_metadata(find_model("team/moving"))[0].chat_template == tiny.CHAT_TEMPLATE


@pytest.mark.parametrize(
    ("failing", "weights"), [("tokenizer_*", False), ("tokenizer*", True), ("model-00002-*", True)]
)
def test_a_broken_download_is_named_and_does_not_pass_for_a_cached_model(
    failing, weights, hub, point_at, tmp_path
):
    hub.folder, hub.failing = tmp_path / "sharded", failing
    tiny.model().save_pretrained(hub.folder, max_shard_size="100KB")
    tiny.tokenizer().save_pretrained(hub.folder)
    with pytest.raises(UserError, match=f"broke off at {failing[:-1]}.*HTTP 404"):
        find_model("team/open", weights=weights)
    point_at(free_port())
    with pytest.raises(UserError, match="cannot be reached"):
        find_model("team/open", weights=weights)
    point_at(hub.server_port)
    hub.failing = ""
    folder = find_model("team/open", weights=weights)
    point_at(free_port())
    assert find_model("team/open", weights=weights) == folder


def test_a_broken_xet_download_is_named(hub, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))
    with pytest.raises(UserError, match=r"broke off at model\.safetensors.*HF_HUB_DISABLE_XET=1") as caught:
        find_model("team/lost")
    assert type(caught.value.__context__) is RuntimeError


def test_a_whole_cached_model_does_without_a_spare_file_that_fails(hub):
    folder = find_model("team/open")
    (spare := folder / "generation_config.json").resolve().unlink()
    spare.unlink()
    hub.failing = spare.name
    assert find_model("team/open") == folder


def test_a_gated_model_needs_the_users_login(hub, monkeypatch):
    with pytest.raises(UserError, match="is gated"):
        find_model("team/gated")
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    assert (find_model("team/gated") / "model.safetensors").exists()


def test_a_typo_and_offline_mode_each_get_their_own_message(hub, point_at):
    with pytest.raises(UserError, match="Check the spelling"):
        find_model("taem/open")
    point_at(hub.server_port, offline=True)
    with pytest.raises(UserError, match="HF_HUB_OFFLINE is set"):
        find_model("team/open")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "cannot be loaded"),
        (lambda folder: (folder / "model.safetensors").unlink(), "no model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), "cannot be loaded"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "pickled"),
        (lambda folder: [file.unlink() for file in folder.glob("tokenizer*")], "tokenizer"),
        (lambda folder: transformers.T5Config().save_pretrained(folder), "not a causal language model"),
        (lambda folder: tiny.model().model.save_pretrained(folder), "start out random"),
    ],
)
def test_a_broken_model_folder_is_refused_with_the_cause(damage, message, lucky, tmp_path):
    folder = shutil.copytree(lucky.model.name, tmp_path / "model")
    damage(folder)

    def load():
        load_metadata(find_model(str(folder)))
        load_policy(folder, lucky)

    with pytest.raises(UserError, match=message):
        load()
