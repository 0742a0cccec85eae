"""A causal language model as a distribution over tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rlcore.models.attention import TreeLayout
from rlcore.models.network import Network
from rlcore.models.tree import PrefixTree
from rlcore.types import Tokens

_LOGITS_PER_CHUNK = 2**25  # 128 MB in float32

Pair = tuple[Tokens, Tokens]  # prompt, completion


@dataclass(frozen=True)
class Policy(Network):
    separate_head: bool = True  # whether `logits` gives what the model's own forward pass does

    def logits(self, hidden: Tensor) -> Tensor:
        config = self.model.config.get_text_config()
        logits = self.model.get_output_embeddings()(hidden).float()
        if scale := getattr(config, "logit_scale", None):  # Cohere
            logits = logits * scale
        if divisor := getattr(config, "logits_scaling", None):  # Granite
            logits = logits / divisor
        if cap := getattr(config, "final_logit_softcapping", None):  # Gemma
            logits = torch.tanh(logits / cap) * cap
        return logits

    def logprobs(
        self, pairs: Sequence[Pair], temperature: float, *, entropy_grad: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Log-prob and entropy [completion tokens] under softmax(logits / T), pair after pair."""
        if not self.separate_head:
            return self._logprobs(pairs, temperature, entropy_grad)
        return self.inside(lambda: self._logprobs(pairs, temperature, entropy_grad))

    def _logprobs(
        self, pairs: Sequence[Pair], temperature: float, entropy_grad: bool
    ) -> tuple[Tensor, Tensor]:
        with self.autocast():
            states, rows = self._tree_states(pairs) if self.shares_prefixes else self._padded_states(pairs)
            # Siblings are scored by the same row of logits, which is computed once.
            needed, row_of = self.tensor(rows).unique(return_inverse=True)
            targets = self.tensor([token for _, completion in pairs for token in completion])
            size = max(1, _LOGITS_PER_CHUNK // self.model.config.get_text_config().vocab_size)
            chunks = states.index_select(0, needed).split(size)
            logprobs, entropies = (torch.zeros(len(rows), device=self.device) for _ in range(2))
            for index, chunk in enumerate(chunks):
                [mine] = torch.where(row_of // size == index)
                arguments = (chunk, row_of[mine] % size, targets[mine], temperature, entropy_grad)
                # All chunks but the last are computed again going backward, so only one is ever held.
                again = torch.is_grad_enabled() and index < len(chunks) - 1
                logprobs[mine], entropies[mine] = (
                    checkpoint(self._score, *arguments, use_reentrant=False)
                    if again
                    else self._score(*arguments)
                )
        return logprobs, entropies

    def _tree_states(self, pairs: Sequence[Pair]) -> tuple[Tensor, list[int]]:
        tree = PrefixTree.of([inputs(pair) for pair in pairs])
        rows = [
            node
            for (prompt, _), path in zip(pairs, tree.paths, strict=True)
            for node in path[len(prompt) - 1 :]
        ]
        return self.hidden(tree.tokens, tree.depths, TreeLayout(tree, self.device)), rows

    def _padded_states(self, pairs: Sequence[Pair]) -> tuple[Tensor, list[int]]:
        # Padding goes on the right, where it moves no position and no real token can see it.
        sequences = [inputs(pair) for pair in pairs]
        width = max(map(len, sequences))
        module = self.model.base_model if self.separate_head else self.model
        states = module(
            input_ids=self.tensor([[*sequence, *[0] * (width - len(sequence))] for sequence in sequences]),
            use_cache=False,
        )[0]
        rows = [
            index * width + position
            for index, (prompt, _) in enumerate(pairs)
            for position in range(len(prompt) - 1, len(sequences[index]))
        ]
        return states.flatten(0, 1), rows

    def _score(
        self, states: Tensor, rows: Tensor, targets: Tensor, temperature: float, entropy_grad: bool
    ) -> tuple[Tensor, Tensor]:
        logprobs = log_distribution(self.logits(states) if self.separate_head else states, temperature)
        with torch.set_grad_enabled(entropy_grad and torch.is_grad_enabled()):
            # The floor keeps a forbidden token, whose log-prob is minus infinity, from making NaN.
            entropy = -(logprobs.exp() * logprobs.clamp(min=-1e4)).sum(-1)
        return logprobs[rows, targets], entropy[rows]


def inputs(pair: Pair) -> Tokens:
    """The tokens to run through the model: the last one predicts nothing that was sampled."""
    prompt, completion = pair
    return prompt + completion[:-1]


def log_distribution(logits: Tensor, temperature: float) -> Tensor:
    """The one place where temperature is applied, for the sampler, the policy and the reference."""
    return torch.log_softmax(logits.float() / temperature, dim=-1)
