"""Times one `rollscope train` command, from its start to its exit."""

import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from rlcore import RunDir
from rlcore.verdict import describe

HEADER = "| run | verdict | p | time | peak memory |\n| --- | --- | --- | --- | --- |"


def measure(name: str, recipe: str, overrides: Sequence[str], out: Path) -> str:
    """A row under `HEADER`."""
    flags = [flag for override in overrides for flag in ("--set", override)]
    command = [sys.executable, "-m", "rollscope", "train", recipe, "--out", str(out), *flags]
    started, peak = time.monotonic(), 0
    child = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while child.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in [child, *child.children(recursive=True)]))
        time.sleep(0.1)
    seconds = time.monotonic() - started
    if child.returncode or not (verdict := RunDir(out).verdict()):
        sys.exit(f"The run {name} failed.")
    return (
        f"| {name} | {describe(verdict)} | {verdict['p_value']:.0e} | {seconds:.0f} s | {peak / 1e9:.1f} GB |"
    )
