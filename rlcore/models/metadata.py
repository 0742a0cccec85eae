"""A model's config and tokenizer, which need no weights and no torch."""

import json
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoTokenizer
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
)

from rlcore.errors import UserError
from rlcore.models.hub import find_base
from rlcore.models.trust import ALLOW_CODE, allows_remote_code, pretrained

# Their own classes hold the decoder with its output layer, or with layers that only images pass through.
_LOADED_AS_TEXT = ("llama4", "mllama", "emu3")
_DEQUANTISED = ("mxfp4", "fp8")


def load_metadata(folder: Path) -> tuple[Any, int | None]:
    """The tokenizer, and the longest sequence that the model takes if it states one."""
    base = find_base(folder, weights=False)
    own = folder if (folder / "tokenizer_config.json").exists() else base  # an adapter may bring its own
    try:
        config = pretrained(AutoConfig.from_pretrained, base)
        tokenizer = load_tokenizer(own, config)
    except Exception as error:  # tokenizers raises bare exceptions
        raise unloadable(error) from None
    brings_its_own = allows_remote_code() and "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    is_causal = config.model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or is_wrapper(config) or brings_its_own
    if not is_causal or config.is_encoder_decoder:
        raise UserError(
            f"This {config.model_type} model is not a causal language model. Name one that continues text.",
            "model.name",
        )
    quantisation(config)
    if not tokenizer.encode("Answer", add_special_tokens=False):
        raise UserError("The model has no tokenizer files. Save its tokenizer into its folder.", "model.name")
    return tokenizer, getattr(config.get_text_config(), "max_position_embeddings", None)


def load_tokenizer(folder: Path, config: Any) -> Any:
    # vLLM installs mistral-common, whose tokenizer transformers would then prefer. It has no chat template.
    options = {"mistral_format": False} if (folder / "tokenizer.json").exists() else {}
    tokenizer = pretrained(AutoTokenizer.from_pretrained, folder, config=config, **options)
    of_processor = folder / "chat_template.json"
    if of_processor.exists() and not tokenizer.chat_template:
        tokenizer.chat_template = json.loads(of_processor.read_bytes())["chat_template"]
    return tokenizer


def end_token_ids(folder: Path, tokenizer: Any) -> frozenset[int]:
    """The tokens at which sampling stops, as the model's files name them."""
    base = find_base(folder, weights=False)
    paths = (base / "generation_config.json", base / "config.json")
    files = [json.loads(path.read_bytes()) for path in paths if path.exists()]
    named = [
        tokenizer.eos_token_id,
        *((each.get("text_config") or each).get("eos_token_id") for each in files),
    ]
    return frozenset(i for ids in named for i in (ids if isinstance(ids, list) else [ids]) if i is not None)


def is_wrapper(config: Any) -> bool:
    """Whether the model is loaded as a text decoder inside a class that also takes images or sound."""
    return (
        config.model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        and config.model_type not in _LOADED_AS_TEXT
        and config.get_text_config() is not config
        and not config.is_encoder_decoder
    )


def quantisation(config: Any) -> str | None:
    """How the checkpoint is quantised, if it is. Raises for a method that cannot be undone on loading."""
    found = (getattr(each, "quantization_config", None) for each in (config, config.get_text_config()))
    if not (settings := next(filter(None, found), None)):
        return None
    if (method := settings.get("quant_method", "an unnamed method")) not in _DEQUANTISED:
        raise UserError(
            f"The model is quantised with {method}, and only MXFP4 and FP8 can be turned back into weights "
            "that train. Name the model that it was quantised from.",
            "model.name",
        )
    return method


def unloadable(error: Exception) -> UserError:
    if "trust_remote_code" in str(error):
        message = (
            "The model needs its own Python code, which is not run. Name one that transformers supports, or "
            f"if you trust it, set {ALLOW_CODE}=1 where Rollscope runs."
        )
    else:
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        message = (
            f"The model cannot be loaded: {cause}. Check that its files are whole, or upgrade transformers."
        )
    return UserError(message, "model.name")
