"""What either form of vLLM is built from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from rlcore.config import RunConfig
from rlcore.models.weights import Weights


@dataclass(frozen=True)
class VllmSetup:
    """With several ranks, each builds its own engine at the same moment, and then gets the same calls."""

    config: RunConfig
    weights: Weights
    tokenizer: Any
    eos_ids: frozenset[int]
    device: torch.device
    dtype: torch.dtype  # to compute in
    longest: int  # the most tokens in a prompt and its completion
    reserved: int  # the bytes of this device that the trainer will come to hold while the engine samples
    rank: int
    ranks: int
    notify: Callable[[str], None]
