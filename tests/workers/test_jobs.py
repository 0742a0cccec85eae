"""Short jobs, in real processes."""

import threading
from datetime import timedelta

import pytest
from django.utils import timezone

from tests.support.workers import TRIAL
from webapp.scheduler.models import Job
from webapp.scheduler.queue import cancel, submit
from workers.heartbeat import Pulse
from workers.jobs import run_queued_jobs
from workers.takeover import Lookout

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
    run_queued_jobs("test", threading.Event())
    errors = Job.objects.filter(status="failed").order_by("pk").values_list("error", flat=True)
    for error, cause in zip(errors, ["cancelled", "ROLLSCOPE_JUDGE_URL", "crashed"], strict=True):
        assert cause in error


def test_a_job_whose_worker_has_gone_is_failed():
    job = submit("grade", TRIAL, None)
    Job.objects.update(status="running", worker="gone", heartbeat_at=timezone.now() - timedelta(hours=1))
    lookout = Lookout(pulse := Pulse("here"), patience=0)
    pulse.beat()
    lookout.look()
    assert Job.objects.get().status == "running"
    pulse.beat()
    lookout.look()
    job.refresh_from_db()
    assert (job.status, "stopped answering" in job.error) == ("failed", True)
