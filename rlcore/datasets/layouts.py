"""Tells from its first rows how a dataset lays out prompts and references."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rlcore.datasets.cells import column_name, is_blank, is_scalar, unpacked
from rlcore.datasets.source import NO_REFERENCE, NeedsMapping, NotTaskData, Row, Source
from rlcore.errors import suggest

QUESTIONS = ("question", "problem", "prompt")
ANSWERS = ("answer", "ground_truth", "solution")
STEPWISE = "stepwise supervision (completions with a label for each step)"
UNPAIRED = "unpaired preference data (completions labelled good or bad)"
PLAIN_TEXT = "plain text for language modelling"
PAIRS = "preference pairs"
_NEEDS = (
    "A task needs a prompt and, unless a judge or a reward function grades it, a reference to check the "
    "answer against. To use it anyway, name the prompt column and the reference column (or none)."
)


@dataclass(frozen=True)
class Layout:
    name: str
    prompts: tuple[str, ...]  # the first of these that a row has is its prompt
    references: tuple[str, ...]
    needs: tuple[str, ...] = ()  # further columns that the reference is made of
    scalars_only: bool = False
    reference_optional: bool = False

    def fits(self, row: Row) -> bool:
        has_reference = not self.references or any(name in row for name in self.references)
        return any(name in row for name in self.prompts) and has_reference and row.keys() >= {*self.needs}


CANONICAL = Layout("canonical", ("messages",), ("reference",))
IFEVAL = Layout("IFEval", (*QUESTIONS, "messages"), ("instruction_id_list",), ("kwargs",))
HUMANEVAL = Layout("HumanEval", ("prompt",), ("test",), ("entry_point",))
MBPP = Layout("MBPP", ("text", *QUESTIONS), ("test_list",))
DOLCI = Layout("Dolci RL-Zero", ("prompt",), ("ground_truth",))
QUESTION_ANSWER = Layout("question and answer", QUESTIONS, ANSWERS)
VERL = Layout("verl", ("prompt",), ("reward_model", "reward_model.ground_truth"))
OPEN_INSTRUCT = Layout("open-instruct", ("messages",), ("ground_truth", "answer", "solution"))
COMPLETION = Layout("TRL prompt-completion", ("prompt",), ("completion",))
PROMPT_ONLY = Layout("TRL prompt-only", ("prompt",), ())
_NAMED_REFERENCE = replace(QUESTION_ANSWER, references=("reference",))
_CONVERSATION = Layout("conversation", ("messages",), ())
_WITH_REFERENCE = (IFEVAL, HUMANEVAL, MBPP, CANONICAL, QUESTION_ANSWER, VERL, OPEN_INSTRUCT, _NAMED_REFERENCE)
KNOWN_COLUMNS = {"completion", "chosen", "rejected", "response"}.union(
    *({*layout.prompts, *layout.references, *layout.needs} for layout in _WITH_REFERENCE)
)


def normalised(row: Row) -> Row:
    return {column_name(name): cell for name, cell in row.items()}


def detect(sample: Sequence[Row], source: Source) -> Layout:
    if source.plain_only:
        return replace(QUESTION_ANSWER, scalars_only=True)
    return replace(_detect(sample, source), reference_optional=source.reference_optional)


def _detect(sample: Sequence[Row], source: Source) -> Layout:
    rows = [normalised(row) for row in sample]
    found = _recognise(rows)
    if source.prompt_column or source.reference_column:
        return _mapped(found, rows, sample, source)
    if not found and (kind := other_kind(rows)):
        raise not_problems(source.name, kind)
    if not found and source.reference_optional and any(name in rows[0] for name in ("question", "problem")):
        return replace(QUESTION_ANSWER, references=())
    if layout := found or _most_rows(rows, (COMPLETION, PROMPT_ONLY, _CONVERSATION)):
        return layout
    raise _unrecognised(source, sample)


def not_problems(name: str, kind: str) -> NotTaskData:
    use = (
        ' Pairs train a reward model (kind = "reward_model"). Their prompts can be a task with the verifier '
        "reward_model or judge."
    ) * kind.startswith(PAIRS)
    return NotTaskData(f"{name} holds {kind}, not problems to solve.{use} {_NEEDS}")


def _recognise(rows: list[Row]) -> Layout | None:
    found = _most_rows(rows, _WITH_REFERENCE)
    if found is not QUESTION_ANSWER:
        return found
    fitting = [row for row in rows if QUESTION_ANSWER.fits(row)]
    if all(DOLCI.fits(row) and row.keys().isdisjoint(("question", "problem", "answer")) for row in fitting):
        prefixed = sum(str(row["prompt"]).startswith("user: ") for row in fitting)
        if 2 * prefixed > len(fitting) or not any(map(_is_plain, fitting)):
            return OPEN_INSTRUCT if all("messages" in row for row in fitting) else DOLCI
    return found


def _most_rows(rows: list[Row], layouts: Sequence[Layout]) -> Layout | None:
    votes = Counter(next((layout for layout in layouts if layout.fits(row)), None) for row in rows)
    del votes[None]
    return votes.most_common(1)[0][0] if votes else None


def _is_plain(row: Row) -> bool:
    cells = [next((row[name] for name in names if name in row), None) for names in (QUESTIONS, ANSWERS)]
    return all(is_scalar(cell) and not is_blank(cell) for cell in cells)


def other_kind(rows: list[Row]) -> str | None:
    row = next((row for row in rows if row), {})
    if row.keys() >= {"chosen", "rejected"}:
        if "\n\nAssistant:" in str(row["chosen"]):
            return f"{PAIRS} (chosen and rejected transcripts)"
        where = "beside a prompt" if row.keys() & {*QUESTIONS, "messages"} else "each a whole conversation"
        return f"{PAIRS} (chosen and rejected, {where})"
    if row.keys() >= {"completions", "labels"}:
        return STEPWISE
    if row.keys() >= {"completion", "label"}:
        return UNPAIRED
    if row.keys() == {"text"} or ("text" in row and row.keys() <= {"text", "id", "url", "meta", "title"}):
        return PLAIN_TEXT
    return None


def _mapped(found: Layout | None, rows: list[Row], sample: Sequence[Row], source: Source) -> Layout:
    """What the user leaves unnamed stays as it was detected."""
    found = found or _most_rows(rows, (COMPLETION,))
    prompts = found.prompts if found else (*QUESTIONS, "messages")
    references = found.references if found else (*ANSWERS, "reference")
    if source.prompt_column:
        prompts = (existing(source.prompt_column, rows, sample, source),)
    if source.reference_column:
        none = source.reference_column.lower() == NO_REFERENCE
        references = () if none else (existing(source.reference_column, rows, sample, source),)
    if found and references and references[0] in found.references:
        layout = replace(found, prompts=prompts, references=references)
    else:
        layout = Layout("named columns", prompts, references)
    if not any(layout.fits(with_nested(row, layout)) for row in rows):
        raise _unrecognised(source, sample)
    return layout


def with_nested(row: Row, layout: Layout) -> Row:
    """With the values that the layout names by a dotted path, such as extra_info.question."""
    for name in (*layout.prompts, *layout.references):
        if "." in name and name not in row:
            value: object = row
            for key in name.split("."):
                value = normalised(inner).get(key) if isinstance(inner := unpacked(value), dict) else None
            row = row if value is None else {**row, name: value}
    return row


def existing(column: str, rows: list[Row], sample: Sequence[Row], source: Source) -> str:
    name = column_name(column)
    if not any(name in with_nested(row, Layout("", (name,), ())) for row in rows):
        fix = suggest(name, list({key: None for row in rows for key in row})[:50])
        raise NeedsMapping(f'{source.name} has no column "{column}". {fix}', sample)
    return name


def listed_columns(sample: Sequence[Row]) -> str:
    columns = list({name: None for row in sample for name in row})
    shown = ", ".join(name[:40] for name in columns[:20]) + (" and more" if len(columns) > 20 else "")
    return shown or "none"


def _unrecognised(source: Source, sample: Sequence[Row]) -> NeedsMapping:
    pairs = " For preference pairs, name the chosen and the rejected column." if source.holds == "any" else ""
    return NeedsMapping(
        f"{source.name} is in no known layout. Its columns are: {listed_columns(sample)}. Name the prompt "
        'column and the reference column (or none), or call them "question" and "answer" in a header.'
        + pairs,
        sample,
    )
