"""Reward-model runs on every page, and the runs that they reward."""

import re
import shutil
import threading

import pytest
from django.urls import get_resolver, reverse
from django.utils.html import strip_tags

from rlcore import load_config
from rlcore.config import to_data, to_toml, validate
from rlcore.datasets import Source, library
from rlcore.kinds.card import model_card
from rlcore.models.reward.source import find_reward_model, identity
from rlcore.stats.verdict import describe
from tests.support.cards import block, parse
from tests.support.downloads import unpack
from tests.support.form import URL, Controls, exported, imported, submit
from tests.support.runs import train
from webapp.live.feed import Feed
from webapp.pages.filters import score
from webapp.pages.run.downsampling import Window
from webapp.pages.run.series import chart_data
from webapp.runs.models import Run
from webapp.scheduler.models import Job
from webapp.scheduler.queue import enqueue
from workers.claims import claim_next
from workers.supervisor import supervise

OF_POLICIES = re.compile(r"rollout|completion|\bproblems?\b|\banswers\b|format rate|\bdapo\b", re.IGNORECASE)


def index(name, directory):
    run = enqueue(name, directory.config, None)
    shutil.copytree(directory.path, run.path)
    supervise(claim_next("test"), threading.Event())
    run.refresh_from_db()
    return run


def words(response):
    """What a reader sees of the page's own part."""
    main = re.sub(r"<script.*?</script>", "", response.text.partition("<main")[2], flags=re.DOTALL)
    return " ".join(strip_tags(main).split())


@pytest.fixture
def run(db, ranker):
    return index("Taste <i>test</i>", ranker)


@pytest.fixture(scope="module")
def rewarded(vary, lucky, ranker, tmp_path_factory):
    task = to_data(lucky)["tasks"][0] | {"verifier": "reward_model", "reward_model": str(ranker.path)}
    sets = [{key: task[key] for key in ("source", "verifier", "reward_model")}]
    sets[0] |= {"name": "again", "samples": 2, "problems": 4}
    config = vary(steps=6, tasks=[task], eval={"problems": 20, "every": 3, "sets": sets})
    return train(config, tmp_path_factory.mktemp("rewarded"))


def routes_of(run):
    """Every route that takes a run, and the other pages that can be pointed at one."""
    answer = run.answers.first()
    values = {"pk": run.pk, "step": run.step, "sample": answer.pk if answer else 0, "job": 0}
    values |= {"what": "evals", "extension": "csv"}
    names = [name for name in get_resolver().reverse_dict if isinstance(name, str)]
    for name in names:
        for [(path, parameters)], *_ in get_resolver().reverse_dict.getlist(name):
            if path.startswith("runs/%(pk)s/"):
                yield reverse(name, kwargs={key: values.get(key, 0) for key in parameters})
    yield from (f"/runs/{page}/?runs={run.pk}" for page in ("compare", "delete"))
    yield from (f"/evaluations/new/?run={run.pk}", "/runs/")


def test_no_page_of_a_reward_model_fails_or_speaks_of_a_policy(run, ranking, owner):
    for each in (run, enqueue("Waiting", ranking, None)):
        pages = {url: owner.get(url, follow=True) for url in routes_of(each)}
        assert {page.status_code for page in pages.values()} <= {200, 404, 405, 409}
        shown = {
            url: page
            for url, page in pages.items()
            if page.status_code == 200 and "html" in page["Content-Type"]
        }
        assert len(shown) >= 12
        for url, page in shown.items():
            assert not OF_POLICIES.findall(re.sub(r"writes no answers|problems = \d+", "", words(page))), url
            assert not any(raw in page.text for raw in ("<i>test", "<i>Well", "number <b>")), url
    for query in (f"clone={run.pk}", f"fork={run.pk}"):
        assert "rollout" not in words(owner.get(f"{URL}?{query}")).lower()
    assert owner.post(f"/evaluations/new/?run={run.pk}", {"step": 12}).url.startswith(
        f"/runs/{run.pk}/model/"
    )
    assert "samples nothing" in owner.get(f"/runs/{run.pk}/export/preferences.jsonl").text


def test_the_overview_has_its_curves_and_its_accuracy_beside_the_baselines(run, ranker, owner):
    curves, last = chart_data(run, Window())["curves"], run.evaluation
    for chart, key in {"pair-loss": "loss", "pair_accuracy": "pair_accuracy", "margin": "margin"}.items():
        assert curves[chart][0]["y"] == pytest.approx(
            [row[key] for row in ranker.metrics()], rel=1e-3, abs=1e-6
        )
    assert [curve["name"] for curve in curves["held-out-pairs"]] == ["", "longer reply", "shorter reply"]
    text, (low, high) = words(owner.get(run.get_absolute_url())), last["accuracy_interval"]
    assert f"{last['accuracy']:.0%} 95% interval {low:.0%} to {high:.0%}" in text
    assert f"Before training: {ranker.verdict()['before']:.0%}" in text
    longer, shorter = (last["length"][rule]["accuracy"] for rule in ("longer", "shorter"))
    assert (
        f"Better than length Picking the longer reply gets {longer:.0%}, and the shorter {shorter:.0%}"
        in text
    )
    assert "Worst mistakes" in Feed(run.pk).next_message()["html"]["latest"]


def test_the_review_has_the_worst_mistakes_first_with_both_replies_and_scores(run, ranker, owner):
    rows = [row for row in ranker.evals() if row["step"] == 0]
    rows.sort(key=lambda row: row["chosen_score"] - row["rejected_score"])
    url = f"/runs/{run.pk}/evaluation/?after=0"
    first, second = (owner.get(f"{url}&page={number}").context for number in (1, 2))
    pairs = [card["pair"] for card in (*first["cards"], *second["cards"])]
    assert [(p.text, p.rejected, p.chosen_score, p.rejected_score) for p in pairs] == [
        (row["chosen"], row["rejected"], row["chosen_score"], row["rejected_score"]) for row in rows
    ]
    assert owner.get(pairs[0].replies[1]["text_url"]).text == rows[0]["rejected"]
    assert owner.get(f"{url}&problem={pairs[-1].problem_id}").context["page"].number == 2
    plots = first["plots"]
    drawn = zip(plots["ids"], plots["lengths"][1], strict=True)
    assert dict(drawn) == {row["problem_id"]: len(row["rejected"]) for row in rows}
    recorded = run.events.get(kind="eval", step=0).data["length"]["correlation"]
    assert plots["differences"]["correlation"] == pytest.approx(recorded)
    counts = {each["name"]: each["count"] for each in owner.get(f"{url}99&order=x&page=y").context["filters"]}
    assert [counts[name] for name in ("fixed", "broken")] == [
        ranker.verdict()[n] for n in ("fixed", "broken")
    ]


def test_a_comparison_keeps_a_reward_models_curves_apart_from_a_policys(run, ranker, indexed, owner):
    twin = index("Twin", ranker)
    page = owner.get(f"/runs/compare/?runs={run.pk},{twin.pk}")
    assert [chart.id for chart in page.context["charts"]][:3] == [
        "pair-loss",
        "pair_accuracy",
        "held-out-pairs",
    ]
    against = page.context["groups"][1]["rows"][0]["against"]
    assert (against["n"], against["fixed"], against["broken"]) == (40, 0, 0)
    assert "scale of its own" in owner.get(against["review"]).text
    lines = owner.get(f"/runs/compare/?runs={run.pk},{indexed.pk}", headers={"X-Version": ""}).json()["lines"]
    lengths = [
        [len(line["runs"][0]["curves"][name]) for name in ("pair-loss", "loss", "reward")] for line in lines
    ]
    assert lengths == [[12, 0, 0], [0, 10, 10]]


def test_a_downloaded_models_card_scores_a_reply_as_the_run_did(
    run, ranker, owner, tmp_path, monkeypatch, capsys
):
    folder = unpack(owner.get(f"/runs/{run.pk}/model/12.tar"), tmp_path)
    card = (folder / "README.md").read_text()
    front, tokens = parse(card)
    assert (front["pipeline_tag"], "GRPO" in card, "Picking the longer" in card) == (
        "text-classification",
        False,
        True,
    )
    row = list(ranker.evals())[-1]
    texts = f"prompt, reply = {row['question']!r}, {row['chosen']!r}"
    monkeypatch.chdir(folder)
    exec(re.sub("prompt, reply = .*", texts, block(tokens, "python")), {})
    assert float(capsys.readouterr().out) == pytest.approx(row["chosen_score"], abs=1e-4)
    assert owner.get(f"/runs/{run.pk}/model/0.tar").status_code == 404


def test_the_form_has_only_what_applies_and_a_datasets_page_leads_to_it(
    ranking, owner, tmp_path, monkeypatch
):
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path))
    library.save("votes", library.origin_of(Source(ranking.tasks[0].source, holds="any")))
    link = re.search(r'href="([^"]+)">Train a reward model', owner.get("/datasets/votes@1/").text)[1]
    page = owner.get(link.replace("&amp;", "&"))
    config = exported(owner, submit(owner, page, "add:tasks"))
    assert (config.kind, config.task_labels) == ("reward_model", ["votes", "helpful_replies"])
    own, policys = (
        {name.partition(".")[0] for name in Controls(each).values} for each in (page, owner.get(URL))
    )
    assert own - policys == {"reward_model"}
    assert policys - own == {"sampling", "groups", "algorithm", "engine", "supervised_start"}
    assert ('value="library:votes@1" selected' in page.text, "sum_digits" in page.text) == (True, False)
    assert not {"tasks.0.verifier", "tasks.0.template", "eval.samples"} & set(Controls(page).values)
    assert exported(owner, imported(owner, to_toml(ranking))) == ranking


def test_the_preview_shows_both_sides_of_the_first_pair(ranking, owner):
    page = owner.post(f"{URL}preview/", Controls(imported(owner, to_toml(ranking))).values)
    chosen, rejected = re.findall('<pre class="text">(.*?)</pre>', page.text, re.DOTALL)
    assert ("Answer: 7" in chosen, "Answer: 7" in rejected, "Ready" in page.text) == (True, False, True)


def test_a_reward_model_is_picked_or_typed_alone_or_weighted(run, ranking, owner):
    folder, waiting = str(run.path.resolve()), enqueue("Unfinished", ranking, None)
    link = re.search(r'id="use"[^>]* href="([^"]+)"', owner.get(run.get_absolute_url()).text)[1]
    page = owner.get(link)
    assert Controls(page).values["tasks.0.reward_model.menu"] == [folder]
    assert exported(owner, page).tasks[0].source == ranking.tasks[0].source
    assert "Unfinished" not in page.text
    assert "not a finished reward-model run" in owner.get(f"{URL}?reward={waiting.pk}").text

    def verifiers(page, changes=None):
        [task] = exported(owner, submit(owner, page, "refresh", changes)).tasks
        return [(each.name, each.model, each.weight) for each in task.all_verifiers]

    assert verifiers(page) == [("reward_model", folder, 1)]
    assert verifiers(page, {"tasks.0.menu": "open_questions"}) == [("reward_model", folder, 1)]
    assert verifiers(page, {"tasks.0.verifier": "judge"}) == [("judge", None, 1)]
    assert verifiers(owner.get(f"{link}&step=6"))[0][1].endswith("snapshot-6")
    second = {"name": "reward_model", "model.menu": "file", "model": " owner/judge ", "weight": "0.5"}
    changes = {f"tasks.0.verifiers.1.{key}": value for key, value in second.items()}
    assert verifiers(submit(owner, page, "add:tasks.0.verifiers"), changes) == [
        ("reward_model", folder, 1),
        ("reward_model", "owner/judge", 0.5),
    ]
    unnamed = submit(owner, page, "start", {"tasks.0.reward_model.menu": "file"})
    assert (Controls(unnamed).invalid, "needs a model" in unnamed.text) == (["tasks.0.reward_model"], True)


def test_a_reward_model_can_be_tried_on_a_pasted_reply(run, owner):
    values = Controls(owner.get(f"/verifiers/?reward={run.pk}")).values | {
        "typed": "",
        "prompt": "Hi",
        "response": "Hello",
    }
    assert "Name the reward model" in owner.post("/verifiers/", values | {"trained": ""}).text
    owner.post("/verifiers/", values)
    request = Job.objects.get().request
    assert (request["verifier"], request["model"]) == ("reward_model", str(run.path.resolve()))


@pytest.mark.parametrize("key", ["reward_model", "verifiers"])
def test_a_reward_model_stays_while_a_run_takes_its_reward_from_it(key, run, owner):
    uses = {
        "reward_model": {"verifier": "reward_model", "reward_model": str(run.path)},
        "verifiers": {"verifiers": [{"name": "math"}, {"name": "reward_model", "model": str(run.path)}]},
    }
    enqueue(
        "Policy",
        validate(to_data(load_config("quickstart")) | {"tasks": [{"source": "sum_digits", **uses[key]}]}),
        None,
    )
    Run.objects.filter(name="Policy").update(status="stopped")
    assert "Policy</a> takes its reward from it" in owner.get(f"/runs/delete/?runs={run.pk}").text
    before = identity(str(run.path), find_reward_model(str(run.path)))
    owner.post("/runs/delete/", {"runs": run.pk})
    assert [path.name for path in run.path.iterdir()] == ["model"]
    assert identity(str(run.path), find_reward_model(str(run.path))) == before
    owner.post("/runs/delete/", {"runs": Run.objects.get(name="Policy").pk})
    assert not run.path.exists()


def test_a_run_that_a_reward_model_judges_leads_with_its_score(rewarded, ranker, owner):
    run, verdict = index("Pleaser", rewarded), rewarded.verdict()
    pages = {url: owner.get(url, follow=True) for url in routes_of(run)}
    assert {page.status_code for page in pages.values()} <= {200, 404, 405, 409}
    sentence = describe(verdict).replace("->", "\u2192").replace("'", "&#x27;")
    assert sentence.startswith("mean score")
    for url in (
        *(f"/runs/{run.pk}/{tab}" for tab in ("", "rollouts/", "evaluation/", "model/")),
        f"/runs/compare/?runs={run.pk}",
    ):
        text = re.sub(r"Your mark\s+Right\s+Wrong", "", words(pages[url]))
        assert sentence in text, url
        assert not re.findall(r"Held-out accuracy|Accuracy|\bRight\b|\bWrong\b|\d+ of \d+ right", text), url
    after = score(verdict["score"]["after"])
    assert f"Held-out score {after} 95% interval" in words(pages[run.get_absolute_url()])
    assert f"\u2192 {after}" in words(pages["/runs/"])
    filters = {
        each["label"]: each["count"] for each in pages[f"/runs/{run.pk}/evaluation/"].context["filters"]
    }
    assert (filters["Score up"], filters["Score down"]) == (
        verdict["score"]["fixed"],
        verdict["score"]["broken"],
    )
    curves = chart_data(run, Window())["curves"]
    assert curves["score"][0]["latest"] == pytest.approx(verdict["score"]["after"])
    assert [each["latest"] for each in curves["set-0"]] == [run.events.get(kind="set", step=6).data["score"]]
    card = model_card(rewarded, 6)
    assert (describe(verdict) in card, "Accuracy" in card, str(ranker.path) in card) == (True, False, False)
