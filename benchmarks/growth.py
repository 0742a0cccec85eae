"""Whether time and memory grow faster than the work, with more prompts and with longer completions."""

import tempfile
from pathlib import Path

from speed import random_model, tables, workloads
from speed.floor import Operations, matrix_rate
from speed.ours import run_ours

from rlcore.config import RunConfig


def measure(name: str, config: RunConfig) -> None:
    operations, rate = Operations(config), matrix_rate(config)
    trial = run_ours(workloads.change(config, steps=2))  # the second is the first with AdamW's state
    work = sum(map(operations, trial.steps)) / len(trial.steps)
    figures = tables.figures([trial], lambda step: operations(step) / rate)
    print(tables.row(name, f"{work / 1e12:.2f}", *figures), flush=True)


if __name__ == "__main__":
    print(tables.header("workload", "TFLOP a step", *tables.COLUMNS))
    with tempfile.TemporaryDirectory() as folder:
        for prompts in (5, 50):
            more = workloads.change(workloads.short(Path(folder)), sampling={"prompts_per_step": prompts})
            measure(f"short, {prompts} x 8", more)
        random_model.write(Path(folder), "smollm2-135m")
        for tokens in (128, 1024):
            measure(f"random weights, 1 x 8, {tokens:,} tokens", workloads.fixed(Path(folder), 1, tokens))
