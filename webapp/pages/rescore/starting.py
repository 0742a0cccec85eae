"""Starts a rescore or a survey, for a page or the API."""

from typing import Any

from django.contrib.auth.models import User
from django.utils import timezone

from rlcore.config import RunConfig, to_data
from rlcore.config.sources import REWARD_MODEL
from rlcore.errors import UserError
from rlcore.rescoring.regrader import quietly
from rlcore.rescoring.requests import run_rescore
from rlcore.rescoring.rescore import is_immediate
from rlcore.rescoring.settings import checked, describe_changes
from rlcore.rescoring.survey import check_survey
from rlcore.rundir import RunDir
from rlcore.rundir.events import storable
from webapp.accounts.confinement import confine_verifiers
from webapp.runs.models import Run
from webapp.scheduler.models import Job
from webapp.scheduler.queue import submit


def recorded_config(run: Run) -> RunConfig:
    """That of its directory, which is what a rescore starts from."""
    if not run.has_results:
        raise UserError("The run has no rollouts or answers yet. Rescore it once it has some.")
    return RunDir(run.path).config


def start_rescore(run: Run, data: dict[str, Any], every: int, regrade: bool, user: User) -> Job:
    """One that only weighs a short run's recorded scores again is finished on return, with no worker."""
    recorded = recorded_config(run)
    config = checked(recorded, storable(data))
    confine_verifiers(config, recorded, user)
    request: dict[str, Any] = {"folder": str(run.path), "every": every, "regrade": regrade}
    request |= {"settings": to_data(config), "title": describe_changes(recorded, config)}
    if is_immediate(RunDir(run.path), config, every) and not regrade:
        done = {"status": Job.Status.FINISHED, "result": run_rescore(request, quietly)}
        return Job.objects.create(
            kind="rescore", request=request, owner=user, run=run, heartbeat_at=timezone.now(), **done
        )
    if any(each.name == REWARD_MODEL for source in config.sources.values() for each in source.all_verifiers):
        request["config"] = request["settings"]  # a job with a config gets a spare GPU
    return submit("rescore", request, user, run)


def start_survey(run: Run, question: str, sample: int, user: User) -> Job:
    check_survey(question, sample)
    if not run.rollouts.exists():
        raise UserError("The run has no rollouts to ask about. Ask once it has taken a step of GRPO.")
    return submit(
        "survey", {"folder": str(run.path), "question": question.strip(), "sample": sample}, user, run
    )
