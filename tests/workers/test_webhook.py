import hashlib
import hmac
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from rlcore.stats.verdict import describe
from tests.support.receiver import receiving
from tests.support.system import free_port
from webapp.api.models import Notification
from webapp.runs.models import Run
from webapp.scheduler.queue import enqueue, request_pause, request_stop
from webapp.scheduler.resuming import resume_run
from workers.webhook import Webhook, queue_notifications

ALERT = {"code": "tied", "severity": "warning", "title": "Ties", "seen": "All <b>tied</b>.", "subject": ""}


@pytest.fixture
def hook(db, monkeypatch):
    queue_notifications()
    with receiving() as receiver:
        yield receiver


def look(url, secret=""):
    queue_notifications()
    Webhook(url, secret).send_due()


def hasten():
    Notification.objects.exclude(due_at=None).update(due_at=timezone.now())


def test_a_finished_run_is_told_once_and_signed(hook, indexed, trained, settings):
    settings.PUBLIC_URL = "https://runs.example"
    Run.objects.update(name="<!channel> & co")
    for _ in range(2):
        look(hook.url, "shh")
    [(headers, body)] = [each for each in hook.requests if b"run.alert" not in each[1]]
    assert headers["X-Rollscope-Signature"] == f"sha256={hmac.new(b'shh', body, hashlib.sha256).hexdigest()}"
    told = json.loads(body)
    assert (told["event"], told["verdict"]["after"]) == ("run.finished", trained.verdict()["after"])
    assert told["text"].startswith(
        f'Run {indexed.pk}, "&lt;!channel&gt; &amp; co", finished. Verdict: better.'
    )
    assert describe(trained.verdict()).replace(">", "&gt;") in told["text"]
    assert told["text"].endswith(f"\nhttps://runs.example/runs/{indexed.pk}/")


def test_each_alert_and_ending_is_news_once_but_pauses_and_old_runs_are_none(hook, lucky):
    enqueue("Old", lucky, None, status="finished", ended_at=timezone.now() - timedelta(minutes=1))
    run = enqueue("New", lucky, None)
    for seq in (1, 2):  # as when a resumed run does the step again
        run.events.all().delete()
        run.events.create(seq=seq, kind="alert", step=3, data=ALERT)
        look(hook.url)
    for act in (request_pause, resume_run, request_stop, resume_run, request_stop):
        act(Run.objects.get(pk=run.pk))
        look(hook.url)
    assert [each["event"] for each in hook.bodies] == ["run.alert", "run.stopped", "run.stopped"]
    assert hook.bodies[0]["alert"] == {"step": 3, **ALERT}
    assert "X-Rollscope-Signature" not in hook.requests[0][0]


@pytest.mark.parametrize(("statuses", "tries"), [([503, 429], 3), ([500] * 9, 5), ([404], 1), ([302], 1)])
def test_tries_are_bounded_and_the_address_is_never_logged(hook, lucky, caplog, statuses, tries):
    caplog.set_level(logging.DEBUG)
    hook.statuses += statuses
    request_stop(enqueue("Run", lucky, None))
    look(hook.url)
    look(hook.url)
    assert len(hook.requests) == 1  # the next is not due yet
    for _ in range(8):
        hasten()
        look(hook.url)
    assert hook.bodies == hook.bodies[:1] * tries
    assert str(statuses[0]) in caplog.text
    assert hook.url.rpartition("/")[2] not in caplog.text


def test_an_unreachable_or_invalid_address_is_explained(hook, lucky, caplog):
    request_stop(enqueue("Run", lucky, None))
    look(f"http://127.0.0.1:{free_port()}/hidden")
    hasten()
    look("hidden")
    assert "could not be reached (ConnectError). It will be tried again." in caplog.text
    assert "no valid http:// or https:// address. This message is dropped." in caplog.text
    assert "hidden" not in caplog.text


@pytest.mark.django_db(transaction=True)
def test_racing_workers_send_each_message_once(hook, lucky):
    for number in range(10):
        request_stop(enqueue(str(number), lucky, None))
    together = threading.Barrier(4)

    def work(_):
        together.wait()
        look(hook.url)
        connection.close()

    with ThreadPoolExecutor(4) as workers:
        list(workers.map(work, range(4)))
    assert sorted(each["run"]["name"] for each in hook.bodies) == list("0123456789")
