"""A supervised step beside TRL's: python benchmarks/sft_versus_trl.py.

Both sides train every weight on the same batches, in the same precision, with the loss on the replies. TRL
runs without gradient checkpointing, and its fastest way of batching counts. The rows are random words, since
only their lengths matter: once with nothing in common, and once under one long system prompt.
"""

import argparse
import gc
import json
import tempfile
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from random import Random
from typing import Any

import datasets
import torch
import trl
from huggingface_hub import constants
from transformers import PrinterCallback
from trl_clock import Clock, like_ours, now

from rlcore.config import RunConfig, validate
from rlcore.distributed.world import World
from rlcore.kinds.sft.run import open_student
from rlcore.tasks.assignment import open_assignments
from rlcore.types import Prompt
from rlcore.verifiers.registry import Verifiers

_WORDS = "river stone light paper green often under carry seven window simple market follow winter"
Batches = Sequence[Sequence[Prompt]]


def write_rows(path: Path, count: int, system_words: int) -> None:
    random = Random(0)

    def turn(role: str, words: int) -> dict[str, str]:
        return {"role": role, "content": " ".join(random.choices(_WORDS.split(), k=words))}

    system = turn("system", system_words)
    with path.open("w") as file:
        for _ in range(count):
            # With no system turn, a chat template may write one of its own, which the rows would share.
            prompt = [system if system_words else turn("system", 4), turn("user", random.randint(10, 50))]
            print(
                json.dumps({"prompt": prompt, "completion": [turn("assistant", random.randint(20, 120))]}),
                file=file,
            )


def ours(config: RunConfig) -> tuple[Batches, list[float]]:
    """The batches, and the seconds of each step after a warm-up on one row."""
    assignments, seconds = open_assignments(config, "demonstrations", {}, _unheard), []
    with (
        Verifiers(config) as verifiers,
        open_student(config, assignments, verifiers, World(), _unheard, _unheard) as student,
    ):
        batches = [student.mix.draw(config.sft.rows_per_step) for _ in range(config.steps)]
        for rows in [batches[0][:1], *batches]:
            started = now()
            # Encoding is timed too, since a run does it as it draws. TRL does it beforehand.
            student.update([student.mix.feeders[0].prompt(row.problem) for row in rows], 1e-6)
            seconds.append(now() - started)
    return batches, seconds[1:]


def theirs(config: RunConfig, batches: Batches, micro_batch: int, padding_free: bool) -> list[float]:
    """The seconds of each step, after a warm-up. Sorting by length spares TRL some padding."""
    ordered = [
        sorted((dict(row.problem.columns) for row in rows), key=lambda r: len(str(r))) for rows in batches
    ]
    with tempfile.TemporaryDirectory() as out:
        settings = trl.SFTConfig(
            out,
            max_steps=len(batches),
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=config.sft.rows_per_step // micro_batch,
            padding_free=padding_free,
            **like_ours(config),
        )
        rows, clock = datasets.Dataset.from_list(list(chain(*ordered))), Clock()
        trainer = trl.SFTTrainer(config.model.name, args=settings, train_dataset=rows, callbacks=[clock])
        trainer.remove_callback(PrinterCallback)
        warm_up = trainer._prepare_inputs(trainer.data_collator([trainer.train_dataset[0]]))
        trainer.compute_loss(trainer.model, warm_up).backward()
        trainer.optimizer = torch.optim.AdamW(trainer.model.parameters(), 1e-6, fused=True)
        trainer.optimizer.step()  # so that allocating its state is not timed
        trainer.model.zero_grad()
        trainer.train()
    return clock.seconds


def compare(given: argparse.Namespace, steps: int, system_words: int, ways: list[tuple[int, bool]]) -> float:
    """Prints a table, and returns how many times as fast as TRL's best our step is."""
    with tempfile.TemporaryDirectory() as folder:
        write_rows(source := Path(folder, "rows.jsonl"), steps * given.rows, system_words)
        data: dict[str, Any] = {"kind": "sft", "steps": steps, "model": {"name": given.model}}
        data |= {"tasks": [{"source": str(source)}], "sft": {"rows_per_step": given.rows}}
        config = validate(data | {"eval": {"problems": 0}})
        batches, own = ours(config)
    print(f"| trainer | seconds a step |\n| --- | --- |\n| Rollscope | {sum(own) / steps:.2f} |", flush=True)
    totals = []
    for size, padding_free in ways:
        gc.collect()
        totals.append(sum(theirs(config, batches, size, padding_free)))
        way = f"micro-batches of {size}" + ", without padding" * padding_free
        print(f"| TRL {trl.__version__}, {way} | {totals[-1] / steps:.2f} |", flush=True)
    return min(totals) / sum(own)


def _unheard(*_: object, **__: object) -> None:
    """A run's notices do not matter here."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument(
        "--steps", type=int, default=2, help="on unrelated rows; half as many under the prompt"
    )
    parser.add_argument("--rows", type=int, default=8, help="in a step: a multiple of 4")
    parser.add_argument("--system-words", type=int, default=500, help="0 leaves that comparison out")
    given = parser.parse_args()
    if given.rows % 4:
        parser.error("The rows in a step must be a multiple of 4.")
    constants.HF_HUB_DISABLE_TELEMETRY = True  # TRL reports each trainer that is made
    datasets.disable_progress_bars()
    print(f"Steps of {given.rows} unrelated rows.\n")
    ratio = compare(given, given.steps, 0, [(1, False), (2, False), (4, False), (4, True)])
    print(f"\nRollscope is {ratio:.2f} times as fast as TRL's best. The target is 1.\n")
    if given.system_words:
        print(f"Steps of {given.rows} rows under a system prompt of {given.system_words} words.\n")
        ratio = compare(given, max(1, given.steps // 2), given.system_words, [(1, False), (2, False)])
        print(f"\nRollscope is {ratio:.2f} times as fast as TRL's best. The target is 2.")


if __name__ == "__main__":
    main()
