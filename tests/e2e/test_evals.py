import re

from playwright.sync_api import expect

from tests.e2e.conftest import assert_accessible


def test_answers_are_reviewed_from_the_keyboard(visit, page):
    visit("/runs/1/evaluation/")
    with page.expect_navigation():
        page.get_by_label("Compare with").select_option("2")
    expect(page.locator("select[name=before]")).to_have_value("6")
    with page.expect_navigation():
        page.locator("select[name=before]").select_option("0")
    with page.expect_navigation():
        page.get_by_role("link", name=re.compile("^Fixed")).click()

    for key in "jjfn":
        page.keyboard.press(key)
    page.keyboard.type("<b>just</b> luck, kind of")
    page.keyboard.press("Escape")
    second = page.locator("[data-sample]").nth(1)
    expect(second).to_be_focused()
    expect(second.locator("output").last).to_have_text("Saved")
    expect(second.locator("ins").last).to_be_visible()
    with page.expect_navigation(url=re.compile("diff=0")):
        page.keyboard.press("d")
    expect(second).to_be_focused()
    expect(page.locator("ins")).to_have_count(0)

    with page.expect_navigation():
        page.get_by_label("Flagged or noted").click()
    expect(page.locator("[data-sample]")).to_have_count(1)
    expect(page.get_by_label("Note", exact=True).last).to_have_value("<b>just</b> luck, kind of")
    expect(page.get_by_label("Flag", exact=True).last).to_be_checked()
    with page.expect_navigation():
        page.locator("#diff").click()
    assert_accessible(page)


def test_a_problems_history_opens_its_answers(visit, page):
    visit("/runs/2/history/")
    with page.expect_navigation():
        page.locator("select[name=set]").select_option("<b>sevens</b>")
    expect(page.locator("[data-sample]")).to_have_count(12)
    assert_accessible(page)

    for key in ("j", "j", "j", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    problem = page.locator("[data-sample]").nth(2).get_attribute("id")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator(f"#{problem}")).to_be_focused()
    expect(page.locator("select[name=after]")).to_have_value("2")
    expect(page.locator("#comparison")).to_contain_text("paired bootstrap")
