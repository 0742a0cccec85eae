"""Small groups of rollouts, and their loss computed the plain way."""

import torch

from tests import tiny

TEMPERATURE, LIMIT = 0.7, 8
GROUPS = [
    tiny.group([tiny.rollout((7, 8, 1)), tiny.rollout((7, 9, 9, 9, 1), 0), tiny.rollout((1,), 0)], (3, 4, 5)),
    tiny.group(
        [tiny.rollout((6,) * 8, 0, "length"), tiny.rollout((6, 6, 1)), tiny.rollout((8, 1))], (3, 4, 6, 6)
    ),
    tiny.group([tiny.rollout((5, 1)), tiny.rollout((5, 5, 1)), tiny.rollout((9, 1))], (3, 9)),
]


def configured(**tables):
    return tiny.config(sampling={"temperature": TEMPERATURE, "max_tokens": LIMIT}, **tables)


def textbook_loss(preset, model, old, reference, groups, kl_weight):
    sums, lengths = [], []
    for group in groups:
        rewards = torch.tensor([2 * rollout.score.value - 1.0 for rollout in group.rollouts])
        advantages = (rewards - rewards.mean()) / (1 if preset == "dr_grpo" else rewards.std() + 1e-6)
        for rollout, a in zip(group.rollouts, advantages, strict=True):
            pair = (group.prompt.token_ids, rollout.completion.token_ids, TEMPERATURE)
            logp = tiny.plain_logprobs(model, *pair)
            log_ratio = logp - tiny.plain_logprobs(old, *pair).detach()
            r = (log_ratio.mean().expand_as(logp) if preset == "gspo" else log_ratio).exp()
            low, high = {"dapo": (0.2, 0.28), "gspo": (3e-4, 4e-4)}.get(preset, (0.2, 0.2))
            losses = -torch.min(r * a, r.clamp(1 - low, 1 + high) * a)
            if preset == "cispo":
                losses = -r.clamp(max=5).detach() * a * logp
            d = tiny.plain_logprobs(reference, *pair).detach() - logp
            sums.append((losses + kl_weight * (d.exp() - d - 1)).sum())
            lengths.append(len(logp))
    if preset in ("grpo", "gspo"):
        return sum(total / length for total, length in zip(sums, lengths, strict=True)) / len(sums)
    return sum(sums) / (len(sums) * LIMIT if preset == "dr_grpo" else sum(lengths))
