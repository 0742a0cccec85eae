"""The summary of an import. The library stores it, so a new field needs a default."""

from dataclasses import dataclass, field

from rlcore.datasets.source import Reading
from rlcore.types import Reads


@dataclass(frozen=True)
class Lengths:
    """The distribution of some texts' lengths, in characters."""

    shortest: int
    median: int
    mean: float
    p95: int
    longest: int
    bin_width: int
    histogram: tuple[int, ...]  # how many are in each bin, from length 0

    def describe(self) -> str:
        return (
            f"shortest {self.shortest:,}, median {self.median:,}, mean {self.mean:,.1f}, "
            f"95th percentile {self.p95:,}, longest {self.longest:,}"
        )


@dataclass(frozen=True)
class Reason:
    """Why some rows were skipped."""

    text: str
    count: int
    lines: tuple[int, ...]  # the first few


@dataclass(frozen=True)
class OddCell:
    """The first cell that keeps a table's column as text, although most of it looks like numbers."""

    column: str
    line: int
    text: str


@dataclass(frozen=True)
class Pairs:
    """What only preference data has."""

    chosen_column: str
    rejected_column: str
    chosen_lengths: Lengths
    rejected_lengths: Lengths
    chosen_longer: int  # pairs whose chosen reply has more characters than the rejected one
    chosen_shorter: int
    margins: int  # pairs that have one
    margins_sha256: str | None  # canonical rows leave margins out, and so does their hash
    notes: tuple[Reason, ...]  # on rows that were kept


@dataclass(frozen=True)
class Summary:
    """What an import found: how it read the source, and what it kept and skipped."""

    format: str
    unit: str  # "line" or "row": what a skipped row's number counts
    layout: str
    columns: tuple[str, ...]  # as the source names them
    prompt_column: str  # empty for pairs whose prompt is implicit
    reference_column: str | None
    rows: int
    sha256: str  # of the canonical rows
    file_sha256: str | None
    skipped: int  # duplicates included
    duplicates: int
    conflicts: int  # the duplicates whose reference differs from the first one's, under rules 1
    reasons: tuple[Reason, ...]
    worked: int  # rows that can serve as worked examples
    longest: tuple[int, ...]  # the indices of the longest prompts, or pairs, longest first
    prompt_lengths: Lengths
    reference_lengths: Lengths
    suits: str  # the default verifier, or "per_row"
    verifiers: tuple[str, ...]  # those that rows name
    holds: Reads = "problems"
    pairs: Pairs | None = None
    reading: Reading = field(default_factory=Reading)
    rules: int = 1  # see upgrade.RULES
    shown_columns: tuple[str, ...] = ()  # all that reach the prompt
    media_columns: tuple[str, ...] = ()  # that hold images, audio or video
    shared: int = 0  # rows that were kept although an earlier one has their prompt
    disagreeing: int = 0  # those of them whose reference differs from the first one's
    disagreeing_rows: tuple[int, ...] = ()  # the indices of the first few, each after that first one's
    varies_in: tuple[str, ...] = ()  # the columns that make separate problems of rows with one prompt
    all_variants: bool = False  # so many share a prompt that the first of them is a variant like the rest
    copies: int = 0  # exact repeats that were kept, since each stands for a problem that an environment draws
    unasked: int = 0  # rows with no question, which an environment or an agent supplies
    # Of a table that is read for an environment or an agent; see column_types.py.
    typed_columns: tuple[str, ...] = ()
    odd_cells: tuple[OddCell, ...] = ()

    @property
    def content(self) -> tuple[str, str | None]:
        """Equal for two datasets that train alike."""
        return self.sha256, self.pairs.margins_sha256 if self.pairs else None

    def describe_skipped(self) -> str:
        return describe_reasons(self.reasons, self.unit)

    def describe_shared(self) -> str:
        if not self.shared:
            return ""
        rows = f"{self.shared:,} rows have" if self.shared > 1 else "1 row has"
        if self.holds == "demonstrations":
            return f"{rows} the prompt of an earlier row. Such rows are held out or trained on together."
        if self.copies:
            return (
                f"{rows} the prompt of an earlier row. For an environment or an agent, each stands for a "
                "problem that it draws itself."
            )
        if self.disagreeing == self.shared:
            return f"{rows} the prompt of an earlier row, and another reference."
        return (
            f"{rows} the prompt of an earlier row. They are separate problems for an environment, an agent, "
            "or a reward that takes a column in which they differ, and repeats otherwise."
        )

    def describe_verifier(self) -> str:
        return f"named by each row ({', '.join(self.verifiers)})" if self.suits == "per_row" else self.suits


def describe_reasons(reasons: tuple[Reason, ...], unit: str) -> str:
    def where(reason: Reason) -> str:
        rest = reason.count - len(reason.lines)
        numbers = ", ".join(map(str, reason.lines)) + (f" and {rest:,} more" if rest else "")
        return f"{unit}{'s' if reason.count > 1 else ''} {numbers}"

    return "; ".join(f"{reason.text} ({where(reason)})" for reason in reasons)
