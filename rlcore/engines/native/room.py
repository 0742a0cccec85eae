"""How much the native engine may hold and do at once, on each kind of device."""

import torch

from rlcore.models.policy import Policy
from rlcore.models.sizing import CACHE_SHARE

PROMPT_TOKENS = {"cuda": 8192, "mps": 2048, "cpu": 2048}  # in a pass
_CACHE_BYTES = 2 * 1024**3  # where memory is shared with everything else on the machine


def free_bytes(device: torch.device) -> int:
    """Of a GPU, counting what PyTorch holds without using it, except the gaps between tensors."""
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    unused -= torch.cuda.memory_stats(device).get("inactive_split_bytes.all.current", 0)
    return torch.cuda.mem_get_info(device)[0] + unused


def cache_bytes(policy: Policy, held: int = 0) -> int:
    """The most that the cache may grow to, given what it holds already."""
    if policy.device.type != "cuda":
        return _CACHE_BYTES
    return int(CACHE_SHARE * (free_bytes(policy.device) + held))
