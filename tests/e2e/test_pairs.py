"""Preference pairs and reward models, in a real browser."""

import os
import re
import subprocess
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from tests.e2e.conftest import assert_accessible
from tests.support.system import ROLLSCOPE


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


@pytest.mark.slow
def test_from_a_policys_rollouts_to_pairs_and_from_a_reward_model_to_a_policy(
    serve, page, trained, ranker, tmp_path
):
    link = serve().link
    environment = os.environ | {"ROLLSCOPE_HOME": str(tmp_path / "home")}
    for run in (trained, ranker):
        subprocess.run([*ROLLSCOPE, "import", run.path], env=environment, check=True)
    page.goto(link)
    page.goto(urljoin(link, "/runs/1/settings/"))
    page.get_by_text("Export", exact=True).click()
    page.get_by_role("button", name="Save to the library").click()
    expect(page.locator(".chosen").first).to_contain_text("Answer")
    expect(page.get_by_role("link", name="Train a reward model")).to_be_visible()

    page.goto(urljoin(link, "/runs/2/"))
    expect(page.locator("#chart-held-out-pairs .legend")).to_contain_text("shorter reply")
    page.get_by_role("link", name="Review", exact=True).click()
    expect(page.locator("#by-length .point")).to_have_count(2 * 40)
    assert_accessible(page)
    page.locator("#by-difference .point").first.scroll_into_view_if_needed()
    page.locator("#by-difference .point").first.click(force=True)
    page.wait_for_url(re.compile("problem="))

    page.get_by_role("link", name="Use as a reward").click()
    menu, typed = page.get_by_label("Reward model", exact=True), page.get_by_label("Hub id or folder")
    expect(menu).to_have_value(str(ranker.path.resolve()))
    expect(typed).to_be_hidden()
    menu.select_option("file")
    expect(typed).to_be_visible()
    page.get_by_label("Verifier", exact=True).select_option("exact")
    expect(menu).to_be_hidden()
