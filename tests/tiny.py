"""Real models that are small enough to build in a test."""

import json
import random

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from rlcore.config import validate
from rlcore.formats.templates import TEMPLATES
from rlcore.models.shortcuts import fit_policy
from rlcore.types import Completion, Example, Group, Problem, Prompt, Rollout, Score, Segment

BOS, EOS, SECOND_EOS = 0, 1, 2
VOCABULARY = 400
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant\n{% if enable_thinking %}<think>{% endif %}{% endif %}"
)
_SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
_GROUPED = {**_SHAPE, "num_key_value_heads": 2, "head_dim": 8}
ARCHITECTURES = {
    "llama": _GROUPED,
    "qwen2": _GROUPED,
    "qwen3": _GROUPED,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4},
    "granite": {**_GROUPED, "logits_scaling": 3.0},
    "cohere": {**_GROUPED, "logit_scale": 0.5},
    "gemma2": {**_GROUPED, "final_logit_softcapping": 2.0},
    "gemma4_text": {**_GROUPED, "vocab_size_per_layer_input": VOCABULARY},  # its layers differ in width
    "mistral": {**_GROUPED, "sliding_window": 6},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
}


def tokenizer(chat=True):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    corpus = [TEMPLATES[name].instruction for name in ("answer_tag", "boxed", "answer_line")]
    corpus += [
        "Answer: 3",
        "Answer: 5",
        "Answer: 7",
        "user",
        "assistant",
        "sun",
        "set",
        "sunset",
        "Name lucky number",
    ] * 9
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<s>", "</s>", "<end>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(corpus, trainer)
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", BOS)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        chat_template=CHAT_TEMPLATE if chat else None,
    )


def model(architecture="llama", seed=0, **overrides):
    torch.manual_seed(seed)
    ids = {"vocab_size": VOCABULARY, "bos_token_id": BOS, "eos_token_id": EOS, "pad_token_id": EOS}
    # Large weights, so that attending to a wrong token changes the result well beyond rounding.
    settings = {**ids, "initializer_range": 0.2, **ARCHITECTURES[architecture], **overrides}
    config = transformers.AutoConfig.for_model(architecture, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def policy(architecture="llama", seed=0, **overrides):
    return fit_policy(model(architecture, seed, **overrides), torch.float32, longest=1000)


def with_logits(logits):
    """A GPT-2 whose logits are these whatever it reads; other tokens are all but impossible."""
    gpt2 = model("gpt2", tie_word_embeddings=False)
    with torch.no_grad():
        gpt2.transformer.ln_f.weight.zero_()
        gpt2.transformer.ln_f.bias.copy_(torch.eye(32)[0])
        gpt2.lm_head.weight[:, 0] = -100
        for token, logit in logits.items():
            gpt2.lm_head.weight[token, 0] = logit
    return gpt2


def limit_memory(model, tokens, direction="forward"):
    """Past so many tokens, a training pass asks for more memory than there is. Returns their counts."""
    refusals = []

    def allocate(count):
        refusals.append(count)
        torch.empty(2**60, dtype=torch.uint8)

    def watch(module, arguments, output):
        if (count := output.shape[:-1].numel()) > tokens and torch.is_grad_enabled():
            allocate(count) if direction == "forward" else output.register_hook(lambda _: allocate(count))

    model.model.layers[0].mlp.register_forward_hook(
        watch
    )  # going backward, later layers have their gradients
    return refusals


def save(folder, model, chat=True):
    model.save_pretrained(folder)
    tokenizer(chat).save_pretrained(folder)
    return folder


def plain_logprobs(model, prompt, completion, temperature):
    """One sequence through the stock model: the yardstick for every shortcut."""
    logits = model(torch.tensor([[*prompt, *completion]])).logits[0, len(prompt) - 1 : -1]
    return (logits / temperature).log_softmax(-1)[range(len(completion)), completion]


def examples(pairs):
    """Of prompts and their completions."""
    return [Example.completing(*pair) for pair in pairs]


def config(**tables):
    return validate({"model": {"name": "some/model"}, "tasks": [{"source": "arithmetic_chain"}], **tables})


def rollout(tokens=(5, 6), value=1.0, finish="stop", formatted=True, **fields):
    completion = Completion((Segment(tuple(tokens), (0.0,) * len(tokens)),), "", finish)
    return Rollout(
        completion, Score(value, "error" if value is None else "ok", None, ""), formatted, **fields
    )


def group(rollouts, prompt=(3, 4)):
    return Group(Prompt(Problem("q", "1"), 0, "", tuple(prompt)), tuple(rollouts))


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def write_lucky_numbers(path):
    """A task that `guesser` can learn: 7 is mostly right, its first choice 3 seldom, 9 it never says."""
    answers = "7777777339"
    rows = [{"question": f"Name lucky number <b>{i}</b>.", "answer": answers[i % 10]} for i in range(200)]
    write_rows(path, rows)
    return path


def write_lucky_pairs(path):
    draw = random.Random(0)

    def reply(number):
        return f"{'<i>Well</i>, ' * draw.randrange(3)}Answer: {number}"

    rows = [
        {
            "prompt": f"Name lucky number <b>{i}</b>.",
            "chosen": reply(7),
            "rejected": reply(draw.choice("35")),
            "margin": i % 3,
        }
        for i in range(200)
    ]
    return write_rows(path, rows)


def guesser(for_lora=False):
    """A Llama taught to reply "Answer: 3", less often 7, and sometimes 5.

    That leaves the digits' output rows all but parallel. An adapter cannot part them, and would learn
    with only some seeds and processors, so `for_lora` starts them far apart.
    """
    words, llama, draw = tokenizer(), model(initializer_range=0.02), random.Random(0)
    if for_lora:
        torch.nn.init.normal_(llama.lm_head.weight, std=0.3)
    optimizer = torch.optim.AdamW(llama.parameters(), lr=1e-2)
    for step in range(120):
        optimizer.param_groups[0]["lr"] = 1e-2 * (1 - step / 120)
        messages = TEMPLATES["answer_line"].messages(
            Problem(f"Name lucky number <b>{draw.randrange(200)}</b>.", "")
        )
        prompt = words.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        replies = [[*words.encode(f"Answer: {n}", add_special_tokens=False), EOS] for n in "333775"]
        ids = torch.tensor([prompt + reply for reply in replies])
        labels = ids.clone()
        labels[:, : len(prompt)] = -100
        llama(ids, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return llama
