"""The product as a user meets it: a real server, Celery worker, WebSocket and browser."""

import re
import signal

import pytest
from playwright.sync_api import expect

from rlcore.rundir import current_events
from tests.support.browser import ended, launch
from tests.support.system import wait_for

REWARD = "document.querySelector('#chart-reward .plot')"


def charted_steps(page, at_least):
    page.wait_for_function(f"() => {REWARD}.data?.[0].x.length >= {at_least}")
    return page.evaluate(f"{REWARD}.data[0].x")


@pytest.mark.parametrize("stack", ["embedded", pytest.param("redis-and-postgres", marks=pytest.mark.slow)])
def test_launch_watch_and_compare(stack, request, lucky, trained, page):
    environment = {}
    if stack == "redis-and-postgres":
        environment["ROLLSCOPE_POLL_SECONDS"] = "0"  # only the channel layer can bring news
        environment["REDIS_URL"] = request.getfixturevalue("redis_url")
        environment["DATABASE_URL"] = request.getfixturevalue("postgres_url")
    dashboard, sockets = request.getfixturevalue("serve")(**environment), []
    page.on("websocket", lambda socket: sockets.append(socket))

    page.goto(dashboard.link)
    expect(page.get_by_text("Train your first model")).to_be_visible()
    launch(page, lucky)
    expect(page.locator("#activity")).to_contain_text("Loading PyTorch")
    trainer = dashboard.trainer()
    trainer.suspend()
    expect(page.locator("#chart-reward")).to_contain_text("No points yet")
    if stack == "redis-and-postgres":
        page.wait_for_timeout(7000)  # an idle socket must outlast redis-py's default timeout
    trainer.resume()

    expect(page.locator("#status")).to_have_text("Finished")
    verdict = trained.verdict()
    expect(page.locator("#verdict")).to_contain_text(f"{verdict['fixed']} fixed, {verdict['broken']} broken")
    expect(page.locator("#latest")).to_contain_text("All of step 10")
    expect(page.locator("#log")).to_contain_text("Verdict: better")
    assert charted_steps(page, 10) == list(range(1, 11))
    assert len(sockets) == 1

    page.reload()
    page.get_by_label("All charts").check()
    assert charted_steps(page, 10) == list(range(1, 11))
    assert page.evaluate(f"{REWARD}.data[0].y") == pytest.approx([row["reward"] for row in trained.metrics()])
    expect(page.locator(".plot.js-plotly-plot")).to_have_count(18)
    expect(page.locator("#chart-kl")).to_contain_text("KL weight is above 0")
    ticks = """async () => {
        const { stepLayout } = await import("/static/js/charts.js");
        const layout = stepLayout({ format: ".3~g" }, { range: [0, 1] });
        const plot = await Plotly.newPlot(document.createElement("div"), [{ y: [5.536, 5.544] }], layout);
        return [...plot.querySelectorAll(".ytick")].map((tick) => tick.textContent);
    }"""
    labels = page.evaluate(ticks)
    assert len(set(labels)) == len(labels) > 2  # on a nearly flat curve too
    around = """async () => {
        const { stepLayout } = await import("/static/js/charts.js");
        return stepLayout({ format: ".1e" }, { range: [0, 1] }, [{ y: [2e-5, null, 2e-5] }]).yaxis.range;
    }"""
    assert page.evaluate(around) == pytest.approx([1e-5, 3e-5])  # a constant rate does not read as 0

    point = page.locator("#chart-reward .point").nth(2).bounding_box()
    page.mouse.move(point["x"], point["y"])
    expect(page.locator("#chart-reward .hovertext")).to_contain_text("Step 3")
    page.mouse.click(point["x"], point["y"])
    page.wait_for_url("**/rollouts/?step=3")
    expect(page.locator("[data-sample]")).to_have_count(6)
    for _ in range(7):
        page.keyboard.press("j")
    page.wait_for_url(re.compile("step=3&group=1"))

    query = '?q="NUMBER <b>"&outcome=right'  # each database has an index of its own kind
    page.goto(page.url.split("rollouts/")[0] + f"explorer/{query}")
    right = sum(row["correct"] for row in trained.metrics())
    expect(page.locator("#found b")).to_have_text(f"{right} rollouts")

    page.get_by_role("link", name="Compare the answers").click()
    page.get_by_role("link", name=re.compile("^Broken")).click()
    page.wait_for_url("**show=broken")
    expect(page.locator("[data-sample]")).to_have_count(verdict["broken"])
    expect(page.locator("[data-sample]").first.locator("pre")).to_have_text(["Answer: 3", "Answer: 7"])

    page.set_viewport_size({"width": 390, "height": 800})
    for name in ("Overview", "Rollouts", "Evaluation", "Settings", "Clone", "Runs"):
        with page.expect_navigation():
            page.get_by_role("link", name=name, exact=True).click()
        assert page.evaluate("document.documentElement.scrollWidth") == 390, name


@pytest.mark.slow
def test_an_open_page_follows_a_run_through_a_dead_worker_and_a_dead_server(redis_url, serve, vary, page):
    # With no timer, every live point is the channel layer's.
    environment = {"REDIS_URL": redis_url, "ROLLSCOPE_POLL_SECONDS": "0", "ROLLSCOPE_TAKEOVER_SECONDS": "3"}
    dashboard = serve(**environment)
    page.goto(dashboard.link)
    launch(page, vary(steps=100_000, checkpoint={"every": 4}, eval={"every": 0}))
    charted_steps(page, 6)
    family = dashboard.family()
    family[0].kill()
    expect(page.locator("#interruptions")).to_contain_text(
        "stopped answering. It went back to its checkpoint"
    )
    wait_for(lambda: all(map(ended, family)))

    wait_for(lambda: any("train" in process.cmdline() for process in dashboard.family()))
    family = dashboard.family()
    dashboard.process.kill()
    wait_for(lambda: all(map(ended, family)))
    expect(page.get_by_text("Connection lost")).to_be_visible()
    seen = len(charted_steps(page, 6))
    dashboard = serve(**environment)
    steps = charted_steps(page, seen + 20)
    assert steps == list(range(1, len(steps) + 1))
    expect(page.get_by_text("Connection lost")).to_be_hidden()

    page.evaluate(f"Plotly.relayout({REWARD}, {{'xaxis.range': [2, 6]}})")
    title = page.locator("#latest-title").inner_text()
    expect(page.locator("#latest-title")).not_to_have_text(title, use_inner_text=True)
    page.wait_for_function("() => document.querySelector('#chart-loss .plot').layout.xaxis.range[1] == 6")
    assert page.evaluate(f"{REWARD}.layout.xaxis.range") == [2, 6]
    trainer = dashboard.trainer()
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#status")).to_have_text("Stopped")
    assert ended(trainer)


@pytest.mark.slow
def test_two_ranks_pause_and_resume_and_none_outlives_ctrl_c(serve, vary, page, tmp_path):
    dashboard = serve()
    page.goto(dashboard.link)
    launch(
        page, vary(steps=100_000, checkpoint={"every": 0}, eval={"every": 0}, hardware={"cpu_processes": 2})
    )
    charted_steps(page, 2)
    worker, *training = dashboard.family()
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#status")).to_have_text("Paused")
    assert all(map(ended, training))
    [run] = tmp_path.glob("home/runs/*")
    paused_at = current_events(run, "step")[-1].step
    expect(page.locator("#on-resuming")).to_contain_text(f"checkpoint of step {paused_at}.")

    page.get_by_role("button", name="Resume").click()
    wait_for(lambda: current_events(run, "step")[-1].attempt == 2)
    assert current_events(run, "ready")[-1].step == paused_at
    family = dashboard.family()
    assert {"0", "1"} <= {process.environ().get("RANK") for process in family}
    dashboard.process.send_signal(signal.SIGINT)
    assert (dashboard.process.wait(), all(map(ended, [worker, *family]))) == (0, True)


def test_smoothing_starts_at_the_first_point(visit, page):
    smoothed = page.evaluate("""async () => {
        const { smooth } = await import("/static/js/charts.js");
        return smooth([[1, 4], [2, null], [3, 1]], 0.5);
    }""")
    assert smoothed == [[1, 4], [2, None], [3, 2]]
