"""Lets templates leave out the controls that a person may not use. `rules` is what enforces it."""

from typing import Any

from django import template
from django.http import HttpRequest

from webapp.accounts.access import Thing, allows

register = template.Library()


def may(request: HttpRequest) -> dict[str, Any]:
    user = getattr(request, "user", None)  # an error may come before anyone is known
    return {"may": {"create": allows(user, "create"), "administer": allows(user, "administer")}}


@register.filter
def may_change(user: Any, thing: Thing) -> bool:
    return allows(user, "change", thing)
