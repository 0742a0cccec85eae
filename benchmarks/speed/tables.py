"""The benchmarks' figures, as Markdown."""

from collections.abc import Callable, Iterable, Sequence
from statistics import median

from speed.trial import Step, Trial

COLUMNS = (
    "step",
    "sampling",
    "grading",
    "updating",
    "completion tokens a second",
    "peak memory",
    "tied groups",
    "times the floor",
)


def header(*columns: str) -> str:
    return f"{row(*columns)}\n{row(*['---'] * len(columns))}"


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def figures(trials: Sequence[Trial], floor: Callable[[Step], float]) -> list[str]:
    """Under `COLUMNS`."""
    steps = [step for trial in trials for step in trial.steps]
    phases = ("seconds", "sampling", "grading", "updating")
    seconds = sum(step.seconds for step in steps)
    tied = 1 - sum(len(step.untied) for step in steps) / sum(len(step.groups) for step in steps)
    return [
        *(f"{median(getattr(step, phase) for step in steps):.1f} s" for phase in phases),
        f"{sum(step.tokens for step in steps) / seconds:,.0f}",
        f"{max(trial.peak for trial in trials) / 1e9:.1f} GB",
        f"{tied:.0%}",
        f"{seconds / sum(map(floor, steps)):.1f}",
    ]


def step_time(trials: Iterable[Trial]) -> float:
    return median(step.seconds for trial in trials for step in trial.steps)


def peak(trials: Iterable[Trial]) -> float:
    return max(trial.peak for trial in trials)


def ratio(measure: Callable[[Sequence[Trial]], float], over: Sequence[Trial], under: Sequence[Trial]) -> str:
    """Of all the rounds together, and the range of the rounds' own."""
    rounds = [measure([a]) / measure([b]) for a, b in zip(over, under, strict=True)]
    return f"{measure(over) / measure(under):.2f} ({min(rounds):.2f} to {max(rounds):.2f})"
