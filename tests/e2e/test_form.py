"""The forms that start something, as a careless user treats them."""

import re
import tomllib

import pytest
from playwright.sync_api import expect

from rlcore.config import to_toml
from tests.e2e.conftest import assert_accessible

NEW = "/runs/new/"
SYSTEM = "\n Be <b>brief</b>. \n"


def field(page, name):
    return page.locator(f'[name="{name}"]')


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose_source(page, source):
    field(page, "tasks.0.menu").select_option(source)
    expect(field(page, "tasks.0.shown")).to_have_value(source)


def import_toml(page, toml):
    file = {"name": "mine.toml", "mimeType": "text/plain", "buffer": toml.encode()}
    page.get_by_label("Import TOML").set_input_files(file)
    expect(field(page, "name")).to_have_value("mine")


def exported(page):
    with page.expect_download() as download:
        press(page, "Export TOML")
    return tomllib.loads(download.value.path().read_text())


@pytest.mark.slow
def test_a_draft_survives_another_source_a_reload_back_and_a_second_tab(visit, page):
    visit(NEW)
    page.locator('[id="more-tasks.0"] summary').click()
    field(page, "tasks.0.system").fill(SYSTEM)
    field(page, "tasks.0.menu").focus()
    choose_source(page, "python_functions")
    expect(field(page, "tasks.0.menu")).to_be_focused()
    expect(field(page, "tasks.0.system")).to_be_visible()
    field(page, "steps").fill("17")

    with page.expect_popup() as popup:  # which begins with a copy of this tab's storage
        page.evaluate("open(location.href)")
    expect(field(popup.value, "steps")).to_have_value("17")
    field(popup.value, "steps").fill("99")

    page.reload()
    expect(field(page, "steps")).to_have_value("17")
    visit("/workers/")
    page.go_back()
    expect(field(page, "steps")).to_have_value("17")
    config = exported(page)
    [task] = config["tasks"]
    assert (config["steps"], task["source"], task["system"]) == (17, "python_functions", SYSTEM)
    assert (task["template"], task["verifier"]) == ("code", "code")


@pytest.mark.parametrize("path", [NEW, "/evaluations/new/?run=1"])
def test_enter_starts_nothing(path, visit, page):
    visit(path)
    page.evaluate("addEventListener('submit', (e) => { e.preventDefault(); window.sent = true }, true)")
    for control in page.locator("main input:not([type=file]):visible").all():
        control.press("Enter")
    assert page.evaluate("window.sent") is None


@pytest.mark.slow
def test_an_imported_mistake_blocks_start_and_a_corrected_error_goes(visit, page, vary, lucky):
    visit(NEW)
    toml = to_toml(vary(tasks=[lucky.tasks[0].model_dump() | {"system": SYSTEM}]))
    import_toml(
        page, toml.replace("learning_rate", "learning_rat").replace("group_size = 6", "group_size = 1")
    )
    expect(field(page, "sampling.group_size")).to_have_attribute("aria-invalid", "true")
    field(page, "sampling.group_size").fill("4")
    expect(page.locator(".field .error")).to_have_count(0)
    page.keyboard.press("Tab")
    expect(page.locator("#errors")).to_be_hidden()
    page.reload()
    expect(page.locator("#findings")).to_contain_text("learning_rat")
    with page.expect_navigation():
        press(page, "Start")
    expect(page.locator("#mistakes")).to_contain_text("Did you mean optimizer.learning_rate?")
    expect(page.locator(".ready")).to_have_count(0)
    assert_accessible(page)
    press(page, "Go on without it")
    expect(page.locator("#preview pre")).to_contain_text("Be <b>brief</b>.")
    assert exported(page)["tasks"][0]["system"] == SYSTEM


@pytest.mark.slow
def test_ready_gives_way_to_what_a_test_finds(visit, page, vary):
    visit(NEW)
    import_toml(page, to_toml(vary(sampling={"max_tokens": 1}, eval={"problems": 200})))
    expect(page.locator("#preview pre")).to_contain_text("lucky number")
    expect(page.locator(".ready")).to_be_visible()
    press(page, "Test this setup")
    expect(page.locator("#sample")).to_contain_text("too hard for this model")
    expect(page.locator(".ready")).to_be_hidden()


@pytest.mark.slow
def test_a_draft_survives_an_upload_and_after_back_start_runs_what_is_shown(serve, page, lucky):
    serve().sign_in(page)
    new_run = page.get_by_role("navigation", name="Main").get_by_role("link", name="New run")
    new_run.click()
    page.wait_for_load_state()
    import_toml(page, to_toml(lucky))
    field(page, "steps").fill("2")
    page.get_by_role("link", name="Upload a dataset").click()
    rows = "question,answer\n" + "".join(f"Name lucky number {i}.,7\n" for i in range(120))
    page.wait_for_load_state()
    file = {"name": "own.csv", "mimeType": "text/csv", "buffer": rows.encode()}
    page.get_by_label("File", exact=True).set_input_files(file)
    press(page, "Upload")
    page.get_by_role("link", name="Train on this").click()
    expect(page.locator("#notice")).to_contain_text("Task 1 now has the dataset")

    for run, steps in ((1, 2), (2, 3)):
        expect(field(page, "steps")).to_have_value("2")
        field(page, "steps").fill(str(steps))
        shown = exported(page)
        press(page, "Start")
        page.wait_for_url(re.compile(f"/runs/{run}/$"))
        assert tomllib.loads(page.request.get(f"{page.url}config.toml").text()) == shown
        [task] = shown["tasks"]
        assert (shown["steps"], task["source"][:11], task["template"]) == (
            steps,
            "library:own",
            "answer_line",
        )
        page.go_back()
    expect(field(page, "steps")).to_have_value("3")
    new_run.click()
    expect(field(page, "name")).to_have_value("Quickstart")


def test_the_evaluation_form_asks_for_a_reward_model_and_drops_a_corrected_error(visit, page):
    visit("/evaluations/new/?run=1")
    expect(field(page, "typed")).to_be_hidden()
    page.get_by_label("Verifier").select_option("reward_model")
    with page.expect_navigation():
        press(page, "Evaluate")
    expect(page.locator('[data-name="typed"] .error')).to_contain_text("needs a model")
    field(page, "typed").fill("owner/ranker")
    expect(page.locator(".error")).to_have_count(0)


@pytest.mark.slow
def test_the_verifiers_page_reads_a_sentence_or_says_what_it_looked_for(visit, page):
    visit("/verifiers/")
    page.get_by_label("Response").fill("The answer is 42.")
    page.get_by_label("Reference").fill("42")
    press(page, "Grade")
    expect(page.locator("#result")).to_contain_text("Equal to the reference")
    page.get_by_label("Template").select_option("boxed")
    press(page, "Grade")
    expect(page.locator("#result")).to_contain_text('looked for "\\boxed{…}"')


@pytest.mark.slow
def test_an_episodes_limits_show_once_a_tool_is_ticked(page, visit):
    visit("/runs/new/")
    page.get_by_text("Tools, environment or agent", exact=True).click()
    expect(page.get_by_label("Turn limit")).to_be_hidden()
    page.get_by_role("checkbox", name="calculator").check()
    page.get_by_label("Turn limit").fill("3")
    page.reload()
    expect(page.get_by_role("checkbox", name="calculator")).to_be_checked()
    expect(page.get_by_label("Turn limit")).to_have_value("3")
    assert_accessible(page)
