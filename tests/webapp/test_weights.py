"""The Model tab, its downloads and questions, and the new-evaluation form."""

import io
import shutil
import tarfile
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from rlcore import RunDir, UserError
from rlcore.config import to_data
from rlcore.jobs.ask import run_ask
from tests.support.downloads import chunks
from tests.support.runs import train
from webapp.pages.weights.archive import Archive
from webapp.runs.models import Run
from webapp.scheduler.models import Job


def test_the_tab_lists_each_kept_step_and_labels_the_best(owner, indexed):
    response = owner.get(f"/runs/{indexed.pk}/model/")
    models = response.context["models"]
    assert [model["step"] for model in models] == [0, 5, 10]
    [best] = [model for model in models if model["is_best"]]
    assert best["evaluation"]["accuracy"] == max(model["evaluation"]["accuracy"] for model in models)
    assert "Chosen on these same problems" in response.text
    assert f"?fork={indexed.pk}&amp;step=5" in response.text
    shutil.rmtree(indexed.path)
    assert "kept no trained weights" in owner.get(f"/runs/{indexed.pk}/model/").text


@pytest.mark.parametrize("step", [0, 5, 10])
def test_a_download_loads_although_the_run_removes_it_meanwhile(step, owner, indexed, lucky, tmp_path):
    folder = RunDir(indexed.path).snapshots().get(step, Path(lucky.model.name))
    weights = (folder / "model.safetensors").read_bytes()
    response = owner.get(f"/runs/{indexed.pk}/model/{step}.tar")
    shutil.rmtree(indexed.path)
    assert response.is_async
    content = b"".join(chunks(response.streaming_content))
    name = f"lucky-iruni-step-{step}"
    assert response["Content-Disposition"] == f'attachment; filename="{name}.tar"'
    assert int(response["Content-Length"]) == len(content)
    assert not any(str(path).encode() in content for path in (indexed.path, tmp_path.parent))
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        archive.extractall(tmp_path, filter="data")
    assert (tmp_path / name / "model.safetensors").read_bytes() == weights
    assert f"after {step} of 10 steps" in (tmp_path / name / "README.md").read_text()
    assert AutoModelForCausalLM.from_pretrained(tmp_path / name).num_parameters()
    assert AutoTokenizer.from_pretrained(tmp_path / name).chat_template


def test_a_huge_file_goes_in_small_pieces_under_its_true_size(tmp_path):
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.truncate(9 * 1024**3)  # sparse, and too large for a classic tar header
    archive = Archive("big", tmp_path, "card")
    first = chunks(archive, most=6)
    archive.close()
    assert max(map(len, first)) == 1024**2
    with tarfile.open(fileobj=io.BytesIO(b"".join(first)), mode="r|") as read:
        assert [read.next().size, read.next().size] == [4, 9 * 1024**3]
    assert archive.size > 9 * 1024**3


def test_a_page_writes_sizes_as_the_log_does(owner, indexed):
    page = owner.get(f"/runs/{indexed.pk}/model/")
    assert f">{page.context['models'][-1]['bytes'] / 1000:.1f}\xa0kB<" in page.text


def test_a_step_that_is_not_kept_is_explained(owner, indexed):
    response = owner.get(f"/runs/{indexed.pk}/model/7.tar")
    assert (response.status_code, "these steps: 0, 5, 10" in response.text) == (404, True)
    response = owner.post(f"/runs/{indexed.pk}/model/", {"question": "?", "step": 7, "max_tokens": 8})
    assert "no longer kept" in response.text
    assert "are not kept" in owner.get(f"/evaluations/new/?run={indexed.pk}&step=x").text
    assert not Job.objects.exists()


def test_both_models_answer_a_question_as_they_did_in_evaluation(owner, indexed, trained):
    before, after = (next(row for row in trained.evals() if row["step"] == step) for step in (0, 10))
    typed = {"question": before["question"], "step": 10, "task": 0, "max_tokens": 8}
    owner.post(f"/runs/{indexed.pk}/model/", typed)
    request = Job.objects.get().request
    result = run_ask(request, lambda *_: None)
    assert [(each["text"], each["extracted"]) for each in result["answers"]] == [
        (row["text"], row["extracted"]) for row in (before, after)
    ]
    assert "step by step" in result["prompt"]
    assert "step by step" not in run_ask(request | {"task": None}, lambda *_: None)["prompt"]
    with pytest.raises(UserError, match="do not fit the model's context"):
        run_ask(request | {"max_tokens": 200_000}, lambda *_: None)


def test_a_question_runs_no_python_file_and_still_has_its_wording(vary, tmp_path):
    (file := tmp_path / "rows.py").write_text(
        "def rows(): return [{'question': f'Twice {n}?', 'answer': f'Add. #### {2 * n}'} for n in range(40)]"
    )
    config = vary(steps=1, tasks=[{"source": f"{file}:rows"}], eval={"problems": 0})
    row = next(train(config, tmp_path / "run").rollouts())
    file.write_text("raise SystemExit")
    request = {"config": to_data(config), "folder": str(tmp_path / "run" / "model"), "step": 1, "task": 0}
    request |= {"question": row["question"], "temperature": 0, "max_tokens": 2, "seed": 1}
    assert run_ask(request, lambda *_: None)["prompt"] == row["prompt"]
    assert "Add." in row["prompt"]


def test_a_question_gets_the_worked_examples_of_training(vary, tmp_path):
    config = vary(steps=1, tasks=[{"source": "sum_digits", "examples": 2}], eval={"problems": 0})
    row = next(train(config, tmp_path).rollouts())
    request = {"config": to_data(config), "folder": str(tmp_path / "model"), "step": 1, "task": 0}
    request |= {"question": row["question"], "temperature": 0.7, "max_tokens": 2, "seed": 1}
    assert run_ask(request, lambda *_: None)["prompt"] == row["prompt"]
    hot, narrowed, greedy = (
        run_ask(request | own, lambda *_: None)["answers"]
        for own in ({"temperature": 9}, {"temperature": 9, "top_k": 1}, {"temperature": 0})
    )
    assert hot != narrowed == greedy


@pytest.mark.parametrize(
    ("typed", "field", "message"),
    [
        ({"source": "file", "path": "/tmp/own.py:rows"}, "path", "only from its plugins folder"),
        ({"source": "file"}, "path", "Give the path of a dataset"),
        ({"step": "other"}, "model", "Name a model"),
        ({"samples": 4, "temperature": 0}, "temperature", "All samples would be the same"),
        ({"top_p": 0.9}, "top_p", "This evaluation is greedy"),
        ({"max_tokens": 0}, "max_tokens", "too small"),
        ({"problems": 10**9}, "problems", "too large"),
    ],
)
def test_the_form_refuses_a_mistake_beside_its_field(typed, field, message, owner, indexed):
    response = owner.post(f"/evaluations/new/?run={indexed.pk}", {"step": 5, "action": "force"} | typed)
    [(name, [error])] = response.context["form"].errors.items()
    assert (name, message in error, Run.objects.count()) == (field, True, 1)


def test_preflight_stands_between_the_form_and_the_queue(owner):
    response = owner.post(
        "/evaluations/new/", {"model": "~/no/model", "source": "sum_digits", "action": "force"}
    )
    assert "neither a folder nor a hub id" in response.text
    assert ("Evaluate anyway" in response.text, Run.objects.exists()) == (False, False)
