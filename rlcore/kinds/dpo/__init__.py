"""DPO: trains a language model to favour the chosen reply of each pair over the rejected one."""

from typing import Any

from rlcore.kinds import pairs, policy
from rlcore.kinds.base import Card, Ignored, RunKind, Setup, Training
from rlcore.kinds.dpo.display import DISPLAY

_LABELS = {
    **pairs.LABELS,
    "seed": ("Seed", "Decides the order of the pairs, and a new adapter's first weights."),
    "optimizer.learning_rate": (
        "Learning rate",
        "AdamW's step size. About 1e-6 suits real preferences, and ten times that with LoRA.",
    ),
    "model.thinking": ("Thinking", "For chat templates with a thinking switch, such as Qwen3's."),
}


def _step_line(data: dict[str, Any]) -> str:
    return (
        f"loss {data['loss']:.4f}  margin {data['margin']:+.3f}  chosen {data['chosen_score']:+.3f}  "
        f"accuracy {data['pair_accuracy']:.0%}  {data['seconds']:.1f}s"
    )


def _card_score(data: dict[str, Any]) -> str:
    return (
        "A pair is right when training has raised the chosen reply's log-prob by more than the rejected "
        "one's, or lowered it by less. That does not measure the replies that the model writes itself. "
        f"{pairs.card_score(data)}"
    )


DPO = RunKind(
    name="dpo",
    run="rlcore.kinds.dpo.run:run",
    sample="rlcore.preflight.sample.pairs:sample_dpo",
    reads="pairs",
    samples=False,
    noun="DPO run",
    unit="pair",
    display=DISPLAY,
    ignores=(
        Ignored(pairs.SAMPLING_AND_GRADING, "A DPO run samples and grades nothing"),
        Ignored(("reward_model",), "A DPO run trains no reward model, and has its own [dpo] table"),
    ),
    setup=Setup(
        recipe="dpo",
        given="Preferences",
        does="DPO: the model learns to write the better reply of each pair.",
        source="helpful_replies",
        task_noun="dataset",
        sample_does="times one update",
        sample_purpose="time an update",
        labels=_LABELS,
    ),
    training=Training(
        batch_key="dpo.pairs_per_step",
        batch_unit="pair",
        saves_adapters=True,
        step_line=_step_line,
        card=Card(
            method="DPO",
            pipeline_tag="text-generation",
            tag="dpo",
            score=_card_score,
            usage=policy.card_usage,
        ),
        needs_reference=True,
        against_start="rlcore.kinds.dpo.run:against_start",
    ),
    evaluation_line=pairs.evaluation_line,
)
