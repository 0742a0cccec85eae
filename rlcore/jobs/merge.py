"""Merges a LoRA adapter into its base, for tools that load only whole models."""

import secrets
import shutil
from pathlib import Path
from typing import Any

import psutil
import torch

from rlcore.errors import UserError
from rlcore.jobs.saved_weights import try_to_score
from rlcore.kinds.card import CARD
from rlcore.models.adapters import is_adapter
from rlcore.models.hub import find_base
from rlcore.models.loading import load_whole
from rlcore.models.metadata import load_metadata
from rlcore.models.provenance import stamp, was_trained_here
from rlcore.models.qlora import record_nf4, trained_on_nf4
from rlcore.models.weights import copy_processor
from rlcore.preflight.shape import read_shape
from rlcore.rundir import RunDir
from rlcore.stats.saved_score import loss_warning
from rlcore.system.memory import lack_of_room
from rlcore.types import Progress

_GENERATION_CONFIG = "generation_config.json"


def run_merge(request: dict[str, Any], progress: Progress) -> dict[str, Any]:
    """A worker's short job. Given the run's `directory`, it also evaluates the merged model."""
    if not Path(request["folder"]).is_dir():
        raise UserError(f"The weights of step {request['step']} are no longer kept. Merge a later step.")
    out = Path(request["out"])
    size = merge(Path(request["folder"]), out, request["dtype"], "", progress)
    score, why_not = None, request.get("unscored", "")
    if directory := request.get("directory"):
        score, why_not = try_to_score(RunDir(directory), request["step"], out, progress)
    return {"bytes": size, "score": score, "warning": score and loss_warning(score), "unscored": why_not}


def merge(adapter: Path, out: Path, dtype: str, card: str, progress: Progress) -> int:
    """Make the new folder `out`, whole or not at all, and return its size. The sum is always in float32.

    An adapter that was trained on a base in NF4 is merged into those weights, dequantised.
    Given a whole model in place of an adapter, it only changes the dtype.
    """
    is_whole = not is_adapter(adapter)
    if not is_whole:
        progress("Finding the base model")
    base = find_base(
        adapter, progress=lambda file, done, total: progress(f"Downloading {file}", done, total, "bytes")
    )
    tokenizer, _ = load_metadata(adapter)
    draft = out.with_name(f".merging-{secrets.token_hex(4)}")
    try:
        draft.mkdir(parents=True)
        _require_room(read_shape(base).parameters, dtype, out.parent)
        progress(f"Converting to {dtype}" if is_whole else "Merging")
        model = load_whole(adapter, trained_on_nf4(adapter) and not is_whole).to(getattr(torch, dtype))
        for name in model.config.sub_configs:  # vLLM reads the text decoder's own
            if part := getattr(model.config, name, None):
                part.dtype = model.dtype
        progress("Saving the model" if is_whole else "Saving the merged model")
        model.save_pretrained(draft)
        tokenizer.save_pretrained(draft)
        copy_processor(base, draft)
        if was_trained_here(adapter):
            stamp(draft)
        if trained_on_nf4(adapter):
            record_nf4(draft)
        for folder in (base, adapter):  # the adapter's own, if it has one
            if (folder / _GENERATION_CONFIG).exists():
                shutil.copyfile(folder / _GENERATION_CONFIG, draft / _GENERATION_CONFIG)
        if card:
            (draft / CARD).write_text(card, encoding="utf-8")
        draft.rename(out)  # which fails if anything is in it
    except OSError as error:
        raise UserError(
            f"Cannot write {out}: {error.strerror}. Choose another folder, or make room."
        ) from None
    except Exception as error:
        if lack_of_room(error):
            raise UserError("Merging ran out of memory or disk. Free some, and merge again.") from error
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return sum(path.stat().st_size for path in out.rglob("*") if path.is_file())


def _require_room(parameters: int, dtype: str, folder: Path) -> None:
    """A run beside this would be the first to suffer from a full disk or memory."""
    size, free = parameters * getattr(torch, dtype).itemsize, shutil.disk_usage(folder).free
    if 1.1 * size > free:
        raise UserError(
            f"The merged model takes about {size / 1e9:,.1f} GB, and the disk of {folder} has "
            f"{free / 1e9:,.1f} GB free. Make room{', or merge to bfloat16' * (dtype == 'float32')}."
        )
    if 4 * parameters > (free := psutil.virtual_memory().available):
        raise UserError(
            f"Merging needs about {4 * parameters / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is "
            "free. Merge when no run is going, or with `rollscope merge` on a larger machine."
        )
