"""Template filters: numbers, labels and messages as the pages write them."""

import re
import shlex
from typing import Any

from django.template import Library
from django.urls import reverse
from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe
from rich.filesize import decimal

from rlcore import units
from rlcore.formats import thinking
from rlcore.stats.length_baselines import describe_baselines
from rlcore.stats.verdict import describe, leading
from webapp.accounts.access import Thing, allows
from webapp.runs.lineage import model_label
from webapp.runs.models import Run

register = Library()
register.filter(units.duration)
register.filter(thinking.split_thinking)
register.filter(model_label)
register.filter("shell_quoted", shlex.quote)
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
def size(count: float | None) -> str:
    """Bytes in powers of 1,000, as the log and the commands write them. Django's filter takes 1,024."""
    return decimal(round(count or 0)).replace(" ", "\xa0")


@register.filter
def brief_time(seconds: float) -> str:
    """A call may take a millisecond, or minutes."""
    if seconds < 1e-4:
        return "< 0.1 ms"
    if seconds >= 10:
        return units.duration(seconds)
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{1000 * seconds:.{int(seconds < 0.001)}f} ms"


@register.filter
def negated(value: float) -> float:
    return -value


@register.filter
def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


@register.filter
def leading_p(verdict: dict[str, Any]) -> str:
    """Of the change that the verdict's conclusion is about."""
    return p_value(leading(verdict)["p_value"])


@register.filter
def with_code(message: str) -> SafeString:
    """One of our messages, with what it has in backticks set as code."""
    return mark_safe(re.sub(r"(?<!`)`([^`\n]+)`(?!`)", r"<code>\1</code>", escape(message)))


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


@register.filter
def with_runs(reason: str) -> SafeString:
    """Each #12 links to its run."""

    def link(run: re.Match[str]) -> str:
        return f'<a href="{reverse("run", args=[run[1]])}">{run[0]}</a>'

    return mark_safe(re.sub(r"(?<= )#([0-9]+)", link, with_code(reason)))


@register.filter
def points(change: float) -> str:
    return f"{100 * change:+.1f}".replace("-", "\u2212") if round(change, 3) else "0"


@register.filter
def lead(change: dict[str, Any]) -> str:
    low, high = (round(100 * bound) for bound in change["interval"])
    gain = round(100 * (change["after"] - change["before"]))
    return f"{gain:+d} points (95% interval {low} to {high})".replace("-", "\u2212")


@register.filter
def may_change(user: Any, thing: Thing) -> bool:
    return allows(user, "change", thing)
