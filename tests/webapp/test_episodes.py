"""The pages, filters and exports of a real run with episodes."""

import csv
import json
import math
import re
import shutil
from dataclasses import replace
from html import escape, unescape

import pytest
from django.contrib.auth.models import User
from django.urls import reverse

from rlcore import RunDir, UserError
from rlcore.config import to_data, to_toml, validate
from rlcore.datasets.demonstrations import read_messages
from rlcore.datasets.run_demonstrations import RunDemonstrations
from rlcore.datasets.run_pairs import RunPairs
from rlcore.jobs.ask import run_ask
from rlcore.kinds.card import model_card
from rlcore.monitoring.trackers.points import Point
from rlcore.report.curves import curves_of
from rlcore.report.page import report_html
from rlcore.rundir import current_events
from rlcore.rundir.exports import table_lines
from rlcore.rundir.transcript import transcript_of
from rlcore.system.home import home
from tests.support.episodes import call, episode_config, notes, write_code
from tests.support.played import MARKUP
from tests.support.runs import train
from tests.support.turns import template_folder
from tests.tiny import write_rows
from webapp.pages.rescore.starting import start_rescore
from webapp.pages.run.downsampling import Window
from webapp.pages.run.series import chart_data, sections_of
from webapp.runs.episode_tags import tags_of
from webapp.runs.evaluations import rows_of
from webapp.scheduler.models import Job
from webapp.scheduler.queue import enqueue
from workers.ingest import ingest


@pytest.fixture
def run(db, played):
    run = enqueue("Played", played.config, None)
    shutil.copytree(played.path, run.path)
    ingest(run)
    return run


@pytest.fixture(scope="module")
def rows(played):
    return list(played.rollouts())


def place(row):
    return row["step"], row["group"], row["sample"]


def stored(run, row):
    return run.rollouts.get(step=row["step"], group=row["group"], sample=row["sample"])


def longest(rows):
    return max(rows, key=lambda row: row.get("turns", 0))


def turns_in(page):
    return [int(number) for number in re.findall(r">Turn (\d+)<", page.text)]


def calls(row, tool=None):
    return [call for call in row.get("calls", ()) if tool in (None, call["tool"])]


FILTERS = {
    "tool=lookup": lambda r: calls(r, "lookup"),
    "tool=(none)": lambda r: "ending" in r and not any(call["tool"] for call in calls(r)),
    "error=any": lambda r: any(call["error"] for call in calls(r)),
    "error=none": lambda r: "ending" in r and not any(call["error"] for call in calls(r)),
    "error=invalid": lambda r: any(call["tool"] is None for call in calls(r)),
    "tool=explode&error=exception": lambda r: calls(r, "explode"),
    "tool=lookup&error=any": lambda r: False,
    "tool=look": lambda r: False,
    "ending=turn_limit": lambda r: r.get("ending") == "turn_limit",
    "ending=finished&tool=calculator": lambda r: r.get("ending") == "finished" and calls(r, "calculator"),
    "q=zebra": lambda r: calls(r, "lookup"),
    'q="shelf fell"': lambda r: calls(r, "explode"),
    "q=tool_call_id": lambda r: False,
}


def test_each_filter_finds_what_a_scan_would(run, owner, played, rows):
    for query, passes in FILTERS.items():
        expected = [place(row) for row in rows if passes(row)]
        items = owner.get(f"/api/runs/{run.pk}/rollouts?{query}").json()["items"]
        assert list(map(place, items)) == expected, query
        assert owner.get(f"/runs/{run.pk}/explorer/?{query}").context["count"] == len(expected)
        if not query.startswith("q="):
            answers = [row for row in played.evals() if passes(row)]
            assert owner.get(f"/api/runs/{run.pk}/evals?{query}").json()["count"] == len(answers)
            page = owner.get(f"/runs/{run.pk}/evaluation/?{query}")
            assert {each["id"] for each in page.context["problems"]} == {a["problem_id"] for a in answers}
    assert '<option value="explode"' in owner.get(f"/runs/{run.pk}/explorer/").text
    assert sum(any(map(passes, rows)) for passes in FILTERS.values()) >= 8
    assert owner.get(f"/api/runs/{run.pk}/rollouts?error=oops").json()["error"]["code"] == "invalid_request"
    assert "<b>Ending</b> was ignored" in owner.get(f"/runs/{run.pk}/explorer/?ending=x").text


def test_a_list_leaves_out_the_middle_and_can_load_it(run, owner, rows):
    row = longest(rows)
    url, count = stored(run, row).episode_url, row["turns"]
    group = owner.get(f"/runs/{run.pk}/rollouts/?step={row['step']}&group={row['group']}")
    start, stop = re.search(rf'hx-get="{url}\?from=(\d+)&amp;to=(\d+)"', group.text).groups()
    middle = owner.get(url, {"from": start, "to": stop}, headers={"HX-Request": "true"})
    assert turns_in(middle) == list(range(3, count - 1)) != []
    assert turns_in(owner.get(url, follow=True)) == list(range(1, count + 1))
    answer = run.answers.first()
    assert len(turns_in(owner.get(answer.episode_url))) == answer.transcript.fields["turns"]


@pytest.mark.parametrize(("count", "shown"), [(3, [1, 2, 3]), (4, [1, 2, 3, 4]), (7, [1, 2, 6, 7])])
def test_a_list_shows_two_turns_at_each_end_whatever_is_said_between_them(run, owner, rows, count, shown):
    talk = [{"role": role, "content": "Hm."} for role in ["user", *["assistant", "user"] * count]]
    played = {"conversation": talk, "replies": [*range(1, 2 * count, 2)], "calls": []}
    run.rollouts.update(episode=json.dumps(transcript_of(longest(rows)).fields | played))
    assert turns_in(owner.get(f"/runs/{run.pk}/rollouts/?step=1&group=0")) == shown * 4


def test_what_a_tool_returns_stays_text(run, owner, played):
    page = owner.get(f"/runs/{run.pk}/explorer/?tool=lookup").text
    assert escape(MARKUP) in page
    assert "characters left out at the end" in page
    others = [owner.get(f"/runs/{run.pk}/{tab}").text for tab in ("", "evaluation/")]
    assert not any("<script>alert" in html for html in (page, *others, report_html(played)))
    assert all(text in report_html(played) for text in ("Turn 1", "The library is open."))
    assert "<mark>zebra</mark>" in owner.get(f"/runs/{run.pk}/explorer/?q=zebra").text


@pytest.mark.parametrize("task", ["library", "agent"])
def test_only_the_models_tokens_are_shaded_in_every_branch(run, owner, rows, task):
    row = longest(row for row in rows if row["task"] == task)
    page = owner.get(stored(run, row).episode_url, {"shade": "probability"}, follow=True).text
    drawn = [
        logprob
        for branch in (row, *row["branches"])
        for logprob, is_own in zip(
            branch["logprobs"],
            (each["trainable"] for each in branch["segments"] for _ in range(each["length"])),
            strict=True,
        )
        if is_own
    ]
    assert re.findall(r'title="probability ([^,"]+)', page) == [f"{math.exp(each):.3g}" for each in drawn]
    assert "The context was rewritten" not in page
    assert re.findall(r"A new conversation<.*?>(User|Turn 2)<", page, re.DOTALL) == ["User"] * (
        task == "agent"
    )
    raw = owner.get(stored(run, row).text_url).text
    assert raw.startswith(row["prompt"])
    assert ("In summary" in raw) == (task == "agent")


def test_a_review_folds_what_two_episodes_share_and_marks_where_they_part(run, owner, rows):
    fields = transcript_of(longest(rows)).fields
    changed = json.loads(json.dumps(fields))
    changed["conversation"][fields["replies"][3]]["content"] += " Otherwise"
    for step, own in ((0, fields), (2, changed)):
        run.answers.filter(step=step).update(episode=json.dumps(own), tags=tags_of(own))
    page = owner.get(f"/runs/{run.pk}/evaluation/")
    card = page.text.split("data-sample")[1]
    assert card.count("3 shared turns") == card.count("They part here") == 2
    assert re.search(r"They part here.*?>Turn (\d+)<", card, re.DOTALL)[1] == "4"
    assert re.findall("<ins>(.*?)</ins>", card) == ["Otherwise"]


def test_the_dashboard_the_report_and_trackers_have_the_same_numbers(run, played, rows):
    drawn, events = chart_data(run, Window())["curves"], current_events(played.path, "step")
    for chart in sections_of(run)["Episodes"]:
        ours = {each["name"]: [y for y in each["y"] if y is not None] for each in drawn[chart.id]}
        assert ours == {c.name: pytest.approx(c.values, rel=1e-3) for c in curves_of(chart, events)}
    first = [row for row in rows if row["step"] == 1 and "ending" in row]
    lookups = sum(len(calls(row, "lookup")) for row in first)
    assert {c["name"]: c["y"][0] for c in drawn["calls"]}["lookup"] == pytest.approx(
        lookups / len(first), 1e-3
    )
    assert {c["name"]: c["latest"] for c in drawn["errors"]} == {"calculator": 0, "explode": 1, "lookup": 0}
    scalars = Point.of(events[0]).scalars
    assert (scalars["train/episodes/tools/lookup/calls"], scalars["train/episodes/endings/crash"]) == (
        lookups,
        0,
    )


def test_a_comparison_charts_turns_calls_and_errors_of_the_runs_that_have_them(run, indexed, owner, rows):
    def shown(*runs):
        page = owner.get(f"/runs/compare/?runs={','.join(str(each.pk) for each in runs)}")
        return {chart.id for chart in page.context["charts"] if not chart.extra}

    assert shown(run, indexed) - shown(indexed) == {"turns", "calls", "errors"}
    lines = owner.get(f"/runs/compare/?runs={run.pk},{indexed.pk}", headers={"X-Version": ""}).json()["lines"]
    ours, single = (line["runs"][0]["curves"] for line in lines)
    first = [row for row in rows if row["step"] == 1 and "ending" in row]
    made = [call for row in first for call in calls(row) if call["tool"]]
    expected = {
        "turns": sum(row["turns"] for row in first) / len(first),
        "calls": len(made) / len(first),
        "errors": sum(bool(call["error"]) for call in made) / len(made),
    }
    assert {name: ours[name][0][1] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert [single[name] for name in expected] == [[]] * 3


def test_a_verdict_knows_from_the_index_which_answers_used_a_tool(run):
    def tags(error):
        return tags_of({"calls": [{"tool": "add", "error": error}], "ending": "finished"})

    for own, used in (
        (None, False),
        (tags("malformed"), False),
        (tags("exception"), True),
        (tags(None), True),
    ):
        run.answers.update(tags=own)
        assert {row["uses_tools"] for row in rows_of(run, 0, run.config.set_labels[0])} == {used}


def test_a_verdict_knows_from_the_index_which_answers_were_forfeited_or_cut(run):
    for marks in ({}, {"forfeit": "IndexError"}, {"cut_turns": [1]}):
        run.answers.update(tags=tags_of({"calls": [], "ending": "finished", **marks}))
        row = rows_of(run, 0, run.config.set_labels[0])[0]
        assert (row["forfeit"], row["cut_turns"]) == ("forfeit" in marks, "cut_turns" in marks)


def test_a_run_without_episodes_has_none_of_this(indexed, owner):
    assert "Episodes" not in sections_of(indexed)
    assert 'name="ending"' not in owner.get(f"/runs/{indexed.pk}/explorer/").text
    assert owner.get(indexed.rollouts.first().episode_url).status_code == 404


def test_exports_carry_whole_episodes(run, owner, played, rows):
    single_first = sorted(rows, key=lambda row: "ending" in row)
    lines = b"".join(table_lines(single_first.copy, "rollouts", "csv", played.path)).decode()
    read = list(csv.DictReader(lines.splitlines(keepends=True)))
    assert [json.loads(row["conversation"] or "null") for row in read] == [
        row.get("conversation") for row in single_first
    ]
    items = owner.get(f"/api/runs/{run.pk}/rollouts?tokens=true").json()["items"]
    for key in ("conversation", "calls", "ending", "segments", "branches", "rewritten"):
        assert [item[key] for item in items] == [row.get(key) for row in rows]


def test_demonstrations_are_whole_episodes_with_their_tools_and_pairs_are_refused(played, rows):
    chosen = RunDemonstrations(played, [place(row) for row in rows if "ending" in row])
    saved = list(map(json.loads, chosen))
    sound = [
        row["conversation"]
        for row in rows
        if row["task"] == "library" and row["ending"] == "finished" and all(c["tool"] for c in calls(row))
    ]
    assert all(line["messages"] in sound for line in saved)
    assert all(each in [line["messages"] for line in saved] for each in sound)
    assert {tool["function"]["name"] for tool in saved[0]["tools"]} == {"calculator", "explode", "lookup"}
    assert any(message["role"] == "tool" for line in saved for message in read_messages(line["messages"], ""))
    assert "whose context was rewritten" in chosen.account()

    pairs = RunPairs(played, True)
    assert all("library is open" not in line.decode() for line in list(pairs))
    assert "the rollouts are episodes" in "".join(pairs.account())


def test_an_episode_that_only_its_template_rewrote_is_a_demonstration(tmp_path):
    turns = {call("calculator", expression="3 + 4"): 1, "Answer: 7": 1}
    qwen3 = (template_folder() / "qwen3.jinja").read_text()  # which drops an earlier turn's empty thinking
    config = episode_config(tmp_path, turns, {"tools": ["calculator"]}, chat_template=qwen3)
    trained = train(config, tmp_path / "run")
    branched = [row for row in trained.rollouts() if row["branches"] and row["ending"] == "finished"]
    saved = [json.loads(line)["messages"] for line in RunDemonstrations(trained, map(place, branched))]
    assert branched
    assert all(row["conversation"] in saved for row in branched)


def test_pairs_of_a_run_with_only_episodes_are_refused_at_once(run, played):
    only = played.config.model_copy(update={"tasks": played.config.tasks[:2]})
    (run.path / "config.toml").write_text(to_toml(only))
    with pytest.raises(UserError, match="rollouts are episodes"):
        RunPairs(RunDir(run.path), True)


def test_the_model_page_and_the_card_say_that_it_had_tools(run, owner, played):
    page = unescape(owner.get(f"/runs/{run.pk}/model/").text)
    assert "In the wording of library, as one reply" in page
    assert "As in training on single" in page
    card = model_card(played, 2)
    assert re.search("episodes of up to 8 turns, with an environment and the tools .*`lookup`", card)
    assert "You can call these tools" in card
    assert "An agent wrote every prompt" in card
    assert "Look a word up" not in card
    assert str(played.path.parent) not in card + report_html(played)


ASKED = """
import json, urllib.request

note("imported")

class Desk:
    def reset(self, question):
        return f" You asked {len(question)} characters."

    def on_reply(self, text):
        return "Again."

class Vault:
    def reset(self, secret): ...

def solve(row, base_url, api_key):
    body = json.dumps({"messages": [{"role": "user", "content": row["question"].upper()}]}).encode()
    headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(urllib.request.Request(f"{base_url}/chat/completions", body, headers))
    return float(row["answer"] == "7")

def rows():
    return [{"question": "Which?", "answer": "7"}]
"""


@pytest.fixture
def ask(run, owner):
    """Asks as in training on the first task, with these settings changed. Returns the result and its page."""

    def asking(**changes):
        data = to_data(run.config)
        data["tasks"][0] |= {"tools": [], "environment": None} | changes
        type(run).objects.update(config_toml=to_toml(validate(data)))
        typed = {"question": "Which <b>one</b>?", "step": 2, "task": 0, "max_tokens": 4000}
        address = owner.post(f"/runs/{run.pk}/model/", typed).url
        job = Job.objects.latest("pk")
        job.result, job.status = json.loads(json.dumps(run_ask(job.request, lambda *_: None))), "finished"
        job.save()
        return job.result, owner.get(address)

    return asking


@pytest.fixture
def plugin(tmp_path):
    (home() / "plugins").mkdir(exist_ok=True)
    yield shutil.copy(write_code(tmp_path, ASKED), home() / "plugins" / "asked.py")
    (home() / "plugins" / "asked.py").unlink()


def test_a_question_is_played_with_whatever_can_do_without_a_row(ask, plugin):
    result, page = ask(tools=["calculator", "price"], environment="plugin:asked.Desk", max_turns=2)
    assert turns_in(page) == [1, 2, 1, 2]
    assert '"name": "price"' in result["prompt"]
    assert 'with "Answer:".\n\nWhich <b>one</b>? You asked 17 characters.' in result["prompt"]
    assert "also got the column <code>answer</code>" in page.text
    assert "<b>one</b>" not in page.text

    result, page = ask(tools=["calculator"], environment="plugin:asked.Vault", max_turns=1)
    assert (turns_in(page), '"name": "calculator"' in result["prompt"]) == ([1, 1], True)
    assert re.search("Asked without the task's environment.*reset takes secret", page.text)

    result, _ = ask(agent="plugin:asked.solve")
    assert [each["ending"] for each in result["answers"]] == ["finished"] * 2
    assert "WHICH <B>ONE</B>?" in result["prompt"]


def test_a_question_runs_no_file_that_a_task_with_episodes_names(ask, tmp_path):
    file = write_code(tmp_path, ASKED)
    result, page = ask(source=f"{file}:rows", tools=["calculator"], environment=f"{file}:Desk")
    assert (notes(tmp_path), turns_in(page)) == ([], [])
    assert "Asked without tools" in page.text
    assert 'with "Answer:".\n\nWhich <b>one</b>?' in result["prompt"]


def test_a_rescore_lists_whole_episodes(run, owner):
    data = to_data(run.config)
    data["tasks"][0]["verifiers"] = [{"name": "auto", "weight": 3}]
    job = start_rescore(run, data, 1, False, User.objects.get())
    page = owner.get(reverse("rescored", args=[run.pk, job.pk]))
    assert len(page.context["page"]) == page.text.count('class="transcript"') > 0


TILL = """
import pathlib, random

class Till:
    def reset(self): pass

    def get_reward(self):  # nothing in the first evaluation, which then looks like pass or fail
        note("paid")
        return random.random() * (len((pathlib.Path(__file__).parent / "notes").read_text().split()) > 2)
"""


def test_an_environments_graded_reward_is_shown_as_a_score_and_not_as_wrong(owner, tmp_path):
    task = {"environment": f"{write_code(tmp_path, TILL)}:Till"}
    games = [{"prompt": "Play.", "till": f"<{number}>"} for number in range(30)]
    later = {"name": "later", "source": write_rows(tmp_path / "later.jsonl", [games[0] | {"till": "<99>"}])}
    config = episode_config(tmp_path, {"Done.": 1}, task, games, eval={"problems": 2, "sets": [later]})
    trained = train(config, tmp_path / "run")
    assert [event.data.get("led_by") for event in current_events(trained.path, "eval")] == [None, "score"]
    run = enqueue("Graded", trained.config, None)
    shutil.copytree(trained.path, run.path)
    ingest(run)
    assert run.led_by_score
    charts = {chart.id for charts in sections_of(run).values() for chart in charts}
    assert charts & {"correct", "turns", "calls", "errors", "calling"} == {"turns"}  # it has no tools
    tabs = ("evaluation", "history", "model", "explorer", "rollouts")
    pages = {tab: owner.get(f"/runs/{run.pk}/{tab}/").text for tab in tabs}
    assert not re.search(r'>0%<|, 0%|Never solved</span>|value="wrong"|name="tool"', "".join(pages.values()))
    assert "(untrained), score 0" in pages["evaluation"]
    assert all(re.search(r"till</span> <code>&lt;\d+&gt;", pages[tab]) for tab in (tabs[0], *tabs[3:]))
    assert "till</span> <code>&lt;99&gt;" in owner.get(f"/runs/{run.pk}/evaluation/?set=later").text
    assert owner.get(f"/api/runs/{run.pk}/evals?outcome=unscored").json()["count"] == 0


def test_correctness_leaves_unscored_rollouts_out(run, played):
    event = run.events.get(kind="step", step=1)
    event.data |= {"correct": 3, "rollouts": 8, "unscored": 3, "unjudged": 0}
    event.save()
    [curve, *_] = chart_data(run, Window())["curves"]["correct"]
    assert curve["y"][0] == pytest.approx(0.6)
    assert (
        Point.of(replace(current_events(played.path, "step")[0], data=event.data)).scalars["train/accuracy"]
        == 0.6
    )
