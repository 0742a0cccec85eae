"""The workers, their GPUs and the queue, as the Workers page and the API show them."""

from datetime import timedelta
from typing import Any

from django.utils import timezone

from webapp.runs.models import SILENCE, Run, Worker
from webapp.scheduler.models import Job
from webapp.scheduler.plan import Fleet, plan

_REMEMBERED = timedelta(minutes=15)  # how long a worker that fell silent stays listed
_JOBS = {
    "import": "A dataset import",
    "sample": "A preflight sample",
    "grade": "A verifier trial",
    "ask": "A question to a model",
}


def roster() -> dict[str, Any]:
    now, fleet = timezone.now(), Fleet.now()
    queue = list(plan(fleet))
    runs = list(Run.managed(Run.Status.RUNNING).defer("log_tail", "evaluation"))
    jobs = list(Job.objects.filter(status=Job.Status.RUNNING).defer("request").order_by("pk"))
    holders: dict[str, dict[str, Any]] = {uuid: {"run": run} for run in runs for uuid in run.gpus}
    holders |= {uuid: {"job": _JOBS.get(job.kind, job.kind)} for job in jobs for uuid in job.gpus}

    def described(worker: Worker) -> dict[str, Any]:
        gpus = (worker.usage or {}).get("gpus", [])

        def place(uuids: list[str]) -> str:
            indices = [str(gpu["index"]) for gpu in gpus if gpu["uuid"] in uuids]
            return f"GPU{'s' * (len(indices) > 1)} {', '.join(indices)}" if indices else "CPU"

        return {
            "worker": worker,
            "silent_for": (now - worker.seen_at).total_seconds() if now - worker.seen_at > SILENCE else None,
            "gpus": [
                gpu | holders.get(gpu["uuid"], {}) | {"kept_for": fleet.reserved.get(gpu["uuid"])}
                for gpu in gpus
            ],
            "runs": [(run, place(run.gpus)) for run in runs if run.worker == worker.name],
            "jobs": [
                (job, _JOBS.get(job.kind, job.kind), place(job.gpus))
                for job in jobs
                if job.worker == worker.name
            ],
        }

    workers = map(described, Worker.objects.filter(seen_at__gt=now - _REMEMBERED).order_by("name"))
    return {
        "workers": sorted(workers, key=lambda each: each["silent_for"] or 0),
        "any_alive": Worker.any_alive(),
        "queue": queue,
        "queued_jobs": Job.objects.filter(status=Job.Status.QUEUED).count(),
    }
