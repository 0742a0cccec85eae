"""Steps that several browser tests take."""

import re

import psutil
from playwright.sync_api import expect

from rlcore.config import to_toml


def launch(page, config):
    page.get_by_role("navigation", name="Main").get_by_role("link", name="New run").click()
    page.wait_for_load_state()
    with page.expect_navigation():
        file = {"name": "lucky.toml", "mimeType": "text/plain", "buffer": to_toml(config).encode()}
        page.get_by_label("Import TOML").set_input_files(file)
    expect(page.locator("#preview pre")).to_contain_text("Name lucky number <b>")
    page.get_by_role("button", name="Start").click()
    page.wait_for_url(re.compile(r"/runs/\d+/$"))


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
