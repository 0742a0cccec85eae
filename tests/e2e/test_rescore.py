"""From a mark to a rescore, and on to a fork."""

from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from tests.e2e.conftest import assert_accessible


@pytest.mark.slow
def test_from_a_mark_to_a_fork_with_another_reward(visit, page):
    visit("/runs/2/explorer/?outcome=right")
    page.keyboard.press("j")
    page.keyboard.press("r")
    marked = page.locator("[data-mark][aria-pressed=true]")
    expect(marked).to_have_text(["Right"])
    page.locator("[data-mark=wrong]").first.click()
    expect(marked).to_have_text(["Wrong"])

    page.get_by_role("link", name="Rescore").click()
    page.get_by_label("Weight").fill("-1")
    page.keyboard.press("Enter")
    expect(page.locator("#agreement")).to_contain_text("agrees with 0 of 1 mark")
    expect(page.locator("#chart-reward .legend")).to_contain_text("Rescored -")
    expect(page.locator("[data-sample]").first).to_contain_text("Name lucky number <b>")
    assert_accessible(page)

    page.get_by_role("link", name="Against your marks").click()
    page.wait_for_url("**show=disagreements*")
    marked.click()
    expect(marked).to_have_count(0)
    fork = page.get_by_role("link", name="Fork with this reward").get_attribute("href")
    assert 'name="tasks.0.verifiers.0.weight" value="-1"' in page.request.get(urljoin(page.url, fork)).text()
