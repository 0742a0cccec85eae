import shutil
import threading

import pytest
from django.db import connection
from django.db.models.signals import post_init
from django.test.utils import CaptureQueriesContext

from webapp.runs import purging
from webapp.runs.models import Answer, Event, Rollout, Run
from webapp.scheduler.queue import enqueue
from workers.claims import claim_next
from workers.supervisor import supervise


@pytest.fixture
def second(indexed, rival):
    run = enqueue("=Rival", rival.config, None)
    shutil.copytree(rival.path, run.path)
    supervise(claim_next("test"), threading.Event())
    return Run.objects.get(pk=run.pk)


def listed(client, query=""):
    return [row["run"].name for row in client.get(f"/runs/?{query}").context["rows"]]


def update(client, query, version="none"):
    return client.get(f"/runs/compare/?{query}", headers={"X-Version": version})


def finished(name, config, rewards, **fields):
    run = enqueue(name, config, None, status="finished", step=len(rewards), seq=len(rewards), **fields)
    Event.objects.bulk_create(
        Event(run=run, seq=step, kind="step", step=step, data={"reward": reward, "rollouts": 8})
        for step, reward in enumerate(rewards, 1)
    )
    return run


def test_search_and_filters(owner, lucky, vary):
    enqueue("Élan", lucky, None, tags=["a&b", "long"], notes="Too HOT", status="failed")
    enqueue("other", vary(model={"name": "org/Qwen"}, tasks=[{"source": "sum_digits"}]), None, tags=["a"])
    enqueue("old", lucky, None, archived=True)
    expected = {
        **dict.fromkeys(["q=éLAN", "q=hot+long", "tag=a%26b", "status=failed", "q=lucky.jsonl"], ("Élan",)),
        **dict.fromkeys(["q=qwen", "q=sum_dig", "tag=a"], ("other",)),
        **dict.fromkeys(["q=warmup_steps", "q=%00", "q=hot&status=queued"], ()),
        "status=x&page=y&archived=z": ("other", "Élan"),
        "archived=only": ("old",),
        "archived=all": ("old", "other", "Élan"),
    }
    assert {query: tuple(listed(owner, query)) for query in expected} == expected


def test_the_list_marks_alerts_grids_and_evaluations_in_a_fixed_number_of_queries(owner, lucky, vary):
    def queries():
        parent = enqueue("parent", lucky, None, grid="g")
        enqueue("fork", lucky, None, grid="g", parent=parent, parent_step=5)
        evaluation = enqueue("evaluation", vary(kind="eval"), None)
        evaluation.events.create(
            seq=1, kind="set", step=0, data={"set": "AIME", "accuracy": 0.25, "samples": 4}
        )
        for seq, severity in enumerate(["warning", "severe", "info"]):
            parent.events.create(seq=seq, kind="alert", data={"severity": severity, "title": f"<{severity}>"})
        with CaptureQueriesContext(connection) as captured:
            return owner.get("/runs/").text, len(captured)

    (_, few), _, (page, many) = queries(), queries(), queries()
    assert few == many
    for text in (
        "&lt;severe&gt;",
        "Grid of 6",
        "parent, step 5",
        "Evaluation only",
        "AIME, avg@4",
        "9th in line",
    ):
        assert text in page
    assert "&lt;warning&gt;" not in page


def test_rename_tag_archive_and_restore(owner, indexed):
    url = f"/runs/{indexed.pk}/about/"
    assert "needs a name" in owner.post(url, {"name": " "}).text
    assert "at most 20 tags" in owner.post(url, {"name": "x", "tags": "y" * 41}).text
    page = owner.post(url, {"name": "<u>New", "tags": " a,<s>b ,a,", "notes": "<q>why"}, follow=True).text
    assert Run.objects.values_list("name", "tags", "notes").get() == ("<u>New", ["a", "<s>b"], "<q>why")
    assert all(f"&lt;{tag}&gt;" in page and f"<{tag}>" not in page for tag in "usq")
    for action, names in [("archive", []), ("restore", ["<u>New"])]:
        done = owner.post("/runs/selection/", {"runs": indexed.pk, "action": action, "next": "//elsewhere/"})
        assert (done.url, listed(owner)) == ("/runs/", names)


def test_delete_takes_one_runs_rows_and_directory_without_loading_them(owner, indexed, second, monkeypatch):
    monkeypatch.setattr(purging, "_ROWS_PER_DELETE", 100)
    (indexed.path / "link").symlink_to(second.path)
    kept = second.rollouts.count(), second.answers.count(), sorted(second.path.rglob("*"))
    [loss] = owner.get(f"/runs/delete/?runs={indexed.pk}").context["losses"]
    assert (loss["rollouts"], loss["answers"]) == (240, 150)
    assert loss["bytes"] > (indexed.path / "model/model.safetensors").stat().st_size
    loaded = []

    def note(sender, **_):
        loaded.append(sender)

    post_init.connect(note)
    assert owner.post("/runs/delete/", {"runs": indexed.pk}).url == "/runs/"
    assert listed(owner, "archived=all") == [second.name]
    purging.purge()
    post_init.disconnect(note)
    assert not {Rollout, Answer, Event} & set(loaded)
    assert (Run.objects.get(), indexed.path.exists()) == (second, False)
    assert (Rollout.objects.count(), Answer.objects.count(), sorted(second.path.rglob("*"))) == kept


def test_delete_waits_for_active_runs_and_children_outlive_it(owner, indexed, vary):
    config = vary(model={"name": str(indexed.path / "model")})
    child = enqueue("child", config, None, parent=indexed, parent_step=10)
    page = owner.post("/runs/delete/", {"runs": [indexed.pk, child.pk]}).text
    assert "Stop it first" in page
    assert (list(Run.existing()), (indexed.path / "model").exists()) == ([child], True)
    assert "a run that has been deleted" in owner.get(child.get_absolute_url()).text


def test_the_comparison_has_each_runs_curves_verdicts_and_differences(owner, indexed, second, trained, rival):
    query = f"runs={indexed.pk},{second.pk}"
    page = owner.get(f"/runs/compare/?{query}&baseline={second.pk}")
    assert page.context["settings"]["steps"] == ["10", "6"]
    assert "sampling.group_size" not in page.context["settings"]
    [first], [baseline] = (group["rows"] for group in page.context["groups"])
    assert first["own"]["fixed"] == trained.verdict()["fixed"]
    assert (first["against"]["before"], first["against"]["after"], baseline["against"]) == (
        rival.verdict()["after"],
        trained.verdict()["after"],
        None,
    )
    assert first["against"]["review"].endswith(f"?before=6&after=10&against={second.pk}")
    assert "<i>" not in page.text
    assert "not judged on the same problems" not in page.text

    data = update(owner, query).json()
    curves = data["lines"][1]["runs"][0]["curves"]
    shares = [step["correct"] / step["rollouts"] for step in rival.metrics()]
    assert [value for _, value in curves["correct"]] == pytest.approx(shares, rel=1e-4)
    assert [step for step, _ in curves["accuracy"]] == [0, 2, 4, 6]
    assert update(owner, query, data["version"]).status_code == 204
    Run.objects.filter(pk=second.pk).update(seq=second.seq + 1)
    assert update(owner, query, data["version"]).status_code == 200


def test_runs_judged_on_other_problems_are_called_out(owner, indexed, second):
    second.answers.filter(problem_id=second.answers.filter(set="").first().problem_id).delete()
    page = owner.get(f"/runs/compare/?runs={indexed.pk},{second.pk}").text
    assert "not judged on the same problems" in page
    assert "on 49 shared problems" in page


def test_a_run_evaluated_with_another_top_p_is_called_out(owner, indexed, second):
    page = f"/runs/compare/?runs={indexed.pk},{second.pk}"
    assert "evaluated with another" not in owner.get(page).text
    for event in second.events.filter(kind="eval"):
        event.data["top_p"] = 0.9
        event.save()
    assert "evaluated with another temperature, top-p" in owner.get(page).text


def test_seeds_form_one_line_and_one_row_of_those_that_have_come_furthest(owner, vary):
    runs = []
    for seed, step, accuracy in [(0, 10, 0.2), (1, 10, 0.6), (2, 5, 0.9), (0, 10, 0.2)]:
        runs.append(finished("run", vary(seed=seed), []))
        runs[-1].events.create(seq=1, kind="eval", step=step, data={"accuracy": accuracy, "n": 50})
    url = f"/runs/compare/?runs={','.join(str(run.pk) for run in runs)}"
    page = owner.get(url)
    assert [line.runs for line in page.context["lines"]] == [runs[:3], runs[3:]]
    spread = page.context["groups"][0]["spread"]
    assert (spread["seeds"], spread["mean"], spread["range"]) == (2, pytest.approx(0.4), (0.2, 0.6))
    assert "best of many" in page.text
    assert len(owner.get(f"{url}&seeds=apart").context["lines"]) == 4


def test_long_curves_are_averaged_until_zoomed_and_a_fork_goes_on_from_its_parent(owner, lucky, vary):
    parent = finished("parent", lucky, range(1, 1001))
    fork = finished("fork", vary(steps=3), [1, 2, 3], parent=parent, parent_step=500)

    def drawn(more=""):
        return [
            line["runs"][0] for line in update(owner, f"runs={parent.pk},{fork.pk}{more}").json()["lines"]
        ]

    assert drawn()[0]["curves"]["reward"] == [[step, step - 0.5] for step in range(2, 1001, 2)]
    zoomed = drawn("&zoom=495-505")
    assert [500, 500] in zoomed[0]["curves"]["reward"]
    assert (zoomed[1]["offset"], zoomed[1]["curves"]["reward"]) == (500, [[1, 1], [2, 2], [3, 3]])
    assert drawn("&forks=apart")[1]["offset"] == 0
    assert drawn("&zoom=5000-6000")[1]["curves"]["reward"] == []


def test_a_hand_edited_comparison_explains_itself(owner, lucky, vary):
    pks = [enqueue("run", vary(kind="eval") if i else lucky, None).pk for i in range(25)]
    for query, text in {
        "": "No runs to compare",
        "grid=%00&runs=x,-1,²," + "9" * 30: "No runs to compare",
        f"runs={pks[1]},99999&baseline=x&set=%00&zoom=9-1": "no run #99999",
        f"runs={','.join(map(str, pks))}": "Up to 24 runs",
    }.items():
        assert text in owner.get(f"/runs/compare/?{query}").text
        assert update(owner, query).status_code == 200
