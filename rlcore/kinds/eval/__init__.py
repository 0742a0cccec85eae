"""An evaluation: answers the problems once, and trains nothing."""

from rlcore.kinds import policy
from rlcore.kinds.base import Ignored, RunKind
from rlcore.kinds.eval.display import DISPLAY

EVAL = RunKind(
    name="eval",
    run="rlcore.kinds.eval.run:run",
    sample="rlcore.preflight.sample.policy:sample_policy",
    reads="problems",
    samples=True,
    noun="evaluation",
    unit="problem",
    display=DISPLAY,
    ignores=(
        policy.PAIR_SETTINGS,
        # With no warning, since an evaluation is often made from the config of the run that it evaluates.
        Ignored(("steps", "groups", "algorithm", "optimizer", "lora", "checkpoint", "alerts", "sft")),
        Ignored(("supervised_start",)),
        Ignored(("sampling.ahead",)),
        Ignored(("teacher",)),  # but for the verifier `teacher`, which comes with a distillation's config
    ),
    setup=policy.SETUP,
    training=None,
    evaluation_line=policy.evaluation_line,
)
