"""Builds a run's parts from its config, runs the loop and saves the model."""

import platform
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import torch

from rlcore.config import RunConfig
from rlcore.engines.native import NativeEngine
from rlcore.errors import UserError
from rlcore.models.hub import find_model
from rlcore.models.loading import choose_device, eos_ids, load_policy, save_model
from rlcore.models.metadata import load_metadata
from rlcore.prompts import Prompter
from rlcore.recorder import Recorder
from rlcore.rundir import RunDir, current_events, has_results, latest_checkpoint
from rlcore.tasks.jsonl import ProblemFile
from rlcore.tasks.mix import Mix, open_tasks
from rlcore.training.checkpoint import load_checkpoint
from rlcore.training.grpo import Grpo
from rlcore.training.learner import Learner
from rlcore.training.rollouts import Collector
from rlcore.verifiers.math import MathVerifier

_LIBRARIES = ("rollscope", "torch", "transformers", "tokenizers", "math-verify")


def run_grpo(config: RunConfig, run: RunDir, recorder: Recorder) -> None:
    # Whatever can be refused is refused before the download, which may be long.
    choose_device(config.model)
    recorder.progress("Reading the tasks")
    tasks = open_tasks(config)
    files = {
        c.source: t.sha256 for c, t in zip(config.tasks, tasks, strict=True) if isinstance(t, ProblemFile)
    }
    if has_results(run.path):
        _require_same_files(run, files)
    recorder.progress("Finding the model")
    folder = find_model(
        config.model.name,
        progress=lambda file, done, total: recorder.progress(f"Downloading {file}", done, total, "bytes"),
    )
    tokenizer, context = load_metadata(folder)
    prompter = Prompter(config, tokenizer, context)
    if not prompter.is_chat:
        recorder.notice("The model has no chat template, so its prompts are plain text.")

    with closing(MathVerifier()) as verifier:
        mix = Mix(config, tasks, prompter, verifier, recorder.notice)
        recorder.progress("Loading the model")
        policy = load_policy(folder, config)
        reference = load_policy(folder, config) if config.algorithm.kl_weight else None
        if not policy.shares_prefixes:
            recorder.notice(f"This model takes the slower, unshared path: {policy.unshared_because}.")
        learner = Learner(config, policy, reference)
        engine = NativeEngine(policy, tokenizer, eos_ids(policy.model, tokenizer))
        checkpoint = latest_checkpoint(run.path)
        steps_done = (checkpoint.step or 0) if checkpoint else 0
        if checkpoint:
            load_checkpoint(run.path, checkpoint, learner)
            mix.skip_to(checkpoint.data["drawn"])
            engine.weights_updated(steps_done)
        facts = {
            **_how_it_runs(config, learner),
            "chat_template": prompter.is_chat,
            "model_folder": str(folder.resolve()),
            "files": files,
            "held_out": len(mix.held_out),
        }
        recorder.record("ready", facts, step=checkpoint.step if checkpoint else None)
        Grpo(config, mix, Collector(config, engine, verifier), learner, recorder).run(steps_done)

    recorder.progress("Saving the model")
    save_model(policy.model, tokenizer, folder, run.model_path, draft=recorder.path / "model")


def _how_it_runs(config: RunConfig, learner: Learner) -> dict[str, Any]:
    policy = learner.policy
    return {
        "device": policy.device.type,
        "dtype": str(policy.compute_dtype).removeprefix("torch."),
        "threads": torch.get_num_threads(),
        "engine": "native",
        "prefix_tree": policy.shares_prefixes,
        "parameters": policy.model.num_parameters(),
        "micro_batch_tokens": learner.micro_batch_tokens,
        "loss": asdict(config.algorithm.loss),
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}},
    }


def _require_same_files(run: RunDir, files: dict[str, str]) -> None:
    for source, digest in current_events(run.path, "ready")[-1].data["files"].items():
        if files.get(source) != digest:
            raise UserError(
                f"{source} has changed since this run began. Restore it to resume, or start a new run."
            )
