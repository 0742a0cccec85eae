"""Limits tries at passwords. The database counts them, so a restart or a second server gives no more."""

import hashlib
import ipaddress
import math
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.http import HttpRequest
from django.utils import timezone

from rlcore.errors import UserError
from webapp.accounts.models import Guess

WINDOW = timedelta(minutes=15)
# The account's own limit is the looser, so that a stranger at one address cannot lock its owner out.
MOST_BY_BOTH, MOST_BY_ACCOUNT, MOST_BY_ADDRESS = 5, 20, 30


class TooManyGuesses(UserError):
    """Raised when a password may not be tried for another `seconds`."""

    def __init__(self, seconds: int) -> None:
        minutes = math.ceil(seconds / 60)
        super().__init__(f"Too many wrong passwords. Try again in {minutes} minute{'s' * (minutes != 1)}.")
        self.seconds = seconds


def guess(request: HttpRequest, name: str, is_right: Callable[[], object]) -> bool:
    now = timezone.now()
    Guess.objects.filter(at__lte=now - WINDOW).delete()
    account = {"account": hashlib.sha256(name.lower().encode(errors="replace")).hexdigest()}
    address = {"address": address_of(request)}
    # Counted before it is checked, or tries sent all at once would each find room.
    this = Guess.objects.create(**account, **address)
    limits = [(account | address, MOST_BY_BOTH), (account, MOST_BY_ACCOUNT), (address, MOST_BY_ADDRESS)]
    others = Guess.objects.exclude(pk=this.pk).order_by("-at")
    if in_the_way := [each.at for by, most in limits for each in others.filter(**by)[most - 1 : most]]:
        this.delete()
        raise TooManyGuesses(math.ceil((max(in_the_way) + WINDOW - now).total_seconds()))
    if not is_right():
        return False
    Guess.objects.filter(**account, **address).delete()
    return True


def address_of(request: HttpRequest) -> str:
    """The proxy adds the last forwarded address. Any before it are the sender's own claim."""
    forwarded = request.headers.get("X-Forwarded-For", "") if settings.PUBLIC_URL else ""
    for text in (forwarded.rpartition(",")[2].strip(), request.META.get("REMOTE_ADDR", "")):
        try:
            address = ipaddress.ip_address(text)
        except ValueError:
            continue
        if isinstance(address, ipaddress.IPv4Address):
            return str(address)
        return str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
    return ""
