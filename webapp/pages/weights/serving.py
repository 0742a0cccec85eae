"""The commands that serve a run's latest model, and that upload it."""

import json
import shlex
from pathlib import Path
from typing import Any

from rlcore.errors import UserError
from rlcore.models.adapters import is_adapter, lora_room
from rlcore.models.ancestry import portable_adapter
from rlcore.models.qlora import trained_on_nf4
from webapp.runs.evaluations import ready_of
from webapp.runs.lineage import snapshots
from webapp.runs.models import Run

NAME = "trained"  # what requests to vLLM call the model
_ADDRESS = ("--host", "127.0.0.1", "--port", "8001")  # the dashboard has 8000


def commands_of(run: Run) -> dict[str, Any] | None:
    """None until the run has weights that can be read."""
    if not (kept := snapshots(run)):
        return None
    step, ready = max(kept), ready_of(run)
    try:
        adapter = portable_adapter(kept[step]) if is_adapter(kept[step]) else None
    except (UserError, OSError):
        return None
    # Left to itself, a server may pick a precision that rounds the update away.
    dtype, chosen = ready.get("dtype", "float32"), [str(run.path), "--step", str(step)]
    vllm, is_on_nf4 = vllm_command(kept[step], adapter, dtype), bool(adapter) and trained_on_nf4(kept[step])
    if adapter:  # transformers serves only whole models
        merged = f"./merged-{run.pk}-step-{step}"
        merge = shlex.join(["rollscope", "merge", *chosen, "--out", merged])
        transformers = f"{merge}\n{transformers_command(merged, 'float32')}"
        if is_on_nf4:  # vLLM would put the adapter on other weights than it was trained on
            vllm = f"{merge}\n{vllm_command(Path(merged), None, 'float32')}"
    else:
        transformers = transformers_command(str(kept[step]), dtype)
    has_local_base = bool(adapter and adapter["base_model_name_or_path"].startswith("/"))
    return {
        "step": step,
        "name": NAME,
        "is_adapter": bool(adapter),
        "is_chat": ready.get("chat_template", True),
        "is_on_nf4": is_on_nf4,
        "is_wrapper": ready.get("wrapper", False),
        "folder": str(kept[step]),
        "vllm": vllm,
        "transformers": transformers,
        "push": shlex.join(
            ["rollscope", "push", chosen[0], "OWNER/NAME", *chosen[1:], *["--merge"] * has_local_base]
        ),
    }


def vllm_command(folder: Path, adapter: dict[str, Any] | None, dtype: str) -> str:
    """An adapter stays apart from its base, so it is safe in the precision that vLLM picks."""
    if adapter:
        # vLLM reads name=path only if the path has no comma and no equals sign.
        is_plain = not {",", "="} & set(str(folder))
        module = f"{NAME}={folder}" if is_plain else json.dumps({"name": NAME, "path": str(folder)})
        revision = ["--revision", adapter["revision"]] if adapter["revision"] else []
        lora = ["--enable-lora", "--max-lora-rank", str(lora_room(adapter["r"])), "--lora-modules", module]
        model = [adapter["base_model_name_or_path"], *revision, *lora]
    else:
        model = [str(folder), "--served-model-name", NAME, "--dtype", dtype]
    return shlex.join(["vllm", "serve", *model, *_ADDRESS])


def transformers_command(folder: str, dtype: str) -> str:
    if "@" in folder:  # it would take the rest of the path for a revision
        return f"cd {shlex.quote(folder)} && {transformers_command('.', dtype)}"
    return shlex.join(["transformers", "serve", folder, "--dtype", dtype, *_ADDRESS])
