import math
import re
import shutil
from html import unescape
from itertools import groupby

import pytest
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection
from django.test.utils import CaptureQueriesContext
from tokenizers import ByteLevelBPETokenizer

from rlcore.rundir import current_events, read_rows
from rlcore.rundir.recorder import Recorder
from webapp.pages.run.shading import pieces
from webapp.runs import fulltext
from webapp.runs.models import Rollout
from webapp.runs.search import Filters, Finder, Search
from webapp.scheduler.queue import enqueue
from workers.ingest import ingest


def shown(response):
    return [rollout for group in response.context["groups"] for rollout in group["rollouts"]]


def searched(run, typed):
    return [match.id for match in Finder(run, Filters(search=Search.typed(typed))).find(1000)]


def index_size(run):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT count(*) FROM {fulltext.TABLE}(%s)", [fulltext.facet(run.pk)])
        return cursor.fetchone()[0]


def test_each_filter_finds_what_a_scan_would(indexed):
    indexed.rollouts.filter(step=3, sample=0).update(correct=None, reward=None)
    indexed.rollouts.filter(step=4, sample=1).update(task='é "x"', finish_reason="length", reward=-70.5)
    indexed.rollouts.filter(step__gte=4, group=2).update(repetitive=True, reward=0.51)
    rows = list(indexed.rollouts.order_by("pk"))
    cases = {
        Filters(2, 4): lambda r: 2 <= r.step <= 4,
        Filters(task='é "x"'): lambda r: r.task.startswith("é"),
        Filters(outcome="right"): lambda r: r.correct,
        Filters(outcome="unscored"): lambda r: r.correct is None,
        Filters(finish="length"): lambda r: r.finish_reason == "length",
        Filters(min_reward=0.5, max_reward=0.52): lambda r: r.reward == 0.51,
        Filters(min_reward=0.511): lambda r: (r.reward or 0) > 0.51,
        Filters(max_reward=-3): lambda r: r.reward == -70.5,
        Filters(6, outcome="wrong", repetitive=True): lambda r: (
            r.step >= 6 and r.group == 2 and not r.correct
        ),
    }
    for filters, passes in cases.items():
        assert [match.id for match in Finder(indexed, filters).find(1000)] == [
            r.pk for r in rows if passes(r)
        ]
        assert any(map(passes, rows)), filters


def test_pages_hold_every_rollout_once_in_whole_groups_both_ways(indexed, owner):
    url = f"/runs/{indexed.pk}/explorer/?from=2&to=4"
    pages = [owner.get(url)]
    while pages[-1].context["later"]:
        pages.append(owner.get(f"{url}&after={pages[-1].context['later']}"))
    rollouts = [rollout for page in pages for rollout in shown(page)]
    groups = [[r.advantage for r in members] for _, members in groupby(rollouts, lambda r: (r.step, r.group))]
    assert (len(pages), len(set(rollouts)), pages[0].context["count"]) == (3, 72, 72)
    assert all(len(group) == 6 and group == sorted(group, reverse=True) for group in groups)
    assert shown(owner.get(f"{url}&before={pages[2].context['earlier']}")) == shown(pages[1])


def test_what_is_typed_is_text_and_a_mangled_link_still_opens(indexed, owner):
    first, second = indexed.rollouts.order_by("pk").values_list("pk", flat=True)[:2]
    Rollout.objects.filter(pk=first).update(text="<b>Café</b> NOT near, or x_1 = 3.14")
    Rollout.objects.filter(pk=second).update(text="near not", question="Which café?")
    expected = {"CAFÉ": [first, second], '"not near"': [first], "near NOT": [first, second], "3.14": [first]}
    expected |= {"caf*": [], "text:near": [], 'which" (café': [second], f"{fulltext.MARK}{indexed.pk}c1": []}
    assert {typed: searched(indexed, typed) for typed in expected} == expected
    url = f"/runs/{indexed.pk}/explorer/?"
    assert "&lt;b&gt;<mark>Café</mark>&lt;/b&gt;" in owner.get(url + "q=café").text
    for query in ("q=%00", "q=***", "from=x&outcome=y", "min_reward=nan", "after=" + "9" * 30, "task=%00"):
        page = owner.get(f"{url}to=1&{query}&shade=z")
        assert ("was ignored" in page.text, page.context["count"]) == (True, 24), query


@pytest.mark.skipif(connection.vendor != "sqlite", reason="PostgreSQL keeps its own index, with no triggers")
def test_the_index_follows_a_resume_a_rebuilt_table_and_a_deletion(indexed):
    [event] = [event for event in current_events(indexed.path, "step") if event.step == 5]
    recorder = Recorder(indexed.path)
    recorder.record("ready", {}, 4)
    recorder.record(
        "step", event.data, 5, [row | {"text": "quokka"} for row in read_rows(indexed.path, event)]
    )
    ingest(indexed)
    assert (index_size(indexed), len(searched(indexed, "quokka"))) == (5 * 24, 24)

    with connection.cursor() as cursor:  # what a rebuild leaves
        for change in ("insert", "update", "delete"):
            cursor.execute(f"DROP TRIGGER {fulltext.TABLE}_{change}")
    indexed.rollouts.filter(step=1).update(text="quokka")
    emit_post_migrate_signal(0, False, "default")
    assert len(searched(indexed, "quokka")) == 48
    type(indexed).objects.all().delete()
    assert index_size(indexed) == 0


def test_tokens_are_shaded_with_their_recorded_values(indexed, owner, trained):
    row = next(row for row in trained.rollouts() if row["entropies"] and row["step"] > 1)
    url = "/runs/{}/rollouts/?step={step}&group={group}&sample={sample}&shade=gap".format(indexed.pk, **row)
    tokens = re.search('<pre class="text tokens">(.*?)</pre>', owner.get(url).text, re.DOTALL)[1]
    assert unescape(re.sub("<.*?>", "", tokens)).startswith(row["text"])
    assert re.findall(r"probability (\S+), entropy (\S+),", tokens) == [
        (f"{math.exp(logprob):.3g}", f"{entropy:.3g}")
        for logprob, entropy in zip(row["logprobs"], row["entropies"], strict=True)
    ]
    indexed.rollouts.update(attempt=None, offset=None)  # as the first release stored them
    assert tokens in owner.get(url).text

    skipped = next(row for row in trained.rollouts() if row["entropies"] is None)
    page = owner.get(f"/runs/{indexed.pk}/explorer/?from={skipped['step']}&shade=entropy").text
    assert "Entropy was not measured" in page
    shutil.rmtree(indexed.path / "attempts")
    assert "Restore the run directory" in owner.get(url).text


def test_a_character_split_across_tokens_reads_whole():
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(["a"], show_progress=False)
    found = [
        (each.stop - each.start, text) for each, text in pieces(tokenizer, tokenizer.encode("aé🙂b").ids)
    ]
    assert found == [(1, "a"), (2, "é"), (4, "🙂"), (1, "b")]


def test_long_completions_keep_a_page_small_and_can_be_read_whole(indexed, owner):
    text = "'$x^2$' <" * 3000 + " quokka " + "é" * 35_000
    indexed.rollouts.filter(step=1).update(text=text, question=text, reference=text)
    for page in ("explorer/?q=quokka", "explorer/?q=x", "rollouts/?step=1"):
        response = owner.get(f"/runs/{indexed.pk}/{page}")
        assert len(response.content) < 2_000_000
        assert "quokka" not in page or "<mark>quokka</mark>" in response.text
    assert owner.get(re.search('href="([^"]+)">Open the whole text', response.text)[1]).text == text


def test_queries_do_not_grow_with_the_run(indexed, owner):
    def counts():
        for page in ("", "rollouts/?step=1", "explorer/", "explorer/?q=lucky&outcome=wrong&min_reward=0"):
            with CaptureQueriesContext(connection) as queries:
                owner.get(f"/runs/{indexed.pk}/{page}")
            yield len(queries)

    few, recorder = list(counts()), Recorder(indexed.path)
    event = current_events(indexed.path, "step")[0]
    rows = read_rows(indexed.path, event)
    for step in range(11, 44):
        recorder.record("step", event.data, step, [row | {"step": step} for row in rows])
    ingest(indexed)
    assert list(counts()) == few
    assert "More than 1,000 rollouts" in owner.get(f"/runs/{indexed.pk}/explorer/").text


@pytest.mark.parametrize("tab", ["", "rollouts/", "explorer/"])
def test_a_run_that_only_evaluates_has_no_training_tabs(tab, vary, owner):
    run = enqueue("Only evaluates", vary(kind="eval"), None)
    page = owner.get(f"/runs/{run.pk}/{tab}", follow=True)
    assert page.request["PATH_INFO"].endswith("/evaluation/")
    assert (">Explorer<" in page.text, "log.txt" in page.text) == (False, True)
