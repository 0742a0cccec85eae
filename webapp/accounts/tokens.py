"""Personal API tokens. Each has 256 random bits, so a fast hash is enough."""

import hashlib
import secrets
from datetime import timedelta

from django.contrib.auth.models import User
from django.utils import timezone

from rlcore.errors import UserError
from webapp.accounts.models import Token

PREFIX = "rollscope_"
LONGEST_NAME = 80
_USE_PRECISION = timedelta(minutes=1)  # so that a script that polls does not write at every call


def make_token(user: User, name: str) -> str:
    """The secret, which cannot be had again."""
    name = " ".join(name.split())
    if not name or len(name) > LONGEST_NAME or not name.isprintable():
        raise UserError(f"Name the token after where you will use it, in up to {LONGEST_NAME} characters.")
    secret = PREFIX + secrets.token_urlsafe(32)
    Token.objects.create(user=user, name=name, digest=_digest(secret), ending=secret[-4:])
    return secret


def user_of_token(secret: str) -> User | None:
    token = Token.objects.select_related("user").filter(digest=_digest(secret), user__is_active=True).first()
    if not token:
        return None
    now = timezone.now()
    if not token.used_at or now - token.used_at > _USE_PRECISION:
        Token.objects.filter(pk=token.pk).update(used_at=now)
    return token.user


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
