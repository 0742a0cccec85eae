"""From the Model tab: download a model, ask it a question, and evaluate a snapshot."""

import tarfile

import pytest
from playwright.sync_api import expect

from tests.e2e.conftest import assert_accessible


@pytest.mark.slow
def test_a_model_is_downloaded_asked_and_evaluated(visit, page):
    visit("/runs/1/model/")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download step 10").click()
    with tarfile.open(download.value.path()) as archive:
        assert b"**better**" in archive.extractfile("lucky-iruni-step-10/README.md").read()

    page.get_by_label("Question", exact=True).fill("Which <b>number</b> is lucky?")
    page.get_by_role("button", name="Ask").click()
    expect(page.locator('[data-answer="10"] pre')).to_have_text("Answer: 7")
    expect(page.locator('[data-answer="0"]')).to_contain_text("Starting model")
    expect(page.locator(".questions [aria-current]")).to_contain_text("Which <b>number</b> is lucky?")
    assert_accessible(page)

    page.get_by_role("link", name="Evaluate step 5").click()
    expect(page.get_by_label("Hub id or folder", exact=True)).to_be_hidden()
    page.get_by_label("Samples").fill("2")
    assert_accessible(page)
    page.get_by_role("button", name="Evaluate", exact=True).click()
    expect(page.locator("h1")).to_contain_text("Lucky <i>run</i>, step 5 on held-out problems")
    expect(page.locator("#status")).to_contain_text("Finished")
    expect(page.locator("#progress")).to_contain_text("with no training")
    page.get_by_role("link", name="Compare with its run's starting model").click()
    page.wait_for_url("**against=1*")
    expect(page.locator("main")).to_contain_text("problems up")
    visit("/runs/1/model/")
    expect(page.locator('[data-step="5"]')).to_contain_text("Evaluation: Lucky <i>run</i>, step 5")
