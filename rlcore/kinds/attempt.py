"""What every kind of run does around its own steps: read the tasks, say that it is ready, and train."""

import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import packages_distributions, version
from pathlib import Path

import torch

from rlcore.config import RunConfig
from rlcore.distributed.world import World
from rlcore.kinds import kind_of
from rlcore.kinds.card import CARD, model_card
from rlcore.models.ancestry import makers_of
from rlcore.models.metadata import is_wrapper
from rlcore.models.nf4 import count_parameters, import_bitsandbytes, nf4_layers
from rlcore.models.provenance import data_order
from rlcore.monitoring.trackers.listener import require_trackers
from rlcore.plugins import is_python
from rlcore.rollouts.evaluation import Evaluator
from rlcore.rundir import RunDir, began_with, current_events, has_results, upgrade
from rlcore.rundir.extension import record_steps
from rlcore.rundir.finals import keep_final
from rlcore.rundir.recorder import Recorder
from rlcore.rundir.records import Ready
from rlcore.system.disk import publish
from rlcore.system.stopping import held
from rlcore.tasks.assignment import Assignment, open_assignments
from rlcore.tasks.mix import Mix
from rlcore.training.inputs import describe_inputs, describe_model, require_same_inputs
from rlcore.training.loop import Loop, Resumed, TakeStep
from rlcore.training.trainer import Trainer, learning_rate
from rlcore.verifiers.registry import unavailable_verifiers

_LIBRARIES = ("rollscope", "torch", "transformers", "tokenizers", "math-verify")


@dataclass(frozen=True)
class Attempt:
    """One try at a run, as a kind's `run` function gets it. A resume is another attempt."""

    config: RunConfig
    run: RunDir
    recorder: Recorder
    world: World
    facts: Ready = field(default_factory=Ready)  # gathered for the `ready` event

    def read_tasks(self) -> list[Assignment]:
        """Open the tasks and evaluation sets, which must be those that the run began with."""
        config, recorder = self.config, self.recorder
        require_trackers(config)
        if config.model.quantize == "nf4":
            import_bitsandbytes()  # its absence is better told before a long download
        recorder.progress("Reading the tasks")
        began = began_with(self.run)
        assignments = open_assignments(
            config,
            kind_of(config).reads,
            unavailable_verifiers(),
            recorder.notice,
            recorder.progress,
            bool(began) and upgrade.began_plain(current_events(self.run.path, "ready")),
        )
        inputs = describe_inputs(config, assignments)
        if began:
            require_same_inputs(self.run, began, inputs)
        self.facts.update(inputs)
        return assignments

    def data_order(self, model: Path) -> str:
        """What shuffles the training problems beside the seed, given the starting model's folder."""
        if not self.config.steps:
            return ""
        began = began_with(self.run)
        order = self.facts["data_order"] = began.get("data_order", "") if began else data_order(model)
        seeds = {run.config.seed for run in makers_of(str(model))}
        if order and (not seeds or self.config.seed in seeds):
            self.recorder.routine_notice(
                "The starting model comes from an earlier run, so the training data is drawn in a new order, "
                "and that run's batches are not replayed. What is held out stays the same."
            )
        return order

    def train(
        self,
        trainer: Trainer,
        mix: Mix,
        evaluator: Evaluator,
        step: TakeStep,
        resumed: Callable[[int | None], None] = lambda step: None,
    ) -> None:
        """Take the remaining steps, and save the model. `resumed` gets the checkpoint's step before that."""
        loop = Loop(self.config, mix, trainer, evaluator, self.recorder)
        start, steps_before = loop.resume(), self.run.config.steps
        steps_done, is_extension = start.step, self.config.steps > steps_before
        resumed(steps_done)
        self.facts.update(
            {
                "trained_parameters": sum(value.numel() for value in trainer.model.weights.trained.values()),
                "micro_batch_tokens": trainer.micro_batch_tokens,
                "gradient_checkpointing": trainer.checkpoints_layers,
            }
        )
        # Up to the ready event, whatever goes wrong leaves a finished run as it was.
        if is_extension:
            keep_final(self.run, self.recorder.attempt, self.recorder.drafts)
            self.facts["extension"] = {"steps_before": steps_before, "fresh_optimizer": start.fresh_optimizer}
        self.record_ready(trainer, mix, steps_done)
        if is_extension:
            record_steps(self.run, self.config.steps, self.recorder.drafts)
            self._announce_extension(steps_before, start)
        if start.fresh_optimizer and steps_done != self.config.steps:
            self.recorder.notice(
                f"The optimizer's state of step {steps_done:,} was not kept, so the run carries on from its "
                "weights with a fresh optimizer. The data goes on where it left off."
            )
        loop.run(steps_done or 0, step)
        with held(quietly=True):  # all that is left to do is what a stop would do
            self._save_final_model(trainer)

    def record_ready(self, trainer: Trainer, mix: Mix, step: int | None) -> None:
        """Record how the attempt runs, and that it does again whatever came after `step`."""
        model, network = trainer.model, trainer.model.network
        # So that the run's token ids can be read wherever its directory is. Until it has results, the model
        # may change.
        if not (self.run.tokenizer_path.exists() and has_results(self.run.path)):
            model.tokenizer.save_pretrained(self.recorder.drafts / "tokenizer")
            publish(self.recorder.drafts / "tokenizer", self.run.tokenizer_path)
        libraries = [*_LIBRARIES, *["peft"] * bool(self.config.steps and self.config.lora.rank)]
        is_nf4 = any(nf4_layers(network.model))
        libraries += ["bitsandbytes"] * is_nf4
        libraries += packages_distributions().get("vllm", []) if self.facts.get("engine") == "vllm" else []
        self.facts.update(
            {
                "device": network.device.type,
                "gpu": torch.cuda.get_device_name(network.device) if network.device.type == "cuda" else None,
                "ranks": self.world.size,
                "dtype": str(network.compute_dtype).removeprefix("torch."),
                "quantize": "nf4" if is_nf4 else None,
                "threads": torch.get_num_threads(),
                "prefix_tree": network.shares_prefixes,
                "fast_paths": {**self.facts.get("fast_paths", {}), **network.fast_paths},
                "parameters": count_parameters(network.model),
                "versions": {"python": platform.python_version(), **{n: version(n) for n in libraries}},
                "chat_template": bool(model.tokenizer.chat_template),
                "wrapper": is_wrapper(model.network.model.config),
                "held_out": len(mix.held_out),
            }
        )
        self.facts.update(describe_model(model.folder))
        if any(is_python(each.source) for each in self.config.sources.values()):  # a question may not run it
            self.facts["worked_examples"] = {
                label: [
                    {"question": each.question, "reference": each.reference, "solution": each.solution}
                    for each in mix.feeders[index].examples
                ]
                for index, label in enumerate(self.config.task_labels)
                if index in mix.feeders
            }
        self.recorder.record("ready", self.facts, step)

    def _announce_extension(self, before: int, start: Resumed) -> None:
        settings, steps, done = self.config.optimizer, self.config.steps, start.step or 0
        words = f"The run is extended from {before:,} to {steps:,} steps."
        if settings.decay != "constant":
            words += f" Its {settings.decay} decay is stretched over the new length"
            if done > settings.warmup_steps:
                then, now = learning_rate(settings, done, before), learning_rate(settings, done + 1, steps)
                words += f", so the learning rate goes from {then:.3g} to {now:.3g} at step {done + 1:,}"
            words += "."
        self.recorder.routine_notice(words)

    def _save_final_model(self, trainer: Trainer) -> None:
        run, recorder = self.run, self.recorder
        recorder.progress("Saving the model")
        trainer.save(run.model_path, recorder.drafts / "model")
        try:
            card = model_card(run, run.config.steps)
        except Exception as error:  # whatever is wrong with the record, the model is worth more than its card
            recorder.notice(f"The model is saved without its card, which could not be written: {error}")
            return
        (recorder.drafts / CARD).write_text(card, encoding="utf-8")
        publish(recorder.drafts / CARD, run.model_path / CARD)
