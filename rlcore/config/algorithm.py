"""The `[algorithm]` table: one loss with independent settings, and presets over them."""

from dataclasses import dataclass, fields, replace
from typing import Literal

from pydantic import field_validator

from rlcore.config.base import Section, setting

Advantage = Literal["standardized", "centered"]
Ratio = Literal["token", "sequence"]
Objective = Literal["clipped", "weighted"]
Normalize = Literal["sequence", "token", "constant"]


@dataclass(frozen=True)
class LossSettings:
    """The choices that make up the loss, with none left to a preset."""

    advantage: Advantage = "standardized"
    ratio: Ratio = "token"
    objective: Objective = "clipped"
    normalize: Normalize = "sequence"
    clip_low: float = 0.2
    clip_high: float = 0.2
    weight_cap: float = 5.0
    kl_weight: float = 0.0
    entropy_bonus: float = 0.0


PRESETS = {
    "grpo": LossSettings(),  # DeepSeekMath
    "dapo": LossSettings(normalize="token", clip_high=0.28),  # DAPO
    "dr_grpo": LossSettings(
        advantage="centered", normalize="constant"
    ),  # Understanding R1-Zero-Like Training
    "gspo": LossSettings(
        ratio="sequence", clip_low=3e-4, clip_high=4e-4
    ),  # Group Sequence Policy Optimization
    "cispo": LossSettings(objective="weighted", normalize="token"),  # MiniMax-M1
}


class AlgorithmConfig(Section):
    """The `[algorithm]` table: the loss, and how a batch is split into updates."""

    preset: Literal["grpo", "dapo", "dr_grpo", "gspo", "cispo"] = setting(
        "dapo",
        "Loss preset",
        "A published variant of the loss. It fills in the loss settings that you leave empty.",
        basic=True,
    )
    advantage: Advantage | None = setting(
        None,
        "Advantage",
        "Reward minus the group's mean (centered), also divided by its standard deviation (standardized).",
    )
    ratio: Ratio | None = setting(
        None, "Importance ratio", "One ratio for each token, or their geometric mean for the whole sequence."
    )
    objective: Objective | None = setting(
        None,
        "Objective",
        "Clipped is PPO's objective. Weighted keeps every token's gradient and caps its ratio instead.",
    )
    normalize: Normalize | None = setting(
        None,
        "Normalise by",
        "Divide the loss by each sequence's length and then by sequences, by all tokens, "
        "or by the constant sequences x token limit.",
    )
    clip_low: float | None = setting(
        None, "Clip below", "The clipped objective ignores a ratio below 1 minus this.", gt=0, le=1
    )
    clip_high: float | None = setting(
        None, "Clip above", "The clipped objective ignores a ratio above 1 plus this.", gt=0
    )
    weight_cap: float | None = setting(
        None, "Weight cap", "The largest ratio that the weighted objective uses.", ge=1
    )
    kl_weight: float = setting(
        0.0,
        "KL weight",
        "Pull towards the starting model. Above 0, and without LoRA, a second copy of the model is kept "
        "in memory.",
        ge=0,
    )
    entropy_bonus: float = setting(0.0, "Entropy bonus", "Reward for keeping the token choices varied.", ge=0)
    importance_cap: float = setting(
        2.0,
        "Importance cap",
        "With vLLM or bfloat16 the sampler differs a little from the trainer. Each token's loss is weighted "
        "by the ratio of their probabilities, up to this. 0 turns that off, unless the run samples "
        "ahead.",
        ge=0,
    )
    updates_per_batch: int = setting(
        1, "Updates per batch", "Split a step's groups into this many optimizer updates.", ge=1, le=1024
    )
    epochs: int = setting(1, "Epochs per batch", "Passes over each step's rollouts.", ge=1, le=64)
    mask_truncated: bool = setting(
        False,
        "Mask truncated completions",
        "Leave completions that hit the token limit out of the loss. Their rewards stay in the baseline.",
    )
    overlong_tokens: int = setting(
        0,
        "Overlong stretch",
        "Penalise completions that reach into this many tokens before the limit. 0 turns it off.",
        ge=0,
    )
    overlong_penalty: float = setting(
        1.0, "Overlong penalty", "The penalty grows linearly over that stretch, to this at the limit.", ge=0
    )

    @field_validator("importance_cap")
    @classmethod
    def _above_one(cls, cap: float) -> float:
        if 0 < cap < 1:
            raise ValueError("A cap below 1 would shrink every token's loss. Use 1 or more, or 0 for none.")
        return cap

    @property
    def loss(self) -> LossSettings:
        """The preset, with whatever the user set on top of it."""
        given = {field.name: getattr(self, field.name) for field in fields(LossSettings)}
        return replace(
            PRESETS[self.preset], **{key: value for key, value in given.items() if value is not None}
        )
