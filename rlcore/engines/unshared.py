"""Sampling for models that the prefix tree does not fit.

`generate` knows every architecture's cache. It is only the forward pass here: we draw each
token ourselves and leave it no other to choose.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from rlcore.engines.rows import Row, Sampler
from rlcore.models.policy import Policy


def sample_unshared(policy: Policy, sampler: Sampler, rows: Sequence[Row]) -> None:
    """Complete rows whose prompts have one length."""

    def draw(input_ids: Tensor, scores: Tensor) -> Tensor:
        if live := [index for index, row in enumerate(rows) if not row.finish_reason]:
            sampler.extend([rows[index] for index in live], scores, live)
        forced = torch.full_like(scores, -torch.inf)
        return forced.scatter_(1, policy.tensor([row.tokens[-1:] for row in rows]), 0.0)

    def finished(input_ids: Tensor, scores: Tensor, **_: object) -> Tensor:
        return policy.tensor([row.finish_reason is not None for row in rows])

    prompts = policy.tensor([row.request.prompt_ids for row in rows])
    policy.model.generate(
        input_ids=prompts,
        attention_mask=torch.ones_like(prompts),
        max_new_tokens=max(row.request.max_tokens for row in rows),
        do_sample=False,
        use_cache=True,
        pad_token_id=0,
        logits_processor=[draw],
        stopping_criteria=[finished],
    )
