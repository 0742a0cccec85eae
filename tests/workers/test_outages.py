"""Workers without their broker or their database."""

import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psutil
import pytest
from django.db import OperationalError, connection, transaction
from kombu import Connection

from tests.support.system import free_port, wait_for
from tests.support.workers import TRIAL, in_thread, run_queued_jobs
from webapp.runs.models import Run, Worker
from webapp.scheduler.models import Job
from webapp.scheduler.queue import enqueue, submit
from workers.claims import claim_next
from workers.dispatch import Dispatcher
from workers.heartbeat import Heartbeat, Watchdog
from workers.supervisor import supervise

pytestmark = pytest.mark.django_db(transaction=True)
sqlite_only = pytest.mark.skipif(connection.vendor != "sqlite", reason="the fault run restarts PostgreSQL")


@contextmanager
def outage():
    """Every write fails at once."""
    with closing(sqlite3.connect(connection.settings_dict["NAME"])) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "timeout", 0)
    connection.close()
    yield
    connection.close()


def test_a_worker_is_woken_only_once_the_run_is_committed(lucky, settings, tmp_path):
    settings.BROKER_URL = f"sqla+sqlite:///{tmp_path / 'broker'}"
    with Connection(settings.BROKER_URL) as broker, broker.SimpleQueue(settings.BROKER_QUEUE) as messages:
        with transaction.atomic():
            enqueue("x", lucky, None)
            assert messages.qsize() == 0
        assert messages.qsize() == 1


def test_with_no_broker_work_starts_and_with_a_redelivered_message_it_runs_once(lucky, trained, settings):
    settings.BROKER_URL = settings.REDIS_URL = f"redis://127.0.0.1:{free_port()}"
    run, heartbeat, shutting_down = enqueue("x", lucky, None), Heartbeat("here"), threading.Event()
    shutil.copytree(trained.path, run.path)
    heartbeat.monitor.read()
    heartbeat.beat()
    dispatcher = Dispatcher(heartbeat, shutting_down)
    with ThreadPoolExecutor() as threads:
        threads.submit(dispatcher.keep_dispatching)
        try:
            submit("grade", TRIAL, None)
            wait_for(lambda: Run.objects.get().claim)
            wait_for(lambda: dispatcher.wake() or not (Job.objects.get().active or Run.objects.get().active))
        finally:
            shutting_down.set()
    assert (Job.objects.get().status, *Run.objects.values_list("status", "claim").get()) == (
        "finished",
        "finished",
        1,
    )


@sqlite_only
def test_a_run_and_a_job_that_end_during_an_outage_wait_for_it_to_pass(lucky, trained, impatient):
    shutil.copytree(trained.path, enqueue("x", lucky, None).path)
    run, never = claim_next("test"), threading.Event()
    submit("grade", TRIAL, None)
    with ThreadPoolExecutor() as threads:
        job = threads.submit(in_thread, run_queued_jobs, "test")
        [child] = wait_for(lambda: [p for p in psutil.Process().children() if "job" in p.cmdline()])
        with outage():
            supervisor = threads.submit(in_thread, supervise, run, never)
            wait_for(lambda: not child.is_running())
            assert (job.done(), supervisor.done()) == (False, False)
        supervisor.result()
    assert (Job.objects.get().status, *Run.objects.values_list("status", "step").get()) == (
        "finished",
        "finished",
        10,
    )


@sqlite_only
def test_an_outage_does_not_count_against_a_workers_heartbeat(lucky, impatient):
    enqueue("x", lucky, None)
    claim_next("elsewhere")
    watchdog = Watchdog(heartbeat := Heartbeat("here"), patience=0)
    heartbeat.beat()
    watchdog.look()
    with outage():
        with pytest.raises(OperationalError):
            heartbeat.beat()
        watchdog.look()
    heartbeat.beat()
    watchdog.look()
    assert Run.objects.get().status == "running"
    heartbeat.beat()
    watchdog.look()
    assert Run.objects.get().status == "queued"


def test_transactions_that_read_and_then_write_wait_for_each_other(lucky):
    def count_up(_):
        with transaction.atomic():
            seq = Run.objects.select_for_update().get().seq
            Worker.objects.exists()
            Run.objects.update(seq=seq + 1)

    enqueue("x", lucky, None)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda i: in_thread(count_up, i), range(40)))
    assert Run.objects.get().seq == 40
