"""What an update of part of a page leaves alone, and what it says when there is none to be had."""

from playwright.sync_api import expect

PATCH = """async (html) => {
  const { patch } = await import("/static/js/patch.js");
  await patch(document.querySelector("main"), html);
}"""


def version(word):
    return f"""<details><summary>More</summary>{word}</details><p>{word}</p>
      <pre tabindex="0" style="height: 40px; overflow: auto">{f"{word}<br>" * 50}</pre>"""


def test_an_update_keeps_open_details_scrolling_and_focus_and_waits_for_a_selection(visit, page):
    visit("/account/")
    page.evaluate(PATCH, version("first"))
    page.get_by_text("More").click()
    page.locator("pre").evaluate("pre => (pre.focus(), (pre.scrollTop = 100))")
    page.evaluate(PATCH, version("second"))
    expect(page.locator("details[open]")).to_contain_text("second")
    expect(page.locator("pre")).to_be_focused()
    assert page.locator("pre").evaluate("pre => pre.scrollTop") == 100

    page.locator("main p").select_text()
    page.evaluate(PATCH, version("third"))
    assert (
        page.evaluate("getSelection().toString().trim()") == page.locator("main p").inner_text() == "second"
    )
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("main p")).to_have_text("third")


def test_a_polled_page_says_that_the_server_is_gone_and_then_catches_up(visit, page):
    visit("/workers/")
    page.route("**/workers/", lambda route: route.abort("connectionrefused"))
    expect(page.locator("#offline")).to_be_visible()
    page.locator("#queue").evaluate("queue => queue.remove()")
    page.unroute("**/workers/")
    expect(page.locator("#offline")).to_be_hidden()
    expect(page.locator("#queue")).to_be_visible()
