"""The config of a run that was converted from another trainer's logs. `validate` refuses it, so none trains.

It names only the folder, the model, the rewards and the sizes. The rest are defaults that nothing may show.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from rlcore.config.files import to_data
from rlcore.config.schema import RunConfig
from rlcore.config.sources import LOGGED, MOST_VERIFIERS
from rlcore.config.validate import validate

IMPORTED = "imported"
CORRECT = f"{LOGGED}acc"  # stands for the logs' word on what is right, which is no part of the reward
MOST_STEPS = 10_000_000


class ImportedConfig(RunConfig):
    """Its one task is named after the trainer, and its `source` is the folder of the logs."""

    kind: Literal["imported"] = "imported"  # type: ignore[assignment]


def stored_config(data: Mapping[str, Any]) -> RunConfig:
    """The config of a run that exists, which may be an imported one."""
    return ImportedConfig.model_validate(data) if data.get("kind") == IMPORTED else validate(data)


def known_settings(config: RunConfig) -> dict[str, Any]:
    """The config's data, without the defaults that stand in for another trainer's settings."""
    if not isinstance(config, ImportedConfig):
        return to_data(config)
    task = config.tasks[0].model_dump(include={"name", "source"})
    return {"kind": IMPORTED, "model": {"name": config.model.name}, "tasks": [task]}


def imported_config(folder: Path, steps: int, logs: Mapping[str, Any]) -> RunConfig:
    """`logs` is what the run's `ready` event says of them."""
    sizes = {
        "prompts_per_step": min(logs.get("groups", 1), 65_536),
        "group_size": min(max(logs.get("group_size", 2), 2), 1024),
    }
    verifiers = [{"name": LOGGED + name, "weight": w} for name, w in logs.get("rewards", {}).items()]
    verifiers += [{"name": CORRECT, "weight": 0, "decides": True, "threshold": 1}] * bool(logs.get("judged"))
    task = {"source": str(folder), "name": logs["trainer"], "template": "plain", "examples": 0}
    return ImportedConfig.model_validate(
        {
            "steps": min(steps, MOST_STEPS),
            "model": {"name": logs["model"] or "Unnamed model"},
            "tasks": [task | {"verifiers": verifiers if len(verifiers) <= MOST_VERIFIERS else []}],
            "sampling": sizes,
            "eval": {
                "problems": min(logs.get("problems", 0), 100_000),
                "samples": min(logs.get("samples", 1), 1024),
            },
        }
    )
