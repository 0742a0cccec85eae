"""A model's config and tokenizer, which need no weights and no torch."""

from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoTokenizer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from rlcore.errors import UserError
from rlcore.models.hub import find_base


def load_metadata(folder: Path) -> tuple[Any, int | None]:
    """The tokenizer, and the longest sequence that the model takes if it states one."""
    base = find_base(folder, weights=False)
    own = folder if (folder / "tokenizer_config.json").exists() else base  # an adapter may bring its own
    try:
        config = AutoConfig.from_pretrained(base, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(own, config=config, trust_remote_code=False)
    except Exception as error:  # tokenizers raises bare exceptions
        raise unloadable(error) from None
    if config.model_type not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or config.is_encoder_decoder:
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
            "The model needs its own Python code, which is never run. Name one that transformers supports."
        )
    else:
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        message = (
            f"The model cannot be loaded: {cause}. Check that its files are whole, or upgrade transformers."
        )
    return UserError(message, "model.name")
