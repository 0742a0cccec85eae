"""What reaches the database and the pages from awkward records, and making the index anew."""

import json
import math
import shutil

import numpy as np
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from asgiref.testing import ApplicationCommunicator
from django.conf import settings

from rlcore import UserError
from rlcore.rundir.recorder import Recorder
from webapp.asgi import application
from webapp.live.feed import Feed
from webapp.pages.run.downsampling import Window
from webapp.pages.run.series import chart_data
from webapp.runs.models import Run, Stretch
from webapp.scheduler.queue import enqueue
from workers.ingest import forget, ingest, is_behind


def index_of(run):
    run.refresh_from_db()
    return (
        (run.status, run.step, run.evaluation),
        list(run.events.order_by("seq").values_list("kind", "step", "data")),
        list(run.rollouts.order_by("pk").values_list("step", "text", "offset")),
        list(run.answers.order_by("pk").values_list("step", "problem_id", "text")),
    )


def test_nan_nul_and_half_a_surrogate_are_stored_and_shown(indexed, trained, owner):
    metrics = next(trained.metrics()) | {
        "loss": math.nan,
        "reward": math.inf,
        "non_finite": ["loss", "reward"],
    }
    row = next(trained.rollouts()) | {"step": 11, "text": "a\x00b\ud800", "advantage": -math.inf}
    Recorder(indexed.path).record("step", metrics, metrics.pop("step") + 10, [row])
    ingest(indexed)
    assert indexed.rollouts.values_list("text", "advantage").get(step=11) == ("a\ufffdb\ufffd", None)
    [curve] = json.loads(json.dumps(chart_data(indexed, Window()), allow_nan=False))["curves"]["reward"]
    assert (curve["x"][-1], curve["y"][-1]) == (11, None)
    for tab in ("", "rollouts/?step=11"):
        assert "a\ufffdb\ufffd" in owner.get(f"/runs/{indexed.pk}/{tab}").text


def test_new_events_and_new_attempts_are_noticed_at_a_glance(indexed):
    assert not is_behind(indexed)
    recorder = Recorder(indexed.path)
    for message in ("In a new attempt.", "In the same one."):
        recorder.notice(message)
        assert is_behind(indexed)
        ingest(indexed)
        assert not is_behind(indexed)


def test_a_feed_without_news_costs_one_query(indexed, django_assert_num_queries):
    feed = Feed(indexed.pk)
    assert "latest" in feed.next_message()["html"]
    with django_assert_num_queries(1):
        assert feed.next_message() is None


def test_fifty_thousand_steps_reach_a_chart_as_a_thousand_points_with_their_spike(db, lucky):
    run, rewards = enqueue("Long", lucky, None, step=50_000), np.random.default_rng(0).random(50_000)
    rewards[31_415] = 9
    Stretch.objects.bulk_create(
        Stretch(run=run, step=250 * (index + 1), metric='["reward"]', values=block.tobytes())
        for index, block in enumerate(rewards.reshape(-1, 250))
    )
    [curve] = chart_data(run, Window())["curves"]["reward"]
    assert 500 < len(curve["x"]) < 1010
    assert curve["x"][curve["y"].index(9)] == 31_416


def test_an_index_is_rebuilt_from_its_directory_but_not_given_up_for_a_damaged_one(indexed):
    before, seq = index_of(indexed), indexed.seq
    indexed.answer_notes.create(step=0, problem_id="p", sample=0, text="Mine")
    indexed.rollouts.filter(step=3).delete()
    forget(indexed)
    ingest(indexed)
    assert index_of(indexed) == before
    assert (indexed.events.order_by("seq").first().seq, indexed.answer_notes.get().text) == (seq + 1, "Mine")

    (indexed.path / "attempts/1/rows.jsonl").write_text("")
    with pytest.raises(UserError, match="damaged"):
        forget(indexed)
    (indexed.path / "attempts/1/events.jsonl").write_text("")
    with pytest.raises(UserError, match="lost events"):
        forget(indexed)
    shutil.rmtree(indexed.path)
    with pytest.raises(UserError, match="not a run directory"):
        forget(indexed)
    assert index_of(Run.objects.get()) == before


def test_the_settings_page_adds_up_the_disk_that_a_run_takes(indexed, owner):
    files = [path for path in indexed.path.rglob("*") if path.is_file()]
    parts = dict(indexed.disk.sizes)
    assert indexed.disk.total == sum(path.stat().st_size for path in files)
    assert parts["Snapshots"] == sum(path.stat().st_size for path in files if "snapshot-5" in path.parts)
    assert "<dt>Final model</dt>" in owner.get(f"/runs/{indexed.pk}/settings/").text


@pytest.mark.django_db(transaction=True)
def test_a_tab_that_is_never_rung_still_gets_each_step_once(indexed, trained, owner):
    """As when its channel was full, or its group has expired: nothing here rings it."""
    cookie = f"{settings.SESSION_COOKIE_NAME}={owner.session.session_key}"
    headers = [(b"host", b"localhost"), (b"origin", b"http://localhost"), (b"cookie", cookie.encode())]
    scope = {"type": "websocket", "path": f"/ws/runs/{indexed.pk}/", "headers": headers}

    def add_steps():
        metrics = next(trained.metrics())
        for step in range(11, 211):
            indexed.seq += 1
            indexed.events.create(seq=indexed.seq, kind="step", step=step, data=metrics)
        indexed.step = 210
        indexed.save(update_fields=["seq", "step"])

    async def watch():
        socket, steps = ApplicationCommunicator(application, scope | {"query_string": b"overview"}), []
        await socket.send_input({"type": "websocket.connect"})
        while len(steps) < 210:
            message = json.loads((await socket.receive_output(30)).get("text") or "{}")
            if "seq" in message:
                await socket.send_input({"type": "websocket.receive", "text": '{"charts": []}'})
            elif "charts" in message:
                steps = message["charts"]["curves"]["reward"][0]["x"]
                if len(steps) == 10:
                    await sync_to_async(add_steps)()
        await socket.send_input({"type": "websocket.disconnect", "code": 1000})
        await socket.wait(30)
        return steps

    assert async_to_sync(watch)() == list(range(1, 211))
