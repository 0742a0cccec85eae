"""How the dashboard shows a kind of run, and the charts that several kinds share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from rlcore.config import RunConfig
from rlcore.stats.scores import level_of


@dataclass(frozen=True)
class Chart:
    """One chart of a run, which static/js/charts.js draws."""

    key: str  # a field of the event's data
    title: str
    healthy: str  # one line on what it should look like
    kind: Literal["step", "eval", "set"] = "step"  # of the events that it reads
    per_rollout: bool = False  # a count, drawn as a share of the step's rollouts
    format: str = ".3~g"  # in d3's notation
    extra: bool = False  # shown on request
    empty: str = ""  # why steps may leave it blank
    within: tuple[str, ...] = ()  # the path to an object that has a curve for each of its keys
    only: str = ""  # the one of those keys that it shows, if not all
    order: tuple[str, ...] = ()  # of those keys, so that a task has one colour in every chart
    set: str = ""  # the evaluation set that it shows
    id: str = ""  # the key, unless given
    stacked: bool = False
    smoothed: bool = True  # False for a figure without noise, which smoothing would only make lag
    curves: tuple[tuple[str, str], ...] = ()  # names and keys, in place of the one key
    per: str = ""  # a field beside the key, of which it is drawn as a share
    without: tuple[str, ...] = ()  # fields that are taken from that total first
    count_in: tuple[str, ...] = ()  # the path to a total that it is divided by. A step that lacks it counts 0

    def __post_init__(self) -> None:
        assert not (self.key and self.curves), f"{self.title} would look for its key inside each curve's"

    @property
    def divisor(self) -> str:
        """The field beside the key by which it is divided, if any."""
        return "rollouts" if self.per_rollout else self.per

    def scores_in(self, data: Mapping[str, Any]) -> Iterator[tuple[str, float | None, Any]]:
        """The name, value and interval of each curve's point, given an evaluation's data."""
        samples = data.get("samples", 1) if self.key == "accuracy" else 1
        parts = data.get("tasks", {}) if self.within else {f"avg@{samples}" if samples > 1 else "": data}
        for name, part in parts.items():
            value = level_of(part, by_score=True) if self.key == "score" else part.get(self.key)
            yield name, value, part.get(f"{self.key}_interval")
        if samples > 1 and not self.within:
            yield f"pass@{samples}", data.get("pass_at", {}).get(str(samples)), None
        if self.key == "accuracy" and "length" in data and not self.within:
            for rule in ("longer", "shorter"):
                yield f"{rule} reply", data["length"][rule]["accuracy"], None


Sections = dict[str, list[Chart]]  # by title


@dataclass(frozen=True, kw_only=True)
class Display:
    """What the pages need to know of a kind of run. Each kind fills one in, in its own display.py."""

    # Under webapp/templates. It extends kinds/base.html, and has the kind's own parts of each page.
    template: str
    tabs: dict[str, str]  # titles by route name. The first is the run's own page
    exports: dict[str, str]  # titles by the name of a table in `rollscope export`
    # Takes the config, the latest `ready` event's data (empty until there is one), and the labels of the
    # tasks and sets that a score leads.
    charts: Callable[[RunConfig, Mapping[str, Any], frozenset[str]], Sections]
    compared: tuple[str, ...]  # the ids of the charts that a comparison of runs opens with
    compared_by_score: tuple[str, ...] = ()  # in their place, where no verifier says what is right
    review: Literal["answers", "pairs"] = "answers"  # what its evaluations' rows are
    tie: str = "wrong"  # what a pair counts as when its replies score the same
    scores_are: str = ""  # a sentence on what a reply's score is, where that needs saying
    sidebar: str = ""  # the title of what the overview shows beside its charts
    sidebar_events: tuple[str, ...] = ()  # the kinds of event after which that is drawn again
    model_page: str = "weights/model.html"  # the Model tab's template
    takes_questions: bool = True  # whether that tab puts questions to its weights, and merges its adapters
    start_label: str = "Starting model"  # names the model of step 0
    start_use: str = "starts from it"  # follows the run's name, as the reason to keep that model
    start_refusal: str = ""  # why that model cannot be downloaded, if it cannot

    @property
    def home(self) -> str:
        """The route name of the run's own page."""
        return next(iter(self.tabs))

    def sections(
        self,
        config: RunConfig,
        ready: Mapping[str, Any] | None = None,
        scored: frozenset[str] = frozenset(),
        logged: Sequence[str] = (),
    ) -> Sections:
        """Returns the sections that have charts, with an id for each chart.

        `logged` are the names that reward functions have given `log_metric`.
        """
        sections = list(self.charts(config, ready or {}, scored).items())
        own = [
            Chart(
                "", name, "Each step's mean of log_metric.", within=("logged",), only=name, id=f"logged-{i}"
            )
            for i, name in enumerate(logged)
        ]
        sections.insert(1, ("Logged by your rewards", own))
        return {
            title: [replace(chart, id=chart.id or chart.key) for chart in charts]
            for title, charts in sections
            if charts
        }


GRADIENT_NORM = Chart(
    "grad_norm", "Gradient norm", "Before clipping. Should be steady; spikes suggest too high a rate."
)
LEARNING_RATE = Chart(
    "learning_rate", "Learning rate", "Follows the warm-up and the decay.", format=".1e", smoothed=False
)
ACCURACY = Chart(
    "accuracy",
    "Evaluation accuracy",
    "On held-out problems, with 95% intervals. Trust this one.",
    kind="eval",
    format=".0%",
    empty="This run holds out no problems.",
)
MEAN_SCORE = Chart(
    "score",
    "Held-out score",
    "The mean total reward. Should rise; read the answers too, as a policy can exploit a reward's flaws.",
    kind="eval",
    empty="This run holds out no problems.",
)


def by_task(
    config: RunConfig, chart: Chart, healthy: str = "One task should not gain at the cost of another."
) -> list[Chart]:
    """Returns the chart with a curve for each task, or no chart if there is only one task."""
    split = replace(
        chart,
        id=f"{chart.key}-by-task",
        title=f"{chart.title} by task",
        healthy=healthy,
        within=("tasks",),
        order=tuple(config.task_labels),
    )
    return [split] if len(config.tasks) > 1 else []


def of_set(chart: Chart, label: str, index: int) -> Chart:
    """Returns a chart of the held-out rows as that of an evaluation set."""
    return replace(chart, title=label, kind="set", set=label, id=f"set-{index}", empty="")


def held_out_answers(config: RunConfig, scored: frozenset[str]) -> Chart:
    """Returns the chart of the held-out problems' answers."""
    return MEAN_SCORE if scored.issuperset(config.task_labels) else ACCURACY


def answer_sets(config: RunConfig, scored: frozenset[str]) -> list[Chart]:
    """Returns a chart for each evaluation set of problems."""
    charts = []
    for index, (label, each) in enumerate(zip(config.set_labels, config.eval.sets, strict=True)):
        healthy = "Share of problems answered right, with 95% intervals."
        if (k := each.samples) > 1:
            healthy = (
                f"avg@{k} is the share of samples that are right; pass@{k}, of problems with a right one."
            )
        chart = MEAN_SCORE if label in scored else replace(ACCURACY, healthy=healthy)
        charts.append(of_set(chart, label, index))
    return charts
