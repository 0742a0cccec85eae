"""Builds a run's parts from its config, and trains or evaluates with them."""

from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from rlcore.config import RunConfig
from rlcore.distributed.world import World
from rlcore.engines.probe import probe_engine
from rlcore.kinds import kind_of
from rlcore.kinds.grpo.run import Grpo
from rlcore.kinds.outputs import how_it_runs, save_final_model, save_tokenizer
from rlcore.kinds.reward_model.run import train_reward_model
from rlcore.models.commits import commits_of, pinned
from rlcore.models.loading import choose_device
from rlcore.monitoring.trackers.requirements import require_trackers
from rlcore.rollouts.evaluation import PolicyEvaluator
from rlcore.rollouts.reward_models import open_reward_models
from rlcore.rundir import RunDir, current_events, has_results
from rlcore.rundir.recorder import Recorder
from rlcore.stats.measures import recorded
from rlcore.system.stopping import held
from rlcore.tasks.assignment import open_assignments
from rlcore.training.inputs import began_plain, describe_inputs, require_same_inputs, require_same_model
from rlcore.training.loop import Loop
from rlcore.training.parts import Parts, engine_for, open_parts
from rlcore.verifiers.registry import Verifiers, unavailable_verifiers


def run_job(config: RunConfig, run: RunDir, recorder: Recorder, world: World) -> None:
    with pinned(commits_of(run)):
        _run_job(config, run, recorder, world)


def _run_job(config: RunConfig, run: RunDir, recorder: Recorder, world: World) -> None:
    # Whatever can be refused is refused before the download, which may be long.
    (choose_device if config.ranks_pairs else engine_for)(config)
    require_trackers(config)
    recorder.progress("Reading the tasks")
    assignments = open_assignments(
        config,
        kind_of(config).reads,
        unavailable_verifiers(),
        recorder.notice,
        recorder.progress,
        began_plain(run),
    )
    inputs = describe_inputs(config, assignments)
    if has_results(run.path):
        require_same_inputs(run, inputs)
    if config.ranks_pairs:
        train_reward_model(config, assignments, inputs, run, recorder, world)
        return

    with ExitStack() as stack:
        verifiers = stack.enter_context(Verifiers(config))
        inputs |= open_reward_models(run, assignments, verifiers, recorder.progress)
        parts = stack.enter_context(
            open_parts(config, assignments, verifiers, world, recorder.notice, recorder.progress)
        )
        save_tokenizer(parts.trainer, run, recorder)
        if config.trains:
            _train(config, parts, verifiers, recorder, inputs)
            with held(quietly=True):  # all that is left to do is what a stop would do
                save_final_model(parts.trainer, run, recorder)
        else:
            require_same_model(run.path, parts.trainer.folder)
            # Resuming "after step 0" keeps the sets that an earlier attempt has finished.
            facts = _prove_engine(config, parts, recorder, 0) | inputs
            recorder.record("ready", facts, step=0 if has_results(run.path) else None)
            PolicyEvaluator(config, parts.mix, recorder, parts.collector).catch_up(0)


def _train(
    config: RunConfig, parts: Parts, verifiers: Verifiers, recorder: Recorder, inputs: dict[str, Any]
) -> None:
    trainer = parts.trainer
    loop = Loop(
        config, parts.mix, trainer, PolicyEvaluator(config, parts.mix, recorder, parts.collector), recorder
    )
    resumed = loop.resume()
    verifiers.step = steps_done = resumed or 0
    facts = _prove_engine(config, parts, recorder, steps_done) | inputs
    learning = {"corrected": bool(trainer.importance_cap), "loss": asdict(config.algorithm.loss)}
    recorder.record("ready", facts | learning, resumed)
    _recall_payments(config, parts, recorder)
    loop.run(steps_done, Grpo(config, parts.mix, parts.collector, trainer, verifiers, recorder).step)


def _recall_payments(config: RunConfig, parts: Parts, recorder: Recorder) -> None:
    """Tell the graders what their functions paid before the checkpoint, which decides what is correct."""
    latest = {(e.kind, e.data.get("set")): e for e in current_events(recorder.run, "step", "eval", "set")}
    for (kind, _), event in latest.items():
        for index, feeder in parts.mix.feeders.items():
            measure = recorded(event.data).get(feeder.assignment.label)
            if measure and (kind == "set") == (index >= len(config.tasks)):
                feeder.grader.remember(measure)


def _prove_engine(config: RunConfig, parts: Parts, recorder: Recorder, step: int) -> dict[str, Any]:
    """Give the engine the weights, and check that it samples from them. Returns what to record."""
    trainer = parts.trainer
    recorder.progress("Checking the engine against the trainer")
    trainer.weights_updated(step)
    prompts = [prompt.token_ids for prompt in parts.mix.first_prompts]
    probe = probe_engine(trainer, trainer, prompts, trainer.exact, config.trains, trainer.longest)
    if step:
        trainer.weights_updated(step)  # the probe's pushes have labelled the weights as step 0's
    return how_it_runs(config, trainer, vllm=trainer.choice.name == "vllm") | {
        "engine": trainer.choice.name,
        "engine_because": trainer.choice.because,
        "probe": probe,
        "held_out": len(parts.mix.held_out),
    }
