"""Draws tokens from logits, on the device, with random numbers that the host supplies."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlcore.engines.rows import Row
from rlcore.models.nucleus import cutoffs
from rlcore.models.policy import log_distribution
from rlcore.types import Request

Drawn = list[list[tuple[int, float]]]  # for each row, its new tokens with their log-probs

_BLOCK = 256
_LOGITS_IN_CACHE = 2**19  # a CPU takes the softmax in such parts, which never leave its cache


def uniforms(row: Row, count: int) -> list[float]:
    """The random numbers of the row's next tokens. 24 bits fit float32, so none is rounded up to 1."""
    at = len(row.tokens)
    row.uniforms += [row.random.getrandbits(24) / 2**24 for _ in range(at + count - len(row.uniforms))]
    return row.uniforms[at : at + count]


def draw(
    logits: Tensor, temperatures: Tensor, randoms: Tensor, any_greedy: bool = True
) -> tuple[Tensor, Tensor]:
    """Tokens and their log-probs [rows, draws], for logits [rows, vocabulary] and randoms [rows, draws].

    It inverts the distribution function in two levels, as a running sum over a whole vocabulary is slow.
    At a temperature of 0 it takes the likeliest token, and gives its log-prob at 1.
    """
    is_greedy, vocabulary = temperatures[:, None] == 0, logits.shape[1]
    logprobs = log_distribution(logits, torch.where(is_greedy, 1.0, temperatures[:, None]))
    shares = logprobs.exp()
    shares = pad(shares, (0, -vocabulary % _BLOCK)) if vocabulary % _BLOCK else shares
    blocks = shares.unflatten(1, (-1, _BLOCK))
    running = pad(blocks.sum(-1).cumsum(-1), (1, 0))  # [rows, 1 + blocks]
    targets = randoms * running[:, -1:]
    block = (running[:, None, 1:-1] <= targets[:, :, None]).sum(-1)
    within = blocks.gather(1, block[:, :, None].expand(-1, -1, _BLOCK)).cumsum(-1)  # [rows, draws, _BLOCK]
    # The two levels round differently, and the draw must not pass the block's last possible token.
    rests = torch.minimum(targets - running.gather(1, block), within[:, :, -1] * (1 - 2**-20))
    tokens = (block * _BLOCK + (within[:, :, :-1] <= rests[:, :, None]).sum(-1)).clamp(max=vocabulary - 1)
    if any_greedy:
        tokens = torch.where(is_greedy, logprobs.argmax(-1, keepdim=True), tokens)
    return tokens, logprobs.gather(1, tokens)


def draw_next(logits: Tensor, groups: Sequence[Sequence[Row]]) -> Drawn:
    """A token for each row, group after group. A group's rows share a row of the logits and a request."""
    logits = _within_nuclei(logits, [rows[0].request for rows in groups])
    most = max(map(len, groups))
    temperatures = [rows[0].request.temperature for rows in groups]
    randoms = [[uniforms(row, 1)[0] for row in rows] + [0.0] * (most - len(rows)) for rows in groups]
    size = max(1, _LOGITS_IN_CACHE // logits.shape[1]) if logits.is_cpu else len(logits)
    inputs = (logits, *(logits.new_tensor(each, dtype=torch.float32) for each in (temperatures, randoms)))
    parts = zip(*(each.split(size) for each in inputs), strict=True)
    drawn = [draw(*part, any_greedy=0 in temperatures) for part in parts]  # type: ignore[misc]
    tokens, logprobs = (torch.cat(each).tolist() for each in zip(*drawn, strict=True))
    return [[(tokens[g][i], logprobs[g][i])] for g, rows in enumerate(groups) for i in range(len(rows))]


def _within_nuclei(logits: Tensor, requests: Sequence[Request]) -> Tensor:
    """The logits, with minus infinity for the tokens outside the nucleus of each row's request."""
    ways = [(each.temperature, each.nucleus) if each.has_nucleus else None for each in requests]
    if not any(ways):
        return logits
    logits = logits.float()
    lowest = logits.new_full((len(logits), 1), -torch.inf)
    for way in filter(None, set(ways)):
        rows = [row for row, own in enumerate(ways) if own == way]
        lowest[rows] = cutoffs(logits[rows], *way)
    return logits.masked_fill(logits < lowest, -torch.inf)
