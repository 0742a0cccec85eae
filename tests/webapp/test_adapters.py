"""A LoRA run's weights: downloaded, merged, evaluated, forked and kept from losing their base."""

import html
import json
import shlex
import shutil
from datetime import timedelta

import peft
import pytest
import torch
from django.conf import settings
from django.utils.timezone import now
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText

from rlcore import RunDir, UserError, check
from rlcore.config import to_data, validate
from rlcore.jobs.merge import run_merge as merge_job
from rlcore.kinds.eval.config import for_evaluating
from rollscope.commands.evaluate import run_eval
from rollscope.commands.merge import run_merge
from tests.support import wrappers
from tests.support.cards import block, parse
from tests.support.downloads import chunks, unpack
from tests.support.runs import train
from webapp.runs.models import Run
from webapp.scheduler.models import Job
from webapp.scheduler.queue import enqueue
from workers.importing import adopt, catch_up

PROMPT = torch.arange(3, 20)[None]


@pytest.fixture(scope="module")
def adapted(vary, tmp_path_factory):
    changes = {
        "lora": {"rank": 4},
        "optimizer": {"learning_rate": 3e-3},
        "eval": {"problems": 20, "every": 2},
    }
    return train(vary(steps=3, **changes), tmp_path_factory.mktemp("adapted"))


@pytest.fixture
def run(db, adapted, tmp_path):
    catch_up(run := adopt(shutil.copytree(adapted.path, tmp_path / "adapted"), ""), following=False)
    return run


def logits(folder, adapter=None):
    model = AutoModelForCausalLM.from_pretrained(folder)
    return (PeftModel.from_pretrained(model, adapter) if adapter else model)(PROMPT).logits


def test_merge_gives_the_model_that_peft_computes_and_overwrites_nothing(adapted, lucky, tmp_path):
    out, base = tmp_path / "new/merged", lucky.model.name
    run_merge(str(adapted.path), out, 2, "float32")
    assert torch.allclose(logits(out), logits(base, adapted.snapshots()[2]), atol=1e-4)
    assert not torch.allclose(logits(out), logits(base), atol=1e-2)
    assert parse((out / "README.md").read_text())[0]["library_name"] == "transformers"
    with pytest.raises(UserError, match="nothing is overwritten"):
        run_merge(str(adapted.path), out, None, "float32")
    run_merge(str(adapted.model_path), tmp_path / "half", None, "bfloat16")
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "half").dtype == torch.bfloat16


def test_a_merge_that_fails_leaves_nothing(adapted, trained, tmp_path):
    broken = shutil.copytree(adapted.model_path, tmp_path / "broken")
    (broken / "adapter_model.safetensors").write_bytes(b"cut short")
    for given, step, message in [
        (broken, None, "does not fit its base"),
        (trained.path, None, "trained no adapter"),
        (trained.model_path, None, "is a whole model"),
        (adapted.path, 1, "are not kept"),
        (adapted.model_path, 2, "--step picks"),
    ]:
        with pytest.raises(UserError, match=message):
            run_merge(str(given), tmp_path / "out", step, "float32")
    assert list(tmp_path.iterdir()) == [broken]


def test_the_adapter_downloads_with_a_card_whose_example_runs(owner, run, tmp_path, monkeypatch):
    assert "Download adapter" in owner.get(f"/runs/{run.pk}/model/").text
    assert "in a LoRA adapter" in owner.get(f"/runs/{run.pk}/settings/").text
    folder = unpack(owner.get(f"/runs/{run.pk}/model/3.tar"), tmp_path)
    front, tokens = parse((folder / "README.md").read_text())
    assert (front["library_name"], "lora" in front["tags"], "base_model" in front) == ("peft", True, False)
    monkeypatch.chdir(folder)
    exec(block(tokens, "python"), names := {})
    assert isinstance(names["model"], PeftModel)


def test_a_merged_copy_stays_until_it_is_old(owner, run, lucky, tmp_path):
    tab, copies = f"/runs/{run.pk}/model/", settings.HOME / "merged"

    def merge():
        for _ in range(2):  # a double click
            owner.post(tab, {"merge": 1, "merge-step": 3, "merge-dtype": "float32"})
        assert "Model tab" in owner.get(f"{tab}3-merged.tar").text
        result = merge_job(Job.objects.get().request, lambda *_: None)
        Job.objects.update(status="finished", result=result, heartbeat_at=now())
        assert "Download step 3, merged" in owner.get(tab).text
        assert result["score"]["evaluation"]["correct"] == run.evaluation["correct"]
        assert "These weights, as saved" in owner.get(tab).text

    assert "no longer kept" in owner.post(tab, {"merge": 1, "merge-step": 1, "merge-dtype": "float32"}).text
    merge()
    chunks(owner.get(f"{tab}3-merged.tar").streaming_content, most=1)  # broken off
    folder = unpack(owner.get(f"{tab}3-merged.tar"), tmp_path)
    assert torch.allclose(logits(folder), logits(lucky.model.name, run.path / "model"), atol=1e-4)
    assert "Read from these files, which are in float32" in (folder / "README.md").read_text()
    assert owner.get(f"{tab}3-merged.tar").status_code == 200
    Job.objects.update(heartbeat_at=now() - timedelta(days=2))
    owner.get("/runs/")
    assert not any(copies.iterdir())


def test_merging_from_the_page_runs_no_code_that_an_imported_run_names(owner, run):
    Run.objects.update(config_toml=run.config_toml.replace('verifier = "auto"', 'verifier = "/srv/r.py:fn"'))
    owner.post(tab := f"/runs/{run.pk}/model/", {"merge": 1, "merge-step": 3, "merge-dtype": "bfloat16"})
    result = merge_job(Job.objects.get().request, lambda *_: None)
    Job.objects.update(status="finished", result=result, heartbeat_at=now())
    assert (result["score"], "that the dashboard may not open" in owner.get(tab).text) == (None, True)


def test_the_commands_to_serve_it_keep_any_path_in_one_piece(owner, db, adapted, lucky, tmp_path):
    path = shutil.copytree(adapted.path, tmp_path / "it's <a> $(run), lr=1")
    catch_up(run := adopt(path, ""), following=False)
    page = owner.get(f"/runs/{run.pk}/model/").text
    vllm, merge, push = (
        shlex.split(html.unescape(page.partition(f'id="{name}">')[2].partition("</pre>")[0]))
        for name in ("serve-vllm", "serve-transformers", "push")
    )
    assert vllm[:6] == ["vllm", "serve", lucky.model.name, "--enable-lora", "--max-lora-rank", "8"]
    assert json.loads(vllm[7]) == {"name": "trained", "path": str(path / "model")}
    assert (merge[:3], merge[7:10]) == (
        ["rollscope", "merge", str(path)],
        ["transformers", "serve", merge[6]],
    )
    assert push == ["rollscope", "push", str(path), "OWNER/NAME", "--step", "3", "--merge"]


def test_an_adapter_from_qlora_is_loaded_and_served_on_the_weights_that_it_was_trained_on(
    owner, db, vary, tmp_path
):
    config = vary(steps=1, model={"quantize": "nf4"}, lora={"rank": 4}, eval={"problems": 0})
    catch_up(run := adopt(train(config, tmp_path / "run").path, ""), following=False)
    page = html.unescape(owner.get(f"/runs/{run.pk}/model/").text)
    merge, serve = map(shlex.split, page.partition('id="serve-vllm">')[2].partition("</pre>")[0].split("\n"))
    assert (merge[:2], serve[:3]) == (["rollscope", "merge"], ["vllm", "serve", merge[-1].removeprefix("./")])
    assert "· QLoRA" in page
    for text in (page, owner.get(f"/runs/{run.pk}/settings/").text):
        assert f'"{run.path}/model")\nnf4 = BitsAndBytesConfig(' in text
    assert owner.get(f"/runs/new/?fork={run.pk}").context["form"].data["model"]["quantize"] == "nf4"


def test_a_fork_of_a_reward_model_from_qlora_is_not_quantised_again(owner, db, ranking, tmp_path):
    data = to_data(ranking) | {"steps": 1, "lora": {"rank": 4}, "eval": {"problems": 0}}
    data["model"]["quantize"] = "nf4"
    catch_up(run := adopt(train(validate(data), tmp_path / "run").path, ""), following=False)
    assert owner.get(f"/runs/new/?fork={run.pk}").context["form"].data["model"]["quantize"] == "auto"


def test_a_fork_continues_the_adapter_and_preflight_holds_it_to_that(owner, run):
    page = owner.get(f"/runs/new/?fork={run.pk}&step=2")
    data = page.context["form"].data
    assert (page.context["fork"]["run"], data["lora"]["rank"]) == (run, 4)

    def found(**changes):
        return {(each.code, each.key) for each in check(validate(data | changes)) if each.severity != "info"}

    assert found() == set()
    assert found(lora={"rank": 8}) == {("adapter_differs", "lora.rank")}
    assert found(eval={"problems": 20, "seed": 5}) == {("maybe_trained_on", "eval.problems")}


def test_an_evaluation_of_an_adapter_repeats_the_runs_own_and_names_its_step(owner, run, adapted, tmp_path):
    choices = dict.fromkeys(("model", "source", "samples", "temperature"))
    run_eval(str(adapted.path), tmp_path / "job", 2, choices, [], force=False, as_json=False)
    texts = [row["text"] for row in RunDir(tmp_path / "job").evals()]
    assert texts == [row["text"] for row in adapted.evals() if row["step"] == 2]
    catch_up(job := adopt(tmp_path / "job", ""), following=False)
    Run.objects.filter(pk=job.pk).update(parent=run, parent_step=2)
    assert ">Step 2 of its parent</h3>" in owner.get(f"/runs/{job.pk}/evaluation/").text


def test_an_evaluation_does_not_take_its_runs_hardware(owner, vary):
    config = vary(model={"device": "auto"}, hardware={"gpus": 8}, engine={"mode": "server"}, lora={"rank": 8})
    slim = validate(for_evaluating(config))
    assert to_data(slim) == to_data(vary(model={"device": "auto"}))
    url = f"/evaluations/new/?run={enqueue('big', config, None).pk}"
    form = owner.post(url, {"step": 0, "gpus": 0}).context["form"]
    assert list(form.errors) == ["gpus"]


@pytest.mark.parametrize(("kind", "rank"), [("qwen3_5", 2), ("qwen3_5", 0), (None, 2), (None, 0)])
def test_the_settings_tab_gives_code_that_loads_the_model(kind, rank, owner, vary, tmp_path):
    model = {"name": str(wrappers.save(tmp_path / "base", kind))} if kind else {}
    short = {"steps": 1, "eval": {"problems": 0}, "sampling": {"prompts_per_step": 1, "max_tokens": 2}}
    trained = train(vary(model=model, lora={"rank": rank}, **short), tmp_path / "run")
    catch_up(run := adopt(trained.path, ""), following=False)
    page = owner.get(f"/runs/{run.pk}/settings/").text
    names = {
        "peft": peft,
        **{each.__name__: each for each in (AutoModelForCausalLM, AutoModelForImageTextToText)},
    }
    exec(html.unescape(page.partition('id="loading">')[2].partition("</pre>")[0]), names)
    loaded = names["model"].get_base_model() if rank else names["model"]
    assert type(loaded).__name__ == ("Qwen3_5ForConditionalGeneration" if kind else "LlamaForCausalLM")
