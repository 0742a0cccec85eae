"""An evaluation: answers the problems once, and trains nothing."""

from rlcore.kinds.base import RunKind
from rlcore.kinds.eval.display import DISPLAY

EVAL = RunKind(
    name="eval",
    build="rlcore.kinds.eval.run:run",
    reads="problems",
    trains=False,
    samples=True,
    noun="evaluation",
    unit="problem",
    display=DISPLAY,
)
