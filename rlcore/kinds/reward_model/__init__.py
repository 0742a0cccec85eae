"""A reward model: learns to score the chosen reply of each pair above the rejected one."""

from collections.abc import Iterator
from typing import Any

from rlcore.formats.markdown import code_block
from rlcore.kinds.base import Card, Ignored, RunKind, Setup, Training
from rlcore.kinds.reward_model.display import DISPLAY
from rlcore.rundir import RunDir
from rlcore.rundir.records import Ready
from rlcore.stats.length_baselines import describe_baselines
from rlcore.units import describe_rate

_SAMPLING_AND_GRADING = (
    *(
        "sampling",
        "groups",
        "algorithm",
        "engine",
        "teacher",
        "model.thinking",
        "eval.samples",
        "eval.temperature",
    ),
    *("*.template", "*.verifier", "*.threshold", "*.verifiers", "*.reward_model", "*.reference_column"),
    *("*.prompt_format", "*.first_option", "*.examples", "*.reward_correct", "*.reward_wrong"),
    *("*.format_bonus", "*.optional", "*.samples", "*.temperature", "*.max_tokens"),
    *("eval.top_p", "eval.top_k", "*.top_p", "*.top_k"),
)
_LABELS = {
    "model.name": (
        "Model",
        "A language model, an encoder such as BERT, or a reward model to train further: its Hugging Face "
        "hub id, or a folder.",
    ),
    "steps": ("Steps", "Updates, each on a fresh batch of pairs."),
    "seed": ("Seed", "Decides the order of the pairs, and a new head's first weights."),
    "optimizer.learning_rate": ("Learning rate", "AdamW's step size. About 1e-5 suits real preferences."),
    "eval.problems": (
        "Held-out pairs",
        "Ranked before and after training, and never trained on. Fewer than 200 can only show large "
        "changes; 0 turns evaluation off.",
    ),
    "eval.seed": ("Evaluation seed", "Picks the held-out pairs, so that runs can be compared."),
    "*.source": ("Source", "Preference pairs: built in, from the library, a file or a hub id."),
    "*.instruction": ("Instruction", "Added to every prompt."),
    "*.system": ("System prompt", "Comes before every prompt."),
    "*.count": ("Count", "Train on this many pairs, instead of a fraction."),
    "*.problems": (
        "Pairs",
        "A seeded subset of this size. When empty, all of a dataset, or 200 built-in pairs.",
    ),
}
_SCORING = """from transformers import AutoModelForSequenceClassification, AutoTokenizer

folder = "."  # where this file is
model = AutoModelForSequenceClassification.from_pretrained(folder)
tokenizer = AutoTokenizer.from_pretrained(folder)

prompt, reply = "How do I boil an egg?", "Lower it into boiling water, and wait seven minutes."
{encoding}
print(model(**inputs).logits.item())"""
_AS_CHAT = """turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
inputs = tokenizer.apply_chat_template(turns, return_dict=True, return_tensors="pt")"""
_AS_TWO_TEXTS = 'inputs = tokenizer(prompt, reply, return_tensors="pt")'


def _step_line(data: dict[str, Any]) -> str:
    return (
        f"loss {data['loss']:.4f}  margin {data['margin']:+.3f}  correct {data['correct']}/{data['pairs']}  "
        f"{data['seconds']:.1f}s"
    )


def _evaluation_line(data: dict[str, Any]) -> str:
    return f"accuracy {describe_rate(data['accuracy'], data['accuracy_interval'])}  on {data['n']} pairs"


def _card_score(data: dict[str, Any]) -> str:
    low, high = data["accuracy_interval"]
    return (
        f"It ranks {data['accuracy']:.1%} of {data['n']:,} pairs right (95% interval {low:.1%} to "
        f"{high:.1%}). {describe_baselines(data['length'])}"
    )


def _card_usage(run: RunDir, ready: Ready, is_adapter: bool) -> Iterator[str]:
    yield "## How to score a reply"
    yield "Higher is better. Only the difference between two replies to the same prompt was trained."
    encoding = _AS_CHAT if ready.get("chat_template", True) else _AS_TWO_TEXTS
    yield code_block(_SCORING.format(encoding=encoding), "python")


REWARD_MODEL = RunKind(
    name="reward_model",
    run="rlcore.kinds.reward_model.run:run",
    sample="rlcore.preflight.sample:sample_pairs",
    reads="pairs",
    samples=False,
    noun="reward model",
    unit="pair",
    display=DISPLAY,
    ignores=(Ignored(_SAMPLING_AND_GRADING, "A reward-model run samples and grades nothing"),),
    setup=Setup(
        recipe="reward-model",
        given="Preferences, for a scorer",
        does="A reward model learns to rank replies, for GRPO to use.",
        source="helpful_replies",
        task_noun="dataset",
        sample_does="times one update",
        sample_purpose="time an update",
        labels=_LABELS,
    ),
    training=Training(
        batch_key="reward_model.pairs_per_step",
        batch_unit="pair",
        saves_adapters=False,
        step_line=_step_line,
        card=Card(
            method="Bradley-Terry training on preference pairs",
            pipeline_tag="text-classification",
            tag="reward-model",
            score=_card_score,
            usage=_card_usage,
        ),
    ),
    evaluation_line=_evaluation_line,
    cannot_answer=(
        "A reward model writes no answers, so it cannot be evaluated this way. To measure it on other "
        "pairs, add them to a reward-model run as an evaluation set ([[eval.sets]]). To score replies "
        "with it, use `rollscope grade FILE --verifier reward_model --model DIR`."
    ),
)
