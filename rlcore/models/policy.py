"""A causal language model as a distribution over tokens."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rlcore.models.network import FUSED_LOGPROBS, Network
from rlcore.models.nucleus import entropy, score_in_nucleus
from rlcore.models.tree import PrefixTree
from rlcore.types import ALL_TOKENS, Example, Nucleus, Tokens

_LOGITS_PER_CHUNK = 2**25  # 128 MB in float32
# Of a chunk for the fused kernel, whose gradient takes as much again. A small GPU gets a smaller one.
_FUSED_CHUNK_BYTES, _CHUNKS_IN_A_GPU = 2**29, 64
_LOGITS_IN_CACHE = 2**19  # a CPU takes the softmax in such blocks, which never leave its cache

Draw = tuple[int, int]  # a row of logits, and a token that was drawn from it


@dataclass(frozen=True)
class Policy(Network):
    separate_head: bool = True  # whether `logits` gives what the model's own forward pass does

    def logits(self, hidden: Tensor) -> Tensor:
        return self.transformed(self.model.get_output_embeddings()(hidden))

    def transformed(self, outputs: Tensor) -> Tensor:
        """The logits in float32, from the output layer's result."""
        scale, cap = self.logit_transform
        logits = outputs.float() if scale == 1 else outputs.float() * scale
        return torch.tanh(logits / cap) * cap if cap else logits

    @cached_property
    def logit_transform(self) -> tuple[float, float]:
        """The factor of the output layer's result (Cohere, Granite), and its soft cap (Gemma) or 0."""
        config = self.model.config.get_text_config()
        scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        return scale, getattr(config, "final_logit_softcapping", None) or 0

    def logprobs(
        self,
        examples: Sequence[Example],
        temperature: float,
        nucleus: Nucleus = ALL_TOKENS,
        *,
        entropy_grad: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Log-prob and entropy [trained tokens] under softmax(logits / T), example after example.

        The softmax is over the nucleus and the token itself.
        """
        if not self.separate_head:
            return self._logprobs(examples, temperature, entropy_grad, nucleus)
        return self.inside(lambda: self._logprobs(examples, temperature, entropy_grad, nucleus))

    def _logprobs(
        self, examples: Sequence[Example], temperature: float, entropy_grad: bool, nucleus: Nucleus
    ) -> tuple[Tensor, Tensor]:
        with self.autocast():
            sequences = [inputs(example) for example in examples]
            states, paths = (self._tree_states if self.shares_prefixes else self._padded_states)(sequences)
            # A token is predicted by the state of the one before it.
            rows = [path[at - 1] for each, path in zip(examples, paths, strict=True) for at in each.trained]
            tokens = [each.tokens[at] for each in examples for at in each.trained]
            return self.score(states, rows, tokens, temperature, entropy_grad, nucleus)

    def score(
        self,
        states: Tensor,
        rows: list[int],
        tokens: list[int],
        temperature: float,
        entropy_grad: bool,
        nucleus: Nucleus = ALL_TOKENS,
    ) -> tuple[Tensor, Tensor]:
        """The log-prob of each token, and the entropy, after its row of the last hidden states."""
        vocabulary = self.model.config.get_text_config().vocab_size
        if self.takes(FUSED_LOGPROBS):
            room = _FUSED_CHUNK_BYTES
            if states.is_cuda:
                room = min(
                    room, torch.cuda.get_device_properties(states.device).total_memory // _CHUNKS_IN_A_GPU
                )
            size = max(1, room // (vocabulary * self.compute_dtype.itemsize))
            parts = states.index_select(0, self.tensor(rows)).split(size), self.tensor(tokens).split(size)
            score = partial(self._score_fused, temperature=temperature, nucleus=nucleus)
            logprobs, entropies = _in_chunks(score, list(zip(*parts, strict=True)))
            return logprobs, entropies if entropy_grad else entropies.detach()
        # Siblings are scored by the same row of logits, which is computed once.
        needed = {row: index for index, row in enumerate(sorted(set(rows)))}
        order = sorted(range(len(rows)), key=rows.__getitem__)
        draws = [(needed[rows[index]], tokens[index]) for index in order]
        size = max(1, _LOGITS_PER_CHUNK // vocabulary)
        logprobs, entropies = _in_chunks(
            partial(self._score, temperature=temperature, entropy_grad=entropy_grad, nucleus=nucleus),
            list(_split(states.index_select(0, self.tensor(list(needed))), draws, size)),
        )
        back = self.tensor(order).argsort()
        return logprobs[back], entropies[back]

    def _tree_states(self, sequences: Sequence[Tokens]) -> tuple[Tensor, Sequence[Sequence[int]]]:
        """The hidden states [rows, width], and for each sequence the rows of its tokens."""
        tree = PrefixTree.of(sequences)
        return self.tree_states(tree), tree.paths

    def _padded_states(self, sequences: Sequence[Tokens]) -> tuple[Tensor, Sequence[Sequence[int]]]:
        # Padding goes on the right, where it moves no position and no real token can see it.
        width = max(map(len, sequences))
        module = self.model.base_model if self.separate_head else self.model
        states = module(
            input_ids=self.tensor([[*sequence, *[0] * (width - len(sequence))] for sequence in sequences]),
            use_cache=False,
        )[0]
        return states.flatten(0, 1), [range(i * width, (i + 1) * width) for i in range(len(sequences))]

    def _score(
        self, states: Tensor, draws: list[Draw], temperature: float, entropy_grad: bool, nucleus: Nucleus
    ) -> tuple[Tensor, Tensor]:
        logits = self.logits(states) if self.separate_head else states
        size = max(1, _LOGITS_IN_CACHE // logits.shape[1]) if logits.is_cpu else len(logits)
        chosen, entropies = [], []
        for block, own in _split(logits, draws, size):
            rows, tokens = self.tensor(own).T
            if nucleus != ALL_TOKENS:
                scores = score_in_nucleus(block, rows, tokens, temperature, nucleus, entropy_grad)
                chosen.append(scores[0])
                entropies.append(scores[1])
                continue
            logprobs = log_distribution(block, temperature)
            chosen.append(logprobs[rows, tokens])
            with torch.set_grad_enabled(entropy_grad and torch.is_grad_enabled()):
                entropies.append(entropy(logprobs)[rows])
        return torch.cat(chosen), torch.cat(entropies)

    def _score_fused(
        self, states: Tensor, tokens: Tensor, temperature: float, nucleus: Nucleus
    ) -> tuple[Tensor, Tensor]:
        from rlcore.models.fused_logprobs import FusedLogprobs  # Triton comes only with a GPU's PyTorch

        logits = self.model.get_output_embeddings()(states)
        return FusedLogprobs.apply(logits, tokens, *self.logit_transform, temperature, nucleus)


def _in_chunks(score: Callable[..., Any], chunks: Sequence[tuple[Any, ...]]) -> tuple[Tensor, Tensor]:
    """All chunks but the last are computed again going backward, so only one's logits are ever held."""
    again = partial(checkpoint, score, use_reentrant=False) if torch.is_grad_enabled() else score
    logprobs, entropies = zip(*[again(*chunk) for chunk in chunks[:-1]], score(*chunks[-1]), strict=True)
    return torch.cat(logprobs), torch.cat(entropies)


def _split(rows: Tensor, draws: list[Draw], size: int) -> Iterator[tuple[Tensor, list[Draw]]]:
    """Blocks of rows with their draws. The draws are in order, and every row has one."""
    grouped = groupby(draws, key=lambda draw: draw[0] // size)
    for block, (_, own) in zip(rows.split(size), grouped, strict=True):
        yield block, [(row % size, token) for row, token in own]


def inputs(example: Example) -> Tokens:
    """The tokens to run through the model: those before the last one that is trained on."""
    return example.tokens[: example.trained[-1]]


def log_distribution(logits: Tensor, temperature: float | Tensor) -> Tensor:
    """The log-probs at a temperature, for the sampler, the policy and the reference alike."""
    return torch.log_softmax(logits.float() / temperature, dim=-1)
