"""From one kind of run to the next, in the pages."""

import json
import re
import shutil
import threading

import pytest

from rlcore.config import load_config, to_data, to_toml, validate
from rlcore.datasets import library
from rlcore.datasets.importing import run_import
from rlcore.kinds import KINDS
from rlcore.models.ancestry import problems_trained_on
from rlcore.preflight.sample import run_sample
from tests import tiny
from tests.support.form import Controls
from tests.support.runs import train
from webapp.launch.stages import grpo_after
from webapp.runs.models import Run
from webapp.scheduler.models import Job
from webapp.scheduler.queue import enqueue
from workers.claims import claim_next
from workers.supervisor import supervise

URL = "/runs/new/"


def indexed_as(name, run, **fields):
    row = enqueue(name, run.config, None, **fields)
    shutil.copytree(run.path, row.path)
    supervise(claim_next("test"), threading.Event())
    row.refresh_from_db()
    return row


@pytest.mark.parametrize("kind", [each for each in KINDS.values() if each.trains], ids=lambda each: each.name)
def test_the_form_starts_from_what_the_user_has_and_shows_only_that_kind(owner, kind):
    link = re.search(rf'href="([^"]+)"[^>]*><b>{kind.setup.given}</b>', owner.get(URL).text)[1]
    page = owner.get(link)
    assert page.context["form"].config().kind == kind.name
    assert {each.kind for each in page.context["recipes"]} == {kind.name}
    own = {"sft": "sft.", "dpo": "dpo.", "distill": "teacher.", "reward_model": "reward_model."}
    assert [name for name, table in own.items() if f'name="{table}' in page.text] == [kind.name] * (
        kind.name in own
    )


def test_a_task_that_is_too_hard_leads_to_a_supervised_start_and_back_to_grpo(owner, vary, lucky, tmp_path):
    rows = [{"question": f"Name lucky number <b>{i}</b>.", "answer": "9"} for i in range(200)]
    task = to_data(lucky)["tasks"][0] | {"source": tiny.write_rows(tmp_path / "nines.jsonl", rows)}
    hard = vary(tasks=[task], eval={"problems": 20, "seed": 3})
    result = run_sample({"config": to_data(hard)}, lambda *_: None)
    assert "kind=sft" in next(each["fix"] for each in result["findings"] if each["code"] == "too_hard")
    job = Job.objects.create(kind="sample", request={}, result=result, status="finished")
    assert 'value="supervise"' in owner.get(f"{URL}sample/{job.pk}/").text

    fields = Controls(owner.get(f"{URL}?clone={enqueue('Hard', hard, None, status='stopped').pk}")).values
    start = owner.post(URL, fields | {"action": "supervise"}).context["form"].config()
    assert (start.kind, start.tasks, start.optimizer.learning_rate) == ("sft", hard.tasks, 2e-5)
    shown = Controls(owner.post(URL, fields | {"action": "supervise"})).values
    adapted = owner.post(URL, shown | {"lora.rank": "4", "action": "refresh"}).context["form"].config()
    assert adapted.optimizer.learning_rate == 1e-4
    quick = validate(
        to_data(start) | {"steps": 50, "sft": {"rows_per_step": 4}, "optimizer": {"learning_rate": 1e-2}}
    )
    first = indexed_as("Start", train(quick, tmp_path / "sft"))
    assert first.evaluation["verdict"]["conclusion"] == "better"

    seen = problems_trained_on(str(first.path / "model"))
    assert (len(seen), seen & set(first.answers.values_list("problem_id", flat=True))) == (180, set())

    link = re.search(r'href="([^"]+)"[^>]*>Continue with GRPO', owner.get(first.get_absolute_url()).text)[1]
    after = owner.get(link).context["form"].config()
    assert (after.kind, after.model.name, after.tasks) == ("grpo", str(first.path / "model"), hard.tasks)
    run = train(validate(to_data(after) | {"steps": 1}), tmp_path / "grpo")
    assert {row["problem_id"] for row in run.evals()} == set(
        first.answers.values_list("problem_id", flat=True)
    )

    assert (after.steps, after.optimizer.learning_rate, after.eval.every) == (100, 1e-6, 50)
    warm = to_data(load_config("sft-warm-start"))
    warm["tasks"][0]["name"] = first.config.task_labels[0]
    as_recipe = Run(**Run.objects.values().get(pk=first.pk) | {"config_toml": to_toml(validate(warm))})
    tuned, quickstart = grpo_after(as_recipe)[0].config(), load_config("quickstart")
    assert (tuned.steps, tuned.optimizer) == (quickstart.steps, quickstart.optimizer)

    second = indexed_as("<i>Then</i>", run, parent=first, parent_step=50)
    for each in (first, second):
        page = owner.get(each.get_absolute_url()).text
        chain = page.partition('id="chain"')[2].partition("</section>")[0]
        assert re.findall(r"Better|No clear change", chain) == ["Better", "No clear change"]
        assert "<i>Then" not in chain
    assert "Continue with GRPO" not in page
    assert "not replayed" in "".join(owner.get(f"/api/runs/{second.pk}").json()["notices"])
    assert "not replayed" not in page.partition('id="banners"')[2].partition("</div>")[0]


def test_the_explorer_s_filter_is_saved_as_conversations(owner, indexed, trained):
    address = f"/runs/{indexed.pk}/explorer/?outcome=right&from=2"
    assert "Correct it first" in owner.post(f"{address}&min_reward=x", {"name": "right-ones"}).text
    assert owner.post(address, {"name": "right-ones"}).status_code == 302
    run_import(Job.objects.get().request, lambda *_: None)
    try:
        [version] = [each for each in library.versions() if each.name == "right-ones"]
        dataset = version.open()
        saved = b"".join(dataset.canonical()).splitlines()
    finally:
        shutil.rmtree(library.root() / "right-ones")
    right = {
        (row["question"], row["text"]) for row in trained.rollouts() if row["correct"] and row["step"] > 1
    }
    turns = [json.loads(line)["messages"] for line in saved]
    assert sorted(
        (asked["content"].rpartition("\n")[2], reply["content"]) for asked, reply in turns
    ) == sorted(right)
    assert version.summary.holds == "demonstrations"
