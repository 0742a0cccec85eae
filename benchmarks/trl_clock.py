"""Times the steps of one of TRL's trainers, under settings that match ours."""

import time
from typing import Any

import torch
from transformers import TrainerCallback

from rlcore.config import RunConfig
from rlcore.models.device import choose_device


def like_ours(config: RunConfig) -> dict[str, Any]:
    """TRL's settings for the same rows in the same order, uncut, on our device and in our precision."""
    device, dtype = choose_device(config)
    return {
        "train_sampling_strategy": "sequential",
        "max_length": None,
        "gradient_checkpointing": False,
        "use_cpu": device.type == "cpu",
        "bf16": dtype == torch.bfloat16,
        "model_init_kwargs": {"dtype": "float32"},
        "save_strategy": "no",
        "disable_tqdm": True,
        "report_to": [],
    }


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._began = now()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds.append(now() - self._began)


def now() -> float:
    """The time once the GPU has done what it was asked to."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()
