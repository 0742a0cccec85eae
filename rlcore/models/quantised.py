"""Loads a checkpoint that was published in MXFP4 or FP8 as ordinary weights, which can be trained."""

from pathlib import Path
from typing import Any

from transformers import AutoConfig, FineGrainedFP8Config, Mxfp4Config
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter

from rlcore.models.metadata import quantisation
from rlcore.models.trust import pretrained


def is_quantised(folder: Path) -> bool:
    return quantisation(pretrained(AutoConfig.from_pretrained, folder)) is not None


def dequantising(config: Any) -> dict[str, Any]:
    """The options that make `from_pretrained` dequantise this model."""
    if not (method := quantisation(config)):
        return {}
    return {
        "quantization_config": {"mxfp4": Mxfp4Config, "fp8": FineGrainedFP8Config}[method](dequantize=True)
    }


def forget_quantisation(model: Any) -> None:
    """Make a dequantised model an ordinary one. transformers would quantise it again when it is saved."""
    model.float()
    used = {_identity(each) for each in model._weight_conversions}
    model._weight_conversions = [
        each
        for each in get_model_conversion_mapping(model)
        if isinstance(each, WeightConverter) or _identity(each) in used
    ]


def _identity(renaming: Any) -> tuple[Any, ...]:
    return renaming.scope_prefix, *renaming.source_patterns
