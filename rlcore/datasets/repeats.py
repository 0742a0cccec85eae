"""Tells a row that repeats another from one that only shares its prompt."""

import re
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from itertools import chain
from typing import Any

from rlcore.datasets.formats.numbers import is_number
from rlcore.datasets.layouts import Layout, normalised, with_nested
from rlcore.datasets.question import read_question
from rlcore.datasets.source import Items, Row, Source
from rlcore.formats.cells import cell_text, column_name, keyword_of, plain, unpacked

REFERENCE = ""  # stands for the reference, among the names of columns
COPY = "(copy)"  # and this for a row's number among its exact copies
EXACT = "(exact)"  # among them, it says that every difference counts, as it may to an environment
_FEW = 20  # different rows, which are too few to divide between training and evaluation
_ID = re.compile(r"(.*[_.-])?(id|uid|uuid|guid|qid|idx|index)|#|no\.?|row|split|unnamed:_\d+|column_1|__.*__")
_FIRST = struct.Struct("<II8s8s")  # a row's line, its index, and digests of its reference and its columns
_KEPT_EXAMPLES = 50


def is_id(column: str) -> bool:
    return bool(_ID.fullmatch(column_name(re.sub(r"(?<=[a-z])(?=I[Dd]$)", "_", column))))


def is_game(disagreeing: int, rows: int) -> bool:
    """Whether so many rows give an earlier prompt another reference that it is a secret, and not noise."""
    return disagreeing >= max(2, rows / 4)


def taken_columns(names: Sequence[str], keywords: tuple[str, ...]) -> list[str]:
    """Those of the columns that a reward function gets under one of its keywords."""
    return [name for name in names if not _spellings(name).isdisjoint(keywords)]


def takes_reference(names: Sequence[str], column: str | None, keywords: tuple[str, ...]) -> bool:
    """Whether a reward function gets the reference: by its column, or as `answer` or `reference`."""
    offered = {"answer", "reference"}.difference(*map(_spellings, names))
    own = [name for name in names if column_name(name) in (column, (column or "").partition(".")[0])]
    return bool(offered.intersection(keywords) or taken_columns(own, keywords))


def variant(columns: Mapping[str, Any], reference: str, names: Sequence[str]) -> str:
    """A digest of these columns, the same however a file spells or types them."""
    cells = [*((column_name(name), cell) for name, cell in columns.items()), (REFERENCE, reference)]
    if EXACT in names:
        texts = [(name, _exact(cell)) for name, cell in cells if name in names]
    else:
        texts = [(name, _comparable(cell)) for name, cell in dict(cells).items() if name in names]
    return digest(repr(sorted(item for item in texts if item[1]))).hex()


def are_placeholders(items: Items, layout: Layout, source: Source) -> tuple[bool, Items]:
    """Whether the rows are a few that were repeated on purpose, and the rows to read once more.

    That is how TRL is given an environment that draws its own problems. Rows with several answers are
    problems themselves, and a copy of a held-out one must not be trained on.
    """
    read: list[tuple[int, Row | str]] = []
    kinds: dict[str, Row] = {}
    count = 0
    for line, row in items:
        if isinstance(row, dict):
            try:
                first = kinds.setdefault(_kind(row, layout, source), row)
                row, count = first if first == row else row, count + 1  # copies share their memory
            except RecursionError:
                return False, chain(read, [(line, row)], items)
        read.append((line, row))
        if len(kinds) > _FEW:
            return False, chain(read, items)
    cells = (with_nested(normalised(row), layout) for row in kinds.values())
    answers = {repr([each.get(name) for name in layout.references]) for each in cells}
    is_repeated = count >= 3 * len(kinds) or len(kinds) == 1 < count
    return is_repeated and len(answers) == 1, iter(read)


def _kind(row: Row, layout: Layout, source: Source) -> str:
    """Equal for rows that differ only in ids, or in columns that nothing gets."""
    names = [name for name in row if not is_id(name)]
    if source.reset_keywords is None:
        return repr([(name, row[name]) for name in names])
    taken = taken_columns(names, (*source.reset_keywords, *source.reward_keywords))
    try:
        question = read_question(cells := with_nested(normalised(row), layout), layout)
    except ValueError:  # it will be skipped
        return ""
    references = [cells.get(name) for name in layout.references]
    return repr([question.turns, references, [(name, row[name]) for name in taken]])


@dataclass(frozen=True)
class Seen:
    """How a row relates to the earlier rows with its prompt."""

    repeats: int | None = None  # the line of the row that it repeats
    disagrees: bool = False  # the first row with its prompt has another reference
    is_variant: bool = False  # the first row with its prompt has other values in the columns that count
    copy: int = 0  # how many earlier rows are the same, if copies are kept


class Repeats:
    """Remembers the rows so far, in two digests' worth of memory each."""

    def __init__(self, source: Source, keeps_disagreeing: bool = True) -> None:
        self._source, self._keeps_disagreeing = source, keeps_disagreeing
        self._first: dict[bytes, bytes] = {}  # by prompt
        self._later: dict[bytes, int] = {}  # the lines of the other rows with those prompts
        self._varies_in: set[str] = set()
        self._variants = 0
        self._reference_is_secret = False
        self.keeps_copies = False
        self._copies: Counter[bytes] = Counter()
        self.shared = self.disagreeing = 0
        self.examples: list[int] = []  # the indices of rows that disagree, two by two

    def see(self, line: int, prompt: str, reference: str, columns: Row, used: str | None) -> Seen:
        """`used` is the reference's column."""
        source, index = self._source, len(self._first) + len(self._later)
        names, taken = _counted(tuple(columns), used, source, bool(reference))
        own = digest(reference if taken or not source.reference_unread else "")
        others = bytes.fromhex(variant(columns, "", names)) if names else bytes(8)
        copy = 0
        if self.keeps_copies:
            copy = self._copies[same := digest(prompt, 15) + own + others]
            self._copies[same] += 1
            others = digest(f"{others.hex()} {copy}")
        self._varies_in.update(names)
        self._reference_is_secret |= taken and source.reference_unread
        if (first := self._first.get(key := digest(prompt, 15))) is None:
            self._first[key] = _FIRST.pack(line, index, own, others)
            return Seen()
        first_line, first_index, *digests = _FIRST.unpack(first)
        disagrees, is_variant = own != digests[0], others != digests[1]
        is_variant |= disagrees and source.for_environment
        if not is_variant and not (disagrees and self._keeps_disagreeing):
            return Seen(first_line, disagrees)
        if (earlier := self._later.setdefault(key + own + others, line)) != line:
            return Seen(earlier)
        self.shared += 1
        self.disagreeing += disagrees
        self._variants += is_variant
        if disagrees and len(self.examples) < 2 * _KEPT_EXAMPLES:
            self.examples += [first_index, index]
        return Seen(None, disagrees, is_variant, copy)

    def findings(self) -> dict[str, Any]:
        """Its fields of the summary."""
        rows = len(self._first) + len(self._later)
        by_reference = self._reference_is_secret and is_game(self.disagreeing, rows)
        names = sorted(self._varies_in) if self._variants else []
        names += [REFERENCE] * (by_reference or (self._source.for_environment and self.disagreeing > 0))
        copies = self._copies.total() - len(self._copies)
        names += [COPY] * bool(copies)
        return {
            "copies": copies,
            "shared": self.shared,
            "disagreeing": self.disagreeing,
            "disagreeing_rows": tuple(self.examples),
            "varies_in": tuple(names),
            "all_variants": by_reference or bool(copies) or is_game(self._variants, rows),
        }


@lru_cache(maxsize=256)
def _counted(
    columns: tuple[str, ...], used: str | None, source: Source, has_reference: bool
) -> tuple[tuple[str, ...], bool]:
    """The other columns that tell rows with one prompt apart, and whether a reward takes the reference."""
    others = [name for name in columns if column_name(name) not in (used, "prompt", "messages")]
    if source.reset_keywords is not None:
        others = taken_columns(others, (*source.reset_keywords, *source.reward_keywords))
    if source.for_environment:  # what looks like an id may be its seed
        return (*map(column_name, others), EXACT) if others else (), True
    keywords = source.reward_keywords
    # An import does not know the reward yet, and with no reference any column may be the one that it takes.
    unknown = source.holds == "any" and not has_reference
    names = [name for name in others if not is_id(name)] if unknown else taken_columns(others, keywords)
    return tuple(map(column_name, names)), takes_reference(columns, used, keywords)


def _spellings(name: str) -> set[str]:
    return {name, keyword_of(name)}


def _comparable(cell: Any) -> str:
    if isinstance(cell := unpacked(cell), dict):  # verl numbers its rows inside extra_info
        cell = {key: cell[key] for key in sorted(cell, key=str) if key not in ("index", "split")}
    return cell_text(plain(cell)).strip()


def _exact(cell: Any) -> str:
    """Spaces count, as on a board, but not those around a number."""
    if isinstance(cell := unpacked(cell), dict):
        cell = {key: cell[key] for key in sorted(cell, key=str)}
    return text.strip() if is_number(text := cell_text(plain(cell))) else text


def digest(text: str, size: int = 8) -> bytes:
    return blake2b(text.encode(errors="replace"), digest_size=size).digest()
