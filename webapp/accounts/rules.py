"""What each route asks of its visitor. A route that is not listed here is for administrators only."""

from collections.abc import Callable
from typing import Any

from django.http import HttpRequest

from webapp.accounts.access import require
from webapp.runs.models import Run
from webapp.runs.selection import named
from webapp.scheduler.models import Job

Check = Callable[[HttpRequest, dict[str, Any]], None]  # given the request, and the route's arguments


def view(request: HttpRequest, arguments: dict[str, Any]) -> None:
    require(request.user, "view")


def create(request: HttpRequest, arguments: dict[str, Any]) -> None:
    require(request.user, "create")


def administer(request: HttpRequest, arguments: dict[str, Any]) -> None:
    require(request.user, "administer")


def change_run(request: HttpRequest, arguments: dict[str, Any]) -> None:
    _change_runs(request, [arguments["pk"]])


def change_selection(request: HttpRequest, arguments: dict[str, Any]) -> None:
    _change_runs(request, [*named(request.GET), *named(request.POST)])


def change_job(request: HttpRequest, arguments: dict[str, Any]) -> None:
    require(request.user, "create")
    if job := Job.objects.only("owner").filter(pk=arguments["pk"]).first():
        require(request.user, "change", job)


def change_dataset(request: HttpRequest, arguments: dict[str, Any]) -> None:
    require(request.user, "change", arguments["name"])


def delete_dataset(request: HttpRequest, arguments: dict[str, Any]) -> None:
    require(request.user, "delete", arguments["name"])


def act_on_selection(request: HttpRequest, arguments: dict[str, Any]) -> None:
    (view if request.POST.get("action") == "compare" else change_selection)(request, arguments)


def ask_or_merge(request: HttpRequest, arguments: dict[str, Any]) -> None:
    """A question changes nothing. A merged copy takes the place of the run's last one."""
    (change_run if "merge" in request.POST else create)(request, arguments)


def _change_runs(request: HttpRequest, pks: list[int]) -> None:
    require(request.user, "create")
    for pk in pks:
        if run := Run.existing().only("name", "owner").filter(pk=pk).first():  # the view says 404
            require(request.user, "change", run)


PUBLIC = {"sign-in", "set-password"}
SELF_CHECKING = ("api/", "health/")  # the API also takes tokens, and so calls `require` itself

# To read (GET and HEAD), and for any other method.
_PAGE = (view, administer)
RULES: dict[str, tuple[Check, Check]] = {
    "home": _PAGE,
    "sign-out": (view, view),
    "account": (view, view),
    "people": (administer, administer),
    "workers": _PAGE,
    "job-progress": _PAGE,
    "job-cancel": (change_job, change_job),
    # The list of runs
    "runs": _PAGE,
    "compare": _PAGE,
    "act-on-runs": (view, act_on_selection),
    "delete-runs": (change_selection, change_selection),
    # Starting something
    "new-run": (create, create),
    "preview": (create, create),
    "outline": (create, create),
    "start-sample": (create, create),
    "sample": _PAGE,
    "trial": (create, create),
    "new-evaluation": (create, create),
    # A run
    "run": _PAGE,
    "rollouts": _PAGE,
    "explorer": (view, create),  # which saves what it finds to the library
    "rollout-text": _PAGE,
    "answer-text": _PAGE,
    "rollout-episode": _PAGE,
    "answer-episode": _PAGE,
    "run-export": _PAGE,
    "run-report": _PAGE,
    "run-settings": _PAGE,
    "run-config": _PAGE,
    "run-log": _PAGE,
    "evaluation": _PAGE,
    "evaluation-set": _PAGE,
    "history": _PAGE,
    "run-about": (view, change_run),
    "note": (change_run, change_run),
    "mark": (change_run, change_run),
    "rescore": (view, create),  # these leave the run as it is
    "rescored": (view, create),
    "survey": (view, create),
    "surveyed": (view, create),
    "stop": (change_run, change_run),
    "pause": (change_run, change_run),
    "resume": (change_run, change_run),
    "extend": (change_run, change_run),
    "free-checkpoint": (change_run, change_run),
    # Its models
    "run-model": (view, ask_or_merge),
    "run-question": (view, ask_or_merge),
    "run-download": _PAGE,
    "run-download-merged": (change_run, change_run),
    "run-discard-merged": (change_run, change_run),
    # Datasets. An import also asks whose its name is, once that is known.
    "datasets": _PAGE,
    "dataset": _PAGE,
    "dataset-skipped": _PAGE,
    "dataset-download": _PAGE,
    "dataset-import": _PAGE,
    "dataset-upload": (create, create),
    "dataset-hub": (create, create),
    "dataset-from-run": (create, create),
    "dataset-retry": (change_job, change_job),
    "dataset-discard": (change_job, change_job),
    "dataset-remap": (change_dataset, change_dataset),
    "dataset-delete": (delete_dataset, delete_dataset),
}
