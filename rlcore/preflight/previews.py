"""Shows which of a sequence's tokens are trained on."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from rlcore.types import Example


def shaded(examples: Sequence[Example], tokenizer: Any) -> list[list[dict[str, Any]]]:
    """Each example as stretches of text, trained on or not."""
    return [
        [
            {"text": tokenizer.decode([token for token, _ in stretch]), "trained": trained}
            for trained, stretch in groupby(zip(example.tokens, example.mask, strict=True), itemgetter(1))
        ]
        for example in examples
    ]
