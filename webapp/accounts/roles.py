"""The three roles. They are Django's own two flags, so a permission check costs no query."""

from typing import Any

from django.db import models

OWNER = "owner"  # the account that `rollscope link` signs in


class Role(models.TextChoices):
    """What a person may do. Each role includes those before it."""

    VIEWER = "viewer"
    MEMBER = "member"
    ADMINISTRATOR = "administrator"


def role_of(user: Any) -> Role:
    return Role.ADMINISTRATOR if user.is_superuser else Role.MEMBER if user.is_staff else Role.VIEWER


def flags_of(role: str) -> dict[str, bool]:
    return {"is_superuser": role == Role.ADMINISTRATOR, "is_staff": role != Role.VIEWER}
