"""Bringing a dataset and a reward function, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.e2e.conftest import assert_accessible
from tests.support.browser import ended
from tests.support.system import wait_for

PLUGIN = "def sevens(completions, **_): return [float('7' in c[0]['content']) for c in completions]"
NAME = "<b>%{x}</b>"


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


@pytest.mark.slow
def test_upload_check_test_and_train(serve, lucky, page, tmp_path):
    (tmp_path / "home/plugins").mkdir(parents=True)
    (tmp_path / "home/plugins/mine.py").write_text(PLUGIN)
    dashboard = serve()
    page.goto(dashboard.link)
    page.get_by_role("link", name="Datasets").click()
    rows = "".join(f"Name lucky number <b>{i}</b>.;{'' if i == 2 else 7}\r\n" for i in range(40))
    sheet = f"\ufeffMy problems\r\nQuestion;Answer\r\n{rows}".encode()
    page.get_by_label("File", exact=True).set_input_files(
        {"name": "mine.csv", "mimeType": "text/csv", "buffer": sheet}
    )
    page.get_by_role("button", name="Upload").click()
    expect(page.get_by_text("Name lucky number <b>0</b>.")).to_be_visible()
    assert_accessible(page)
    page.get_by_role("link", name="Train on this").click()

    press(page, "+ Add a verifier")
    page.locator('[name="tasks.0.verifiers.1.name"]').select_option("plugin:mine.sevens")
    press(page, "+ Add an evaluation set")
    with page.expect_navigation():
        page.locator('[name="eval.sets.0.menu"]').select_option("sum_digits")
    page.locator('[name="tasks.0.template"]').select_option("code")
    page.evaluate("document.querySelectorAll('details').forEach((section) => (section.open = true))")
    typed = {"model.name": lucky.model.name, "steps": 3, "sampling.max_tokens": 8, "eval.problems": 8}
    typed |= {"eval.sets.0.samples": 4, "eval.sets.0.problems": 3, "eval.sets.0.name": NAME}
    for key, value in typed.items():
        page.locator(f'[name="{key}"]').fill(str(value))
    page.keyboard.press("Tab")
    expect(page.locator('[data-code="template_mismatch"]')).to_contain_text("asks for a program")
    page.locator('[name="tasks.0.template"]').select_option("answer_line")
    expect(page.locator("#preview pre")).to_contain_text('starts with "Answer:"')
    expect(page.locator('[data-code="rows_skipped"]')).to_contain_text("line 5")

    test = page.get_by_role("button", name="Test this setup")
    test.click()
    [job] = wait_for(lambda: [process for process in dashboard.family() if "sample" in process.cmdline()])
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#sample")).to_contain_text("cancelled")
    wait_for(lambda: ended(job))
    test.click()
    expect(page.locator("#sample")).to_contain_text("The model can learn from mine")
    expect(page.locator(".tried details")).to_have_count(8)
    assert_accessible(page)

    press(page, "Start")
    expect(page.locator("#status")).to_have_text("Running")
    run, trainer = page.url, wait_for(lambda: [p for p in dashboard.family() if "train" in p.cmdline()])[0]
    trainer.suspend()  # a short job does not wait for the run
    page.get_by_role("link", name="Verifiers").click()
    page.get_by_label("Response").fill("So \\boxed{<i>1/2}")
    page.get_by_label("Reference").fill("0.5")
    press(page, "Grade")
    expect(page.locator("#result pre")).to_have_text("<i>1/2")
    assert_accessible(page)
    trainer.resume()

    page.goto(run)
    expect(page.locator("#status")).to_have_text("Finished")
    expect(page.locator("#chart-parts-0 .legend span")).to_have_text(
        [re.compile("^math"), re.compile("^mine")]
    )
    expect(page.locator("#chart-set-0 h3")).to_have_text(NAME)
    expect(page.locator("#chart-set-0 .legend")).to_contain_text("pass@4")
    page.get_by_role("link", name="Rollouts", exact=True).click()
    expect(page.locator(".verdicts").first).to_contain_text("mine.sevens")
    with page.expect_navigation():  # the menu submits only once the page's script has loaded
        page.get_by_role("link", name="Evaluation", exact=True).click()
    with page.expect_navigation():
        page.locator("select[name=set]").select_option(NAME)
    expect(page.locator("[data-sample]")).to_have_count(3)
    page.get_by_role("link", name="Settings", exact=True).click()
    expect(page.get_by_text("Content hash")).to_be_visible()
