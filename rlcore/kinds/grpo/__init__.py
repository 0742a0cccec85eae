"""GRPO: trains a policy on its own graded completions."""

from rlcore.kinds.base import RunKind
from rlcore.kinds.grpo.display import DISPLAY

GRPO = RunKind(
    name="grpo",
    build="rlcore.kinds.grpo.run:run",
    reads="problems",
    trains=True,
    samples=True,
    noun="run",
    unit="problem",
    display=DISPLAY,
)
