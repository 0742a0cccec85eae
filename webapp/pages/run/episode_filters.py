"""The filters by tool, error and ending, which the explorer and the Evaluation tab share."""

from typing import Any

from django import forms

from rlcore.rundir.transcript import ENDINGS, NO_TOOL
from webapp.runs.episode_tags import ERROR_FILTERS, EpisodeFilter
from webapp.runs.models import Run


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
        tools = {name: name for name in filter(None, [*run.tools, wanted.tool])} | {NO_TOOL: "No valid call"}
        return [
            {"name": name, "choices": choices.items(), "chosen": chosen}
            for name, choices, chosen in zip(
                wanted._fields, (tools, ERROR_FILTERS, ENDINGS), wanted, strict=True
            )
        ]
