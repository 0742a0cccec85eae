"""Sign-in links. Whoever can run commands on the server, and so read its secret key, can make one."""

from datetime import timedelta

from django.contrib.auth.models import User
from django.core import signing
from django.urls import reverse

LINK_LIFETIME = timedelta(hours=12)
_SALT = "rollscope.sign-in"


def owner_link() -> str:
    """The path and query that sign in the owner, whose account is made on first use."""
    owner, _ = User.objects.get_or_create(username="owner", defaults={"is_superuser": True, "password": "!"})
    return f"{reverse('sign-in')}?token={signing.dumps(owner.pk, salt=_SALT)}"


def user_of(token: str) -> User | None:
    try:
        pk = signing.loads(token, salt=_SALT, max_age=LINK_LIFETIME)
    except signing.BadSignature:
        return None
    return User.objects.filter(pk=pk, is_active=True).first()
