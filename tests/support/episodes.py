"""A real, tiny model that calls tools, and runs of it."""

import json
import math
import textwrap

import pytest
import torch
import transformers
from tokenizers import Tokenizer
from tokenizers.pre_tokenizers import ByteLevel

from rlcore.config import validate
from tests import tiny


def call(name, /, **arguments):
    """A turn that calls a tool, in the plain format."""
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def save_speaker(folder, turns, chat_template=tiny.CHAT_TEMPLATE):
    """A Llama whose every turn is one of `turns`, drawn by the weights that it maps them to.

    Each is one token, which no text is ever tokenised into, so a history that is tokenised again shows. The
    context moves the log-probs a little, so training in another context shows too.
    """
    spec = json.loads(tiny.tokenizer().backend_tokenizer.to_str())
    vocabulary, in_bytes = spec["model"]["vocab"], ByteLevel(add_prefix_space=False, use_regex=False)
    ids = [vocabulary.setdefault(in_bytes.pre_tokenize_str(text)[0][0], len(vocabulary)) for text in turns]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(spec)),
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        chat_template=chat_template,
    )
    shape = {"vocab_size": len(vocabulary), "max_position_embeddings": 8192, "tie_word_embeddings": False}
    llama = tiny.model(initializer_range=0.1, hidden_size=64, head_dim=32, **shape)
    with torch.no_grad():
        # The first dimension says whether the turn has been written, and outweighs the others.
        embedding, head = llama.model.embed_tokens.weight, llama.lm_head.weight
        embedding[:, 0], embedding[ids, 0] = 20.0, -20.0
        head[:, 0], head[tiny.EOS, 0] = 0.0, -3.0
        head[ids, 0] = torch.tensor([3 + math.log(weight) / 8 for weight in turns.values()])
    llama.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def episode_config(folder, turns, task, rows=None, chat_template=tiny.CHAT_TEMPLATE, **tables):
    """One short step of a speaker on lucky numbers. `task` has the tools, the environment or the agent."""
    model = folder / "speaker"
    if not model.exists():
        save_speaker(model, turns, chat_template)
    rows = rows or [{"question": f"Name lucky number <b>{i}</b>.", "answer": "7"} for i in range(24)]
    source = tiny.write_rows(folder / "lucky.jsonl", rows)
    data = {
        "steps": 1,
        "model": {"name": str(model)},
        "tasks": [{"source": source, "template": "answer_line", "max_turns": 4, **task}],
        "sampling": {"prompts_per_step": 2, "group_size": 4, "max_tokens": 1500},
        "optimizer": {"learning_rate": 1e-3},
        "eval": {"problems": 0},
    }
    for name, table in tables.items():
        data[name] = data.get(name, {}) | table if isinstance(table, dict) else table
    return validate(data)


def branches(row):
    """A stored episode's sequences, each with whether each of its tokens is the model's."""
    for each in (row, *row["branches"]):
        yield each, [segment["trainable"] for segment in each["segments"] for _ in range(segment["length"])]


def assert_token_exact(rows, model_folder, temperature=1.0):
    """The model's tokens have the log-probs that the stock model gives them, in the stored context."""
    stock = transformers.AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    for row in rows:
        turns = []
        for branch, mask in branches(row):
            with torch.no_grad():
                exact = tiny.plain_logprobs(stock, branch["prompt_ids"], branch["token_ids"], temperature)
            expected = (exact * torch.tensor(mask)).tolist()
            assert branch["logprobs"] == pytest.approx(expected, abs=2e-4)
            if branch["trainer_logprobs"]:
                assert branch["trainer_logprobs"] == pytest.approx(expected, abs=2e-4)
            turns += [segment["message"] for segment in branch["segments"] if segment["trainable"]]
        assert sorted(turns) == row["replies"]
        assert row["turns"] == len(turns) > 0


def write_code(folder, code, name="own.py"):
    """A user's file, in which `note(text)` adds a line to what `notes(folder)` returns."""
    head = f"def note(text):\n    with open({str(folder / 'notes')!r}, 'a') as file:\n"
    (folder / name).write_text(f"{head}        file.write(f'{{text}}\\n')\n\n{textwrap.dedent(code)}")
    return folder / name


def notes(folder):
    return (folder / "notes").read_text().splitlines() if (folder / "notes").exists() else []
