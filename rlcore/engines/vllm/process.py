"""Starts and stops vLLM inside the trainer's process, which it takes to be its own."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from rlcore.engines.vllm.sampling import LOGPROBS_MODE, context_needed, first_line
from rlcore.engines.vllm.setup import VllmSetup
from rlcore.errors import UserError
from rlcore.models.adapters import lora_room
from rlcore.models.quantised import is_quantised

_CPU_CACHE_BYTES = 2 * 1024**3


def start_vllm(setup: VllmSetup) -> Any:
    """Start vLLM, and return its `LLMEngine`."""
    os.environ["VLLM_NO_USAGE_STATS"] = "1"
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # so that tensors reach it without being copied out
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")  # it warns of harmless things at every push
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
    with _globals_kept(setup.device):
        try:
            from vllm import EngineArgs, LLMEngine

            arguments = EngineArgs(**_model_arguments(setup), **_device_arguments(setup))
            if hasattr(arguments, "enable_extensible_kv_cache"):  # from 0.34; it would take all that is free
                arguments.enable_extensible_kv_cache = False
            return LLMEngine.from_engine_args(arguments)
        except UserError:
            raise
        except Exception as error:  # vLLM refuses a model or a machine with errors of every kind
            raise UserError(
                f"vLLM cannot run this model here ({type(error).__name__}: {_cause(error)}). "
                "Set engine.kind to native."
            ) from error


def stop_vllm(engine: Any, ranks: int) -> None:
    """Shut vLLM down, without letting it destroy the process group that several ranks train in."""
    destroy = torch.distributed.destroy_process_group
    if ranks > 1:
        torch.distributed.destroy_process_group = lambda group=None: destroy(group) if group else None
    try:
        engine.engine_core.shutdown()
    finally:
        torch.distributed.destroy_process_group = destroy


def _model_arguments(setup: VllmSetup) -> dict[str, Any]:
    adapter = setup.weights.adapter
    lora = {"enable_lora": True, "max_lora_rank": lora_room(adapter.r)} if adapter else {}
    # Whole weights are pushed as the trainer holds them, and quantised layers could not take those.
    is_replaced = not adapter and is_quantised(setup.weights.base)
    empty = {"load_format": "dummy", "hf_overrides": _without_quantisation} if is_replaced else {}
    return {
        "model": str(setup.weights.base),
        "config_format": "hf",
        "dtype": str(setup.dtype).removeprefix("torch."),
        "max_model_len": context_needed(setup),
        "language_model_only": True,
        "logprobs_mode": LOGPROBS_MODE,
        "generation_config": "vllm",
        "distributed_executor_backend": "external_launcher" if setup.ranks > 1 else "uni",
        "seed": 0,
        "disable_log_stats": True,
        "use_tqdm_on_load": False,
        **lora,
        **empty,
    }


def _without_quantisation(config: Any) -> Any:
    for each in (config, config.get_text_config()):
        vars(each).pop("quantization_config", None)
    return config


def _device_arguments(setup: VllmSetup) -> dict[str, Any]:
    from vllm.platforms import current_platform

    if current_platform.device_type != setup.device.type:
        raise UserError(
            f"The run is on {setup.device.type}, which the installed vLLM does not use. Give the run a GPU, "
            "set engine.mode to server, or set this to native.",
            "engine.kind",
        )
    if setup.device.type == "cpu":
        # Reading a seeded request's prompt in two parts rewinds its generator, which only CUDA's can do.
        return {
            "enforce_eager": True,
            "kv_cache_memory_bytes": _CPU_CACHE_BYTES,
            "enable_chunked_prefill": False,
        }
    if setup.weights.adapter and setup.dtype == torch.float32:
        raise UserError(
            "On a GPU, vLLM cannot run LoRA in float32. Use bfloat16, or set engine.kind to native.",
            "model.dtype",
        )
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(setup.device)
    weights = sum(value.numel() for value in setup.weights.model.parameters()) * setup.dtype.itemsize
    fraction = memory_fraction(free, total, setup.reserved, weights, setup.config.engine.memory_fraction)
    return {"gpu_memory_utilization": fraction, "enable_sleep_mode": True}


def _cause(error: Exception) -> str:
    """A validation error has its reason on the second line."""
    return first_line(error.errors()[0]["msg"] if hasattr(error, "errors") else error)


@contextmanager
def _globals_kept(device: torch.device) -> Iterator[None]:
    """Starting reseeds every generator, takes torch's threads, and sets variables for workers of its own."""
    python, numpy = random.getstate(), np.random.get_state()
    threads, set_threads = torch.get_num_threads(), torch.set_num_threads
    variables = {name: os.environ.get(name) for name in ("LD_PRELOAD", "LOCAL_WORLD_SIZE")}
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_num_threads = set_threads
        set_threads(threads)
        for name, value in variables.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


_GIB = 1024**3
_WORKSPACE = 2 * _GIB  # beside its weights, vLLM needs at least this for activations, graphs and a cache
_SPARE = 0.08  # of the GPU: for the tensors being pushed, the communicators and fragmentation


def memory_fraction(free: int, total: int, reserved: int, weights: int, asked: float | None) -> float:
    """vLLM's `gpu_memory_utilization`. `reserved` is what the trainer has yet to take of the free bytes."""
    room, least = max(0, free - reserved), weights + _WORKSPACE
    taken = room - _SPARE * total if asked is None else asked * total
    if least <= taken <= room:
        return taken / total
    found = (
        f"vLLM needs at least {least / 1e9:.1f} GB of the GPU's {total / 1e9:.1f}. "
        f"{free / 1e9:.1f} GB is free, and the trainer will take {reserved / 1e9:.1f} more of it."
    )
    if asked is not None and least <= room:
        raise UserError(
            f"{found} Set this between {least / total:.2f} and {room / total:.2f}, or leave it empty.",
            "engine.memory_fraction",
        )
    raise UserError(
        f"Too little GPU memory is left for vLLM. {found} Train with LoRA or on more GPUs, set engine.mode "
        "to server, or set this to native.",
        "engine.kind",
    )
