import pytest
from django.utils.html import escape

from webapp.runs.models import Run
from webapp.scheduler.queue import enqueue

TABS = ["", "rollouts/", "explorer/", "evaluation/", "settings/"]
MARKUP = "<script>alert(1)</script>"


@pytest.mark.parametrize("tab", TABS)
def test_text_from_users_data_and_models_stays_text(tab, indexed, owner):
    for samples in (indexed.rollouts, indexed.answers):
        samples.update(text=MARKUP, extracted=MARKUP, explanation=MARKUP, reference=MARKUP, task=MARKUP)
    Run.objects.update(status="failed", reason=MARKUP, log_tail=MARKUP)
    for url in (f"/runs/{indexed.pk}/{tab}", "/runs/"):
        page = owner.get(url).text
        assert escape("Lucky <i>run</i>") in page
        assert not any(raw in page for raw in (MARKUP, "<i>run", "number <b>"))


@pytest.mark.parametrize("tab", TABS)
def test_a_queued_run_shows_its_place_and_that_no_worker_is_there(tab, lucky, owner):
    _, second = (enqueue(name, lucky, None) for name in "ab")
    page = owner.get(f"/runs/{second.pk}/{tab}").text
    assert "2nd in line" in page
    assert "No worker is running" in page


def test_a_group_is_shown_whole_and_by_advantage(indexed, owner):
    context = owner.get(f"/runs/{indexed.pk}/rollouts/?step=2&group=3").context
    assert {(rollout.step, rollout.group) for rollout in context["rollouts"]} == {(2, 3)}
    advantages = [rollout.advantage for rollout in context["rollouts"]]
    assert (len(advantages), advantages) == (6, sorted(advantages, reverse=True))
    assert context["rollouts"][0].question in context["prompt"]


@pytest.mark.parametrize(
    "query", ["step=999&group=-4", "step=x&page=y&show=z", "before=10&after=0&page=99", "step=" + "9" * 5000]
)
@pytest.mark.parametrize("tab", ["rollouts", "evaluation"])
def test_a_mangled_link_still_opens(tab, query, indexed, owner):
    assert "data-sample" in owner.get(f"/runs/{indexed.pk}/{tab}/?{query}").text


def test_the_filters_split_the_problems_as_the_verdict_counts_them(indexed, owner, trained):
    right = {(row["problem_id"], row["step"]): row["correct"] for row in trained.evals()}
    classes = {"fixed": (0, 1), "broken": (1, 0), "both-right": (1, 1), "both-wrong": (0, 0)}
    found = {}
    for name, outcome in classes.items():
        url = f"/runs/{indexed.pk}/evaluation/?show={name}"
        pages = [
            owner.get(f"{url}&page={n}").context["page"]
            for n in owner.get(url).context["page"].paginator.page_range
        ]
        found[name] = [problem for page in pages for problem in page]
        assert all((right[problem, 0], right[problem, 10]) == outcome for problem in found[name])
    assert sum(map(len, found.values())) == 50
    assert [len(found[name]) for name in ("fixed", "broken")] == [
        trained.verdict()[name] for name in ("fixed", "broken")
    ]


def test_the_baseline_can_be_read_before_there_is_a_second_evaluation(indexed, owner):
    indexed.events.filter(kind="eval", step__gt=0).delete()
    context = owner.get(f"/runs/{indexed.pk}/evaluation/").context
    assert [each["name"] for each in context["filters"]] == ["right", "wrong"]
    assert sum(each["count"] for each in context["filters"]) == 50


def test_a_run_that_is_being_deleted_has_no_pages(owner, indexed):
    type(indexed).objects.update(status="deleted")
    for page in ("", "rollouts/", "explorer/", "evaluation/", "history/", "model/", "settings/"):
        assert owner.get(f"/runs/{indexed.pk}/{page}").status_code == 404
