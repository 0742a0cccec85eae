"""The charts of a rescore and of a survey, as static/js/rescore.js draws them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from django.urls import reverse

from rlcore.kinds.display import Chart
from webapp.runs.models import Run
from webapp.scheduler.models import Job

Points = Sequence[Mapping[str, Any]]
_SIDES = {"old": "As recorded", "new": "Rescored"}
_REWARD = Chart("reward", "Reward", "Where the two part, the run learned what only the old reward paid for.")
_GROUPS = Chart(
    "ranking",
    "Changed lessons",
    "The share of groups whose ranking changes, and of rollouts whose advantage changes sign.",
    format=".0%",
)


def rescore_charts(run: Run, result: Mapping[str, Any]) -> list[dict[str, Any]]:
    steps, charts = result["steps"], []
    if steps:
        link = f"{reverse('rollouts', args=[run.pk])}?step="
        rewards = [_curve(name, steps, [each[side] for each in steps]) for side, name in _SIDES.items()]
        shares = [
            _curve("Groups reranked", steps, [each["reranked"] / each["groups"] for each in steps]),
            _curve("Rollouts flipped", steps, [each["flipped"] / each["rollouts"] for each in steps]),
        ]
        charts += [_chart(_REWARD, rewards, link), _chart(_GROUPS, shares, link)]
    if len(levels := result["evaluations"]) > 1:
        led_by = levels[-1]["new"]["led_by"]
        # An accuracy and a mean score share no axis.
        sides = {side: name for side, name in _SIDES.items() if levels[-1][side]["led_by"] == led_by}
        title, form = ("Evaluation accuracy", ".0%") if led_by == "accuracy" else ("Held-out score", ".3~g")
        chart = Chart("held-out", title, "The same answers, with 95% intervals.", kind="eval", format=form)
        curves = [
            _with_intervals(name, [each[side] | {"step": each["step"]} for each in levels], led_by)
            for side, name in sides.items()
        ]
        charts.append(_chart(chart, curves, f"{reverse('evaluation', args=[run.pk])}?after="))
    return charts


def survey_charts(run: Run, job: Job) -> list[dict[str, Any]]:
    points = [
        {"step": (each["first"] + each["last"]) / 2, "value": each["share"], "interval": each["interval"]}
        for each in (job.result or {})["curve"]
    ]
    healthy = "Each point pools some steps, and has a 95% interval. A click opens the rollouts from there on."
    chart = Chart("yes", "Share of yes", healthy, kind="eval", format=".0%")
    link = f"{reverse('explorer', args=[run.pk])}?survey={job.pk}&answer=yes&from="
    firsts = {
        point["step"]: each["first"] for point, each in zip(points, (job.result or {})["curve"], strict=True)
    }
    return [_chart(chart, [_with_intervals("", points)], link) | {"opens": list(firsts.items())}]


def _chart(chart: Chart, curves: list[dict[str, Any]], link: str) -> dict[str, Any]:
    order = list(_SIDES.values()) if curves[0]["name"] in _SIDES.values() else []
    return asdict(chart) | {"id": chart.key, "order": order, "curves": curves, "link": link}


def _curve(name: str, points: Points, values: list[float | None]) -> dict[str, Any]:
    latest = next((value for value in reversed(values) if value is not None), None)
    return {"name": name, "x": [each["step"] for each in points], "y": values, "latest": latest}


def _with_intervals(name: str, points: Points, led_by: str | None = None) -> dict[str, Any]:
    points = [each for each in points if each["value"] is not None and each.get("led_by") == led_by]
    intervals = [each["interval"] or [each["value"]] * 2 for each in points]
    return _curve(name, points, [each["value"] for each in points]) | {"intervals": intervals}
