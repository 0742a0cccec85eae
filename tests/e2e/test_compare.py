import re

import pytest
from playwright.sync_api import expect

from tests.e2e.conftest import assert_accessible

REWARD = "document.querySelector('#overlay-reward .lines')"
DRAW_SEEDS = """async (curves) => {
  const { Overlay } = await import("/static/js/overlay.js");
  const chart = new Overlay({ id: "reward", kind: "step", format: "g" });
  const runs = curves.map((reward) => ({ offset: 0, curves: { reward }, links: {} }));
  chart.draw([{ name: "seeds", color: 0, runs }], { range: [0, 2], smoothing: 0 });
  return chart.plot.data.map((trace) => trace.y);
}"""


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


@pytest.mark.slow
def test_select_search_and_compare(visit, page):
    visit("/runs/")
    page.get_by_label("Select Lucky <i>run</i> #1").check()
    page.get_by_label("Search runs").fill("=rival")
    expect(page.locator("#selected")).to_have_text("1 selected, 1 not shown")
    page.get_by_label("Select =Rival #2").check()
    page.reload()
    expect(page.get_by_label("Select =Rival #2")).to_be_checked()
    assert_accessible(page)
    press(page, "Compare")

    page.wait_for_function(f"() => {REWARD}?.data?.length == 4")
    expect(page.locator("#differences")).to_contain_text("eval.every")
    assert_accessible(page)
    press(page, "=Rival #2")
    page.wait_for_function(f"() => {REWARD}.data.length == 2")
    page.evaluate(f"Plotly.relayout({REWARD}, {{'xaxis.range': [2, 8]}})")
    page.wait_for_function(
        "() => document.querySelector('#overlay-entropy .lines').layout.xaxis.range[1] == 8"
    )
    point = page.locator("#overlay-reward .point").nth(3)
    point.hover(force=True)
    expect(page.locator("#overlay-reward .hovertext")).to_contain_text("Lucky <i>run</i> #1")
    point.click(force=True)
    expect(page).to_have_url(re.compile(r"/runs/1/rollouts/\?step=\d"))


@pytest.mark.slow
def test_a_grid_of_forks_is_followed_live_then_renamed_archived_and_deleted(visit, page):
    visit("/runs/1/about/")
    page.get_by_role("link", name="Fork", exact=True).click()
    page.wait_for_url(re.compile("fork=1"))  # and for its script
    with page.expect_navigation():
        page.get_by_label("at step").select_option("5")
    page.get_by_label("Name", exact=True).first.fill("Sweep")
    page.get_by_label("Steps", exact=True).fill("2000")
    page.get_by_text("Launch a grid").click()
    page.get_by_label("Varied setting 1", exact=True).select_option("seed")
    page.get_by_label("Values of varied setting 1").fill("7, 8")
    press(page, "Start 2 runs")

    expect(page.locator("#verdicts .seeds")).to_contain_text("Sweep (2 seeds)")
    token = page.locator("[name=csrfmiddlewaretoken]").first.input_value()
    for link in reversed(page.locator("#verdicts .seed .name a").all()):
        page.request.post(link.evaluate("a => a.href") + "stop/", headers={"X-CSRFToken": token})
    expect(page.locator("#verdicts").get_by_text("Stopped")).to_have_count(2)
    band, mean = page.evaluate(DRAW_SEEDS, [[[1, 2], [2, 5]], [[1, 4]]])
    assert (band, mean) == ([4, 5, 5, 2], [3, 5])

    page.get_by_role("link", name="Seed 8").click()
    page.get_by_role("link", name="Lineage").click()
    expect(page.locator("#lineage")).to_contain_text("Forked from Lucky <i>run</i>, step 5")
    assert_accessible(page)
    page.get_by_label("Tags").fill("<b>keep")
    press(page, "Save")
    page.get_by_role("link", name="<b>keep").click()
    page.wait_for_url(re.compile("tag="))
    page.get_by_label("Select all on this page").check()
    press(page, "Archive")
    expect(page.get_by_text("No run matches")).to_be_visible()

    visit("/runs/?q=sweep+seed%3D&archived=all")
    page.get_by_label("Select all on this page").check()
    press(page, "Delete")
    expect(page.get_by_role("heading", name="Delete 2 runs?")).to_be_visible()
    assert_accessible(page)
    press(page, "Delete for good")
    expect(page.locator("#run-1")).to_be_visible()
    expect(page.get_by_role("link", name="Sweep")).to_have_count(0)
