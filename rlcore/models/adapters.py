"""A LoRA adapter's folder, as peft saves it. Reading it needs no torch."""

import json
from pathlib import Path
from typing import Any

from rlcore.errors import UserError
from rlcore.rundir.finals import linked_final

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # those that vLLM makes room for


def lora_room(rank: int) -> int:
    """The `max_lora_rank` with which vLLM loads an adapter of this rank."""
    return next((room for room in _LORA_RANKS if room >= rank), rank)


def is_adapter(folder: Path) -> bool:
    return (folder / ADAPTER_CONFIG).is_file() and not (folder / "config.json").is_file()


def read_adapter(folder: Path) -> dict[str, Any]:
    """Its settings. A base that is a run's final model is given as that `model/`, with its step."""
    try:
        settings = json.loads((folder / ADAPTER_CONFIG).read_text(encoding="utf-8-sig"))
        kind, base = settings["peft_type"], settings["base_model_name_or_path"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"Cannot read {folder / ADAPTER_CONFIG} ({error!r}). Save the adapter again with peft.",
            "model.name",
        ) from None
    if kind != "LORA":
        raise UserError(
            f"{folder} is a {kind} adapter, and only LoRA is read. Merge it into its model with peft.",
            "model.name",
        )
    if not isinstance(base, str) or not base:
        raise UserError(
            f"{folder} does not say which model it adapts. Set base_model_name_or_path in its "
            f"{ADAPTER_CONFIG}.",
            "model.name",
        )
    base, revision = linked_final(base) or (base, settings.get("revision"))
    return settings | {"base_model_name_or_path": base, "revision": str(revision) if revision else None}
