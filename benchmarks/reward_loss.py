"""Our reward-model loss against TRL's: python benchmarks/reward_loss.py REWARD_MODEL_FOLDER PAIRS_FILE.

TRL is installed in a temporary folder. Each side tokenises the pairs and scores them in its own way.
"""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from statistics import fmean
from typing import Any, cast

import datasets
import torch
from huggingface_hub import constants

from rlcore.config import validate
from rlcore.distributed.world import World
from rlcore.kinds.reward_model.run import batch_of, load
from rlcore.tasks.assignment import open_assignments
from rlcore.tasks.pairs import PairPrompt

TOLERANCE = 1e-5
CASES = {"plain": (False, 0.0), "margins": (True, 0.0), "centring": (False, 0.01), "both": (True, 0.01)}


def ours(model: str, source: str, margins: bool, centering: float) -> tuple[list[PairPrompt], float]:
    config = validate(
        {
            "kind": "reward_model",
            "model": {"name": model, "device": "cpu"},
            "tasks": [{"source": source}],
            "reward_model": {"row_margins": margins, "centering": centering, "max_tokens": 160},
            "eval": {"problems": 0},
        }
    )
    mix, trainer = load(config, open_assignments(config, "pairs", {}, _unheard), World(), _unheard, _unheard)
    pairs = [
        replace(pair, preference=replace(pair.preference, margin=index / 4))
        for index, pair in enumerate(cast(list[PairPrompt], mix.draw(8)))
    ]
    return pairs, fmean(each.loss for each in trainer.evaluate(*batch_of(config, pairs)).outputs)


def theirs(trl: Any, model: str, pairs: Sequence[PairPrompt], margins: bool, centering: float) -> float:
    rows = [
        {
            "prompt": [
                {"role": role, "content": text}
                for role, text in (*p.problem.history, ("user", p.problem.question))
            ],
            "chosen": [{"role": "assistant", "content": p.preference.chosen}],
            "rejected": [{"role": "assistant", "content": p.preference.rejected}],
            **({"margin": p.preference.margin} if margins else {}),
        }
        for p in pairs
    ]
    with tempfile.TemporaryDirectory() as out, torch.no_grad():
        settings = trl.RewardConfig(
            out,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            report_to=[],
            center_rewards_coefficient=centering or None,
        )
        trainer = trl.RewardTrainer(model, args=settings, train_dataset=datasets.Dataset.from_list(rows))
        return float(
            trainer.compute_loss(trainer.model.eval(), trainer.data_collator(list(trainer.train_dataset)))
        )


def _unheard(*_: object, **__: object) -> None:
    """Which pairs are left out does not matter here."""


def compare(trl: Any, model: str, source: str) -> bool:
    print(f"| loss | Rollscope | TRL {trl.__version__} | difference |\n| --- | --- | --- | --- |")
    gaps = []
    for name, case in CASES.items():
        pairs, own = ours(model, source, *case)
        other = theirs(trl, model, pairs, *case)
        gaps.append(abs(own - other))
        print(f"| {name} | {own:.7f} | {other:.7f} | {gaps[-1]:.0e} |", flush=True)
    return max(gaps) <= TOLERANCE


if __name__ == "__main__":
    constants.HF_HUB_DISABLE_TELEMETRY = True  # TRL reports each trainer that is made
    with tempfile.TemporaryDirectory() as packages:
        install = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--target",
            packages,
            "trl",
        ]
        subprocess.run(install, check=True)
        sys.path.append(packages)
        sys.exit(
            0
            if compare(import_module("trl"), *sys.argv[1:])
            else f"The losses differ by more than {TOLERANCE}."
        )
