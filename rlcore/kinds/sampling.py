"""Builds what a kind of run needs to sample and grade: its prompts, policy, engine and verifiers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rlcore.config import RunConfig
from rlcore.distributed.loading import LoadedModel, load_language_model, load_teacher
from rlcore.distributed.world import World
from rlcore.engines.choice import Choice, choose_engine
from rlcore.engines.probe import probe_engine
from rlcore.kinds.attempt import Attempt
from rlcore.models.commits import pins
from rlcore.models.device import choose_device
from rlcore.models.hub import download, find_model
from rlcore.models.loading import eos_ids
from rlcore.models.metadata import load_metadata
from rlcore.models.policy import Policy
from rlcore.models.prompts import Prompter
from rlcore.models.qlora import settled
from rlcore.models.teacher import about_the_teacher, teacher_config, teacher_prompter
from rlcore.models.turns import TurnEncoder
from rlcore.rollouts.collector import Collector
from rlcore.rollouts.engine import RolloutEngine
from rlcore.rollouts.reward_models import open_reward_models
from rlcore.rollouts.teacher import Teacher
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.mix import Feeder, Mix, Notify, make_feeders
from rlcore.training.trainer import Trainer
from rlcore.types import Progress
from rlcore.verifiers.registry import Verifiers

if TYPE_CHECKING:
    from rlcore.rollouts.player import Player


@dataclass(frozen=True)
class Sampling:
    """A policy that is ready to sample, with its prompts and graders."""

    mix: Mix
    trainer: Trainer
    engine: RolloutEngine
    verifiers: Verifiers
    collector: Collector

    def check_engine(self, attempt: Attempt, step: int) -> None:
        """Give the engine the weights of the step, and check that it samples from them."""
        engine = self.engine
        attempt.recorder.progress("Checking the engine against the trainer")
        engine.weights_updated(step)
        prompts = [prompt.token_ids for prompt in self.mix.first_prompts]
        trains = attempt.config.steps > 0
        pushed = engine.choice.name != "native" or self.trainer.model.weights.adapter is not None
        probe = probe_engine(
            engine,
            self.trainer,
            prompts,
            engine.exact,
            trains,
            engine.longest,
            pushed,
            bool(attempt.config.nuclei),
        )
        if step:
            engine.weights_updated(step)  # the probe's pushes have labelled the weights as step 0's
        attempt.facts.update(
            {"engine": engine.choice.name, "engine_because": engine.choice.because, "probe": probe}
        )
        attempt.facts["fast_paths"] = engine.fast_paths


@contextmanager
def sampling_for(attempt: Attempt) -> Iterator[Sampling]:
    """That of a run's attempt. Whatever can be refused is refused before the download, which may be long."""
    config, recorder = attempt.config, attempt.recorder
    _engine_for(config)
    assignments = attempt.read_tasks()
    with Verifiers(config) as verifiers:
        attempt.facts.update(open_reward_models(attempt.run, assignments, verifiers, recorder.progress))
        with open_sampling(
            config,
            assignments,
            verifiers,
            attempt.world,
            recorder.notice,
            recorder.progress,
            attempt.data_order,
            tell_routine=recorder.routine_notice,
        ) as sampling:
            sampling.collector.waits_out_outages = True
            if teacher := sampling.collector.teacher:
                attempt.facts.update(teacher.facts(attempt.run))
            yield sampling


@contextmanager
def open_sampling(
    config: RunConfig,
    assignments: Sequence[Assignment],
    verifiers: Verifiers,
    world: World,
    notify: Notify,
    progress: Progress,
    data_order: Callable[[Path], str] = lambda model: "",
    feeders: Mapping[int, Feeder] | None = None,
    tell_routine: Notify | None = None,
) -> Iterator[Sampling]:
    """Without `feeders`, the problems are only asked."""
    folder = download(config.model.name, progress, config.model.revision)
    choice = _engine_for(settled(config, folder))
    tokenizer, context = load_metadata(folder)
    prompter = Prompter(config, tokenizer, context)
    if not prompter.is_chat:
        notify("The model has no chat template, so its prompts are plain text.")
    progress("Choosing the problems")
    feeders = feeders or make_feeders(config, assignments, prompter, verifiers, notify)
    mix = Mix(config, dict(feeders), data_order(folder))
    # The teacher loads first, since the micro-batches and the engine are sized by the memory that is left.
    is_taught = config.has_teacher and (config.steps or any(a.is_graded_by_teacher for a in assignments))
    loaded = _load_teacher(config, prompter, world, progress) if is_taught else None
    progress("Loading the model")
    model = world.build(load_language_model, config, pins(), choice.name == "native")
    if not model.network.shares_prefixes:
        notify(f"This model takes the slower, unshared path: {model.network.unshared_because}.")
    trainer = world.build(Trainer, config, model)  # it sizes its micro-batches before vLLM takes the memory
    if choice.name != "native":
        progress("Starting vLLM" if choice.name == "vllm" else "Leasing a vLLM server")
    engine = world.build(RolloutEngine, config, model, choice, context)
    engine.start(tell_routine or notify)
    try:
        graders = {index: feeder.grader for index, feeder in mix.feeders.items()}
        teacher = Teacher(*loaded, model, trainer.evaluate_other, mix.feeders) if loaded else None
        with _player(config, assignments, model, engine.longest, progress) as player:
            yield Sampling(mix, trainer, engine, verifiers, Collector(engine, graders, teacher, player))
    except BaseException:
        with suppress(Exception):  # the first error is the one to report
            engine.abandon()
        raise
    engine.close()


def _player(
    config: RunConfig,
    assignments: Sequence[Assignment],
    model: LoadedModel[Policy],
    longest: int,
    progress: Progress,
) -> AbstractContextManager["Player | None"]:
    if not (played := [each for each in assignments if each.offer]):
        return nullcontext()
    from rlcore.rollouts.player import open_player  # with a web server, which other runs need not import

    progress("Starting the tools")
    ends = eos_ids(model.network.model, model.tokenizer)
    # A copy, since a tokenizer serves one thread at a time.
    return open_player(played, TurnEncoder(deepcopy(model.tokenizer), ends, config.model.thinking), longest)


def _load_teacher(
    config: RunConfig, student: Prompter, world: World, progress: Progress
) -> tuple[Path, Policy, Prompter]:
    own = teacher_config(config)
    name, revision = own.model.name, own.model.revision
    with about_the_teacher():
        prompter = teacher_prompter(config, find_model(name, revision, weights=False), student)
        folder = download(name, progress, revision)
        progress("Loading the teacher")
        return folder, world.build(load_teacher, own, pins()), prompter


def _engine_for(config: RunConfig) -> Choice:
    device, dtype = choose_device(config)
    return choose_engine(config, on_gpu=device.type == "cuda", bfloat16=dtype.itemsize == 2)
