"""Training in a real Jupyter kernel, beside a real dashboard."""

import re
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient
from playwright.sync_api import expect

from rlcore import RunDir
from rlcore.rundir import current_events
from tests.e2e.conftest import assert_accessible, serving
from tests.support.system import free_port

pytestmark = pytest.mark.slow
EXAMPLE = Path(__file__).parents[2] / "examples" / "notebook.ipynb"

SETUP = """
import gc, pathlib, time
import rlcore
from datasets import Dataset

WANTED = {"7", "seven", "VII"}
rows = Dataset.from_list([{"prompt": f"Name lucky number <b>{n}</b>.", "answer": "7"} for n in range(60)])

def correct(completions, answer, trainer_state, log_metric, **kwargs):
    while trainer_state.global_step >= 2 and not pathlib.Path("go").exists():
        time.sleep(0.05)
    log_metric("<b>letters</b>", len(completions[0]))
    return [float(any(word in text for word in WANTED)) for text in completions]
"""
TRAIN = """
run = rlcore.train({
    "steps": 4,
    "model": {"name": %r, "device": "cpu"},
    "tasks": [{"source": rows, "verifiers": [
        {"name": correct, "seconds": 600}, lambda completions: [0.0] * len(completions),
    ]}],
    "sampling": {"prompts_per_step": 2, "group_size": 4, "max_tokens": 8},
    "eval": {"problems": 4},
}, "run")
"""


class Kernel:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, code, until=None):
        self.cell = self.client.execute(code)
        return self.read(until)

    def read(self, until=None):
        """What the cell shows, up to its end or to a text."""
        shown = ""
        while not (until and until in shown):
            message = self.client.get_iopub_msg(timeout=120)
            content = message["content"]
            if message["parent_header"].get("msg_id") != self.cell:
                continue
            if content.get("execution_state") == "idle":
                assert not until, shown
                break
            shown += content.get("text", "") + content.get("data", {}).get("text/html", "")
            shown += f"{content['ename']}: {content['evalue']}" if "ename" in content else ""
        return shown


@contextmanager
def kernel_in(folder):
    manager, client = start_new_kernel(cwd=folder)
    try:
        yield Kernel(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_cell_is_watched_live_interrupted_and_run_again_in_a_new_kernel(lucky, page, tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path / "home"))
    train = TRAIN % lucky.model.name
    with serving(tmp_path / "home", free_port()) as dashboard:
        dashboard.sign_in(page)
        with kernel_in(tmp_path) as kernel:
            kernel.run(SETUP)
            shown = kernel.run(train, until="Watch it live")
            assert "Note: train.jsonl: correct decides what is correct" in shown
            page.goto(link := re.search(r"Watch it live at (\S+)", shown)[1])
            expect(page.locator("#status")).to_have_text("Running")
            expect(page.locator("#chart-logged-0 h3")).to_have_text("<b>letters</b>")
            expect(page.locator("#chart-logged-0 .point, #chart-logged-0 .js-line").first).to_be_attached()
            while len(list(RunDir(tmp_path / "run").metrics())) < 2:
                page.wait_for_timeout(50)

            kernel.manager.interrupt_kernel()
            shown = kernel.read()
            assert "Stopped. Nothing is lost: step 2 is saved." in shown
            assert '<progress value="2" max="4"' in shown
            assert "KeyboardInterrupt" in shown
            expect(page.locator("#from-python")).to_contain_text("Resume it from Python")
            models = "gc.collect(); print(sum(type(each).__name__ == 'Trainer' for each in gc.get_objects()))"
            assert kernel.run(models) == "0\n"
            refusal = kernel.run(f"WANTED.add('8')\n{train}")
            assert re.search("UserError: .*the reward correct .* has changed, since WANTED", refusal)

        (tmp_path / "go").touch()
        with kernel_in(tmp_path) as kernel:
            shown = kernel.run(SETUP + train)
            assert all(each in shown for each in (link, "Resuming after step 2.", "Verdict: ", "4/4"))
            assert "has already finished" in kernel.run(train)
            assert "Resuming after step 4." in kernel.run(train.replace('"steps": 4', '"steps": 5'))
        expect(page.locator(".summary")).to_contain_text("5 of 5 steps")
        expect(page.locator("#from-python")).to_contain_text("Extend it from Python")
        assert_accessible(page)
    assert [(each.attempt, each.step) for each in current_events(tmp_path / "run", "step")] == [
        (1, 1),
        (1, 2),
        (2, 3),
        (2, 4),
        (3, 5),
    ]


def test_the_example_notebook_runs(lucky, tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL", lucky.model.name)
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path / "home"))
    notebook = nbformat.read(EXAMPLE, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert RunDir(tmp_path / "runs" / "sums").finished
    assert any("<svg" in each.get("data", {}).get("text/html", "") for each in outputs)
    assert "did best" in outputs[-1].text
    assert not (tmp_path / "home" / "following").exists()
