"""On-policy distillation: GRPO's step, with each token's advantage from a teacher.

rollouts/teacher.py scores the tokens, and algo/advantages.py makes advantages of that.
"""

from dataclasses import replace
from typing import Any

from rlcore.config.episodes import EPISODE_SETTINGS
from rlcore.kinds import policy
from rlcore.kinds.base import Ignored
from rlcore.kinds.distill.display import DISPLAY
from rlcore.kinds.grpo import GRPO


def _step_line(data: dict[str, Any]) -> str:
    kl, judged = data["teacher_kl"], data["rollouts"] - data["unjudged"] - data["unscored"]
    outcome = "" if data.get("led_by") == "score" else f"correct {data['correct']}/{judged}  "
    line = f"KL to teacher {'none' if kl is None else format(kl, '.4f')}  {outcome}"
    line += f"length {data['length']:.0f}  {data['seconds']:.1f}s"
    return f"{line}  (not finite: {', '.join(data['non_finite'])})" if data["non_finite"] else line


assert GRPO.training
DISTILL = replace(
    GRPO,
    name="distill",
    noun="distillation",
    display=DISPLAY,
    ignores=(
        *(each for each in GRPO.ignores if each is not policy.TEACHER_SETTINGS),
        policy.START_SETTINGS,
        Ignored(tuple(f"*.{name}" for name in EPISODE_SETTINGS), "A teacher scores only single answers"),
        Ignored(("groups.drop_tied", "groups.refill_tries"), "A teacher has something to say of every group"),
    ),
    setup=replace(
        policy.SETUP,
        recipe="distill",
        given="A teacher",
        does="Distillation: the model answers, and the teacher corrects each token.",
        sample_does="has the teacher score a few groups",
        sample_purpose="see how far the model is from its teacher",
        labels={
            "optimizer.learning_rate": (
                "Learning rate",
                "AdamW's step size. The recipe takes 1e-5; a large model may need less.",
            ),
            "sampling.group_size": (
                "Group size",
                "Completions sampled for each prompt. One is enough, unless the reward is added.",
            ),
            "sampling.temperature": ("Temperature", "The model samples at it, and the teacher scores at it."),
            "*.verifier": (
                "Verifier",
                "What the verdict goes by. With teacher, that is the KL to the teacher, and the rows need no "
                "answers. Auto takes that for rows that have none.",
            ),
        },
    ),
    training=replace(
        GRPO.training,
        step_line=_step_line,
        card=replace(GRPO.training.card, method="on-policy distillation", tag="distillation"),
    ),
)
