"""Turns off what the libraries would report about their use. Child processes inherit it."""

import os
import sys

_OFF = {"HF_HUB_DISABLE_TELEMETRY": "1", "VLLM_NO_USAGE_STATS": "1", "WANDB_ERROR_REPORTING": "false"}


def turn_off() -> None:
    os.environ.update(_OFF)
    if constants := sys.modules.get("huggingface_hub.constants"):  # it read the variable when it was imported
        constants.HF_HUB_DISABLE_TELEMETRY = True  # type: ignore[attr-defined]
