"""A model of a real one's shape with random weights, which needs no download and never stops early."""

import json
from pathlib import Path
from random import Random

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

_SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
_HEADS = ("num_attention_heads", "num_key_value_heads", "head_dim")
SHAPES = {
    "qwen3-0.6b": ("qwen3", 151_936, 1024, 3072, 28, 16, 8, 128),
    "smollm2-135m": ("llama", 49_152, 576, 1536, 30, 9, 3, 64),
}
_PROMPTS, _PROMPT_TOKENS = 1000, 100


def write(folder: Path, shape: str) -> Path:
    """`model/` and `prompts.jsonl`."""
    architecture, words, *sizes = SHAPES[shape]
    # The end token comes after the model's last, so it cannot be sampled.
    vocabulary = {f"w{index}": index for index in range(int(words))} | {"<end>": int(words)}
    words_only = Tokenizer(models.WordLevel(vocabulary, unk_token="w1"))
    words_only.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words_only, eos_token="<end>", pad_token="w0")
    tokenizer.chat_template = "{{ messages[-1].content }}"
    tokenizer.save_pretrained(folder / "model")

    config = AutoConfig.for_model(
        architecture,
        **dict(zip(_SIZES + _HEADS, [words, *sizes], strict=True)),
        max_position_embeddings=40_960,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=None,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder / "model")

    random = Random(0)
    with (folder / "prompts.jsonl").open("w") as file:
        for _ in range(_PROMPTS):
            prompt = " ".join(f"w{random.randrange(2, int(words))}" for _ in range(_PROMPT_TOKENS))
            print(json.dumps({"prompt": prompt}), file=file)
    return folder
