"""A sequence classifier as a function from texts to scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor

from rlcore.errors import UserError
from rlcore.models.linear import tune_linear_layers
from rlcore.models.metadata import unloadable
from rlcore.models.network import Network
from rlcore.models.nf4 import quantise
from rlcore.models.quantised import dequantising, forget_quantisation
from rlcore.models.reward.encoding import Encoder
from rlcore.models.shortcuts import honour_softcap, try_tree
from rlcore.models.towers import remove_absent_towers, remove_towers
from rlcore.models.tree import PrefixTree
from rlcore.models.trust import pretrained
from rlcore.types import Example

_PROBE = [Example(tokens) for tokens in ((5, 6, 7, 8, 9), (5, 6, 7, 12), (5, 14, 15))]
_TOLERANCE = 2e-3  # of the largest score, in float32
# Of transformers' random weights, so that the first scores are near 0 and the loss near ln 2.
_NEW_HEAD = 0.05


@dataclass(frozen=True)
class Scorer(Network):
    def logits(self, texts: Sequence[Example]) -> Tensor:
        """The outputs [texts, labels]. A text's do not depend on the others in its batch."""
        return self.inside(lambda: self._on_tree(texts)) if self.shares_prefixes else self._padded(texts)

    def _on_tree(self, texts: Sequence[Example]) -> Tensor:
        """What texts share, such as a pair's prompt, is computed once."""
        tree = PrefixTree.of([text.tokens for text in texts])
        with self.autocast():
            states = self.tree_states(tree)
        return self.model.score(states[[path[-1] for path in tree.paths]])

    def _padded(self, texts: Sequence[Example]) -> Tensor:
        width = max(len(text.tokens) for text in texts)

        def padded(rows: Sequence[Sequence[int]], filler: int = 0) -> Tensor:
            return self.tensor([[*row, *[filler] * (width - len(row))] for row in rows])

        inputs = {
            "input_ids": padded(
                [text.tokens for text in texts], self.model.config.get_text_config().pad_token_id
            ),
            "attention_mask": padded([[1] * len(text.tokens) for text in texts]),
        }
        if texts[0].types:
            inputs["token_type_ids"] = padded([text.types or () for text in texts])
        with self.autocast():
            return self.model(**inputs).logits.float()


def load_scorer(
    folder: Path,
    encoder: Encoder,
    compute_dtype: torch.dtype,
    longest: int,
    seed: int | None = None,
    in_nf4: bool = False,
) -> tuple[Scorer, dict[str, Tensor]]:
    """Load a classifier in float32 on the CPU, and apart from it the tensors of any towers.

    With a `seed` it is to be trained, and may get a new head. `in_nf4` quantises the layers below the head.
    """
    model = _read(folder, encoder.config, seed, in_nf4).eval()
    towers = remove_towers(model)
    model.config.pad_token_id = model.config.get_text_config().pad_token_id = encoder.pad
    honour_softcap(model)
    scorer = Scorer(model, unshared_because="it does not read its score from its last token alone")
    if encoder.decodes and isinstance(getattr(model, "score", None), torch.nn.Linear):
        model.score.forward = partial(_in_float32, model.score)
        with torch.no_grad():
            expected = torch.cat([scorer.logits([text]) for text in _PROBE])
            limit = _TOLERANCE * expected.abs().max()
            scorer = try_tree(
                scorer, longest, lambda s: bool((s.logits(_PROBE) - expected).abs().max() <= limit)
            )
    return replace(scorer, compute_dtype=torch.float32 if encoder.needs_float32 else compute_dtype), towers


def _in_float32(head: torch.nn.Linear, states: Tensor) -> Tensor:
    """bfloat16 has three digits, and would make ties of close scores."""
    with torch.autocast(states.device.type, enabled=False):
        scores = states.float() @ head.weight.float().T
    return scores if head.bias is None else scores + head.bias


def _read(folder: Path, config: Any, seed: int | None, in_nf4: bool) -> Any:
    options = {} if seed is None else {"num_labels": 1, "ignore_mismatched_sizes": True}
    quantised = dequantising(config)
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would print a table about the new head
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed or 0)
            model, report = pretrained(
                transformers.AutoModelForSequenceClassification.from_pretrained,
                folder,
                dtype="auto" if in_nf4 else torch.float32,
                output_loading_info=True,
                **options,
                **quantised,
            )
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        raise unloadable(error) from None
    finally:
        transformers.logging.set_verbosity(verbosity)
    if in_nf4:
        quantise(model)
    if quantised:
        forget_quantisation(model)
    missing = remove_absent_towers(model, report["missing_keys"])
    new = sorted({*missing, *(name for name, *_ in report["mismatched_keys"])})
    if lacking := [n for n in new if n.startswith(f"{model.base_model_prefix}.") and ".pooler." not in n]:
        raise UserError(
            f"The model's files lack {lacking[0]}, which would start out random. Name a whole model.",
            "model.name",
        )
    if new and seed is None:
        raise UserError(
            f"The model has no trained head ({new[0]} is missing), so its scores would be random. "
            "Name a reward model or another sequence classifier.",
            "model.name",
        )
    for weight in map(model.get_parameter, new):
        if len(weight) == 1:
            weight.data *= _NEW_HEAD
    tune_linear_layers(model)
    return model
