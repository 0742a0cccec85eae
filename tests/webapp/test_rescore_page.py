import re

import pytest

from rlcore import RunDir
from rlcore.rundir.marks import Marked, read_marks
from tests.support.judge_server import judge_server
from tests.support.logs import trl_copy
from tests.support.workers import run_queued_jobs
from webapp.runs.purging import discard
from webapp.scheduler.models import Job
from workers.importing import adopt, catch_up

PLUGIN = "def threes(completions, **kwargs):\n    return [2.0 * text.endswith('3') for text in completions]\n"


@pytest.fixture
def plugin(settings):
    (settings.HOME / "plugins").mkdir(exist_ok=True)
    (file := settings.HOME / "plugins" / "repaired.py").write_text(PLUGIN)
    yield "plugin:repaired.threes"
    file.unlink()


def posted(*verifiers, **more):
    fields = {"kind": "grpo", "every": 1, "action": "rescore", "groups.drop_tied": "on"}
    for index, (name, weight) in enumerate(verifiers):
        fields |= {f"tasks.0.verifiers.{index}.name": name, f"tasks.0.verifiers.{index}.weight": weight}
    return fields | more


def test_a_new_weight_answers_with_no_worker_and_leads_to_a_fork(owner, indexed):
    assert 'name="tasks.0.verifiers.0.weight"' in owner.get(f"/runs/{indexed.pk}/rescore/").text
    page = owner.post(f"/runs/{indexed.pk}/rescore/", posted(("auto", -1)), follow=True).text
    job = indexed.jobs.get()
    assert job.status == "finished"
    assert job.result["flipped"] == indexed.rollouts.exclude(advantage=0).count()
    assert "Name lucky number &lt;b&gt;" in page
    assert "Name lucky number <b>" not in page

    link = re.search(r'href="(/runs/new/\?fork=[^"]+)">Fork with this reward', page)[1].replace("&amp;", "&")
    form = owner.get(link).context["form"]
    assert form.config().tasks[0].verifiers[0].weight == -1
    discard(indexed)
    assert not Job.objects.exists()


def test_a_plugin_is_run_by_a_worker_and_tested_on_the_marks(owner, indexed, plugin):
    three = indexed.rollouts.filter(text="Answer: 3", correct=False).values().first()
    seven = indexed.rollouts.filter(text="Answer: 7", correct=True).values().first()
    for row, right in ((three, "false"), (seven, "true")):
        fields = Marked.of(row)._asdict() | {"right": right}
        assert owner.post(f"/runs/{indexed.pk}/marks/", fields).url == f"/runs/{indexed.pk}/explorer/"
        buttons = owner.post(f"/runs/{indexed.pk}/marks/", fields, headers={"HX-Request": "true"}).text
        assert buttons.count('aria-pressed="true"') == 1
    address = owner.post(f"/runs/{indexed.pk}/rescore/", posted(("auto", 1), (plugin, 1))).url
    assert ">Stop<" in owner.get(address).text
    run_queued_jobs("test")
    page = owner.get(f"{address}?show=disagreements").text
    assert "agrees with 0 of 2 marks. The old one agrees with 2." in page
    assert page.count("threes returned") == 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (posted(("/etc/rewards.py:run", 1)), "runs Python only from its plugins folder"),
        (posted(("auto", "heavy")), "Use a number"),
        (posted(("reward_model", 1), **{"tasks.0.verifiers.0.model": "/etc"}), "outside the folders"),
    ],
)
def test_a_mistake_stays_in_the_form(owner, indexed, fields, message):
    assert message in owner.post(f"/runs/{indexed.pk}/rescore/", fields).text
    assert not Job.objects.exists()


def test_imported_logs_are_rescored_from_their_page(owner, tmp_path):
    catch_up(run := adopt(RunDir(trl_copy("chat", tmp_path)).path, ""), following=False)
    form = owner.get(f"/runs/{run.pk}/rescore/").context["form"]
    assert not form.shaping.fields
    names = [each["name"] for each in form.data["tasks"][0]["verifiers"]]
    fields = posted(*((name, -1) for name in names), kind="imported")
    page = owner.post(f"/runs/{run.pk}/rescore/", fields, follow=True).text
    assert run.jobs.get().result["flipped"] > 0
    assert "Fork with" not in page


def test_verifiers_are_added_and_removed(owner, indexed):
    address = f"/runs/{indexed.pk}/rescore/"
    added = owner.post(address, posted(("auto", 3), action="add:tasks.0")).context["form"]
    assert [each.get("weight") for each in added.data["tasks"][0]["verifiers"]] == ["3", None]
    removed = owner.post(address, posted(("auto", 3), ("exact", 1), action="remove:tasks.0.verifiers.0"))
    assert [each["name"] for each in removed.context["form"].data["tasks"][0]["verifiers"]] == ["exact"]


def test_a_mark_on_a_rollout_that_was_replaced_is_not_saved(owner, indexed):
    fields = {"step": 1, "group": 0, "sample": 0, "checksum": 1, "right": "true"}
    assert "Not saved" in owner.post(f"/runs/{indexed.pk}/marks/", fields).text
    assert not read_marks(indexed.path)


def test_a_survey_becomes_a_curve_and_a_filter(owner, indexed, monkeypatch):
    with judge_server(lambda r: f"<i>So</i>.\nAnswer: {'yes' if 'Answer: 7' in r.text else 'no'}") as judge:
        monkeypatch.setenv("ROLLSCOPE_JUDGE_URL", judge.url)
        address = owner.post(f"/runs/{indexed.pk}/survey/", {"question": "<b>Seven</b>?", "sample": 20}).url
        run_queued_jobs("test")
    job, page = indexed.jobs.get(), owner.get(address).text
    assert "in a sample of 20 of the 240 rollouts" in page
    found = owner.get(f"/runs/{indexed.pk}/explorer/?survey={job.pk}&answer=yes")
    texts = [each.text for group in found.context["groups"] for each in group["rollouts"]]
    assert texts == ["Answer: 7"] * job.result["yes"] != []
    assert "&lt;i&gt;So" in found.text
    assert "<b>Seven" not in page + found.text


def test_the_api_marks_rescores_and_stops(owner, indexed):
    def post(path, body):
        return owner.post(f"/api/{path}", body, "application/json")

    mark = {"step": 2, "group": 1, "sample": 3, "right": False}
    assert post(f"runs/{indexed.pk}/marks", mark).status_code == 200
    assert post(f"runs/{indexed.pk}/marks", mark | {"step": 99}).status_code == 404
    assert owner.get(f"/api/runs/{indexed.pk}/marks").json()["items"] == [mark]

    done = post("rescores", {"run": indexed.pk, "overrides": ["tasks.0.reward_wrong=-1"]}).json()
    assert done["result"]["changed"] == indexed.rollouts.filter(correct=False).count()
    assert (done["result"]["flipped"], done["result"]["marks"]["marked"]) == (0, 1)
    refused = post("rescores", {"run": indexed.pk, "overrides": ["seed=4"]}).json()["error"]
    assert refused["findings"][0]["key"] == "seed"

    queued = post("rescores", {"run": indexed.pk, "overrides": ["tasks.0.verifier=exact"]}).json()
    assert queued["status"] == "queued"
    assert post(f"rescores/{queued['id']}/stop", {}).json()["status"] == "failed"
