"""Short jobs, in real processes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil
import pytest
from django.utils import timezone

from tests.support.system import wait_for
from tests.support.workers import TRIAL, in_thread, run_queued_jobs
from webapp.scheduler.models import Job
from webapp.scheduler.queue import cancel, submit
from workers.claims import claim_job
from workers.heartbeat import Heartbeat, Watchdog
from workers.supervisor import supervise

pytestmark = pytest.mark.django_db


def test_a_pasted_answer_is_graded_by_a_worker_and_stays_text(owner):
    page = owner.post("/verifiers/", TRIAL).url
    assert "No worker is running" in owner.get(page).text
    run_queued_jobs("test")
    result = owner.get(page).text.partition('id="result"')[2]
    assert ("Right" in result, "&lt;i&gt;x" in result, "<i>" in result) == (True, True, False)


def test_the_page_takes_no_python_path(owner):
    assert "valid choice" in owner.post("/verifiers/", TRIAL | {"verifier": "/srv/r.py:f"}).text
    assert not Job.objects.exists()


def test_a_mistake_or_a_crash_fails_its_job_alone_and_a_cancelled_one_never_runs():
    cancel(submit("grade", TRIAL, None))
    submit("grade", TRIAL | {"verifier": "judge"}, None)
    submit("grade", {}, None)
    run_queued_jobs("test")
    errors = Job.objects.filter(status="failed").order_by("pk").values_list("error", flat=True)
    for error, cause in zip(errors, ["cancelled", "ROLLSCOPE_JUDGE_URL", "crashed"], strict=True):
        assert cause in error


def test_a_job_whose_worker_has_gone_is_failed():
    job = submit("grade", TRIAL, None)
    Job.objects.update(status="running", worker="gone", heartbeat_at=timezone.now() - timedelta(hours=1))
    watchdog = Watchdog(heartbeat := Heartbeat("here"), patience=0)
    heartbeat.beat()
    watchdog.look()
    assert Job.objects.get().status == "running"
    heartbeat.beat()
    watchdog.look()
    job.refresh_from_db()
    assert (job.status, "stopped answering" in job.error) == ("failed", True)


def test_a_job_is_not_taken_over_while_its_worker_beats():
    submit("grade", TRIAL, None)
    watchdog = Watchdog(heartbeat := Heartbeat("here"), patience=0)
    heartbeat.supervised.add(claim_job("here"))
    for _ in range(3):
        heartbeat.beat()
        watchdog.look()
    assert Job.objects.get().status == "running"


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    ("cancelled", "ended"), [(True, ("failed", "It was cancelled.")), (False, ("queued", ""))]
)
def test_cancelling_or_a_shutdown_ends_a_running_jobs_process(cancelled, ended):
    job, shutting_down = submit("grade", TRIAL, None), threading.Event()
    with ThreadPoolExecutor() as threads:
        done = threads.submit(in_thread, supervise, claim_job("test"), shutting_down)
        [child] = wait_for(lambda: [p for p in psutil.Process().children() if "job" in p.cmdline()])
        child.suspend()  # or it might finish first
        cancel(job) if cancelled else shutting_down.set()
        done.result()
    assert (child.is_running(), Job.objects.values_list("status", "error").get()) == (False, ended)
