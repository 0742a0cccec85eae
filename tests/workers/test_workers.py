"""Claiming, supervising and ingesting, with real training processes."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest
from django.db import connection

from rlcore import RunDir, lifeline, train
from tests.system import wait_for
from webapp.runs.models import Run, Worker
from webapp.runs.queue import enqueue, request_stop
from workers.claims import claim_next, release
from workers.ingest import ingest
from workers.pulse import Pulse
from workers.supervisor import supervise

pytestmark = pytest.mark.django_db(transaction=True)


def in_thread(function, *arguments):
    try:
        return function(*arguments)
    finally:
        connection.close()


@contextmanager
def supervised(run, past_step):
    """Yields the worker's shutdown flag and the training process, then waits for the supervisor."""
    shutting_down = threading.Event()
    with ThreadPoolExecutor() as threads:
        done = threads.submit(in_thread, supervise, claim_next("test"), shutting_down)
        try:
            wait_for(lambda: Run.objects.get(pk=run.pk).step > past_step or done.done())
            [child] = [p for p in psutil.Process().children() if str(run.path) in p.cmdline()]
            yield shutting_down, child
            done.result(timeout=120)
        finally:
            shutting_down.set()
    assert not child.is_running()
    run.refresh_from_db()


def steps_of(run):
    return list(run.events.filter(kind="step").order_by("seq").values_list("step", flat=True))


def test_racing_workers_claim_each_run_once_and_oldest_first(lucky):
    runs = [enqueue(str(i), lucky, None) for i in range(12)]
    assert [run.position for run in runs] == list(range(1, 13))
    assert claim_next("first") == runs[0]
    assert Run.objects.get(pk=runs[1].pk).position == 1
    with ThreadPoolExecutor(6) as threads:
        claimed = list(threads.map(lambda i: in_thread(claim_next, f"worker {i}"), range(20)))
    assert sorted(run.pk for run in claimed if run) == [run.pk for run in runs[1:]]


def test_a_queued_run_stops_at_once_and_is_never_claimed(lucky):
    run = enqueue("x", lucky, None)
    request_stop(run)
    assert (claim_next("test"), Run.objects.get().status) == (None, "stopped")


def test_a_worker_cannot_end_a_run_that_is_not_its_own(lucky):
    enqueue("x", lucky, None)
    stale = claim_next("old")
    release(stale, "queued")
    claim_next("new")
    release(stale, "failed", "late")
    assert Run.objects.values_list("status", "worker").get() == ("running", "new")


def test_the_index_matches_the_directory_and_ingesting_again_adds_nothing(indexed, trained):
    ingest(Run(pk=indexed.pk, folder=indexed.folder))  # a copy whose cursor is at the start
    assert (indexed.status, indexed.step, steps_of(indexed)) == ("finished", 10, list(range(1, 11)))
    assert list(indexed.rollouts.order_by("pk").values_list("text", flat=True)) == [
        r["text"] for r in trained.rollouts()
    ]
    assert indexed.answers.count() == 150
    assert indexed.evaluation["verdict"].items() <= trained.verdict().items()


def test_a_notice_from_before_the_first_step_reaches_the_page(vary, owner):
    config = vary(steps=1, eval={"problems": 150})
    run = enqueue("x", config, None)
    train(config, run.path)
    ingest(run)
    assert "half of them (100) are held out" in owner.get(run.get_absolute_url()).text


def test_steps_after_the_last_checkpoint_are_superseded(vary):
    config = vary(steps=6, checkpoint={"every": 2}, eval={"every": 3})
    run = enqueue("x", config, None)

    def crash(event):
        ingest(run)
        if (event.kind, event.step, event.attempt) == ("step", 4, 1):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(config, run.path, on_event=crash)
    assert steps_of(run) == [1, 2, 3, 4]
    train(config, run.path, on_event=crash)
    assert steps_of(run) == [1, 2, 3, 4, 5, 6]
    assert (run.rollouts.count(), run.answers.count()) == (6 * 24, 3 * 50)


def test_a_shutdown_requeues_the_run_and_stop_ends_it_keeping_its_steps(vary):
    run = enqueue("x", vary(steps=100_000, checkpoint={"every": 2}), None)
    with supervised(run, past_step=3) as (shutting_down, _):
        shutting_down.set()
    assert run.status == "queued"
    with supervised(run, past_step=run.step + 2):
        request_stop(run)
    assert (run.status, run.attempt) == ("stopped", 2)
    assert (
        steps_of(run) == [row["step"] for row in RunDir(run.path).metrics()] == list(range(1, run.step + 1))
    )
    assert "Resuming after step" in run.log_path.read_text()


@pytest.mark.parametrize(
    ("death", "reason"), [(signal.SIGKILL, "memory ran out"), (signal.SIGSEGV, "Segmentation")]
)
def test_a_killed_run_fails_with_its_reason_and_keeps_its_steps(death, reason, vary):
    run = enqueue("x", vary(steps=100_000), None)
    with supervised(run, past_step=2) as (_, child):
        child.send_signal(death)
    assert run.status == "failed"
    assert reason in run.reason
    assert run.rollouts.count() == 24 * run.step
    assert "correct" in run.log_tail


def test_a_child_that_ignores_term_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path))
    child = lifeline.start_child("rollscope", "worker")
    child.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(child.pid).status() == psutil.STATUS_STOPPED)
    lifeline.end_child(child, grace=0.2)
    assert child.returncode == -signal.SIGKILL


def test_a_run_fails_when_its_heartbeat_stands_still_but_not_while_it_beats(lucky):
    runs = [enqueue(name, lucky, None) for name in ("abandoned", "alive")]
    claim_next("gone")
    pulse = Pulse("here", patience=0.01)
    pulse.runs[runs[1].pk] = claim_next("here")
    for _ in range(2):
        pulse.beat()
        time.sleep(0.02)
    assert [Run.objects.get(pk=run.pk).status for run in runs] == ["failed", "running"]
    assert "gone, stopped answering" in Run.objects.get(pk=runs[0].pk).reason
    assert Worker.any_alive()
