"""Quickstart's gain, time and memory for each seed: python benchmarks/quickstart.py [SEED...]."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from rlcore import RunDir
from rlcore.verdict import describe


def measure(seed: str) -> str:
    with tempfile.TemporaryDirectory() as out:
        command = [
            sys.executable,
            "-m",
            "rollscope",
            "train",
            "quickstart",
            "--out",
            out,
            "--set",
            f"seed={seed}",
        ]
        started, peak = time.monotonic(), 0
        child = psutil.Popen(command, stdout=subprocess.DEVNULL)
        while child.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in [child, *child.children(recursive=True)]))
            time.sleep(0.1)
        seconds = time.monotonic() - started
        verdict = RunDir(out).verdict()
    if child.returncode or verdict is None:
        sys.exit(f"The run with seed {seed} failed.")
    return (
        f"| {seed} | {describe(verdict)} | {verdict['p_value']:.0e} | {seconds:.0f} s | {peak / 1e9:.1f} GB |"
    )


if __name__ == "__main__":
    print("| seed | verdict | p | time | peak memory |\n| --- | --- | --- | --- | --- |")
    for seed in sys.argv[1:] or ["0", "1", "2"]:
        print(measure(seed), flush=True)
