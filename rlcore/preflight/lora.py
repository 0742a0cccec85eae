"""Checks the LoRA settings, against each other and against an adapter that the run starts from."""

from collections.abc import Iterator
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.kinds import kind_of
from rlcore.models.adapters import is_adapter, read_adapter
from rlcore.preflight.findings import Finding

_USUAL_ALPHA = 32
_SLOWEST = 3e-6  # at that alpha. Early on, an adapter's effect grows with the rate times alpha, at any rank


def check_lora(config: RunConfig, folder: Path | None) -> Iterator[Finding]:
    """`folder` is the starting model's, if it could be opened."""
    if not kind_of(config).uses("lora"):  # an evaluation takes the model as it is
        return
    lora, start = config.lora, read_adapter(folder) if folder and is_adapter(folder) else {}
    for key, given, own in (
        ("rank", lora.rank, start.get("r")),
        ("alpha", lora.alpha, start.get("lora_alpha")),
    ):
        if start and lora.rank and given and given != own:
            yield Finding(
                "error",
                "adapter_differs",
                f"Training continues the starting adapter, whose {key} is {own}, and the run asks for "
                f"{given:g}.",
                f"Use {own}, or a rank of 0 to merge it in and train every weight. For a new adapter on top "
                "of it, start from the folder that `rollscope merge` makes.",
                f"lora.{key}",
            )
    if start and not lora.rank:
        message = "The model is a LoRA adapter. It is merged into its base, and every weight is trained."
        fix = f"To go on with the adapter instead, set lora.rank to {start.get('r')}."
        yield Finding("info", "adapter_merged", message, fix, "lora.rank")
    if not lora.rank and (lora.alpha or lora.targets):
        message = "lora.alpha and lora.targets do nothing while the rank is 0, which trains every weight."
        yield Finding("warning", "lora_off", message, "Set a rank, such as 16, or clear them.", "lora.rank")
    rate, alpha = config.optimizer.learning_rate, start.get("lora_alpha") or lora.alpha or _USUAL_ALPHA
    if lora.rank and rate < _SLOWEST * min(1, _USUAL_ALPHA / alpha):
        yield Finding(
            "warning",
            "lora_rate_low",
            f"A learning rate of {rate:g} suits training every weight. An adapter will hardly move at it.",
            "Use about ten times that of full training: 1e-5 to 5e-5.",
            "optimizer.learning_rate",
        )
