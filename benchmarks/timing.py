"""Times one `rollscope train` command, from its start to its exit."""

import sys
from collections.abc import Sequence
from pathlib import Path

from watching import rollscope, watch

from rlcore import RunDir
from rlcore.stats.verdict import describe, leading

HEADER = "| run | verdict | p | time | peak memory |\n| --- | --- | --- | --- | --- |"


def measure(name: str, recipe: str, overrides: Sequence[str], out: Path) -> str:
    """A row under `HEADER`."""
    flags = [flag for override in overrides for flag in ("--set", override)]
    _, seconds, peak = watch(rollscope("train", recipe, "--out", out, *flags))
    if not (verdict := RunDir(out).verdict()):
        sys.exit(f"The run {name} has no verdict.")
    p_value = leading(verdict)["p_value"]
    return f"| {name} | {describe(verdict)} | {p_value:.0e} | {seconds:.0f} s | {peak / 1e9:.1f} GB |"
