"""Bringing preference pairs, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.e2e.conftest import assert_accessible


@pytest.mark.slow
def test_pairs_under_other_names_are_mapped_and_shown_side_by_side(serve, page):
    page.goto(serve().link)
    page.get_by_role("link", name="Datasets").click()
    sheet = b"ask,good,bad\nSay <b>hello</b>.,Hello!,Go away\nBe quiet.,,No\n"
    page.get_by_label("File", exact=True).set_input_files(
        {"name": "votes.csv", "mimeType": "text/csv", "buffer": sheet}
    )
    page.get_by_role("button", name="Upload").click()
    for label, column in (("Prompt column", "ask"), ("Chosen column", "good"), ("Rejected column", "bad")):
        page.get_by_label(label).select_option(column)
    page.get_by_role("button", name="Import", exact=True).click()
    texts = ("Say <b>hello</b>.", "Hello!", "Go away")
    expect(page.get_by_text(texts[0])).to_be_visible()
    prompt, chosen, rejected = (page.get_by_text(text, exact=True).bounding_box() for text in texts)
    assert prompt["x"] < chosen["x"] < rejected["x"]
    assert chosen["y"] == rejected["y"]
    assert_accessible(page)
    page.get_by_role("link", name="With a note").click()
    expect(page.get_by_role("article")).to_contain_text("the chosen reply is empty")
