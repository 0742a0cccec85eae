"""GRPO: trains a policy on its own graded completions."""

from typing import Any

from rlcore.kinds import policy
from rlcore.kinds.base import Card, RunKind, Training
from rlcore.kinds.grpo.display import DISPLAY


def _step_line(data: dict[str, Any]) -> str:
    loss, reward = ("none" if data[key] is None else f"{data[key]:+.4f}" for key in ("loss", "reward"))
    by_score, judged = data.get("led_by") == "score", data["rollouts"] - data["unjudged"] - data["unscored"]
    outcome = f"length {data['length']:.0f}" if by_score else f"correct {data['correct']}/{judged}"
    if data["unscored"]:
        outcome += f"  unscored {data['unscored']}"
    if episodes := data.get("episodes"):
        outcome += f"  turns {episodes['turns']:.1f}  calls {episodes['calls']:.1f}"
        if failed := sum(use["errors"] for use in episodes["tools"].values()):
            outcome += f"  tool errors {failed}"
        if unfinished := episodes["count"] - episodes["endings"].get("finished", 0):
            outcome += f"  unfinished {unfinished}"
    line = f"loss {loss}  reward {reward}  {outcome}  {data['seconds']:.1f}s"
    if data["non_finite"]:
        return f"{line}  (not finite: {', '.join(data['non_finite'])})"
    why = "got a score" if data["unscored"] == data["rollouts"] else "did better than its group"
    return line if data["updates"] else f"{line}  (no update: no rollout {why})"


GRPO = RunKind(
    name="grpo",
    run="rlcore.kinds.grpo.run:run",
    sample="rlcore.preflight.sample.policy:sample_policy",
    reads="problems",
    samples=True,
    noun="run",
    unit="problem",
    display=DISPLAY,
    ignores=(
        policy.PAIR_SETTINGS,
        policy.SFT_SETTINGS,
        policy.TEACHER_SETTINGS,
    ),
    setup=policy.SETUP,
    training=Training(
        batch_key="sampling.prompts_per_step",
        batch_unit="prompt",
        saves_adapters=True,
        step_line=_step_line,
        card=Card(
            method="GRPO",
            pipeline_tag="text-generation",
            tag="grpo",
            score=policy.card_score,
            usage=policy.card_usage,
        ),
    ),
    evaluation_line=policy.evaluation_line,
)
