"""Builds what sampling needs from a config: the prompts, the trainer with its engine, and the graders."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from rlcore.config import RunConfig
from rlcore.distributed.world import World
from rlcore.engines.choice import Choice, choose_engine
from rlcore.models.commits import pins
from rlcore.models.hub import download
from rlcore.models.loading import choose_device
from rlcore.models.metadata import load_metadata
from rlcore.models.prompts import Prompter
from rlcore.rollouts.collector import Collector
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.mix import Mix, Notify, make_feeders
from rlcore.training.trainer import Trainer
from rlcore.types import Progress
from rlcore.verifiers.registry import Verifiers


@dataclass(frozen=True)
class Parts:
    mix: Mix
    trainer: Trainer
    collector: Collector


@contextmanager
def open_parts(
    config: RunConfig,
    assignments: Sequence[Assignment],
    verifiers: Verifiers,
    world: World,
    notify: Notify,
    progress: Progress,
) -> Iterator[Parts]:
    choice = engine_for(config)
    prompter = Prompter(config, *load_metadata(download(config.model.name, progress, config.model.revision)))
    if not prompter.is_chat:
        notify("The model has no chat template, so its prompts are plain text.")
    progress("Choosing the problems")
    mix = Mix(config, make_feeders(config, assignments, prompter, verifiers, notify))
    progress("Loading the model")
    trainer = world.build(Trainer, config, choice, pins())
    if not trainer.policy.shares_prefixes:
        notify(f"This model takes the slower, unshared path: {trainer.policy.unshared_because}.")
    if choice.name != "native":
        progress("Starting vLLM" if choice.name == "vllm" else "Leasing a vLLM server")
    trainer.start(notify)
    try:
        yield Parts(mix, trainer, Collector(trainer, {i: feeder.grader for i, feeder in mix.feeders.items()}))
    except BaseException:
        with suppress(Exception):  # the first error is the one to report
            trainer.abandon()
        raise
    trainer.close()


def engine_for(config: RunConfig) -> Choice:
    device, dtype = choose_device(config)
    return choose_engine(config, on_gpu=device.type == "cuda", bfloat16=dtype.itemsize == 2)
