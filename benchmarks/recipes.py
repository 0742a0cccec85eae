"""Trains recipes with three seeds each, and prints their verdicts, times and peak memory."""

import tempfile
from argparse import ArgumentParser
from pathlib import Path

from timing import HEADER, measure

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=["sft-warm-start", "dpo", "distill"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    print(HEADER)
    for recipe in given.recipes:
        for seed in given.seeds:
            with tempfile.TemporaryDirectory() as folder:
                print(measure(f"`{recipe}`, seed {seed}", recipe, [f"seed={seed}"], Path(folder)), flush=True)
