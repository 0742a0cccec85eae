"""Compiles the kernels for a compute capability, which needs no GPU, and prints what came of each."""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from rlcore.engines.native import kernels
from rlcore.models import fused_logprobs
from rlcore.models.layout import Heads

SHAPES = [
    (Heads(16, 8, 128, 128), torch.bfloat16),  # Qwen3
    (Heads(64, 8, 64, 64, is_plain=False), torch.bfloat16),  # gpt-oss
    (Heads(8, 1, 512, 512), torch.bfloat16),  # Gemma 4's full layers
    (Heads(9, 3, 64, 64), torch.float32),  # SmolLM2
]
TYPES = {
    **dict.fromkeys(("tokens", "positions"), "*i64"),
    **dict.fromkeys(("sums", "tops", "masses", "logprobs", "entropies", "totals"), "*fp32"),
    **dict.fromkeys(("by_logprob", "by_entropy", "cutoffs", "temperatures", "top_ps", "top_ks"), "*fp32"),
    **dict.fromkeys(("width", "splits", "window"), "i32"),
    **dict.fromkeys(("scale", "softcap", "cap", "temperature"), "fp32"),
    "tables": "*i32",
}


def build(kernel, known, dtype, **options):
    constants = {name: known[name] for name in kernel.arg_names if name in known}
    data = "*bf16" if dtype == torch.bfloat16 else "*fp32"
    signature = {
        name: "constexpr" if name in constants else TYPES.get(name, data) for name in kernel.arg_names
    }
    # As at a launch, where knowing that tensors are aligned is what lets loads run ahead.
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(signature.values()) if kind[0] == "*"}
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    built = triton.compile(ASTSource(kernel, signature, constants, aligned), target, options)
    return {"name": built.name, "binary": len(built.asm["cubin"]), "shared": built.metadata.shared}


if __name__ == "__main__":
    results = [
        build(
            kernel, {"block": fused_logprobs.BLOCK, **known}, torch.bfloat16, num_warps=fused_logprobs.WARPS
        )
        for kernel in (fused_logprobs.forward_kernel, fused_logprobs.backward_kernel)
        for known in ({}, {"cutoffs": None})
    ]
    for dtype in (torch.bfloat16, torch.float32):
        known = {"block": fused_logprobs.BLOCK}
        results.append(build(fused_logprobs.cutoff_kernel, known, dtype, num_warps=fused_logprobs.WARPS))
    for heads, dtype in SHAPES:
        known = kernels.constants(heads) | {"has_sinks": not heads.is_plain}
        results += [build(kernel, known, dtype) for kernel in (kernels.store_kernel, kernels.join_kernel)]
        results.append(build(kernels.attend_kernel, known, dtype, num_stages=kernels.stages(heads, dtype)))
    print(json.dumps(results))
