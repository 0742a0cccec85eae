"""Finds the columns that hold images, audio or video, which a model of text never sees."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from rlcore.datasets.source import Row
from rlcore.formats.cells import column_name, unpacked

_COLUMN = re.compile(
    r"(\w+_)?(image|img|picture|photo|audio|video|pixel_value)s?(_?\d+|_(path|url|file|bytes|name|base64)s?)?"
)
_FILE = re.compile(
    r"data:(image|audio|video)/|\S{1,500}\.(png|jpe?g|gif|webp|bmp|tiff?|wav|mp3|flac|ogg|m4a|mp4|webm|mov)(\?|$)",
    re.IGNORECASE,
)
_PLACE_OR_CONTENT = re.compile(r"https?://|\.{0,2}/|[A-Za-z0-9+/]{100}|.*\.\w{3,4}$")


def media_columns(row: Row, shown: Collection[str | None] = ()) -> list[str]:
    """The row's columns that hold media, other than those whose text the model or the verifier is given."""
    found = (name for name, cell in row.items() if _is_media(cell, _is_named_for_media(name)))
    return [name for name in found if column_name(name) not in shown]


@lru_cache(maxsize=1024)
def _is_named_for_media(name: str) -> bool:
    return bool(_COLUMN.fullmatch(column_name(name)))


def _is_media(cell: Any, named: bool) -> bool:
    match unpacked(cell) if named else cell:
        case str(text):  # a column "image" may as well hold a caption, or a container's name
            return bool(_FILE.match(text) or (named and _PLACE_OR_CONTENT.match(text)))
        case bytes():
            return named
        case [first, *_]:
            return _is_media(first, named) or (named and isinstance(first, float | list))
        case dict(parts):  # the second test is for how the hub stores them
            stored = parts.keys() >= {"bytes", "path"} or parts.keys() >= {"array", "sampling_rate"}
            return (named or stored) and any(parts.values())
    return False
