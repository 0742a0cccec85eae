"""A reward model: learns to score the chosen reply of each pair above the rejected one."""

from collections.abc import Iterator
from typing import Any

from rlcore.formats.markdown import code_block
from rlcore.kinds import pairs
from rlcore.kinds.base import Card, Ignored, RunKind, Setup, Training
from rlcore.kinds.reward_model.display import DISPLAY
from rlcore.rundir import RunDir
from rlcore.rundir.records import Ready

_LABELS = {
    **pairs.LABELS,
    "model.name": (
        "Model",
        "A language model, an encoder such as BERT, or a reward model to train further: its Hugging Face "
        "hub id, or a folder.",
    ),
    "seed": ("Seed", "Decides the order of the pairs, and a new head's first weights."),
    "optimizer.learning_rate": ("Learning rate", "AdamW's step size. About 1e-5 suits real preferences."),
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


def _card_usage(run: RunDir, ready: Ready, is_adapter: bool) -> Iterator[str]:
    yield "## How to score a reply"
    yield "Higher is better. Only the difference between two replies to the same prompt was trained."
    encoding = _AS_CHAT if ready.get("chat_template", True) else _AS_TWO_TEXTS
    yield code_block(_SCORING.format(encoding=encoding), "python")


REWARD_MODEL = RunKind(
    name="reward_model",
    run="rlcore.kinds.reward_model.run:run",
    sample="rlcore.preflight.sample.pairs:sample_pairs",
    reads="pairs",
    samples=False,
    noun="reward model",
    unit="pair",
    display=DISPLAY,
    ignores=(
        Ignored(
            (*pairs.SAMPLING_AND_GRADING, "model.thinking"), "A reward-model run samples and grades nothing"
        ),
        Ignored(("dpo",), "The run trains a reward model, and not with DPO"),
    ),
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
            score=pairs.card_score,
            usage=_card_usage,
        ),
    ),
    evaluation_line=pairs.evaluation_line,
    cannot_answer=(
        "A reward model writes no answers, so it cannot be evaluated this way. To measure it on other "
        "pairs, add them to a reward-model run as an evaluation set ([[eval.sets]]). To score replies "
        "with it, use `rollscope grade FILE --verifier reward_model --model DIR`."
    ),
)
