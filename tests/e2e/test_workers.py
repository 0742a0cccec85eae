"""A real worker and browser. The GPUs are a stand-in nvidia-smi's, and the ranks are on the CPU."""

import re

import pytest
from playwright.sync_api import expect

from tests.e2e.conftest import assert_accessible
from tests.support import nvidia
from tests.support.browser import launch


@pytest.mark.slow
def test_a_two_rank_run_starts_from_the_form(serve, vary, page, tmp_path, monkeypatch):
    smi = nvidia.install(tmp_path, monkeypatch)
    smi.has(300, 60_000)
    dashboard = serve()
    page.goto(dashboard.link)
    launch(page, vary(steps=2, eval={"problems": 0}, hardware={"cpu_processes": 2}))
    run = page.url
    expect(page.locator("#log")).to_contain_text("Starting the processes")
    trainer = dashboard.trainer()
    trainer.suspend()  # so that the run stays on the Workers page

    page.get_by_role("link", name="Workers", exact=True).click()
    expect(page.locator(".worker")).to_contain_text("#1, on CPU")
    expect(page.locator(".holder")).to_have_text(["Free", "Filled by another process"])
    assert trainer.environ()["CUDA_VISIBLE_DEVICES"] == ""
    smi.has(300, 0)
    expect(page.locator(".holder")).to_have_text(["Free", "Free"])
    assert_accessible(page)

    trainer.resume()
    page.goto(run)
    expect(page.locator("#status")).to_have_text(re.compile("Finished|Failed"))
    expect(page.locator("#status")).to_have_text("Finished", timeout=1)
    page.get_by_role("link", name="Settings", exact=True).click()
    expect(page.locator("main")).to_contain_text("2, sharded with FSDP2")
