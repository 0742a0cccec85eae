"""Quickstart's gain, time and memory: python benchmarks/quickstart.py [SEED...] [KEY=VALUE...]."""

import sys
import tempfile
from pathlib import Path

from timing import HEADER, measure

if __name__ == "__main__":
    overrides = [argument for argument in sys.argv[1:] if "=" in argument]
    print(HEADER)
    for seed in [argument for argument in sys.argv[1:] if "=" not in argument] or ["0", "1", "2"]:
        with tempfile.TemporaryDirectory() as out:
            print(measure(f"seed {seed}", "quickstart", [*overrides, f"seed={seed}"], Path(out)), flush=True)
