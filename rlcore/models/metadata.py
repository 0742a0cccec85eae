"""A model's config and tokenizer, which need no weights and no torch."""

from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoTokenizer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from rlcore.errors import UserError
from rlcore.models.hub import find_base
from rlcore.models.trust import ALLOW_CODE, allows_remote_code, pretrained


def load_metadata(folder: Path) -> tuple[Any, int | None]:
    """The tokenizer, and the longest sequence that the model takes if it states one."""
    base = find_base(folder, weights=False)
    own = folder if (folder / "tokenizer_config.json").exists() else base  # an adapter may bring its own
    try:
        config = pretrained(AutoConfig.from_pretrained, base)
        tokenizer = pretrained(AutoTokenizer.from_pretrained, own, config=config)
    except Exception as error:  # tokenizers raises bare exceptions
        raise unloadable(error) from None
    brings_its_own = allows_remote_code() and "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    if (
        not (config.model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or brings_its_own)
        or config.is_encoder_decoder
    ):
        raise UserError(
            f"This {config.model_type} model is not a causal language model. Name one that continues text.",
            "model.name",
        )
    if not tokenizer.encode("Answer", add_special_tokens=False):
        raise UserError("The model has no tokenizer files. Save its tokenizer into its folder.", "model.name")
    return tokenizer, getattr(config.get_text_config(), "max_position_embeddings", None)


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
