"""The filters by tool, error and ending, which the explorer and the Evaluation tab share."""

import json
from collections.abc import Iterator
from typing import Any

from django import forms

from rlcore.rundir.transcript import ENDINGS, NO_TOOL
from webapp.runs.episode_tags import ERROR_FILTERS, EpisodeFilter
from webapp.runs.evaluations import ready_of
from webapp.runs.models import Run

_RECENT = 100


class EpisodeQuery(forms.Form):
    """The three, as a URL has them."""

    tool = forms.CharField(label="Tool", max_length=1000, required=False)
    error = forms.ChoiceField(label="Error", choices=ERROR_FILTERS, required=False)
    ending = forms.ChoiceField(label="Ending", choices=ENDINGS, required=False)

    @property
    def wanted(self) -> EpisodeFilter:
        """Without what is not valid."""
        self.is_valid()
        return EpisodeFilter(*(self.cleaned_data.get(name, "") for name in EpisodeFilter._fields))

    def menus(self, run: Run) -> list[dict[str, Any]]:
        """A run without episodes has none, unless the URL has a filter that could then not be undone."""
        wanted = self.wanted
        if not (run.config.has_episodes or any(wanted)):
            return []
        names = sorted(filter(None, {*_tools_of(run), wanted.tool} - {NO_TOOL}))
        tools = {name: name for name in names} | {NO_TOOL: "No valid call"}
        may_call = bool(names) or any(each.tools or each.agent for each in run.config.sources.values())
        return [
            {"name": name, "choices": choices.items(), "chosen": chosen}
            for name, choices, chosen in zip(
                wanted._fields, (tools, ERROR_FILTERS, ENDINGS), wanted, strict=True
            )
            if may_call or chosen or name == "ending"
        ]


def _tools_of(run: Run) -> Iterator[str]:
    """Those that were offered. An agent brings its own, which are known only from the latest calls."""
    ready = ready_of(run)
    for used in [*ready.get("tasks", {}).values(), *ready.get("sets", {}).values()]:
        yield from (tool["function"]["name"] for tool in used.get("episodes", {}).get("tools", ()))
    if any(source.agent for source in (*run.config.tasks, *run.config.eval.sets)):
        steps = run.events.filter(kind="step").order_by("-seq").values_list("data", flat=True)[:_RECENT]
        yield from (name for data in steps for name in data.get("episodes", {}).get("tools", ()))
        for answer in run.answers.exclude(episode=None).order_by("-step")[:_RECENT]:
            yield from (call["tool"] for call in json.loads(answer.episode or "")["calls"])
