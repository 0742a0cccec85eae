"""What torchrun runs for test_updates.py. By itself, the same as one process."""

import json
import sys
from pathlib import Path

import torch

from rlcore.algo.advantages import compute_advantages
from rlcore.config import validate
from rlcore.distributed.joining import follow, join
from rlcore.distributed.loading import load_language_model
from rlcore.distributed.world import collective
from rlcore.kinds.grpo.run import update_policy
from rlcore.models.weights import shard, whole
from rlcore.rundir.ending import FINISHED
from rlcore.system.torchrun import follows
from rlcore.training.trainer import Trainer
from tests import tiny
from tests.support.batches import GROUPS

TIED = GROUPS[2]
STEPS = [
    GROUPS,
    [GROUPS[0], TIED, GROUPS[1], TIED],  # the second rank sampled only tied groups
    [
        tiny.group([tiny.rollout((7, 1)), tiny.rollout((6,) * 8, 0, "length")]),
        TIED,
    ],  # masked: one rollout is left
    [TIED, TIED],
]


class Observed(Trainer):
    @collective
    def observe(self):
        self.gradients = []

        def note(*_):
            self.gradients.append(
                torch.cat([whole(p.grad).flatten() for p in self.model.weights.trained.values()])
            )

        self.optimizer.register_step_pre_hook(note)


def learn(world, data):
    config = validate(data)
    trainer = world.build(Observed, config, world.build(load_language_model, config, {}))
    trainer.observe()
    updates = [
        update_policy(config, trainer, [compute_advantages(group, config) for group in groups], 1)
        for groups in STEPS
    ]
    held = sum(shard(value).numel() for value in trainer.model.network.model.parameters())
    return updates, trainer.gradients, held


if __name__ == "__main__":
    cases = json.loads(Path(sys.argv[1]).read_text())
    first = validate(next(iter(cases.values())))
    if follows():
        follow(first)
    else:
        with join(first) as (world, heartbeat):
            torch.save({name: learn(world, data) for name, data in cases.items()}, sys.argv[2])
            world.dismiss()
            heartbeat.agree(FINISHED)
