"""Tells a model that Rollscope trained, wherever it has been copied, merged or pushed to since."""

import hashlib
import re
from contextlib import suppress
from pathlib import Path

from rlcore.models.ancestry import makers_of
from rlcore.models.hashes import file_hash, weight_files

STAMP = "rollscope.json"
# Models from before the stamp have only their card.
_CARD_TAG = re.compile(rb'^tags: \["rollscope"', re.MULTILINE)


def stamp(folder: Path) -> None:
    (folder / STAMP).write_text('{"trained_with": "rollscope"}\n')


def was_trained_here(folder: Path) -> bool:
    with suppress(OSError), (folder / "README.md").open("rb") as card:
        if _CARD_TAG.search(card.read(4096)):
            return True
    return (folder / STAMP).exists() or any(makers_of(str(folder)))


def data_order(folder: Path) -> str:
    """What a run from this model shuffles its training problems by, beside its seed.

    The seed alone would give it the very batches that the model was trained on. It is empty for a model from
    elsewhere, so that runs on different models still see the same problems in the same order.
    """
    if not was_trained_here(folder):
        return ""
    return hashlib.sha256(" ".join(map(file_hash, weight_files(folder))).encode()).hexdigest()[:16]
