"""Sign-in links, invitations and deleting a dataset."""

import signal
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from rlcore.config import to_data
from tests.e2e.conftest import assert_accessible
from tests.support.system import wait_for


@pytest.fixture
def dashboard(_workbench):
    return _workbench


@pytest.fixture
def tab(page):
    """Opens a page in a browser of its own, where a refusal's console error does not fail the test."""
    return lambda: page.context.browser.new_page()


def test_the_owners_link_signs_in_one_browser(dashboard, page, tab):
    link = dashboard.new_link()
    for _ in range(2):
        page.goto(link)
        assert page.url.endswith("/runs/")
    (other := tab()).goto(link)
    expect(other.get_by_role("alert")).to_contain_text("has been used")
    expect(other.get_by_role("main")).to_contain_text("rollscope link")


@pytest.mark.slow
def test_a_refused_invitation_keeps_its_role_and_the_viewer_is_offered_no_dead_end(dashboard, tab):
    dashboard.sign_in(page := tab())
    page.get_by_role("link", name="People").click()
    page.get_by_label("Role", exact=True).select_option("viewer")
    for name in ("Val Smith", "val"):
        page.get_by_label("Name", exact=True).fill(name)
        page.get_by_role("button", name="Make a link").click()
        expect(page.get_by_text("A name has up to" if " " in name else "Send this link")).to_be_visible()
    expect(page.get_by_label("Role of val", exact=True)).to_have_value("viewer")

    (viewer := tab()).goto(page.locator("#link").inner_text())
    for box in viewer.get_by_label("New password").all():
        box.fill("plum tree ladder")
    viewer.get_by_role("button", name="Save and sign in").click()
    for name in ("Datasets", "Workers"):
        viewer.get_by_role("link", name=name, exact=True).click()
        expect(viewer.get_by_role("heading", name=name, exact=True)).to_be_visible()
        expect(viewer.locator("main :is(form, a[href*='/runs/new/'], a[href$='/resume/'])")).to_have_count(0)

    page.on("dialog", lambda dialog: dialog.accept())
    for action in ("Deactivate", "Activate"):
        page.get_by_role("button", name=f"{action} val", exact=True).click()
    expect(page.get_by_role("button", name="Deactivate val")).to_be_visible()
    viewer.reload()
    expect(viewer.get_by_role("heading", name="Sign in")).to_be_visible()


@pytest.mark.slow
def test_a_dataset_is_deleted_after_asking_and_back_brings_nothing_back(visit, page):
    for answer in (b"1", b"2"):
        visit("/datasets/")
        rows = b"question,answer\nWhat is it?," + answer
        page.get_by_label("File").set_input_files(
            {"name": "doomed.csv", "mimeType": "text/csv", "buffer": rows}
        )
        page.get_by_role("button", name="Upload").click()
        page.get_by_role("link", name="Delete", exact=True).wait_for()
    page.get_by_role("link", name="Delete", exact=True).click()
    expect(page.get_by_role("heading", name="Delete doomed@2?")).to_be_visible()
    assert_accessible(page)
    page.get_by_role("link", name="Delete all versions instead").click()
    page.get_by_role("button", name="Delete for good").click()
    expect(page.get_by_role("heading", name="Datasets", exact=True)).to_be_visible()
    expect(page.get_by_role("link", name="doomed")).to_have_count(0)
    page.go_back()
    expect(page.get_by_role("heading", name="Nothing to delete")).to_be_visible()


@pytest.mark.slow
def test_a_server_that_is_told_to_end_says_that_its_run_is_saving(serve, vary, page):
    (dashboard := serve()).sign_in(page)
    [csrf] = [each["value"] for each in page.context.cookies() if "csrf" in each["name"]]
    config, runs = to_data(vary(steps=100_000, eval={"every": 0})), urljoin(dashboard.link, "/api/runs")
    assert page.request.post(runs, data={"config": config}, headers={"X-CSRFToken": csrf}).ok
    wait_for(lambda: page.request.get(f"{runs}/1").json()["step"])
    page.goto("about:blank")
    dashboard.process.send_signal(signal.SIGINT)
    assert dashboard.process.stdout.read().count("1 run is saving a checkpoint first") == 1
