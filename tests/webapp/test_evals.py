import re
import shutil
import threading
from collections import Counter
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcore.stats.verdict import compare
from webapp.notes.models import Note
from webapp.pages.evals import diff
from webapp.runs.evaluations import compare_evaluations
from webapp.runs.models import Run
from webapp.scheduler.queue import enqueue
from workers.claims import claim_next
from workers.supervisor import supervise

SET = "<b>sevens</b>"


@pytest.fixture
def other(indexed, rival):
    run = enqueue("<u>Rival</u>", rival.config, None)
    shutil.copytree(rival.path, run.path)
    supervise(claim_next("test"), threading.Event())
    return Run.objects.get(pk=run.pk)


def edit(event, **changes):
    event.data |= changes
    event.save()


def marked(text, spans):
    return [text[start:stop] for start, stop in spans]


def test_the_diff_marks_the_words_that_changed():
    old, new = "So 3 + 4.5 = 8, and we are done.", "So 3 + 4.5 = 7.5, and so we stop here."
    removed, added, remark = diff.changes(old, new)
    assert (marked(old, removed), marked(new, added), remark) == (
        ["8", "are done"],
        ["7.5", "so", "stop here"],
        "",
    )


@given(st.text("abc", max_size=12), st.text("abc", max_size=12))
def test_the_diff_finds_a_longest_common_subsequence(a, b):
    table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
    for i, x in enumerate(a):
        for j, y in enumerate(b):
            table[i + 1][j + 1] = table[i][j] + 1 if x == y else max(table[i][j + 1], table[i + 1][j])
    common = diff._common(a, b)
    assert len(common) == table[-1][-1]
    assert all(a[i] == b[j] for i, j in common)


def test_the_diff_says_when_it_gives_up():
    assert "Only the first" in diff.changes("a b " * 20_000, "b a a " * 20_000)[2]
    assert diff.changes("a " * 50, "b " * 50) == ([], [], "Too different to mark word by word.")


def test_the_diff_stays_text_and_can_be_switched_off(indexed, owner):
    indexed.answers.filter(step=0).update(text="<think>a <i> b</think> <b>old</b>")
    indexed.answers.filter(step=10).update(text="<think>a <u> b</think> <b>new</b>")
    url = f"/runs/{indexed.pk}/evaluation/"
    page = owner.get(url).text
    assert "a &lt;<del>i</del>&gt; b&lt;/think&gt;</details>" in page
    assert "&lt;b&gt;<ins>new</ins>&lt;/b&gt;" in page
    assert "<ins>" not in owner.get(url + "?diff=0").text


def test_two_runs_are_compared_on_the_problems_that_they_share(indexed, other, owner, trained, rival):
    url = f"/runs/{indexed.pk}/evaluation/?against={other.pk}"
    page = owner.get(url)
    last = [
        [row for row in run.evals() if row["step"] == run.config.steps and not row["set"]]
        for run in (rival, trained)
    ]
    assert page.context["comparison"] == compare(*last) == compare_evaluations(other, 6, indexed, 10).verdict
    assert (page.context["cautions"], "(50 shared)" in page.text, "<u>" in page.text) == ([], True, False)

    other.answers.filter(problem_id__in=[row["problem_id"] for row in last[0][:40]]).delete()
    edit(other.events.get(kind="eval", step=6), max_tokens=99)
    page = owner.get(url).text
    assert "share 10 of their 10 and 50 problems" in page
    assert "token limit 99 and 8" in page
    assert "40 that only one side has" in page

    other.answers.all().delete()
    assert "shares none of these problems" in owner.get(url).text


def test_a_sets_chart_leads_to_its_samples_and_their_verdict(other, owner):
    page = owner.get(f"/runs/{other.pk}/sets/?step=4&set={quote(SET)}", follow=True)
    assert [(side.set, side.step) for side in page.context["sides"]] == [(SET, 0), (SET, 4)]
    verdict, counts = page.context["comparison"], {f["name"]: f["count"] for f in page.context["filters"]}
    assert (verdict["method"], verdict["n"], sum(counts.values())) == ("bootstrap", 12, 12)
    assert (counts["fixed"], counts["broken"]) == (verdict["fixed"], verdict["broken"])
    assert page.text.count('class="answer"') == 12 * 4 * 2
    assert SET not in page.text


def test_a_task_and_its_scores_can_be_picked_out(indexed, owner):
    essays = list(indexed.answers.filter(step=0).values_list("problem_id", flat=True)[:12])
    for step, score in ((0, 20), (10, 65)):
        indexed.answers.filter(step=step, problem_id__in=essays).update(
            task="<i>", correct=False, score=score
        )
    page = owner.get(f"/runs/{indexed.pk}/evaluation/?task=%3Ci%3E&show=score-up")
    assert set(page.context["page"]) == set(essays)
    assert re.search(r"&lt;i&gt;</b>[^%]*Score better[^;]*; mean score 20 → 65, \+45", page.text)
    assert page.context["comparison"]["score"] is None


def test_a_run_with_only_sets_has_their_result_in_its_header(other, owner):
    other.events.filter(kind="eval").delete()
    page = owner.get(f"/runs/{other.pk}/settings/").text
    assert "&lt;b&gt;sevens&lt;/b&gt;, avg@4" in page
    assert re.search(r"\d+ problems? up, \d+ down", page)


def test_a_run_that_only_learned_the_format_says_so(indexed, owner):
    indexed.answers.filter(step=0, correct=False).update(lenient_correct=True, finish_reason="stop")
    indexed.answers.filter(step=10).update(lenient_correct=True, finish_reason="stop")
    edit(indexed.events.get(kind="eval", step=10), verdict=None)
    page = owner.get(f"/runs/{indexed.pk}/evaluation/?show=format")
    for part in page.text.split('id="comparison"'):  # the header, and the page
        assert ">The model only learned the answer format." in part
    verdict = page.context["comparison"]
    assert page.context["page"].paginator.count == verdict["fixed"] + verdict["broken"]


def test_the_best_evaluation_is_labelled_and_the_verdict_stays_the_last(indexed, owner, trained):
    edit(indexed.events.get(kind="eval", step=10), accuracy=0.9)
    edit(middle := indexed.events.get(kind="eval", step=5), accuracy=0.9)
    assert 'id="best"' not in owner.get(f"/runs/{indexed.pk}/settings/").text
    edit(middle, accuracy=0.99)
    page = owner.get(f"/runs/{indexed.pk}/settings/").text
    assert "99% at step 5</a>. Chosen on these same problems" in page
    assert f"{trained.verdict()['fixed']} fixed" in page


def test_a_note_outlives_the_index_but_not_its_run(indexed, owner):
    answers = list(indexed.answers.order_by("pk"))
    url = f"/runs/{indexed.pk}/evaluation/"
    place = {"step": 10, "problem_id": answers[-1].problem_id, "sample": 0}
    for seen, text in (("", "first"), ("first", "</textarea>odd")):
        saved = owner.post(url + "note/", place | {"flagged": "true", "text": text, "seen": seen})
        assert saved.json() == {"flagged": True, "text": text, "unseen": ""}
    indexed.answers.all().delete()
    for answer in answers:
        answer.pk = None
    indexed.answers.bulk_create(answers)
    page = owner.get(url + "?flagged=1")
    assert list(page.context["page"]) == [place["problem_id"]]
    assert "&lt;/textarea&gt;odd" in page.text
    assert len(owner.get(f"/runs/{indexed.pk}/history/?show=flagged").context["rows"]) == 1

    for bad in ({"step": 3}, {"step": "9" * 30}, {"sample": "x"}, {"text": "a" * 5000}, {"text": "\0"}):
        assert owner.post(url + "note/", place | bad).status_code == 400
    too_long = owner.post(url + "note/", place | {"text": "a" * 4000})
    assert ("too long to keep together" in too_long.text, Note.objects.get().text) == (True, text)
    owner.post(url + "note/", place | {"flagged": "false", "text": "", "seen": text})
    assert not Note.objects.exists()
    owner.post(url + "note/", place | {"text": "again"})
    assert Note.objects.count() == 1
    indexed.delete()
    assert not Note.objects.exists()


def test_each_cell_of_the_history_opens_its_answer(indexed, owner):
    page = owner.get(f"/runs/{indexed.pk}/history/")
    fates = Counter(row["problem"].fate for row in page.context["rows"])
    verdict = compare_evaluations(indexed, 0, indexed, 10).verdict
    assert (fates.total(), fates["learned"]) == (50, verdict["fixed"])
    answer = indexed.answers.filter(step=5).order_by("pk").last()
    level, href = re.search(
        rf'class="level-(.)" href="([^"]*{answer.problem_id}&amp;after=5)"', page.text
    ).groups()
    assert level == ("4" if answer.correct else "0")
    opened = owner.get(href.replace("&amp;", "&")).context
    assert (opened["sides"][-1].step, answer.problem_id in opened["page"]) == (5, True)


def test_problems_whose_answers_agree_on_another_are_listed(other, owner):
    def doubts(query):
        context = owner.get(f"/runs/{other.pk}/history/?show=mislabelled&{query}").context
        return [
            {row["reference"]: row["problem"].doubt for row in rows}
            for rows in (context["rows"], context["training"]["rows"])
        ]

    other.answers.filter(set=SET, reference="9", step__gt=0).update(extracted="7", correct=False)
    other.answers.filter(set=SET, reference="7").update(extracted="7", correct=True)
    other.rollouts.update(correct=True)
    other.rollouts.filter(step=2, group=1).update(extracted="<i>", correct=False)
    evaluated, trained_on = doubts(f"set={quote(SET)}")
    assert {reference: (doubt.answer, doubt.count >= 12) for reference, doubt in evaluated.items()} == {
        "9": ("7", True)
    }
    assert [(doubt.answer, doubt.count) for doubt in trained_on.values()] == [("<i>", 6)]

    other.answers.filter(set=SET, step=0).update(extracted="7", correct=False)
    other.answers.filter(set=SET, step=6).update(correct=True)
    other.events.filter(kind="set", step=6).update(seq=9999)  # as if it were ingested again
    assert doubts(f"set={quote(SET)}")[0] == {}

    ready = other.events.get(kind="ready")
    ready.data["tasks"]["lucky.jsonl"]["graders"][0]["name"] = "code"
    ready.save()
    assert doubts("") == [{}, {}]


def test_a_greedy_mistake_that_every_checkpoint_repeats_casts_no_doubt(other, owner):
    other.answers.filter(set="").update(extracted="1", correct=False)
    assert other.answers.filter(set="").values("step").distinct().count() > 3
    assert owner.get(f"/runs/{other.pk}/history/?show=mislabelled").context["rows"] == []


def test_a_later_step_as_before_says_that_the_order_is_reversed(indexed, other, owner):
    def says_so(run, query):
        return "The order is reversed" in owner.get(f"/runs/{run.pk}/evaluation/?{query}").text

    assert [says_so(indexed, query) for query in ("before=10&after=0", "before=0&after=10")] == [True, False]
    assert not says_so(other, f"against={indexed.pk}&after=0")
    Run.objects.filter(pk=other.pk).update(parent=indexed, parent_step=5)
    assert [says_so(other, f"against={indexed.pk}&after=0&before={step}") for step in (10, 0)] == [
        True,
        False,
    ]
    assert says_so(indexed, f"against={other.pk}&after=5")


@pytest.mark.parametrize("tab", ["evaluation", "history", "sets"])
def test_a_mangled_link_opens_a_default(tab, other, owner):
    for value in ("%00", "9" * 5000, "%C2%B2", "-1", other.pk):
        names = ("set", "against", "before", "after", "step", "task", "show", "problem", "page", "diff")
        query = "&".join(f"{name}={value}" for name in names)
        assert "data-sample" in owner.get(f"/runs/{other.pk}/{tab}/?{query}", follow=True).text
