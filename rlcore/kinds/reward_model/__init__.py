"""A reward model: learns to score the chosen reply of each pair above the rejected one."""

from rlcore.kinds.base import RunKind
from rlcore.kinds.reward_model.display import DISPLAY

REWARD_MODEL = RunKind(
    name="reward_model",
    build="rlcore.kinds.reward_model.run:run",
    reads="pairs",
    trains=True,
    samples=False,
    noun="reward model",
    unit="pair",
    display=DISPLAY,
)
