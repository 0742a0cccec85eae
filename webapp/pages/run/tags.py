"""Tags that show completions and questions."""

from typing import Any

from django.template import Context, Library

from webapp.pages.run.readable import Shown, Typesetter
from webapp.pages.run.shading import Shaded, Shading
from webapp.runs.searching import Search

register = Library()


@register.simple_tag(takes_context=True)
def readable(context: Context, text: str) -> Shown:
    """A view may give the `search` to mark, and how many `texts` share the page."""
    page: dict[Any, Any] = context.render_context.dicts[0]  # which included templates share
    if Typesetter not in page:
        search = context.get("search")
        page[Typesetter] = Typesetter(
            search if isinstance(search, Search) else Search(), context.get("texts") or 60
        )
    return page[Typesetter].show(text)


@register.filter
def tokens_of(shading: Shading, rollout_id: int) -> Shaded | None:
    return shading.rollouts.get(rollout_id)
