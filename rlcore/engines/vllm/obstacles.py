"""What keeps colocated vLLM from starting on a GPU. Finding out needs no torch."""

import os

from rlcore.system.compiler import missing_compiler
from rlcore.system.gpus import VISIBLE, read_gpus

NEEDS_COMPILER = "vLLM compiles kernels as it starts, which it cannot do on this machine."
NEEDS_WHOLE_GPU = "vLLM takes a MIG slice for a whole GPU, and fails on most."


def obstacle_to_vllm() -> str | None:
    """Why colocated vLLM would not start on this process's GPU, and the fix."""
    # It asks NVML for the index of each name in the variable. A slice's is its place within its GPU.
    gpus = read_gpus().gpus
    if gpus and gpus[0].is_slice:
        return f"{NEEDS_WHOLE_GPU} Give the run a whole GPU."
    names = os.environ.get(VISIBLE, "").split(",")
    if any(gpu.uuid.startswith(name) and gpu.uuid != name for gpu in gpus for name in names if name):
        return f"vLLM cannot find a GPU by the beginning of its UUID. Write the whole UUID in {VISIBLE}."
    return (lack := missing_compiler()) and f"{NEEDS_COMPILER} {lack}"
