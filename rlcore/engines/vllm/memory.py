"""How much of a GPU colocated vLLM takes."""

from rlcore.errors import UserError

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
        f"vLLM needs at least {least / _GIB:.1f} GiB of the GPU's {total / _GIB:.1f}. "
        f"{free / _GIB:.1f} GiB is free, and the trainer will take {reserved / _GIB:.1f} more of it."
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
