"""Tags and filters of the review pages and of a run's header."""

from typing import Any

from django.template import Context, Library
from django.utils.html import format_html_join
from django.utils.safestring import SafeString

from webapp.pages.evals.headline import headline

register = Library()
register.simple_tag(headline)


@register.simple_tag(takes_context=True)
def carry(context: Context, *names: str) -> SafeString:
    """Hidden fields that keep these parameters of the URL when a form changes another."""
    query = context["request"].GET
    fields = ((name, query[name]) for name in names if query.get(name))
    return format_html_join("", '<input type="hidden" name="{}" value="{}">', fields)


@register.filter
def points(change: float) -> str:
    return f"{100 * change:+.1f}".replace("-", "\u2212") if round(change, 3) else "0"


@register.filter
def lead(change: dict[str, Any]) -> str:
    low, high = (round(100 * bound) for bound in change["interval"])
    gain = round(100 * (change["after"] - change["before"]))
    return f"{gain:+d} points (95% interval {low} to {high})".replace("-", "\u2212")
