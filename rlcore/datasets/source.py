"""What names a dataset, the settings that say how to read it, and the limits on its size."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import IO, Any, Literal

from rlcore.errors import UserError
from rlcore.formats.cells import cell_text, whole

MAX_FILE_BYTES = 2_000_000_000
MAX_ROW_BYTES = 1_000_000
MAX_ROWS = 5_000_000
LONG_ROW = "over the limit of 1 MB a row"
NO_REFERENCE = NO_PROMPT = "none"
HUB_ID = re.compile(r"(?!.*(?:--|\.\.))\w[\w.-]{0,95}(?<=\w)/\w[\w.-]{0,95}(?<=\w)", re.ASCII)

RowProgress = Callable[[int, int | None], None]  # lines or rows so far, and in all
Opener = Callable[[], AbstractContextManager[IO[str]]]  # opens a text file from its start
Row = dict[str, Any]
Numbered = Generator[tuple[int, Row | str], None, None]  # a text in place of a row says why it is unreadable
Items = Iterator[tuple[int, Row | str]]
COLUMNS = ("prompt_column", "reference_column", "chosen_column", "rejected_column")
SETTINGS = ("sheet", "header_row", "encoding", "decimal", "prompt_format", "first_option")
CHOICES = ("subset", "split", *COLUMNS, *SETTINGS)
_ALLOWED = {
    "header_row": ("0*[1-9][0-9]{0,8}", "a row's number, counting from 1"),
    "first_option": ("[01]", "0 or 1"),
    "decimal": ("point|comma", "point or comma"),
}
_TABLES = ("CSV", "TSV", "xlsx")
# For each setting that only some formats have: those formats, and what the others lack.
_ONLY_FOR = {
    "subset": (("xlsx",), "sheets"),
    "sheet": (("xlsx",), "sheets"),
    "split": (("JSON",), "splits"),
    "header_row": (_TABLES, "header row"),
    "decimal": (_TABLES, "decimal mark to choose"),
    "encoding": (("CSV", "TSV", "JSON", "JSON Lines"), "encoding to choose"),
}


@dataclass(frozen=True)
class Source:
    """A dataset's name, with the settings that say how to read it."""

    name: str  # an absolute path, library:NAME[@VERSION], a hub id, /path/tasks.py:fn or plugin:NAME
    subset: str | None = None  # the hub's config; of a workbook, the same as `sheet`
    split: str | None = None  # the hub's split, or one of the lists that a JSON object wraps
    prompt_column: str | None = None
    reference_column: str | None = None  # "none" when the rows have no reference
    reference_optional: bool = False  # keep the rows that have none, for verifiers that can do without
    plain_only: bool = False  # read with upgrade.PlainReader
    holds: Literal["problems", "pairs", "demonstrations", "any"] = "problems"  # what the caller wants
    chosen_column: str | None = None
    rejected_column: str | None = None
    prompt_format: str | None = None  # builds the prompt from columns, as in "{context} {question}"
    first_option: int | None = None  # 0 or 1, for multiple choice whose answers are indices
    sheet: str | None = None
    header_row: int | None = None  # counted from 1
    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    reward_keywords: tuple[str, ...] = ()  # what the task's reward functions take, of which some are columns
    reference_unread: bool = False  # no built-in verifier of the task reads the reference
    for_environment: bool = False  # an environment or an agent gets each row whole, and may supply its prompt
    reset_keywords: tuple[str, ...] | None = None  # unless its `reset` takes only these

    @property
    def has_no_prompt(self) -> bool:
        return (self.prompt_column or "").lower() == NO_PROMPT


@dataclass
class Reading:
    """How a file was read. The library stores it, so a new field needs a default."""

    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    sheets: tuple[str, ...] = ()  # all that hold rows
    decimal: str | None = None  # "comma" once a number has been read with one
    excerpt: str = ""  # text that a wrong encoding would garble, unless the encoding is Unicode

    def describe(self) -> list[tuple[str, str]]:
        """A label and a value for each choice that the format leaves open."""
        others = ", ".join(title for title in self.sheets if title != self.sheet)
        facts = {
            "Encoding": self.encoding and self.encoding + f', as in "{self.excerpt}"' * bool(self.excerpt),
            "Sheet": self.sheet and self.sheet + f" (not read: {others})" * bool(others),
            "Header row": self.header_row,
            "Decimal mark": self.decimal,
        }
        return [(label, str(value)) for label, value in facts.items() if value]


@dataclass(frozen=True)
class Rows:
    """Raw rows in their source's order, to be read once."""

    items: Numbered
    format: str
    total: int | None = None  # about the last row's number
    unit: str = "line"  # what the numbers count
    reading: Reading = field(default_factory=Reading)


class NotTaskData(UserError):
    """The rows are of a known kind, but not the kind that was asked for."""


class NeedsChoice(UserError):
    """The rows can be read in several ways, and the user has to give `setting` one of the `options`."""

    def __init__(self, message: str, setting: str, options: Sequence[object]) -> None:
        super().__init__(whole(message))
        self.setting, self.options = setting, [whole(str(option)) for option in options]
        self.reading = Reading()

    def __reduce__(self) -> tuple[Any, ...]:  # a cell may hold one, and rows are spooled with pickle
        return NeedsChoice, (self.message, self.setting, self.options)


class NeedsMapping(UserError):
    """The rows can be read, but the user has to say which columns to use."""

    def __init__(self, message: str, sample: Sequence[Row]) -> None:
        super().__init__(whole(message))
        self.reading = Reading()
        self.columns: dict[str, str] = {}  # each with the start of its first cell that is not empty
        for row in sample:
            for name, cell in row.items():
                name, text = (whole(part) for part in (name, cell_text(cell)[:200]))
                self.columns[name] = self.columns.get(name) or text


def too_large(name: object, unpacked: bool = False) -> UserError:
    when = " once decompressed" if unpacked else ""
    return UserError(f"{name} is over the limit of 2 GB{when}. Train on a part of it.")


def too_many_rows(name: object) -> UserError:
    return UserError(f"{name} is over the limit of {MAX_ROWS:,} rows. Train on a part of it.")


def read_choices(given: Mapping[str, Any]) -> dict[str, Any]:
    """CHOICES as a `Source` takes them, from the texts of a form. One that is empty or missing is None."""
    texts = {key: "" if given.get(key) is None else str(given[key]).strip() for key in CHOICES}
    choices: dict[str, Any] = {key: text.replace("\r\n", "\n") or None for key, text in texts.items()}
    for key, (pattern, wanted) in _ALLOWED.items():
        if text := texts[key]:
            if not re.fullmatch(pattern, text):
                raise UserError(f'{key} cannot be "{text[:40]}". Give {wanted}, or leave it out.')
            choices[key] = int(text) if text.isdecimal() else text
    return choices


def settings_for(format_name: str) -> list[str]:
    """Of the settings that only some formats have, those that this one does."""
    kind = format_name.removesuffix(" on the hub")
    return [setting for setting, (formats, _) in _ONLY_FOR.items() if kind in formats]


def is_table(format_name: str) -> bool:
    return format_name.removesuffix(" on the hub") in _TABLES


def require_applicable(source: Source, format_name: str) -> None:
    """Refuses a setting that the format has no use for, which would otherwise be ignored."""
    for setting, (formats, lacked) in _ONLY_FOR.items():
        if getattr(source, setting) and format_name not in formats:
            raise UserError(
                f"{source.name} is {format_name}, which has no {lacked}. Leave the {setting} out."
            )
