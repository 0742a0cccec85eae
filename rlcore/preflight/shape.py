"""Estimates a model's size from its config alone. A wrapper's is that of its text decoder."""

from pathlib import Path
from typing import Any

from rlcore.models.trust import pretrained
from rlcore.preflight.footprint import Shape

_UNGATED = ("gelu", "gelu_new", "gelu_fast", "relu", "relu2")
_FEEDFORWARD = ("mlp", "moe")  # Nemotron H's kinds of layer that have nothing else


def read_shape(folder: Path) -> Shape:
    """The model's size: near enough for a transformer or a hybrid, and otherwise that of its weights."""
    from transformers import AutoConfig  # slow to import; it knows the defaults that config.json leaves out

    try:  # a folder that is not there would be looked for on the hub
        whole = pretrained(AutoConfig.from_pretrained, folder.resolve(strict=True))
    except Exception as error:  # a config's validators raise errors of their own
        raise ValueError(f"{folder} has no config that can be read") from error
    config = _Settings(whole.get_text_config().to_dict())
    width, heads = config.first("hidden_size", "n_embd", "n_embed", "dim"), config.heads
    layers = config.first("num_hidden_layers", "n_layer", "n_layers")
    kinds = config.get("layers_block_type") or config.get("layer_types") or ["full_attention"] * layers
    if not (width and kinds and heads):
        return Shape(sum(file.stat().st_size for file in folder.glob("model*.safetensors")) // 4)
    head = config.first("head_dim") or width // heads
    queries, keys = head * heads, head * (config.first("num_key_value_heads") or heads)
    # Of each linear layer and each expert's matrix, the side that is not `width`.
    linear, experts, cached = list[int](), 0, 0
    for index, kind in enumerate(kinds):
        if mixer := _mixer(config, kind, width):
            linear += mixer
        elif kind not in _FEEDFORWARD:
            has_gate = "linear_key_head_dim" in config
            linear += [queries * (1 + has_gate), queries, keys, keys]
            cached += 2 * keys
        if kind in _FEEDFORWARD or config["model_type"] != "nemotron_h":
            is_dense = kind == "mlp" or index < config.first("first_k_dense_replace", "num_dense_layers")
            dense, routed = _feedforward(config, width, is_dense)
            linear, experts = linear + dense, experts + routed
    own_input = config.first("hidden_size_per_layer_input") * len(kinds)  # Gemma's per-layer embeddings
    linear += [own_input // len(kinds)] * 2 * len(kinds) + [own_input] if own_input else []
    is_tied = getattr(whole, "tie_word_embeddings", config.get("tie_word_embeddings", True))
    embeddings = config.first("vocab_size") * (width * (1 if is_tied else 2) + own_input)
    return Shape(
        parameters=embeddings + width * (sum(linear) + experts),
        per_rank=sum(width + side for side in linear),
        cached=cached,
        layers=len(kinds),
        width=width,
        vocabulary=config.first("vocab_size"),
        linear=width * sum(linear),
    )


class _Settings(dict[str, Any]):
    def first(self, *names: str) -> int:
        """The first of these numbers that the config has, or 0."""
        return next((self[name] for name in names if isinstance(self.get(name), int)), 0)

    @property
    def heads(self) -> int:
        return self.first("num_attention_heads", "n_head", "n_heads")


def _mixer(config: _Settings, kind: str, width: int) -> list[int]:
    """The sides of a convolution's, linear attention's or Mamba's linear layers. Attention has none."""
    first = config.first
    if kind == "conv":
        return [3 * width, width]
    if kind not in ("linear_attention", "mamba"):
        return []
    if heads := first("linear_num_value_heads"):
        values = heads * first("linear_value_head_dim")
        keys = first("linear_num_key_heads") * first("linear_key_head_dim")
        return [2 * keys + values, values, heads, heads, values]
    heads = first("mamba_num_heads", "mamba_n_heads")
    inner = heads * first("mamba_head_dim", "mamba_d_head") or 2 * width
    state = first("n_groups", "mamba_n_groups") * first("ssm_state_size", "mamba_d_state")
    return [2 * inner + 2 * state + heads, inner]


def _feedforward(config: _Settings, width: int, is_dense: bool) -> tuple[list[int], int]:
    """The sides of a feedforward block's linear layers, and the sum of its routed experts' sides."""
    first = config.first
    names = ("hidden_activation", "hidden_act", "mlp_hidden_act", "activation_function")
    activation = next((config[name] for name in names if name in config), None)
    matrices = 2 if activation in (*_UNGATED, None) and "conv_L_cache" not in config else 3  # LFM2 names none
    inner = first("intermediate_size", "ffn_dim", "n_inner") or 4 * width
    if config.get("block_auto_adjust_ff_dim"):
        inner = 2 * inner // 3
    count = 0 if is_dense else first("num_experts", "num_local_experts", "n_routed_experts")
    expert = first("moe_intermediate_size") or inner
    shared = first(
        "shared_expert_intermediate_size", "shared_intermediate_size", "moe_shared_expert_intermediate_size"
    )
    if count and not config.get("enable_moe_block"):  # Gemma 4 has experts beside its ordinary block
        inner = shared or expert * first("n_shared_experts")
    return [inner] * matrices * bool(inner), count * (matrices * expert + 1)
