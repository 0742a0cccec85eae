"""The one permission check. Pages, sockets, downloads and the API all ask here."""

from typing import Any, Literal

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest

from rlcore.datasets import library
from webapp.accounts.roles import Role, role_of
from webapp.runs.models import Run
from webapp.scheduler.models import Job

Action = Literal["view", "create", "change", "delete", "administer"]
Thing = Run | Job | library.Version | str  # text is a dataset's name


def require(user: Any, action: Action, thing: Thing | None = None) -> None:
    if reason := _refusal(user, action, thing):
        raise PermissionDenied(reason)


def allows(user: Any, action: Action, thing: Thing | None = None) -> bool:
    return not _refusal(user, action, thing)


def may(request: HttpRequest) -> dict[str, Any]:
    """Returns the context in which templates leave out controls. `rules` is what enforces it."""
    user = getattr(request, "user", None)  # an error may come before anyone is known
    return {"may": {"create": allows(user, "create"), "administer": allows(user, "administer")}}


def owner_of_dataset(name: str) -> User | None:
    """Whoever imported its first version, or is doing so. Nobody owns one saved from the command line."""
    imports = Job.objects.filter(kind="import").select_related("owner").order_by("pk")
    if library.numbers(name):
        number = library.first_number(name)
        first = imports.filter(result__name=name, result__version=number, result__new=True).last()
    else:
        first = imports.filter(request__name=name, status__in=[Job.Status.QUEUED, Job.Status.RUNNING]).first()
    return first.owner if first else None


def _refusal(user: Any, action: Action, thing: Thing | None) -> str | None:
    if not (user and user.is_authenticated and user.is_active):
        return "Sign in first."
    role = role_of(user)
    if action == "view" or role == Role.ADMINISTRATOR:
        return None
    if action not in ("create", "change", "delete"):
        return "Only an administrator can do this."
    if role == Role.VIEWER:
        return "A viewer cannot start or change anything. Ask an administrator to make you a member."
    if action == "create":
        return None
    if isinstance(thing, Run | Job):
        if thing.owner_id == user.pk:
            return None
        return _not_yours(f"The run {thing.name}" if isinstance(thing, Run) else "This job", thing.owner)
    if thing is None:
        return _not_yours("This", None)
    name = thing.name if isinstance(thing, library.Version) else thing.lower()
    if not library.NAME.fullmatch(name):  # nothing has such a name, and nothing can be given it
        return None
    owner = owner_of_dataset(name)
    if owner == user or not (owner or library.numbers(name)):
        return None
    reason = _not_yours(f"The dataset {name}", owner)
    return reason if action == "delete" else f"{reason} Import yours under another name."


def _not_yours(what: str, owner: User | None) -> str:
    if not owner:
        return f"{what} has no owner, so only an administrator can change it."
    return f"{what} belongs to {owner.username}. Only they or an administrator can change it."
