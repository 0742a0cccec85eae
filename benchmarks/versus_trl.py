"""Rollscope and the newest TRL in turns, on the same model, prompts, settings, torch and threads."""

import sys
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

import torch
from speed import random_model, tables, workloads
from speed.floor import Operations, matrix_rate
from speed.ours import run_ours
from speed.theirs import Settings, Trl
from speed.trial import Trial

from rlcore.config import RunConfig
from rlcore.models.hub import find_model
from rlcore.preflight.footprint import peak_bytes
from rlcore.preflight.shape import read_shape

GOAL = 0.9


def compare_steps(trl: Trl, config: RunConfig, settings: Settings, rounds: int, steps: int) -> None:
    ours, theirs, rates = [], [], []
    for seed in range(rounds):
        seeded = workloads.change(config, seed=seed, steps=steps)
        rates.append(matrix_rate(config))
        ours.append(run_ours(seeded))
        theirs.append(trl.run(seeded, settings))
        for name, trial in (("Rollscope", ours[-1]), ("TRL", theirs[-1])):
            print(f"{name}:", *(f"{step.seconds:.1f} s" for step in trial.steps), file=sys.stderr)
    operations, rate = Operations(config), max(rates)
    print(f"The matrix rate was {min(rates) / 1e9:,.0f} to {rate / 1e9:,.0f} GFLOP/s.\n")
    print(tables.header("trainer", *tables.COLUMNS))
    for name, trials in (("Rollscope", ours), ("TRL", theirs)):
        print(tables.row(name, *tables.figures(trials, lambda step: operations(step) / rate)))
    print(f"\nTRL's step over ours: {tables.ratio(tables.step_time, theirs, ours)}.")
    print(f"Our peak memory over TRL's: {tables.ratio(tables.peak, ours, theirs)}.")
    if config.device == "cuda":
        prompt_tokens = len(ours[0].steps[0].groups[0][0].prompt)
        shape, memory = read_shape(find_model(config.model.name)), torch.cuda.mem_get_info()[1]
        estimate = peak_bytes(config, shape, memory, prompt_tokens)
        print(f"Preflight's estimate over our peak: {estimate / tables.peak(ours):.2f}.")


def race(trl: Trl, config: RunConfig, settings: Settings, patience: float) -> None:
    ours = run_ours(config, GOAL)
    own = _arrival("Rollscope", ours)
    if own is None:
        return
    theirs = _arrival("TRL", trl.run(config, settings, GOAL, patience * own))
    if theirs:
        print(f"TRL's time over ours: {theirs / own:.1f}.")
    elif patience:
        print(f"TRL was given {patience:g} times our time.")


def _arrival(name: str, trial: Trial) -> float | None:
    way = [f"{each.accuracy:.1%} at step {each.step} ({each.seconds:.0f} s)" for each in trial.evaluations]
    print(f"{name} took {len(trial.steps)} steps: {', '.join(way)}.", flush=True)
    return next((each.seconds for each in trial.evaluations if each.accuracy >= GOAL), None)


def _workload(given: Namespace, folder: Path) -> RunConfig:
    if given.workload == "long":
        return workloads.long(given.gsm8k)
    if given.workload == "random":
        return workloads.fixed(random_model.write(folder, given.shape), given.prompts, given.max_tokens)
    return workloads.short(folder) if given.workload == "short" else workloads.to_ninety()


def _arguments() -> Namespace:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["short", "long", "quickstart", "random"])
    parser.add_argument("gsm8k", nargs="?", default="openai/gsm8k", help="for long: a file or a hub id")
    parser.add_argument("--rounds", type=int, default=3, help="processes of each, with a seed for each round")
    parser.add_argument("--steps", type=int, default=2, help="in each process")
    parser.add_argument("--micro-batch", type=int, help="TRL's; without it, its fastest settings are sought")
    parser.add_argument("--continuous-batching", action="store_true", help="for TRL, with --micro-batch")
    parser.add_argument("--patience", type=float, default=0, help="for quickstart: stop TRL at N x our time")
    parser.add_argument("--shape", choices=random_model.SHAPES, default="qwen3-0.6b", help="for random")
    parser.add_argument("--prompts", type=int, default=4, help="for random")
    parser.add_argument("--max-tokens", type=int, default=1024, help="for random")
    parser.add_argument("--lora", type=int, default=0, metavar="RANK", help="for both trainers")
    parser.add_argument("--fast-paths", default="compiled", help="our hardware.fast_paths")
    return parser.parse_args()


if __name__ == "__main__":
    given = _arguments()
    with tempfile.TemporaryDirectory() as folder:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        config = workloads.change(
            _workload(given, Path(folder)),
            model={"device": device},
            lora={"rank": given.lora},
            hardware={"fast_paths": given.fast_paths},
        )
        trl = Trl(Path(folder, "venv"))
        chosen = Settings(given.micro_batch, given.continuous_batching) if given.micro_batch else None
        settings = chosen or trl.fastest(config)
        print(f"TRL {trl.version} with {settings}; torch {torch.__version__} on {device}.", flush=True)
        if given.workload == "quickstart":
            race(trl, config, settings, given.patience)
        else:
            compare_steps(trl, config, settings, given.rounds, given.steps)
