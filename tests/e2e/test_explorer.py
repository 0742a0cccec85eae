"""From a chart to a rollout's tokens, and out to a file."""

import re

import pytest
from playwright.sync_api import expect

from tests.e2e.conftest import assert_accessible


@pytest.mark.slow
def test_from_a_chart_to_the_tokens_of_a_rollout(visit, page, trained):
    visit("/runs/1/")
    expect(page.locator("#compute-totals")).to_contain_text("Of 240 rollouts")
    expect(page.locator("#chart-time .legend")).to_contain_text("evaluating")
    assert_accessible(page)
    page.reload()
    bar = page.locator("#chart-time .point").nth(3)
    bar.scroll_into_view_if_needed()
    box = bar.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"])
    expect(page.locator("#chart-time .hovertext").first).to_be_visible()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"])
    page.wait_for_url("**/rollouts/?step=4")

    page.get_by_role("link", name="Probability").click()
    expect(page.locator("pre.tokens span").first).to_have_attribute("title", re.compile("^probability"))
    assert_accessible(page)

    page.get_by_role("link", name="Filter this step").click()
    page.wait_for_url("**/explorer/**")
    page.get_by_label("Outcome").select_option("right")
    with page.expect_navigation():
        page.get_by_label("Search").fill('"lucky number"')
        page.keyboard.press("Enter")
    right = sum(row["correct"] for row in trained.rollouts() if row["step"] == 4)
    expect(page.locator("[data-sample]")).to_have_count(right)
    expect(page.locator("mark").first).to_have_text("lucky number")
    assert_accessible(page)

    page.get_by_role("link", name="Clear filters").click()
    expect(page.locator("#found")).to_have_text("240 rollouts")
    page.wait_for_load_state()
    page.locator("[data-sample]").last.focus()
    page.keyboard.press("j")
    expect(page.locator("section:has([data-sample]:focus) h2")).to_have_text("Step 2, group 0")

    page.get_by_text("Export").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Metrics as CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 11
