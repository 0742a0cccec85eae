import json

import pytest

from rlcore.kinds.grpo import GRPO
from rlcore.rundir.recorder import Recorder
from tests import tiny
from webapp.pages.run.downsampling import Window
from webapp.pages.run.series import chart_data
from webapp.runs.columns import pack_metrics
from webapp.runs.models import Event
from webapp.scheduler.queue import enqueue
from workers.ingest import ingest

SPIKES = {777: 99, 2590: -99, 5: None}


def reward(step):
    return SPIKES.get(step, step % 7 / 7)


@pytest.fixture
def long(db, lucky):
    run = enqueue("Long", lucky, None)
    metrics = {"rollouts": 10, "sampling_seconds": 3, "grading_seconds": 1, "updating_seconds": 1}
    metrics["use"] = {"taught": 6, "tied": 3, "truncated": 1, "unscored": 0}
    run.step = run.seq = 2600
    Event.objects.bulk_create(
        Event(run=run, seq=step, kind="step", step=step, data={**metrics, "reward": reward(step)})
        for step in range(1, 2601)
    )
    run.save()
    pack_metrics(run)
    return run


def test_a_long_curve_keeps_its_spikes_and_a_zoom_has_every_step(long, django_assert_num_queries):
    [whole] = chart_data(long, Window())["curves"]["reward"]
    points = [point for point in zip(whole["x"], whole["y"], strict=True) if point[1] is not None]
    assert len(points) < 1010
    assert all(value == reward(step) for step, value in points)
    assert [point for point in points if abs(point[1]) > 1] == [(777, 99), (2590, -99)]
    with django_assert_num_queries(5):
        data = chart_data(long, Window(2400.5, 2550))
    [zoomed] = json.loads(json.dumps(data, allow_nan=False))["curves"]["reward"]
    assert (zoomed["x"], zoomed["y"]) == ([*range(2400, 2552)], [*map(reward, range(2400, 2552))])
    assert data["totals"] == (
        "Of 2 h 53 min: 50% sampling, 25% grading, 25% updating. "
        "Of 26,000 rollouts: 60% taught something, 30% were tied, 10% were cut off."
    )


def test_superseded_steps_leave_the_charts(long):
    recorder = Recorder(long.path)
    recorder.record("ready", {}, 748)
    for step in range(749, 752):
        recorder.record("step", {"reward": 5}, step, [])
    ingest(long)
    [resumed] = chart_data(long, Window())["curves"]["reward"]
    assert (resumed["x"], resumed["y"][-4:]) == ([*range(1, 752)], [reward(748), 5, 5, 5])


def test_the_phases_add_up_to_the_time_of_the_steps_and_evaluations(indexed, trained):
    curves = chart_data(indexed, Window())["curves"]
    evaluating = {event.step: event.data["seconds"] for event in indexed.events.filter(kind="eval")}
    stacked = {
        name: [*map(sum, zip(*(layer["y"] for layer in curves[name]), strict=True))]
        for name in ("time", "use")
    }
    assert stacked["time"] == pytest.approx(
        [m["seconds"] + evaluating.get(m["step"], 0) for m in trained.metrics()]
    )
    assert stacked["use"] == pytest.approx([1] * 10)
    assert curves["accuracy"][0]["x"] == [0, 5, 10]


@pytest.mark.parametrize(
    ("engine", "dtype", "shown"),
    [("native", "float32", False), ("native", "bfloat16", True), ("vllm", "float32", True)],
)
def test_the_gap_is_among_the_eight_first_charts_when_there_can_be_one(engine, dtype, shown):
    sections = GRPO.display.sections(tiny.config(), {"engine": engine, "dtype": dtype})
    first = [chart.key for charts in sections.values() for chart in charts if not chart.extra]
    assert (len(first), "logprob_gap" in first) == (8, shown)
