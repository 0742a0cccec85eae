"""Top-k and top-p, for the sampler, the policy and the reference alike.

As in vLLM, the temperature comes first, then top-k, then top-p of what top-k has left. Either keeps the
tokens from some logit upwards, so a row's nucleus is one number, its cutoff. Tokens that tie with it stay.
"""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from rlcore.types import Nucleus

# Most rows reach top-p within a few tokens. Only those that do not are searched further.
_FIRST_CANDIDATES, _GROWTH = 64, 16


@torch.no_grad()
def cutoffs(logits: Tensor, temperature: float, nucleus: Nucleus) -> Tensor:
    """The lowest logit in the nucleus [rows, 1], of float32 logits [rows, vocabulary]."""
    lowest = logits.new_full((len(logits), 1), -torch.inf)
    if 0 < nucleus.top_k < logits.shape[1]:
        lowest = logits.topk(nucleus.top_k, sorted=False).values.amin(-1, keepdim=True)
    if nucleus.top_p == 1:
        return lowest
    totals = (logits / temperature).masked_fill_(logits < lowest, -torch.inf).logsumexp(-1, keepdim=True)

    def reaching(logits: Tensor, totals: Tensor, candidates: int) -> Tensor:
        best = logits.topk(min(candidates, logits.shape[1])).values
        short = ((best / temperature - totals).exp().cumsum(-1) < nucleus.top_p).sum(-1, keepdim=True)
        found = best.gather(1, short.clamp(max=best.shape[1] - 1))
        if candidates < logits.shape[1] and (flat := short[:, 0] == candidates).any():
            found[flat] = reaching(logits[flat], totals[flat], _GROWTH * candidates)
        return found

    return torch.maximum(lowest, reaching(logits, totals, _FIRST_CANDIDATES))


def score_in_nucleus(
    logits: Tensor, rows: Tensor, tokens: Tensor, temperature: float, nucleus: Nucleus, entropy_grad: bool
) -> tuple[Tensor, Tensor]:
    """Log-prob and entropy [tokens], each under the nucleus of its row of logits with the token added.

    Rounding, an update or another model can leave a sampled token outside, where its log-prob would be
    minus infinity. Siblings share a row, so the token is added by formula, and not to the row.
    """
    logits = logits.float()
    is_outside = logits < cutoffs(logits, temperature, nucleus)
    scaled = logits / temperature
    kept = scaled.masked_fill(is_outside, -torch.inf)
    totals = kept.logsumexp(-1, keepdim=True)
    # For a token outside, this is its log-odds against the whole nucleus.
    own, is_added = scaled[rows, tokens] - totals[rows, 0], is_outside[rows, tokens]
    with torch.set_grad_enabled(entropy_grad and torch.is_grad_enabled()):
        entropies = entropy(kept - totals)[rows]
        with_token = (-own).sigmoid() * (entropies - logsigmoid(-own)) - own.sigmoid() * logsigmoid(own)
        entropies = torch.where(is_added, with_token, entropies)
    return torch.where(is_added, logsigmoid(own), own), entropies


def entropy(logprobs: Tensor) -> Tensor:
    # The floor keeps a forbidden token, whose log-prob is minus infinity, from making NaN.
    return -(logprobs.exp() * logprobs.clamp(min=-1e4)).sum(-1)
