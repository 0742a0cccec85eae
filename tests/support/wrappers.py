"""Tiny models in the layouts that are published today: vision wrappers, experts, hybrids and quantised."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file

from tests import tiny

# vLLM's CPU attention takes no smaller head.
_TEXT = {
    **{"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "initializer_range": 0.2},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32, "vocab_size": tiny.VOCABULARY},
    **{"bos_token_id": tiny.BOS, "eos_token_id": tiny.EOS, "pad_token_id": tiny.EOS},
}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_QWEN_VISION = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 32}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_WINDOWED = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
_QWEN3_5 = _TEXT | {
    "layer_types": ["linear_attention", "full_attention"],
    **{"linear_num_key_heads": 2, "linear_num_value_heads": 2},
    **{"linear_key_head_dim": 8, "linear_value_head_dim": 8},
    "rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1], "mrope_interleaved": True},
}
_QWEN3_5_VISION = _QWEN_VISION | {"patch_size": 2, "num_position_embeddings": 4}
_GEMMA4 = {
    "text_config": _TEXT
    | _WINDOWED
    | {
        "global_head_dim": 32,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": tiny.VOCABULARY,
    },
    "vision_config": _VISION
    | {"num_key_value_heads": 2, "head_dim": 8, "patch_size": 2, "position_embedding_size": 4},
}
WRAPPERS = {
    "qwen3_5": {"text_config": _QWEN3_5, "vision_config": _QWEN3_5_VISION},
    "qwen3_5_moe": {
        "text_config": _QWEN3_5 | _EXPERTS | {"shared_expert_intermediate_size": 32},
        "vision_config": _QWEN3_5_VISION,
    },
    "gemma3": {
        "text_config": _TEXT | _WINDOWED,
        "vision_config": _VISION | {"image_size": 8, "patch_size": 2},
        "mm_tokens_per_image": 4,
    },
    "gemma4": _GEMMA4,
    "mistral3": {
        "text_config": _TEXT | {"model_type": "ministral3"},
        "vision_config": _VISION | {"head_dim": 8, "image_size": 8, "patch_size": 2},
        "tie_word_embeddings": False,
    },
    "qwen2_5_vl": {
        "text_config": _TEXT
        | {"hidden_size": 64, "rope_parameters": {"rope_type": "default", "mrope_section": [4, 6, 6]}},
        "vision_config": _QWEN_VISION | {"patch_size": 2, "out_hidden_size": 64},
    },
}
OTHERS = {
    "qwen3_moe": _TEXT | _EXPERTS,
    "gpt_oss": _TEXT | _WINDOWED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "glm4_moe": _TEXT | {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "lfm2": _TEXT | {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "granitemoehybrid": _TEXT
    | {"layer_types": ["mamba", "attention"], "mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 8}
    | {"num_local_experts": 4, "num_experts_per_tok": 2, "shared_intermediate_size": 32},
    "nemotron_h": {key: value for key, value in _TEXT.items() if key != "num_hidden_layers"}
    | {"layers_block_type": ["mamba", "attention", "mlp", "moe"], "mamba_num_heads": 4, "mamba_head_dim": 16}
    | {"ssm_state_size": 8, "n_groups": 1, "chunk_size": 8, "n_routed_experts": 4, "num_experts_per_tok": 2}
    | {"moe_intermediate_size": 32, "moe_shared_expert_intermediate_size": 32},
}


def own_class(kind):
    wraps = kind in WRAPPERS
    return transformers.AutoModelForImageTextToText if wraps else transformers.AutoModelForCausalLM


def save(folder, kind, **text):
    """In bfloat16, and a wrapper with its processor's file, as they are published."""
    torch.manual_seed(0)
    settings = json.loads(json.dumps((WRAPPERS | OTHERS)[kind]))
    settings.get("text_config", settings).update(text)
    model = own_class(kind).from_config(transformers.AutoConfig.for_model(kind, **settings))
    tiny.save(folder, model.bfloat16())
    if kind in WRAPPERS:
        (folder / "preprocessor_config.json").write_text('{"do_resize": true}')
    return folder


def tensors(folder):
    return load_file(folder / "model.safetensors")


def rewrite(folder, stored, **settings):
    """Give a saved model other tensors, and more settings."""
    save_file(stored, folder / "model.safetensors", metadata={"format": "pt"})
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))


def quantise_fp8(folder, blocks):
    """Store the decoder's matrices with a scale each, as Ministral 3 is, or by blocks, as Qwen's are.

    Returns the tensors that they stand for.
    """
    stored = tensors(folder)
    meant = dict(stored)
    for name in [name for name in stored if name.endswith("proj.weight") and "vision" not in name]:
        rows, columns = stored[name].shape
        scale = torch.full((rows // 16, columns // 16) if blocks else (), 2.0**-4)
        stored[name] = (stored[name].float() * 2**4).to(torch.float8_e4m3fn)
        meant[name] = stored[name].float() / 2**4
        stored[f"{name}_scale_inv"] = scale
        if not blocks:
            stored[name.replace(".weight", ".activation_scale")] = torch.tensor(1.0)
    settings = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic" if blocks else "static",
        "weight_block_size": [16, 16] if blocks else None,
    }
    rewrite(folder, stored, quantization_config=settings)
    return meant


def quantise_mxfp4(folder):
    """Give gpt-oss random experts in four bits. Returns the tensors that they stand for."""
    stored = tensors(folder)
    meant, values = dict(stored), torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    for name in [name for name in stored if name.endswith("_proj")]:
        experts, inputs, outputs = stored.pop(name).shape
        codes = torch.randint(16, (experts, outputs, inputs // 32, 32))
        stored[f"{name}_blocks"] = (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)
        stored[f"{name}_scales"] = torch.full(codes.shape[:-1], 127 - 4, dtype=torch.uint8)
        meant[name] = torch.cat([values, -values])[codes].flatten(2).mT / 2**4
    rewrite(folder, stored, quantization_config={"quant_method": "mxfp4"})
    return meant
