"""A DPO step beside TRL's: python benchmarks/dpo_versus_trl.py DATA_DIR/hh-rlhf/harmless.jsonl.

Both sides train every weight on the same batches, in the same precision, and both are timed with their pass
of the reference. TRL runs without gradient checkpointing, at whichever micro-batch size is fastest for it.
"""

import argparse
import gc
import tempfile
from collections.abc import Sequence
from itertools import chain
from typing import Any, cast

import datasets
import torch
import trl
from huggingface_hub import constants
from transformers import PrinterCallback
from trl_clock import Clock, like_ours, now

from rlcore.config import RunConfig, validate
from rlcore.distributed.world import World
from rlcore.kinds.dpo.run import batch_of, load
from rlcore.tasks.assignment import open_assignments
from rlcore.tasks.pairs import PairPrompt

TARGET = 1.5
Batches = Sequence[Sequence[PairPrompt]]


def ours(config: RunConfig) -> tuple[Batches, list[float]]:
    """The batches, and the seconds of each step. The first step is a warm-up on the shortest pair."""
    mix, trainer = load(config, open_assignments(config, "pairs", {}, _unheard), World(), _unheard, _unheard)
    batches = [cast(list[PairPrompt], mix.draw(config.dpo.pairs_per_step)) for _ in range(config.steps)]
    seconds = []
    for pairs in [[_shortest(batches)], *batches]:
        started = now()
        trainer.update(*batch_of(config, trainer, pairs), config.optimizer.learning_rate)
        seconds.append(now() - started)
    return batches, seconds[1:]


def theirs(config: RunConfig, batches: Batches, micro_batch: int) -> list[float]:
    """The seconds of each step, after a warm-up of one pass. Sorting by length spares TRL some padding."""
    ordered = [sorted(pairs, key=lambda pair: len(pair.token_ids)) for pairs in batches]
    with tempfile.TemporaryDirectory() as out:
        settings = trl.DPOConfig(
            out,
            max_steps=len(batches),
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=config.dpo.pairs_per_step // micro_batch,
            **like_ours(config),
        )
        rows, clock = datasets.Dataset.from_list([_row(pair) for pair in chain(*ordered)]), Clock()
        trainer = trl.DPOTrainer(config.model.name, args=settings, train_dataset=rows, callbacks=[clock])
        trainer.remove_callback(PrinterCallback)
        warm_up = trainer._prepare_inputs(trainer.data_collator([trainer.train_dataset[0]]))
        trainer.compute_loss(trainer.model, warm_up).backward()
        trainer.model.zero_grad()
        trainer.optimizer = optimizer = torch.optim.AdamW(trainer.model.parameters(), 1e-6, fused=True)
        for weight in trainer.model.parameters():  # so that allocating its state is not timed
            weight.grad = torch.zeros_like(weight)
        optimizer.step()
        trainer.train()
    return clock.seconds


def _row(pair: PairPrompt) -> dict[str, Any]:
    turns = (*pair.problem.history, ("user", pair.problem.question))
    return {
        "prompt": [{"role": role, "content": text} for role, text in turns],
        "chosen": [{"role": "assistant", "content": pair.preference.chosen}],
        "rejected": [{"role": "assistant", "content": pair.preference.rejected}],
    }


def _shortest(batches: Batches) -> PairPrompt:
    return min(chain(*batches), key=lambda pair: len(pair.token_ids))


def _unheard(*_: object, **__: object) -> None:
    """Which pairs are left out does not matter here."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=4, help="in a step")
    parser.add_argument("--micro-batches", type=int, nargs="+", default=[1, 2], help="TRL's sizes to try")
    given = parser.parse_args()
    if any(given.pairs % size for size in given.micro_batches):
        parser.error("Each micro-batch size must divide the pairs in a step.")
    constants.HF_HUB_DISABLE_TELEMETRY = True  # TRL reports each trainer that is made
    datasets.disable_progress_bars()
    config = validate(
        {
            "kind": "dpo",
            "steps": given.steps,
            "model": {"name": given.model},
            "tasks": [{"source": given.source}],
            "dpo": {"pairs_per_step": given.pairs},
            "eval": {"problems": 0},
        }
    )
    batches, own = ours(config)
    tokens = sum(len(pair.chosen.tokens) + len(pair.rejected.tokens) for pair in chain(*batches))
    print(f"{given.steps} steps of {given.pairs} pairs, with {tokens:,} tokens in all.\n")
    print(
        f"| trainer | seconds a step |\n| --- | --- |\n| Rollscope | {sum(own) / len(own):.2f} |", flush=True
    )
    totals = []
    for size in given.micro_batches:
        gc.collect()
        totals.append(sum(theirs(config, batches, size)))
        print(f"| TRL {trl.__version__}, micro-batches of {size} | {totals[-1] / len(own):.2f} |", flush=True)
    print(f"\nRollscope is {min(totals) / sum(own):.2f} times as fast as TRL's best. The target is {TARGET}.")


if __name__ == "__main__":
    main()
