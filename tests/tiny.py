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
_SLIDING = {**_GROUPED, "sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
_HYBRID = {**_GROUPED, "layer_types": ["linear_attention", "full_attention"]}
ARCHITECTURES = {
    "llama": _GROUPED,
    "qwen2": _GROUPED,
    "qwen3": _GROUPED,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4},
    "granite": {**_GROUPED, "logits_scaling": 3.0},
    "cohere": {**_GROUPED, "logit_scale": 0.5},
    "gemma2": {**_SLIDING, "final_logit_softcapping": 2.0, "attn_logit_softcapping": 0.3},
    "gemma4_text": {  # its layers differ in width, and the last two take the keys of the first two
        **_SLIDING,
        **{"num_hidden_layers": 4, "layer_types": _SLIDING["layer_types"] * 2, "num_kv_shared_layers": 2},
        **{"vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 8, "global_head_dim": 16},
    },
    "mistral": {**_GROUPED, "sliding_window": 6},
    "olmo3": _SLIDING,
    "gpt_oss": {**_SLIDING, "num_local_experts": 4, "num_experts_per_tok": 2},
    "deepseek_v3": {  # its keys are wider than its values
        **_SHAPE,
        **{"num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8},
        **{"qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 6},
    },
    "qwen3_5_text": {
        **_HYBRID,
        **{"linear_num_key_heads": 2, "linear_num_value_heads": 4},
        **{"linear_key_head_dim": 8, "linear_value_head_dim": 8},
    },
    "lfm2": {**_GROUPED, "layer_types": ["conv", "full_attention"], "block_multiple_of": 8},
    "granitemoehybrid": {
        **_HYBRID,
        **{"num_local_experts": 0, "shared_intermediate_size": 32},
        **{"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 8},
    },
    "nemotron_h": {
        **{key: value for key, value in _GROUPED.items() if key != "num_hidden_layers"},
        **{"layers_block_type": ["linear_attention", "full_attention", "mlp"], "n_groups": 2},
        **{"mamba_num_heads": 4, "mamba_head_dim": 16, "ssm_state_size": 8, "chunk_size": 8},
        "time_step_min": 1e-6,  # transformers clamps to it in a whole pass, but not token by token
    },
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
    # transformers' default attention leaves a soft cap out.
    options = {"attn_implementation": "eager"} if "attn_logit_softcapping" in settings else {}
    return transformers.AutoModelForCausalLM.from_config(config, **options).eval()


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


def sure_of_seven(folder):
    """The `guesser` saved there, made to nearly always say 7."""
    llama = transformers.AutoModelForCausalLM.from_pretrained(folder)
    with torch.no_grad():
        llama.lm_head.weight[tokenizer().encode("Answer: 7")[-1]] *= 1.6
    return llama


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
