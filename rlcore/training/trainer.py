"""The trainer: a model, its optimizer and its micro-batches, on any number of ranks.

It takes examples and an objective, and knows nothing of where they came from.
"""

import gc
import math
import shutil
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import accumulate
from pathlib import Path

import torch

from rlcore.algo.objective import E, Logprobs, Objective, R, Report
from rlcore.config import RunConfig
from rlcore.config.schema import OptimizerConfig
from rlcore.distributed.loading import LoadedModel
from rlcore.distributed.world import World, collective
from rlcore.errors import MicroBatchTooLarge, UserError
from rlcore.models.network import Checkpointing, Network
from rlcore.models.provenance import stamp
from rlcore.models.sizing import BYTES_TO_COME, Activations
from rlcore.models.tree import PrefixTree, pack
from rlcore.models.weights import Perturbation, shard, whole
from rlcore.system.disk import publish, remove
from rlcore.system.heap import reusing_freed_memory
from rlcore.system.memory import out_of_memory
from rlcore.training.checkpoint import read_checkpoint, write_checkpoint
from rlcore.types import ALL_TOKENS, Example, Nucleus, Tokens

_GENERATION_CONFIG = "generation_config.json"


class Trainer:
    """Each rank has one, made by `World.build`. Rank 0 alone calls its methods."""

    def __init__(self, world: World, config: RunConfig, model: LoadedModel) -> None:
        self.world, self.model, self._settings = world, model, config.optimizer
        network, settings, activations = model.network, self._settings, self._activations()
        self._checkpointing = Checkpointing(network.model)
        self._may_checkpoint = settings.gradient_checkpointing != "off" and self._checkpointing.is_possible
        self.checkpoints_layers = self._may_checkpoint and activations.need_checkpointing(settings)
        self.micro_batch_tokens = settings.micro_batch_tokens or activations.tokens_that_fit(
            self.checkpoints_layers
        )
        # Off a GPU the budget is only a guess, and a cautious one, until memory has run out.
        is_guess = activations.spare is None and not settings.micro_batch_tokens
        self._guessed_tokens = self.micro_batch_tokens if is_guess else None
        self._chosen_tokens = None if settings.micro_batch_tokens else self.micro_batch_tokens
        # A sharded model's layers are gathered for one pass at a time.
        self._keeps_trunk = config.has_episodes and world.size == 1
        self._has_branches = False  # among the examples that are being computed
        # A sequence that is longer than this is checkpointed, even if the others are not.
        self._longest_kept = sys.maxsize if activations.spare is None else activations.tokens_that_fit(False)
        self.optimizer = torch.optim.AdamW(
            network.model.parameters(),
            lr=self._settings.learning_rate,
            betas=(self._settings.beta1, self._settings.beta2),
            weight_decay=self._settings.weight_decay,
            fused=True,
        )
        self._perturbation = Perturbation(model.weights)

    @collective
    def update(
        self, examples: Sequence[E], objective: Objective[E, R], rate: float
    ) -> tuple[Report[R], float]:
        """Take one optimizer step. Returns what the objective measured, and the unclipped gradient's norm."""
        report = self._compute(self.model.network, examples, objective)
        gradients = [p.grad for p in self.model.network.model.parameters() if p.grad is not None]
        norm, most = whole(torch.nn.utils.get_total_norm(gradients)), self._settings.max_grad_norm
        if math.isfinite(norm):  # one such gradient would ruin the weights for good
            if 0 < most < norm:
                for gradient in gradients:
                    shard(gradient).mul_(most / (norm + 1e-6))
            self.optimizer.param_groups[0]["lr"] = rate
            self.optimizer.step()
        self.optimizer.zero_grad()
        return report, float(norm)

    @collective
    def evaluate(
        self, examples: Sequence[E], objective: Objective[E, R], reference: bool = False
    ) -> Report[R]:
        """What the objective measures, with no gradient: of the model, or of its `reference`."""
        chosen = self.model.reference if reference else lambda: nullcontext(self.model.network)
        assert chosen
        with torch.no_grad(), chosen() as network:
            return self._compute(network, examples, objective)

    @collective
    def evaluate_other(
        self, network: Network, examples: Sequence[E], objective: Objective[E, R]
    ) -> Report[R]:
        """The same of another network that `World.build` made, such as a teacher."""
        with torch.no_grad():
            return self._compute(network, examples, objective)

    def logprobs(
        self,
        examples: Sequence[Example],
        temperature: float,
        reference: bool = False,
        *,
        nucleus: Nucleus = ALL_TOKENS,
    ) -> list[list[float]]:
        """The log-probs of each example's trained tokens, under a language model."""
        report = self.evaluate(examples, Logprobs(temperature, nucleus=nucleus), reference)
        return [each.logprobs for each in report.outputs]

    @collective
    def perturb(self, on: bool) -> None:
        """Change every trained tensor, or put it back bit for bit, to see whether an engine follows."""
        self._perturbation.set(on)

    def checkpoint(self, stem: Path, *, with_optimizer: bool) -> Path:
        """Write what `resume` needs. Returns its file or folder."""
        self._require_finite()
        return self._write_checkpoint(stem, with_optimizer)

    def checkpoint_of(self, saved: Path, stem: Path) -> Path:
        """Turn a folder that `save` wrote into a checkpoint, which has no optimizer. Returns its file."""
        return write_checkpoint(stem, self.model.read_saved(saved), None, World())

    @collective
    def resume(self, run: Path, checkpoint: Path | None, micro_batch_tokens: int | None) -> None:
        """Carry on from where an earlier attempt got, in the smaller micro-batches that it came to."""
        if not (run / "attempts").is_dir():
            raise UserError(
                f"This machine cannot see {run}, where each rank keeps its part of a checkpoint. Train in a "
                "folder that all the machines share."
            )
        if micro_batch_tokens and micro_batch_tokens < self.micro_batch_tokens:
            self.micro_batch_tokens = self._longest_kept = micro_batch_tokens
        if checkpoint:
            read_checkpoint(checkpoint, self.model.network.model, self.optimizer, self.world)

    def save(self, destination: Path, draft: Path) -> None:
        """Write a folder that `from_pretrained` loads. It appears whole or not at all."""
        self._require_finite()
        try:
            self._save_weights(draft)
            self.model.tokenizer.save_pretrained(draft)
            stamp(draft)
            original = self.model.weights.base / _GENERATION_CONFIG
            if original.exists() and self.model.network.model.can_generate():
                shutil.copyfile(original, draft / _GENERATION_CONFIG)
            publish(draft, destination)
        finally:
            remove(draft)

    @collective
    def _write_checkpoint(self, stem: Path, with_optimizer: bool) -> Path:
        optimizer = self.optimizer if with_optimizer else None
        return write_checkpoint(stem, self.model.weights.trained, optimizer, self.world)

    @collective
    def _save_weights(self, folder: Path) -> None:
        self.model.weights.save(folder if self.world.is_main else None)

    def _require_finite(self) -> None:
        if name := self._not_finite():
            raise UserError(
                f"Training has diverged: {name} is no longer finite, so the weights are not saved. Fork from "
                "an earlier step with a lower rate.",
                "optimizer.learning_rate",
            )

    @collective
    def _not_finite(self) -> str | None:
        trained = self.model.weights.trained.items()
        own = next((name for name, value in trained if not shard(value).isfinite().all()), None)
        return next(filter(None, self.world.gather(own)), None)

    def _compute(self, network: Network, examples: Sequence[E], objective: Objective[E, R]) -> Report[R]:
        """Add up the gradient over every rank's micro-batches. When memory runs out, try smaller ones."""
        sequences = [objective.computed(network, example) for example in examples]
        self._has_branches = any(example.is_branch for example in examples)
        while True:
            try:
                with reusing_freed_memory():
                    shares = self.world.gather(self._own_share(network, examples, objective, sequences))
                break
            except (MemoryError, RuntimeError) as error:
                if not (out_of_memory(error) and self._halve(sequences)):
                    raise
                if self.world.size > 1:
                    raise MicroBatchTooLarge(self.micro_batch_tokens) from None
            # Only here has the error let go of the activations.
            self.optimizer.zero_grad()
            gc.collect()
            torch.cuda.empty_cache()
        done = [micro for share in shares for micro in share]
        outputs = {
            i: each for indices, report in done for i, each in zip(indices, report.outputs, strict=True)
        }
        sums = {name: sum(report.sums[name] for _, report in done) for name in done[0][1].sums}
        return Report([outputs[index] for index in range(len(examples))], sums)

    def _own_share(
        self, network: Network, examples: Sequence[E], objective: Objective[E, R], sequences: Sequence[Tokens]
    ) -> list[tuple[list[int], Report[R]]]:
        shares, done = self._shares(sequences), []
        own = shares[self.world.rank]
        # Every pass gathers weights from all ranks, so one with less to do makes passes of no weight.
        shortest = min(range(len(sequences)), key=lambda index: len(sequences[index]))
        batches = own + [[shortest]] * (max(map(len, shares)) - len(own))
        if self._keeps_trunk and not any(self._is_checkpointed(sequences, each) for each in batches):
            network, self._checkpointing.on = network.with_trunk(), False
        for turn, indices in enumerate(
            network.trunk.follow(batches, sequences) if network.trunk else batches
        ):
            self._checkpointing.on = self._is_checkpointed(sequences, indices)
            loss, report = objective(network, [examples[index] for index in indices])
            if loss is not None and torch.is_grad_enabled():
                (loss * (self.world.size if turn < len(own) else 0)).backward()  # FSDP takes the ranks' mean
            done.append((indices, report))
        return done[: len(own)]

    def _shares(self, sequences: Sequence[Tokens]) -> list[list[list[int]]]:
        """Each rank's micro-batches: about as many tokens, with sequences that share kept together."""
        order = sorted(range(len(sequences)), key=sequences.__getitem__)
        ends = list(accumulate(len(sequences[index]) for index in order))
        shares: list[list[int]] = [[] for _ in range(self.world.size)]
        for index, end in zip(order, ends, strict=True):
            shares[int((end - len(sequences[index]) / 2) / ends[-1] * len(shares))].append(index)
        return [self._pack(sequences, sorted(share)) for share in shares]

    def _pack(self, sequences: Sequence[Tokens], indices: list[int]) -> list[list[int]]:
        batches = pack(
            [sequences[i] for i in indices],
            self.micro_batch_tokens,
            shared=self.model.network.computes_tokens_once,
            free_prefix=self.micro_batch_tokens == self._guessed_tokens,
            stretches=self._stretches,
        )
        return [[indices[i] for i in batch] for batch in batches]

    @property
    def _stretches(self) -> bool:
        """Whether a micro-batch may outgrow the budget, which is ours and has not run out of memory."""
        return self._has_branches and self.micro_batch_tokens == self._chosen_tokens

    def _is_checkpointed(self, sequences: Sequence[Tokens], indices: list[int]) -> bool:
        own = [sequences[index] for index in indices]
        longest = len(PrefixTree.of(own)) if self._stretches else max(map(len, own))
        return self.checkpoints_layers or (self._may_checkpoint and longest > self._longest_kept)

    def _halve(self, sequences: Sequence[Tokens]) -> bool:
        """Halve the micro-batches until that changes them. False if none can be split or checkpointed."""

        def plan() -> list[tuple[list[int], bool]]:
            own = self._shares(sequences)[self.world.rank]
            return [(indices, self._is_checkpointed(sequences, indices)) for indices in own]

        before = plan()
        while self.micro_batch_tokens > 1:
            self.micro_batch_tokens //= 2
            self._longest_kept = min(self._longest_kept, self.micro_batch_tokens)
            if plan() != before:
                return True
        return False

    def _activations(self) -> Activations:
        config, device = self.model.network.model.config.get_text_config(), self.model.network.device
        spare = None
        if device.type == "cuda":
            torch.cuda.empty_cache()
            trained = sum(shard(value).numel() for value in self.model.weights.trained.values())
            spare = min(self.world.gather(torch.cuda.mem_get_info(device)[0] - BYTES_TO_COME * trained))
        return Activations(config.num_hidden_layers, config.hidden_size, spare)


def learning_rate(config: OptimizerConfig, step: int, steps: int) -> float:
    """The rate of a step from 1 to `steps`. Neither the first nor the last is wasted on a rate of 0."""
    if step <= config.warmup_steps:
        return config.learning_rate * step / config.warmup_steps
    done = (step - 1 - config.warmup_steps) / (steps - config.warmup_steps)
    factor = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return config.learning_rate * factor[config.decay]
