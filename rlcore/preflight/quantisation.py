"""Checks a run whose base model is in NF4, or whose starting model was trained on one."""

from collections.abc import Iterator
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.kinds import kind_of
from rlcore.models import qlora
from rlcore.models.adapters import is_adapter
from rlcore.preflight.findings import Finding, from_error
from rlcore.preflight.machine import Machine

_KEY = "model.quantize"


def check_quantisation(config: RunConfig, folder: Path, machine: Machine) -> Iterator[Finding]:
    """`folder` is the starting model's."""
    was_nf4 = qlora.trained_on_nf4(folder)
    if not qlora.starts_from_nf4(config, folder):
        if was_nf4 and is_adapter(folder):
            message = "The adapter was trained on a base in NF4, and the run puts it on the unquantised one."
            fix = "Set model.quantize to auto, for the weights that it was trained on."
            yield Finding("warning", "base_differs", message, fix, _KEY)
        return
    if qlora.EXTRA in machine.lacks:
        yield from_error(qlora.missing_bitsandbytes(), "bitsandbytes_missing")
    if qlora.holds_nf4(config, folder) and kind_of(config).uses("engine") and config.engine.demands_vllm:
        fix = "Set engine.kind to auto and engine.mode to colocated, for the native engine."
        yield Finding("error", "vllm_with_nf4", qlora.NO_VLLM, fix, "engine.kind")
    if qlora.is_merged_from_nf4(folder):
        yield Finding(
            "warning",
            "quantised_again",
            "An adapter was merged into this model's NF4 weights, and quantising it again may round away "
            "most of what the adapter learnt.",
            "Start from the adapter itself if you have it, or set model.quantize to auto.",
            _KEY,
        )
    elif is_adapter(folder) and not was_nf4:
        message = "The adapter does not say that it was trained on a base in NF4, and the run puts it on one."
        yield Finding("info", "base_differs", message, "If it was not, expect it to start out worse.", _KEY)
