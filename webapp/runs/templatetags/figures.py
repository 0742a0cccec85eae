"""Filters that write numbers the way the pages show them."""

from typing import Any

from django.template import Library

from rlcore.verdict import describe

register = Library()


@register.filter
def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.0%}"


@register.filter
def signed(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:+.2f}".replace("-", "\u2212") if value else "0"


@register.filter
def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


@register.filter
def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


@register.filter
def split_thinking(text: str) -> tuple[str, str]:
    """A completion's thinking and the rest, which together are the whole text."""
    thinking, end, rest = text.partition("</think>")
    return (thinking + end, rest) if end else ("", text)


@register.filter(name="describe")
def describe_verdict(verdict: dict[str, Any]) -> str:
    return describe(verdict).replace("->", "\u2192")
