"""Template filters for what is said about waiting and following."""

import re
import shlex

from django.template import Library
from django.urls import reverse
from django.utils.safestring import SafeString, mark_safe

from webapp.runs.figures import with_code

register = Library()


@register.filter
def with_runs(reason: str) -> SafeString:
    """Each #12 links to its run."""

    def link(run: re.Match[str]) -> str:
        return f'<a href="{reverse("run", args=[run[1]])}">{run[0]}</a>'

    return mark_safe(re.sub(r"(?<= )#([0-9]+)", link, with_code(reason)))


@register.filter
def shell_quoted(path: str) -> str:
    return shlex.quote(path)
