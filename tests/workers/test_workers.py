"""Claiming, supervising and ingesting, with real training processes."""

import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from rlcore import RunDir
from rlcore.rundir.checkpoints import kept_checkpoints
from rlcore.rundir.ending import FINISHED, Ending
from rlcore.rundir.fencing import take_over
from rlcore.rundir.recorder import Recorder, claim_directory
from rlcore.system import children
from tests.support.runs import train
from tests.support.system import wait_for
from tests.support.workers import in_thread
from webapp.runs.models import Run, Worker
from webapp.scheduler.queue import enqueue, request_pause, request_stop
from workers import supervisor
from workers.claims import claim_next, interrupt, release, take_back
from workers.heartbeat import Heartbeat, Watchdog
from workers.ingest import ingest, last_ending
from workers.supervisor import supervise

pytestmark = pytest.mark.django_db(transaction=True)


@contextmanager
def supervised(run, past_step):
    """Yields the worker's shutdown flag and the training process, then waits for the supervisor."""
    shutting_down = threading.Event()
    with ThreadPoolExecutor() as threads:
        done = threads.submit(in_thread, supervise, claim_next("test"), shutting_down)
        try:
            wait_for(lambda: Run.objects.get(pk=run.pk).step > past_step or done.done())
            [child] = wait_for(
                lambda: [p for p in psutil.Process().children() if str(run.path) in p.cmdline()]
            )
            yield shutting_down, child
            done.result(timeout=120)
        finally:
            shutting_down.set()
    assert not child.is_running()
    run.refresh_from_db()


def saved_steps(run):
    """Of its latest checkpoint, and of its latest model."""
    return [kept_checkpoints(run.path)[-1].step, max(RunDir(run.path).snapshots())]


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


def test_a_worker_that_comes_back_late_changes_neither_the_row_nor_the_index(lucky, trained):
    run = enqueue("x", lucky, None)
    shutil.copytree(trained.path, run.path)
    take_over(run.path, 7)  # as when the database has been restored from an older backup
    stale = claim_next("same")
    release(take_back(stale), "queued")
    take_over(run.path, claim_next("same").claim)
    before = Run.objects.values().get()
    ingest(stale)
    supervise(stale, threading.Event())
    assert (release(stale, "failed", "late"), interrupt(stale, "late"), take_back(stale)) == (None,) * 3
    assert (stale.claim, Run.objects.values().get(), run.events.count()) == (8, before, 0)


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


@pytest.mark.slow
def test_a_shutdown_requeues_the_run_and_stop_ends_it_keeping_its_steps(vary):
    run = enqueue("x", vary(steps=100_000, checkpoint={"every": 10_000}), None)
    with supervised(run, past_step=3) as (shutting_down, _):
        shutting_down.set()
    assert (run.status, saved_steps(run)) == ("queued", [run.step] * 2)
    with supervised(run, past_step=run.step + 2):
        request_stop(run)
    assert (run.status, run.attempt) == ("stopped", 2)
    assert saved_steps(run) == [run.step] * 2
    assert (
        steps_of(run) == [row["step"] for row in RunDir(run.path).metrics()] == list(range(1, run.step + 1))
    )
    assert "Resuming after step" in run.log_path.read_text()


@pytest.mark.slow
def test_stop_now_does_not_wait_for_a_run_that_cannot_save(vary):
    run = enqueue("x", vary(steps=100_000, checkpoint={"every": 10_000}), None)
    with supervised(run, past_step=1) as (_, child):
        child.suspend()
        request_stop(run)
        request_stop(run, now=True)
    assert (run.status, kept_checkpoints(run.path)) == ("stopped", [])


def test_a_killed_run_is_resumed_until_that_has_failed_too_often(vary, owner, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_RESUME_TRIES", "1")
    run = enqueue("x", vary(steps=100_000, checkpoint={"every": 0}), None)
    with supervised(run, past_step=2) as (_, child):
        child.send_signal(signal.SIGSEGV)
    assert (run.status, run.rollouts.count()) == ("queued", 24 * run.step)
    assert "correct" in run.log_tail
    page = owner.get(run.get_absolute_url()).text
    assert ("Resumed automatically." in page, "Segmentation" in page, "started over" in page) == (True,) * 3
    with supervised(run, past_step=-1) as (_, child):
        child.kill()
    assert run.status == "failed"
    assert "memory ran out. It was resumed 1 time and reached no new checkpoint. Resume it with" in run.reason


def test_a_new_checkpoint_earns_a_run_its_tries_again(lucky):
    run = enqueue("x", lucky, None)
    statuses = [interrupt(claim_next("test"), "It died.") for _ in range(3)]
    run.events.create(seq=1, kind="checkpoint", step=5, data={})
    statuses += [interrupt(claim_next("test"), "It died.") for _ in range(4)]
    assert statuses == ["queued"] * 6 + ["failed"]


def test_only_the_last_attempts_ending_counts(lucky):
    """When one of several ranks runs out of memory, the same process fails an attempt and begins another."""
    run, endings = enqueue("x", lucky, None), []
    too_large = Ending("micro_batch", "It did not fit.", micro_batch_tokens=64)
    with claim_directory(run.path, lucky):
        for ending in (too_large, FINISHED):
            recorder = Recorder(run.path)
            for kind, data in [("start", {}), ("end", ending.data)]:
                recorder.record(kind, data)
                ingest(run)
                endings.append(last_ending(run))
    assert endings == [None, too_large, None, FINISHED]


def test_a_child_that_ignores_term_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path))
    child = children.start_child("rollscope", "worker")
    child.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(child.pid).status() == psutil.STATUS_STOPPED)
    children.end_child(child, grace=0.2)
    assert child.returncode == -signal.SIGKILL


def test_a_run_is_taken_back_when_its_heartbeat_stands_still_but_not_while_it_beats(lucky, trained):
    runs = [enqueue(name, lucky, None) for name in ("abandoned", "pausing", "done", "alive")]
    for name in "abc":
        claim_next(f"gone-{name}")
    request_pause(runs[1])
    shutil.copytree(trained.path, runs[2].path)
    watchdog = Watchdog(heartbeat := Heartbeat("here"), patience=0)
    heartbeat.supervised.add(claim_next("here"))
    for _ in range(2):
        heartbeat.beat()
        watchdog.look()
    runs = list(Run.objects.order_by("pk"))
    assert [run.status for run in runs] == ["queued", "paused", "finished", "running"]
    assert [len(run.interruptions) for run in runs] == [1, 0, 0, 0]
    assert "gone-a, stopped answering" in runs[0].interruptions[0]["cause"]
    assert Worker.any_alive()


@pytest.mark.parametrize(
    ("end", "status", "reason"),
    [
        (Ending("alert", "It collapsed.").data, "stopped", "It collapsed."),
        (
            {"status": "stopped", "reason": "It collapsed."},
            "stopped",
            "It collapsed.",
        ),  # stored without a code
        (Ending("interrupted", "Any words.").data, "queued", ""),
        (Ending("lost_rank", "Any words.").data, "queued", ""),
    ],
)
def test_a_takeover_goes_by_the_code_of_the_runs_ending(end, status, reason, lucky):
    enqueue("x", lucky, None).events.create(seq=1, kind="end", data=end)
    supervisor.take_over(claim_next("gone"))
    assert Run.objects.values_list("status", "reason").get() == (status, reason)


def test_a_worker_that_lacks_a_runs_directory_does_not_start_it_over(lucky):
    run = enqueue("x", lucky, None)
    Run.objects.update(step=3)
    supervise(claim_next("test"), threading.Event())
    run.refresh_from_db()
    assert (run.status, "does not find its directory" in run.reason) == ("failed", True)
    assert not run.path.exists()
