"""The form of a rescore: the part of the new-run form that says how rollouts are rewarded."""

from dataclasses import replace
from typing import Self

from django.http import QueryDict

from rlcore.config import RunConfig, to_data
from rlcore.config.fields import item_class, tables
from rlcore.config.sources import short_name
from rlcore.rescoring.settings import OF_A_TASK, copy_settings, listed, run_settings, sources_in
from webapp.launch.fieldsets import Fieldset
from webapp.launch.form import RunForm, posted_table, posted_verifiers

_OF_A_SOURCE = ("threshold", *OF_A_TASK)


class RewardForm(RunForm):
    """A run's config, of which only the rewards are shown and may change."""

    _of_the_run: tuple[str, ...] = ()

    @classmethod
    def of_rewards(cls, config: RunConfig, post: QueryDict | None = None) -> Self:
        """A set with no verifier of its own is left out: it follows its task, as it does in a run."""
        form = cls(data := to_data(config))
        form._of_the_run = run_settings(config)
        for place, table in sources_in(data).items():
            is_own = table.get("verifiers") or table["verifier"] != "auto"
            if place.startswith("tasks.") or is_own or not data["tasks"]:
                listed(table)
            if post and (verifiers := posted_verifiers(post, place)):
                typed = posted_table(post, item_class(place.split(".")[-2], table), f"{place}.")
                copy_settings(typed, table, _OF_A_SOURCE)
                table["verifiers"] = verifiers
        for name, _, setting in (key.partition(".") for key in form._of_the_run if form.kind.uses(key)):
            if post:
                copy_settings(posted_table(post, tables()[name], f"{name}."), data[name], [setting])
        return form

    @property
    def _may_have_environment(self) -> bool:
        return any(table.get("environment") or table.get("agent") for table in sources_in(self.data).values())

    @property
    def rewards(self) -> list[Fieldset]:
        """A fieldset for each source that has verifiers, under the source's name."""
        sources = sources_in(self.data)
        return [
            replace(
                each,
                title=str(sources[each.key].get("name") or short_name(sources[each.key]["source"])),
                fields=[
                    field for field in each.fields if field.setting.key.rpartition(".")[2] in _OF_A_SOURCE
                ],
            )
            for each in (*self.tasks, *self.sets)
            if each.verifiers
        ]

    @property
    def shaping(self) -> Fieldset:
        """The run's settings that turn scores into advantages."""
        fields = [
            field for each in self.tables for field in each.fields if field.setting.key in self._of_the_run
        ]
        return Fieldset("Length penalties and advantages", fields, "shaping")

    def add_verifier(self, place: str) -> None:
        if table := sources_in(self.data).get(place):
            plugins = self._verifier_menu["Plugins"]
            in_use = {each.get("name") for each in listed(table)}
            table["verifiers"].append(
                {"name": next((name for name in plugins if name not in in_use), "exact")}
            )
