"""Tiny reward models, and their scores as transformers gives them."""

import torch
import transformers
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from rlcore.config import to_data, validate
from tests import tiny


def changed(config, **changes):
    data = to_data(config)
    return validate(data | {k: data[k] | v if isinstance(v, dict) else v for k, v in changes.items()})


def stock_score(folder, question, reply):
    """As the model's users would get it."""
    model, words = (
        AutoModelForSequenceClassification.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]
    inputs = (
        words.apply_chat_template(turns, return_tensors="pt")
        if words.chat_template
        else words(question, reply, return_tensors="pt")
    )
    return model(**inputs).logits[0, 0].item()


_SHAPES = {
    **tiny.ARCHITECTURES,
    "bert": tiny.ARCHITECTURES["llama"],
    "bart": {
        "d_model": 16,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 8,
        "decoder_ffn_dim": 8,
    },
}


def classifier(folder, architecture="bert", labels=("score",), chat=False, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        architecture,
        **{"vocab_size": tiny.VOCABULARY, "pad_token_id": tiny.SECOND_EOS, "eos_token_id": tiny.BOS},
        **{"initializer_range": 0.2, **_SHAPES[architecture], **settings},
        id2label=dict(enumerate(labels)),
    )
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    return str(tiny.save(folder, model, chat))
