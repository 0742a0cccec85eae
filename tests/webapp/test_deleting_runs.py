"""Deleting a run keeps the weights that other runs need, for as long as they do."""

import shutil
import threading
from pathlib import Path

import pytest
from django.conf import settings

from rlcore import RunDir
from rlcore.config import to_data
from rlcore.jobs.ask import run_ask
from rlcore.rundir.finals import lasting_path
from rollscope.commands.merge import run_merge
from tests.support.runs import SHORT, begin, train
from webapp.runs.models import Run
from webapp.scheduler.queue import enqueue
from workers.claims import claim_next
from workers.supervisor import supervise


@pytest.fixture(autouse=True)
def _no_leftovers():
    """Tests share a home, and a deletion also counts and removes what others' runs have left."""
    shutil.rmtree(settings.HOME / "kept", ignore_errors=True)


def add(name, config, status):
    run = enqueue(name, config, None)
    Run.objects.filter(pk=run.pk).update(status=status)
    return run


def delete(owner, *runs):
    assert owner.post("/runs/delete/", {"runs": [run.pk for run in runs]}).status_code == 302


def folders_in(run):
    return {file.parent for file in run.path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("status", ["running", "stopped", "finished"])
def test_weights_stay_for_any_run_and_go_with_the_last(status, owner, indexed, vary):
    kept = RunDir(indexed.path).snapshots()
    fork = add("<i>Fork</i>", vary(model={"name": str(kept[5])}), status)
    evaluation = add("Test", vary(kind="eval", steps=0, model={"name": str(kept[10])}), "finished")
    link = lasting_path(kept[10])  # as an adapter names its base
    page = owner.get(f"/runs/delete/?runs={indexed.pk}")
    for words in ("weights of step 5", "&lt;i&gt;Fork&lt;/i&gt;</a> starts from it", "Test</a> evaluates it"):
        assert words in page.text

    def used():
        return sum(file.stat().st_size for file in indexed.path.rglob("*") if file.is_file())

    before = used()
    delete(owner, indexed)
    assert (folders_in(indexed), before - used()) == ({kept[5], kept[10]}, page.context["bytes"])
    assert link.samefile(kept[10])
    assert "from the deleted run Lucky" in owner.get(f"/runs/delete/?runs={evaluation.pk}").text
    delete(owner, evaluation)
    assert folders_in(indexed) == {kept[5]}
    Run.objects.filter(pk=fork.pk).update(status="stopped")
    delete(owner, fork)
    assert not indexed.path.exists()
    assert not (settings.HOME / "kept" / indexed.folder).exists()


def test_a_fork_of_an_adapter_outlives_both_its_ancestors(owner, indexed, vary, tmp_path):
    base = RunDir(indexed.path).snapshots()[5]
    parent = add("Adapter", config := vary(model={"name": str(base)}, lora={"rank": 2}, **SHORT), "finished")
    adapter = train(config, parent.path).model_path
    fork = add("Fork", config := vary(model={"name": str(adapter)}, lora={"rank": 2}, **SHORT), "stopped")
    alone = train(config, tmp_path / "alone")
    begin(config, fork.path)
    delete(owner, indexed, parent)
    assert (folders_in(indexed), folders_in(parent)) == ({base}, {adapter})

    assert list(train(config, fork.path).rollouts()) == list(alone.rollouts())
    Run.objects.filter(pk=fork.pk).update(status="queued")
    supervise(claim_next("test"), threading.Event())
    request = {"config": to_data(config), "folder": str(fork.path / "model"), "step": 2, "task": 0, "seed": 0}
    request |= {"question": "Name lucky number <b>1</b>.", "temperature": 0.0, "max_tokens": 8}
    assert [each["text"][:7] for each in run_ask(request, lambda *_: None)["answers"]] == ["Answer:"] * 2
    run_merge(str(fork.path), tmp_path / "merged", None, "float32")
    assert (tmp_path / "merged/model.safetensors").exists()
    assert [owner.get(f"/runs/{fork.pk}/model/{step}.tar").status_code for step in (0, 2)] == [200, 200]
    assert owner.get(f"/runs/new/?fork={fork.pk}").status_code == 200
    delete(owner, fork)
    assert not any(run.path.exists() for run in (indexed, parent, fork))


def test_a_link_goes_alone_and_no_stranger_is_tidied_away(owner, indexed, vary, tmp_path):
    target = shutil.move(indexed.path, tmp_path / "other disk")
    indexed.path.symlink_to(target)
    (stranger := settings.HOME / "runs/restored").mkdir()
    fork = add("Fork", vary(model={"name": str(indexed.path / "model")}), "stopped")
    delete(owner, indexed)
    assert (indexed.path.is_symlink(), Path(fork.config.model.name).is_dir()) == (False, True)
    delete(owner, fork)
    assert RunDir(target).finished
    stranger.rmdir()
