"""Selections that live in the URL."""

from collections.abc import Sequence
from contextlib import suppress

from django.http import HttpRequest


def nearest(request: HttpRequest, name: str, choices: Sequence[int], default: int) -> int:
    """The choice closest to the parameter, so that a stale or hand-typed link still opens."""
    with suppress(KeyError, ValueError):
        wanted = int(request.GET[name])
        if isinstance(choices, range) and choices.step == 1 and choices:
            return min(max(wanted, choices[0]), choices[-1])
        return wanted if wanted in choices else min(choices, key=lambda choice: abs(choice - wanted))
    return default


def pin(request: HttpRequest, **shown: int | None) -> None:
    """Makes the page's links and address name what it shows, such as a step that was only the latest.

    None removes a parameter.
    """
    query = request.GET.copy()
    for name, value in shown.items():
        if value is None:
            query.pop(name, None)
        else:
            query[name] = str(value)
    request.GET = query  # type: ignore[assignment]
