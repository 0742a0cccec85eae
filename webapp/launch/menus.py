"""The sources, tools and verifiers that a page may offer. Code and servers are only ever the operator's."""

from django import forms

from rlcore import plugins
from rlcore.config import servers
from rlcore.config.episodes import BUILT_IN_TOOLS, NO_TOOLS, SERVER
from rlcore.config.sources import BUILT_IN, GYM, HelpfulReplies
from rlcore.config.verifiers import ENVIRONMENT, TEACHER, VERIFIERS
from rlcore.datasets import library, offers_demonstrations, offers_pairs
from rlcore.datasets.demonstrations import offers_problems
from rlcore.kinds.reward_model import REWARD_MODEL
from rlcore.units import percent
from rlcore.verifiers.gym import generator_names
from webapp.runs.models import Run

Menu = dict[str, dict[str, str]]  # the label of each value, by group

_REWARD_MODELS_OFFERED = 200  # the newest
TOOL_SUMMARIES = {
    "calculator": "Exact arithmetic.",
    "python": "An interpreter in a sandbox.",
    "price": "Looks up a price, for the task shopping.",
    NO_TOOLS: "Single answers, even if the tasks have episodes.",
}
_OFFERS = {"problems": offers_problems, "pairs": offers_pairs, "demonstrations": offers_demonstrations}


def source_menu(reads: str = "problems") -> Menu:
    """The sources whose rows a kind of run can read."""
    versions, pairs = library.versions(), reads == "pairs"
    suited = [each for each in versions if _OFFERS[reads](each.summary)]
    prompts = [each for each in versions if each.summary.holds == "pairs" and reads == "problems"]
    return {
        "Built in": {name: name for name, kind in BUILT_IN.items() if (kind is HelpfulReplies) == pairs},
        "Library": _datasets(suited),
        "Prompts of pairs, for a reward model or the judge": _datasets(prompts),
        "Plugins": _plugins("task"),
        "reasoning-gym": {GYM + name: name for name in (generator_names() if reads == "problems" else ())},
    }


def verifier_menu(has_teacher: bool = False, has_environment: bool = False) -> Menu:
    """Two verifiers read no text, and only pass on what a teacher or an environment says."""
    offered = {TEACHER: has_teacher, ENVIRONMENT: has_environment}
    names = (name for name in VERIFIERS if offered.get(name, True))
    return {"Built in": {name: name for name in names}, "Plugins": _plugins("reward")}


def episode_menus() -> dict[str, Menu]:
    """By the setting's name. A tool has its summary in place of a label."""
    tools = {each.name: each.summary for each in plugins.available() if each.kind == "tool"}
    games = {name: name.removeprefix(SERVER) for name in servers.available("openenv")}
    return {
        "tools": {
            "Built in": {name: TOOL_SUMMARIES[name] for name in BUILT_IN_TOOLS},
            "Plugins": tools,
            "MCP servers": {
                name: about or "An MCP server." for name, about in servers.available("mcp").items()
            },
        },
        "environment": {"Plugins": _plugins("environment"), "OpenEnv servers": games},
        "agent": {"Plugins": _plugins("agent")},
    }


def reward_model_menu() -> Menu:
    """The finished reward-model runs, by their directory as a config spells it."""
    finished = Run.objects.filter(status=Run.Status.FINISHED, archived=False).defer("log_tail")
    # The text only spares parsing every run's config.
    likely = finished.filter(config_toml__contains='kind = "reward_model"').order_by("-pk")
    runs = [run for run in likely[:_REWARD_MODELS_OFFERED] if run.kind is REWARD_MODEL]
    return {"Trained here": {str(run.path.resolve()): _label(run) for run in runs}}


def _datasets(versions: list[library.Version]) -> dict[str, str]:
    return {
        each.source: f"{each.name}, version {each.version} ({each.summary.rows:,} rows)" for each in versions
    }


def _label(run: Run) -> str:
    result = f" ({percent(run.evaluation['accuracy'])} of held-out pairs)" if run.evaluation else ""
    return f"{run.name} #{run.pk}{result}"


def _plugins(kind: str) -> dict[str, str]:
    return {each.name: each.name.removeprefix("plugin:") for each in plugins.available() if each.kind == kind}


class RewardModelFields(forms.Form):
    """The fields that name a reward model, which the Verifiers page and the evaluation form share."""

    trained = forms.ChoiceField(
        label="Reward model",
        choices=lambda: reward_model_menu()["Trained here"] | {"": "A hub id, or a folder on the server"},
        required=False,
        help_text="A finished reward-model run, or any sequence classifier.",
    )
    typed = forms.CharField(label="Reward model's hub id or folder", required=False, max_length=4000)
    label = forms.CharField(
        required=False, max_length=200, help_text="For a classifier with several labels: the one to reward."
    )
