"""Pages say which data, model and begun reply an answer came from."""

import shutil
import threading

from tests import tiny
from tests.support.runs import train
from webapp.scheduler.queue import enqueue
from workers.claims import claim_next
from workers.supervisor import supervise


def index(directory, **lineage):
    run = enqueue("Another", directory.config, None, **lineage)
    shutil.copytree(directory.path, run.path)
    supervise(claim_next("test"), threading.Event())
    return run


def test_an_evaluation_is_labelled_with_its_own_data_and_its_parents_step(owner, indexed, vary, tmp_path):
    rows = [{"question": f"Name lucky number {i}!", "answer": "7"} for i in range(4)]
    sets = [{"source": tiny.write_rows(tmp_path / "exam.jsonl", rows)}]
    evaluated = train(vary(kind="eval", eval={"problems": 0, "sets": sets}), tmp_path / "run")
    run = index(evaluated, parent=indexed, parent_step=5)
    for tab in ("evaluation", "history"):
        page = owner.get(f"/runs/{run.pk}/{tab}/").text
        assert "· exam.jsonl ·" in page
        assert "Step 5 of its parent" in page
        assert "lucky.jsonl" not in page
        assert "step 0" not in page.lower()
    assert "step 5 · exam.jsonl" in " ".join(owner.get("/runs/").text.split())


def test_a_prefill_is_shown_before_the_text_that_goes_on_from_it(owner, vary, tmp_path):
    begun = {"role": "assistant", "content": "<i>Answer:"}
    asked = ({"role": "user", "content": f"Name lucky number {i}!"} for i in range(12))
    source = tiny.write_rows(tmp_path / "begun.jsonl", [{"prompt": [q, begun], "answer": "7"} for q in asked])
    run = index(train(vary(steps=1, tasks=[{"source": source}], eval={"problems": 2}), tmp_path / "run"))
    for tab, answers in (("rollouts", 6), ("explorer", 24), ("evaluation", 4)):
        assert owner.get(f"/runs/{run.pk}/{tab}/").text.count("<code>&lt;i&gt;Answer:</code>") == answers
    shutil.rmtree(run.path)
    assert "Name lucky number" in owner.get(f"/runs/{run.pk}/rollouts/").text
