"""Filters that write numbers and labels the way the pages show them."""

import re
from typing import Any

from django.template import Library
from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

from rlcore import units
from rlcore.formats import thinking
from rlcore.stats.length_baselines import describe_baselines
from rlcore.stats.verdict import describe, leading
from webapp.runs.models import Run

register = Library()
register.filter(units.duration)
register.filter("baselines", describe_baselines)


@register.filter
def percent(share: float | None) -> str:
    return "n/a" if share is None else units.percent(share)


@register.filter
def signed(value: float | None) -> str:
    if value is None:
        return "n/a"
    return f"{value:+.2f}".replace("-", "\u2212") if value else "0"


@register.filter
def score(value: float | None) -> str:
    """On a reward's scale, which may be of any size."""
    if value is None:
        return "n/a"
    return f"{value:{'z.2f' if abs(value) >= 0.1 else 'z.2g'}}".replace("-", "\u2212")


@register.filter
def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


@register.filter
def leading_p(verdict: dict[str, Any]) -> str:
    """Of the change that the verdict's conclusion is about."""
    return p_value(leading(verdict)["p_value"])


@register.filter
def share(part: float, whole: float) -> str:
    return percent(part / whole if whole else None)


@register.filter
def with_code(message: str) -> SafeString:
    """One of our messages, with what it has in backticks set as code."""
    return mark_safe(re.sub(r"(?<!`)`([^`\n]+)`(?!`)", r"<code>\1</code>", escape(message)))


@register.filter
def split_thinking(text: str) -> tuple[str, str]:
    return thinking.split_thinking(text)


@register.filter(name="describe")
def describe_verdict(verdict: dict[str, Any]) -> str:
    return describe(verdict).replace("->", "\u2192")


@register.filter
def step_name(run: Run, step: int) -> str:
    """Names the model that a run evaluated at a step. At 0 that is not one of its own."""
    if not step and run.parent_step:
        return f"step {run.parent_step} of its parent"
    if run.kind.trains:
        return f"step {step}"
    return "its parent's starting model" if run.parent_id else "the evaluated model"
