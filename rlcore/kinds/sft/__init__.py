"""Supervised fine-tuning: the model learns to write the replies of its rows."""

from typing import Any

from rlcore.kinds import policy
from rlcore.kinds.base import Card, Ignored, RunKind, Setup, Training
from rlcore.kinds.sft.display import DISPLAY

_OF_ROLLOUTS = (
    *("groups", "algorithm", "sampling.prompts_per_step", "sampling.group_size", "sampling.token_detail"),
    *("sampling.ahead", "*.reward_correct", "*.reward_wrong", "*.format_bonus"),
)
_LABELS = {
    "steps": ("Steps", "Updates, each on a fresh batch of rows."),
    "seed": ("Seed", "Decides the order of the rows."),
    "optimizer.learning_rate": (
        "Learning rate",
        "AdamW's step size. About 2e-5 suits most models, and 1e-4 suits LoRA or a very small one.",
    ),
    "sampling.max_tokens": (
        "Answer limit",
        "Where a verifier evaluates, an answer is cut off at this length.",
    ),
    "sampling.temperature": ("Temperature", "Only for evaluations with several samples of each problem."),
    "eval.problems": (
        "Held-out rows",
        "Never trained on. Their loss is measured before and after, and problems are also answered. 0 turns "
        "evaluation off.",
    ),
    "*.source": ("Source", "Conversations, prompts with replies, text, or problems with worked solutions."),
    "*.verifier": (
        "Verifier",
        "For problems: what grades the held-out answers. Leave auto for conversations.",
    ),
    "*.reference_column": ("Reply column", "Of the reply, or of a problem's answer. Detected when empty."),
}


def _step_line(data: dict[str, Any]) -> str:
    return f"loss {data['loss']:.4f}  {data['trained_tokens']:,} trained tokens  {data['seconds']:.1f}s"


def _evaluation_line(data: dict[str, Any]) -> str:
    if data.get("score_is") == "loss":
        return f"loss {data['loss']:.4f}  on {data['n']} rows"
    return (f"loss {data['loss']:.4f}  " if "loss" in data else "") + policy.evaluation_line(data)


def _card_score(data: dict[str, Any]) -> str:
    if data.get("score_is") == "loss":
        return f"A mean loss of {data['loss']:.3g} per trained token, on {data['n']:,} rows."
    loss = f" The loss on the held-out solutions is {data['loss']:.3g}." if "loss" in data else ""
    return policy.card_score(data) + loss


SFT = RunKind(
    name="sft",
    run="rlcore.kinds.sft.run:run",
    sample="rlcore.preflight.sample.demonstrations:sample_demonstrations",
    reads="demonstrations",
    samples=True,
    noun="supervised run",
    unit="row",
    display=DISPLAY,
    ignores=(
        policy.PAIR_SETTINGS,
        policy.TEACHER_SETTINGS,
        policy.START_SETTINGS,
        Ignored(_OF_ROLLOUTS, "A supervised run trains on no rollouts"),
    ),
    setup=Setup(
        recipe="sft-warm-start",
        given="Demonstrations",
        does="Supervised training teaches the model to write such replies.",
        source="sum_digits",
        task_noun="dataset",
        sample_does="times one update",
        sample_purpose="time an update",
        labels=_LABELS,
    ),
    training=Training(
        batch_key="sft.rows_per_step",
        batch_unit="row",
        saves_adapters=True,
        on_policy=False,
        step_line=_step_line,
        card=Card(
            method="supervised fine-tuning",
            pipeline_tag="text-generation",
            tag="sft",
            score=_card_score,
            usage=policy.card_usage,
        ),
    ),
    evaluation_line=_evaluation_line,
)
