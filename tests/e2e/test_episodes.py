"""From an imported run's charts to the whole of one episode."""

from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from tests.e2e.conftest import assert_accessible
from tests.support.system import rollscope


@pytest.mark.slow
def test_from_the_charts_to_every_turn_of_an_episode(serve, page, played):
    dashboard = serve()
    rollscope("import", played.path, ROLLSCOPE_HOME=str(dashboard.home))
    dashboard.sign_in(page)
    page.goto(urljoin(dashboard.link, "/runs/1/"))
    expect(page.locator("#chart-errors .legend")).to_contain_text("explode 100%")

    page.get_by_role("link", name="Explorer").click()
    page.get_by_label("Ending").select_option("turn_limit")
    with page.expect_navigation(wait_until="load"):
        page.get_by_role("button", name="Apply").click()
    episode = page.locator("[data-sample]").first
    expect(episode.locator(".message.own")).to_have_count(4)
    episode.get_by_role("link", name="4 more turns").click()
    expect(episode.locator(".own > .who")).to_have_text([f"Turn {number}" for number in range(1, 9)])
    assert "ending=turn_limit" in page.url
    assert_accessible(page)

    page.get_by_role("link", name="Evaluation").click()
    page.get_by_role("link", name="Whole episode").first.click()
    expect(page.get_by_role("link", name="Review this problem")).to_be_visible()
    assert_accessible(page)
