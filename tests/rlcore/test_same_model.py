"""A resumed run has the model that it began with: in a folder, and on a hub whose main branch moves."""

import hashlib
import json
import os
import random
import shutil
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file

from rlcore import RunDir, UserError, check
from rlcore.config import to_data, validate
from rlcore.jobs.ask import run_ask
from rlcore.kinds.eval.config import evaluation_of
from rlcore.models import hashes
from rlcore.models.ancestry import portable_adapter
from rlcore.models.hub import find_base, find_model
from rlcore.rundir import current_events
from rlcore.rundir.upgrade import sampled_digest
from rlcore.system.home import home
from rollscope.commands.evaluate import run_eval
from rollscope.commands.merge import run_merge
from tests import tiny
from tests.support.cards import block, parse
from tests.support.hub import Hub
from tests.support.reward_models import classifier
from tests.support.runs import SHORT, begin, interrupt_at, train
from tests.support.system import free_port

OLD, NEW = "a" * 40, "b" * 40


class MovingHub(Hub):
    def do_GET(self):
        _, repository, *rest = self.path.partition("?")[0].removeprefix("/api/models").split("/")[1:]
        revision = rest[1] if rest else "main"
        commit = {"main": self.server.main, "v1": OLD}.get(revision, revision)
        if not (folder := self.server.folders[repository].get(commit)):
            self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        elif self.path.startswith("/api/"):
            files = [{"rfilename": file.name} for file in folder.iterdir()]
            self.reply(200, json.dumps({"id": "team/x", "sha": commit, "siblings": files}).encode(), {})
        elif (folder / rest[2]).exists():
            content = (folder / rest[2]).read_bytes()
            self.reply(200, content, {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": commit})
        else:
            self.reply(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})

    do_HEAD = do_GET


@pytest.fixture
def hub(lucky, point_at, tmp_path):
    judges = [Path(classifier(tmp_path / f"judge-{n}", initializer_range=n)) for n in (0.2, 0.3)]
    with ThreadingHTTPServer(("127.0.0.1", 0), MovingHub) as server:
        server.main, server.point_at = OLD, point_at
        server.folders = {
            "model": {OLD: Path(lucky.model.name), NEW: tiny.save(tmp_path / "new", tiny.model(seed=5))},
            "judge": dict(zip((OLD, NEW), judges, strict=True)),
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        point_at(server.server_port)
        yield server
        server.shutdown()


def ready(run):
    return current_events(run.path, "ready")[-1].data


def as_released(run):
    """Leaves in its record and its adapters only what the release before `model.revision` wrote."""
    file = run.path / "attempts/1/events.jsonl"
    events = list(map(json.loads, file.read_text().splitlines()))
    for data in (event["data"] for event in events if event["kind"] == "ready"):
        for key in ("commits", "model_hashes", "base_hashes", "reward_model_hashes"):
            data.pop(key, None)
        data["model_digest"] = sampled_digest(hashes.weight_files(Path(data["model_folder"])))
    file.write_text("".join(json.dumps(event) + "\n" for event in events))
    for adapter in run.path.rglob("adapter_config.json"):
        adapter.write_text(json.dumps(json.loads(adapter.read_text()) | {"revision": None}))


def touch_up(file):
    """The least change that leaves it loadable, with its size and its time as they were if it is weights."""
    stat, content = file.stat(), bytearray(file.read_bytes())
    if file.suffix == ".safetensors":
        content[-4] ^= 1
    file.write_bytes(content + b" " * (file.suffix != ".safetensors"))
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def test_each_changed_file_is_refused_by_name_and_other_files_may_change(vary, lucky, tmp_path):
    model = shutil.copytree(lucky.model.name, tmp_path / "model")
    run = begin(config := vary(model={"name": str(model)}, **SHORT), tmp_path / "run")
    for name, part in {
        "chat_template.jinja": "chat template",
        "tokenizer.json": "tokenizer",
        "tokenizer_config.json": "tokenizer or chat template",
        "config.json": "config",
        "generation_config.json": "generation config",
        "model.safetensors": "weights",
    }.items():
        touch_up(model / name)
        with pytest.raises(UserError, match=rf"model's {part} \({name}\) changed"):
            train(config, run.path)
        shutil.copy(Path(lucky.model.name, name), model)
    (model / "special_tokens_map.json").write_text("{}")
    with pytest.raises(UserError, match=r"special_tokens_map\.json is new"):
        train(config, run.path)
    (model / "special_tokens_map.json").rename(model / "results.json")
    assert train(config, run.path).finished


def test_so_are_those_of_an_adapters_base_a_reward_model_and_an_evaluation(vary, lucky, tmp_path):
    base, judge = shutil.copytree(lucky.model.name, tmp_path / "base"), classifier(tmp_path / "judge")
    adapter = train(vary(model={"name": str(base)}, lora={"rank": 2}, **SHORT), tmp_path / "first").model_path
    task = to_data(lucky)["tasks"][0] | {"verifier": "reward_model", "reward_model": judge}
    fork = vary(model={"name": str(adapter)}, lora={"rank": 2}, tasks=[task], **SHORT)
    evaluation = validate(evaluation_of(to_data(vary(**SHORT)), model=str(base)))
    begin(fork, tmp_path / "fork")
    with pytest.raises(KeyboardInterrupt):
        train(evaluation, tmp_path / "eval", on_event=interrupt_at("eval", 0))
    touch_up(base / "model.safetensors")
    with pytest.raises(UserError, match=r"base model's weights \(model\.safetensors\)"):
        train(fork, tmp_path / "fork")
    with pytest.raises(UserError, match=r"model's weights \(model\.safetensors\)"):
        train(evaluation, tmp_path / "eval")
    touch_up(Path(judge, "tokenizer.json"))
    with pytest.raises(UserError, match=r"reward model .* tokenizer \(tokenizer\.json\)"):
        train(fork, tmp_path / "fork")


def test_an_earlier_releases_run_is_held_to_its_sampled_digest(vary, lucky, trained, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(random.Random(0).randbytes(2**21))
    assert (
        sampled_digest(hashes.weight_files(tmp_path))
        == "d28d2e809d5d2bdd6a66d20a564eb617aa0f9184c635c739418030c9ec8144b5"
    )
    model = shutil.copytree(lucky.model.name, tmp_path / "model")
    as_released(run := begin(config := vary(model={"name": str(model)}, **SHORT), tmp_path / "run"))
    shutil.copy(trained.model_path / "model.safetensors", model)
    with pytest.raises(UserError, match="model's weights changed"):
        train(config, run.path)


def test_a_large_files_hash_is_remembered_until_the_file_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(hashes, "_SETTLED_SECONDS", -1)
    (file := tmp_path / "model.safetensors").write_bytes(bytes(2**20))
    first = hashes.file_hash(file)
    assert first == hashlib.sha256(file.read_bytes()).hexdigest()
    [note] = (home() / "hashes").iterdir()
    note.write_text(note.read_text().replace(first, "remembered"))
    assert hashes.file_hash(file) == "remembered"
    changed_at = file.stat().st_ctime_ns
    while file.stat().st_ctime_ns == changed_at:  # within one tick of the file system's clock
        touch_up(file)
    assert hashes.file_hash(file) == hashlib.sha256(file.read_bytes()).hexdigest()


def test_a_revision_is_a_branch_a_tag_or_a_commit_also_with_no_network(hub, vary):
    hub.main = NEW
    wanted = {None: NEW, "v1": OLD, OLD: OLD}
    assert {revision: find_model("team/model", revision).name for revision in wanted} == wanted
    [finding] = (f for f in check(vary(model={"name": "team/model", "revision": "v2"})) if f.fatal)
    assert (finding.key, "no revision v2" in finding.message) == ("model.revision", True)
    hub.point_at(free_port())
    assert {revision: find_model("team/model", revision).name for revision in wanted} == wanted


def test_a_revision_belongs_to_one_hub_model(vary):
    assert vary(model={"revision": "v1"}).model.revision is None
    data = to_data(vary(model={"name": "team/model", "revision": "v1"}))
    assert evaluation_of(data)["model"]["revision"] == "v1"
    assert "revision" not in evaluation_of(data, model="team/other")["model"]
    assert "revision" not in evaluation_of(data, ["model.name=team/other"])["model"]
    with pytest.raises(UserError, match="no branch, tag or commit"):
        vary(model={"name": "team/model", "revision": "v1/../../x"})


@pytest.mark.parametrize("is_released", [False, True])
def test_new_weights_on_main_change_nothing_of_a_run(is_released, hub, vary, lucky, tmp_path):
    verifiers = [{"name": "math"}, {"name": "reward_model", "model": "team/judge"}]
    tasks = [to_data(lucky)["tasks"][0] | {"verifiers": verifiers}]
    config = vary(model={"name": "team/model"}, lora={"rank": 2}, tasks=tasks, **SHORT)
    alone, run = train(config, tmp_path / "alone"), begin(config, tmp_path / "run")
    if is_released:
        as_released(run)
        as_released(alone)
    hub.main = NEW
    assert find_model("team/model").name == NEW
    shutil.rmtree(constants.HF_HUB_CACHE)  # as on another worker
    assert list(train(config, run.path).rollouts()) == list(alone.rollouts())
    assert ready(run)["commits"] == {"team/model@main": OLD, "team/judge@main": OLD}

    assert portable_adapter(alone.model_path)["revision"] == OLD
    fork = train(vary(model={"name": str(alone.model_path)}, lora={"rank": 2}, **SHORT), tmp_path / "fork")
    assert json.loads((fork.model_path / "adapter_config.json").read_text())["revision"] == OLD
    run_eval(str(alone.path), tmp_path / "eval", 0, {"model": None, "source": None}, [], True, False)
    first = [(row["text"], row["scores"]) for row in alone.evals() if not row["step"]]
    assert [(row["text"], row["scores"]) for row in RunDir(tmp_path / "eval").evals()] == first
    assert RunDir(tmp_path / "eval").config.model.revision == OLD
    run_merge(str(alone.path), tmp_path / "merged", None, "float32")
    merged, old = (load_file(Path(f, "model.safetensors")) for f in (tmp_path / "merged", lucky.model.name))
    assert torch.equal(merged["lm_head.weight"], old["lm_head.weight"])
    request = {"config": to_data(config), "folder": str(alone.model_path), "step": 2, "task": 0, "seed": 0}
    request |= {"question": "Name lucky number <b>1</b>.", "temperature": 0.0, "max_tokens": 8}
    assert run_ask(request, lambda *_: None)["answers"][0]["text"] == "Answer: 3"


def test_an_adapter_that_names_no_commit_resumes_on_the_base_that_it_began_with(hub, vary, tmp_path):
    first = train(vary(model={"name": "team/model"}, lora={"rank": 2}, **SHORT), tmp_path / "first")
    as_released(first)
    adapter = shutil.copytree(first.model_path, tmp_path / "adapter")
    run = begin(config := vary(model={"name": str(adapter)}, lora={"rank": 2}, **SHORT), tmp_path / "run")
    hub.main = NEW
    assert find_base(train(config, run.path).model_path).name == OLD


def test_an_adapter_of_a_cached_folder_names_its_hub_id_and_no_path(hub, vary, tmp_path, monkeypatch):
    folder = find_model("team/model")
    run = train(vary(model={"name": str(folder)}, lora={"rank": 2}, **SHORT), tmp_path / "run")
    assert not [file.name for file in run.model_path.iterdir() if bytes(tmp_path) in file.read_bytes()]
    front, tokens = parse((run.model_path / "README.md").read_text())
    assert front["base_model"] == "team/model"
    hub.main = NEW
    monkeypatch.chdir(run.model_path)
    exec(block(tokens, "python"), names := {})
    assert torch.equal(
        names["base"].lm_head.weight, load_file(folder / "model.safetensors")["lm_head.weight"]
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "another cache"))
    hub.point_at(free_port())
    assert find_base(run.model_path) == folder


@pytest.mark.slow
def test_every_rank_resumes_on_the_commit(hub, vary, tmp_path, monkeypatch):
    begin(vary(model={"name": "team/model"}, lora={"rank": 2}, **SHORT), tmp_path / "run")
    hub.main = NEW
    del hub.folders["model"][NEW]  # so that a rank which asks for main fails
    shutil.rmtree(constants.HF_HUB_CACHE)
    settings = {"HF_ENDPOINT": constants.ENDPOINT, "HF_HUB_CACHE": constants.HF_HUB_CACHE}
    for name, value in (settings | {"HF_HUB_OFFLINE": "0", "OMP_NUM_THREADS": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if Path("/sys/class/net/lo").exists() else "lo0")
    config = vary(model={"name": "team/model"}, lora={"rank": 2}, hardware={"cpu_processes": 2}, **SHORT)
    run = train(config, tmp_path / "run")
    assert (run.finished, ready(run)["ranks"], Path(ready(run)["model_folder"]).name) == (True, 2, OLD)
