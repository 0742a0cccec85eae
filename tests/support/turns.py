"""Real chat templates on small tokenizers, and completions as the sampler would end them."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from random import Random

import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

from rlcore.engines.rows import Row, Sampler
from rlcore.types import Request

_MARKERS = re.compile(
    r'<[|\uff5c](?:[\w\u2581]+|")[|\uff5c]>|<\|\w+>|<\w+\|>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]'
    r"|</?(?:think|tool_call|tool_response)>|</assistant>"
)
_NOT_SPECIAL = re.compile(r"</?(?:think|tool_call|tool_response)>")  # as in Qwen3's tokenizer
_END_OF_TURN = r"im_end|eot|<turn|end_of_|/assistant|return|END_OF_TURN|end.of.sentence|end_sampling"


def template_folder():
    return Path(find_spec("trl").origin).parent / "chat_templates"


@cache
def _core(spaced):
    core = Tokenizer(models.BPE(byte_fallback=spaced))
    corpus = ["What is the sum of the numbers? user assistant system name arguments"] * 9
    if spaced:  # as SentencePiece, which puts a space before a text
        core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        core.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = [*map(chr, range(32, 127)), "\n", "\t", "é", "\uff5c"]
    else:
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    core.train_from_iterator(corpus, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    return core.to_str()


def tokenizer_for(name, spaced=False):
    """A tokenizer with this template of TRL's, or None for a base model's, and the ids of its end tokens."""
    template = (template_folder() / f"{name}.jinja").read_text() if name else None
    core, markers = Tokenizer.from_str(_core(spaced)), sorted(set(_MARKERS.findall(template or "")))
    core.add_special_tokens(["<s>", "</s>", *(each for each in markers if not _NOT_SPECIAL.match(each))])
    core.add_tokens([AddedToken(each, normalized=False) for each in markers if _NOT_SPECIAL.match(each)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template
    )
    pattern = r"<\|(user|observation)" if "<|observation|>" in markers else _END_OF_TURN
    ends = ["</s>", *(each for each in markers if re.search(pattern, each))]
    return tokenizer, frozenset(tokenizer.convert_tokens_to_ids(ends))


def sampled(tokenizer, ends, context, written, stop=()):
    """The completion of a model that would write this text or these tokens, and is cut off after them."""
    if isinstance(written, str):
        written = tokenizer.encode("<s>" + written, add_special_tokens=False)[1:]
    request = Request(context.token_ids, 1, 1.0, len(written), context.stop + stop, stop_ids=context.stop_ids)
    row, sampler = Row(request, Random(0)), Sampler(tokenizer, ends)
    sampler.extend(row, [(token, 0.0) for token in written])
    return sampler.completion(row, 0)
