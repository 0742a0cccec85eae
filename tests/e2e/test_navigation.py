"""Reviewing as a careless user does: with Back, two tabs, a keyboard or a phone."""

import re

import pytest
from playwright.sync_api import expect

from tests.e2e.conftest import PATIENCE_MS, assert_accessible
from tests.support.browser import launch

PHONE = {"viewport": {"width": 390, "height": 664}, "has_touch": True, "is_mobile": True}


def another_tab(page, **options):
    tab = page.context.browser.new_context(storage_state=page.context.storage_state(), **options).new_page()
    tab.set_default_timeout(PATIENCE_MS)
    tab.goto(page.url)
    return tab


def write(page, text=None, flag=None):
    note = page.locator(".note").first
    with page.expect_response("**/note/"):
        note.locator("textarea").fill(text) if flag is None else note.get_by_label("Flag").set_checked(flag)
    expect(note.locator("output")).to_have_text("Saved")
    return note


def middle(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.slow
def test_a_note_outlasts_back_and_a_second_tab(visit, page):
    visit("/runs/2/evaluation/?before=2&after=4")
    stale = another_tab(page)
    page.get_by_label("Note", exact=True).first.fill("Mislabelled")
    page.get_by_role("link", name="Its history").first.click()  # before the pause that saves it
    expect(page.locator("[data-sample]:focus .noted")).to_have_count(1)
    page.get_by_label("Search the problems").fill("mislabelled")
    page.keyboard.press("Enter")
    expect(page.locator("[data-sample]")).to_have_count(1)
    page.wait_for_url(re.compile("mislabelled"))
    page.evaluate("history.go(-2)")
    page.wait_for_url(re.compile("/evaluation/"))
    expect(write(page, flag=True).locator("textarea")).to_have_value("Mislabelled")

    note = write(stale, "Ambiguous")
    expect(note.get_by_role("alert")).to_contain_text("both texts are kept")
    expect(note.locator("textarea")).to_have_value("Mislabelled\n\nAmbiguous")
    expect(note.get_by_label("Flag")).to_be_checked()
    expect(write(page, flag=False).locator("textarea")).to_have_value("Mislabelled\n\nAmbiguous")
    write(page, "")
    page.reload()
    expect(page.locator("#noted")).to_have_text("0")


@pytest.mark.slow
def test_two_tabs_keep_each_others_edits_of_a_run(visit, page):
    def save(tab, **fields):
        for label, text in fields.items():
            tab.get_by_label(label, exact=True).fill(text)
        with tab.expect_navigation():
            tab.get_by_role("button", name="Save", exact=True).click()

    visit("/runs/2/about/")
    stale = another_tab(page)
    save(page, Notes="Too hot")
    save(stale, Notes="Too cold", Tags="kept")
    expect(stale.locator(".error")).to_contain_text("Too hot")
    expect(stale.get_by_label("Notes", exact=True)).to_have_value("Too cold")
    page.go_back()
    expect(page.get_by_label("Notes", exact=True)).to_have_value("Too hot")
    save(stale, Notes="Hot or cold")
    save(page)
    expect(page.locator(".title-row")).to_contain_text("kept Hot or cold")
    page.go_back()
    save(page, Notes="", Tags="")


def test_arrow_keys_browse_a_menu_and_another_step_keeps_the_problem(visit, page):
    visit("/runs/1/evaluation/?show=fixed&page=2")
    page.locator("[data-sample] .question").nth(1).click()
    problem = page.locator("[data-sample]").nth(1).get_attribute("id")
    menu, address = page.locator("select[name=after]"), page.url
    menu.focus()
    for _ in range(2):
        page.keyboard.press("ArrowUp")
    expect(page.get_by_role("button", name="Apply")).to_be_visible()
    expect(menu).to_be_focused()
    assert (page.url, menu.input_value()) == (address, "0")
    with page.expect_navigation(url=re.compile("after=0")):
        page.keyboard.press("Enter")
    expect(menu).to_be_focused()
    expect(page.locator(f"#{problem}")).to_be_in_viewport()  # though at step 0 it is not yet fixed
    page.go_back()
    expect(menu).to_have_value("10")


@pytest.mark.parametrize(
    ("path", "chart"),
    [("/runs/1/?from=2&to=8", "#chart-reward"), ("/runs/compare/?runs=1,2&zoom=2-8", "#overlay-reward")],
)
def test_a_double_click_resets_a_chart_whose_dots_are_raw(visit, page, trained, path, chart):
    visit(path)
    x, y = middle(page.locator(f"{chart} .point").nth(3))
    page.mouse.move(x, y)
    expect(page.locator(f"{chart} .hovertext")).to_be_visible()
    page.mouse.dblclick(x, y, delay=60)
    expect(page.locator("#reset-zoom")).to_be_hidden()
    page.wait_for_timeout(700)  # longer than a click waits
    dots = f"document.querySelector('{chart} .js-plotly-plot').data.find(t => t.mode.includes('markers')).y"
    assert page.evaluate(dots) == pytest.approx([row["reward"] for row in trained.metrics()], abs=1e-4)


@pytest.mark.slow
def test_a_phone_scrolls_over_charts_and_reads_tokens_by_tapping(visit, page):
    visit("/runs/1/settings/")
    phone = another_tab(page, **PHONE)
    phone.get_by_role("link", name="Overview").tap()
    phone.wait_for_url("**/runs/1/")
    expect(phone.locator(".tabs")).to_be_in_viewport(ratio=1)
    expect(phone.locator("#chart-reward .point").first).to_be_attached()
    x, y = middle(phone.locator("#chart-reward .plot"))
    start, touch = phone.evaluate("scrollY"), phone.context.new_cdp_session(phone)
    for kind, rise in [("touchStart", 0), *(("touchMove", 20 * n) for n in range(1, 6))]:
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - rise}]})
    phone.wait_for_function(f"() => scrollY > {start} + 50", timeout=10_000)
    touch.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})
    phone.touchscreen.tap(*middle(phone.locator("#chart-reward .point").nth(2)))
    phone.wait_for_url("**/rollouts/?step=3")

    phone.get_by_role("link", name="Probability").tap()
    phone.wait_for_url("**shade=probability")
    token = phone.locator("pre.tokens span").first
    token.tap()
    expect(phone.locator("#token-values")).to_contain_text(token.get_attribute("title"))
    page.goto(phone.url)
    for key in ("j", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("pre.tokens span").nth(1)).to_have_class(re.compile("chosen"))
    assert_accessible(page)


@pytest.mark.slow
def test_pages_opened_early_fill_in_and_then_stay_on_their_step(serve, vary, page):
    dashboard = serve(CUDA_VISIBLE_DEVICES="")
    page.goto(dashboard.link)
    launch(page, vary(steps=100_000, model={"device": "auto"}, eval={"every": 2, "problems": 24}))
    expect(page.locator("#activity")).to_contain_text("Loading PyTorch")
    trainer = dashboard.trainer()
    trainer.suspend()
    rollouts = another_tab(page)
    rollouts.get_by_role("link", name="Rollouts", exact=True).click()
    expect(rollouts.get_by_text("No rollouts yet")).to_be_visible()
    trainer.resume()
    expect(rollouts.locator("[data-sample]").first).to_be_visible()
    expect(page.locator("#chart-length")).to_be_visible()
    expect(page.locator("#chart-logprob_gap")).to_be_hidden()

    expect(page.locator("#verdict")).to_contain_text("so far")
    page.get_by_role("link", name="Evaluation", exact=True).click()
    page.wait_for_url(re.compile("after="))
    shown = page.locator("select[name=after]").input_value()
    step = rollouts.get_by_label("Step", exact=True).input_value()
    write(page, "Look again")
    later = int(shown) + 4
    page.wait_for_function(f"() => document.querySelector('#progress progress').value > {later}")
    rollouts.get_by_role("link", name="Entropy").click()
    rollouts.wait_for_url("**shade=entropy")
    expect(rollouts.get_by_label("Step", exact=True)).to_have_value(step)
    for act in (page.reload, page.get_by_label("Flagged or noted").click):
        with page.expect_navigation():
            act()
        expect(page.locator("select[name=after]")).to_have_value(shown)
        expect(page.get_by_label("Note", exact=True).first).to_have_value("Look again")


@pytest.mark.slow
@pytest.mark.parametrize("role", ["viewer", "member"])
def test_nothing_that_a_role_is_shown_is_refused(visit, page, role):
    visit("/people/")
    page.get_by_label("Name").fill(f"other-{role}")
    page.get_by_label("Role", exact=True).select_option(role)
    page.get_by_role("button", name="Make a link").click()
    link = page.locator("#link").inner_text()
    page.context.clear_cookies()
    page.goto(link)
    for box in page.get_by_label("New password").all():
        box.fill("plum tree ladder")
    page.get_by_role("button", name="Save and sign in").click()

    tabs = ("", "rollouts/", "evaluation/?against=99", "history/", "model/", "settings/", "about/")
    links, actions = set(), set()
    for path in ("/runs/?selected=1", "/runs/compare/?runs=1,2", *(f"/runs/1/{tab}" for tab in tabs)):
        visit(path)
        links |= set(
            page.locator("main a:visible").evaluate_all("all => all.map(a => a.origin + a.pathname)")
        )
        buttons = page.locator("main button:visible:enabled")
        posting = (
            "all => all.filter(b => b.type == 'submit' && b.form?.method == 'post').map(b => b.innerText)"
        )
        actions |= set(buttons.evaluate_all(posting))
    assert [link for link in links if page.request.get(link).status == 403] == []
    assert actions == ({"Compare"} if role == "viewer" else {"Compare", "Ask"})
