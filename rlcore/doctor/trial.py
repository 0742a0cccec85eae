"""A short run of a small random model. It is a program of its own, as CUDA and vLLM can end a process."""

import json
import signal
import sys
from pathlib import Path
from random import Random

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

from rlcore.api import train
from rlcore.config import load_config
from rlcore.system.children import follow_parent

_WORDS, _PROMPTS, _PROMPT_WORDS = 4096, 32, 40


def write_model(folder: Path) -> None:
    vocabulary = {"<end>": 0} | {f"w{index}": index for index in range(1, _WORDS)}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="w1"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>", pad_token="<end>")
    tokenizer.chat_template = "{{ messages[-1].content }}"
    tokenizer.save_pretrained(folder)
    config = Qwen3Config(
        vocab_size=_WORDS,
        hidden_size=256,
        intermediate_size=768,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=64,  # a real model's, since attention kernels take only some sizes
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def write_prompts(path: Path) -> None:
    random = Random(0)
    with path.open("w") as file:
        for _ in range(_PROMPTS):
            prompt = " ".join(f"w{random.randrange(2, _WORDS)}" for _ in range(_PROMPT_WORDS))
            print(json.dumps({"prompt": prompt}), file=file)


def main(config_file: str, out: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    follow_parent()
    config = load_config(config_file)
    write_model(Path(config.model.name))
    write_prompts(Path(config.tasks[0].source))
    train(config, out, quiet=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
