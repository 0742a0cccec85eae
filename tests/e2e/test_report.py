"""A report, opened from its file in a browser that has no network."""

import pytest
from axe_playwright_python.sync_playwright import Axe

from rlcore.report.page import Notes, report_html


@pytest.mark.slow
def test_it_opens_offline_in_both_themes_and_fits_a_phone(page, rival, tmp_path):
    file, requests = tmp_path / "report.html", []
    file.write_text(report_html(rival, Notes("<img src=x>", "long" * 200)), encoding="utf-8")
    page.context.set_offline(True)
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(file.as_uri())
    assert page.locator("h1").inner_text() == "<img src=x>"
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    grounds = []
    for media, scheme in (("screen", "light"), ("screen", "dark"), ("print", "dark")):
        page.emulate_media(media=media, color_scheme=scheme)
        grounds.append(page.evaluate("getComputedStyle(document.documentElement).backgroundColor"))
        if media == "screen":
            assert Axe().run(page).response["violations"] == []
    assert grounds[0] == grounds[2] != grounds[1]
    assert requests == [file.as_uri()]
