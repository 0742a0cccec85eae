"""The known ways in which rows lay out their prompts and references, and which one a dataset is in."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rlcore.datasets.choices import (
    LABEL,
    LISTS,
    NUMBER,
    TEXT,
    VARIABLES,
    find_options,
    is_guessed,
    option_columns,
)
from rlcore.datasets.conversation import read_prompt
from rlcore.datasets.prompt_format import PromptFormat, cells_at, parse
from rlcore.datasets.source import NO_REFERENCE, NeedsMapping, NotTaskData, Row, Source
from rlcore.errors import suggest
from rlcore.formats.cells import cell_text, column_name, is_blank, is_scalar, unpacked

QUESTIONS = ("prompt", "question", "problem")
ANSWERS = ("final_answer", "answer", "expected_answer", "ground_truth", "solution")
UNANSWERED = ("proof", "notfound")  # what NuminaMath writes where it has no final answer
_KEYS = ("answerkey", "answer_key", "correct_answer", "correct_option", "correct_choice", "correct", "cop")
_INDICES = ("answer_index", "answer_idx", "correct_index", "gold", "label", "target")
_NUMBERS = ("correct_answer_num", "correct_answer_index", "answer_num", "answer_number", "correct_idx")


@dataclass(frozen=True)
class Layout:
    """Which columns hold a row's prompt and its reference, and how to read them."""

    name: str
    prompts: tuple[str, ...]  # the first of these that a row has is its prompt
    references: tuple[str, ...]
    further_columns: tuple[str, ...] = ()  # that the reference is made of
    reference_optional: bool = False
    prompt_optional: bool = False  # an environment or an agent asks what a row does not
    prompt_format: PromptFormat | None = None
    answer_readings: tuple[str, ...] = (LABEL, TEXT)  # how an answer names an option, in order of trial
    skips_unanswered: bool = False
    usual: tuple[str, str] = ("", "")  # the file's own prompt and reference columns, for rows that lack them

    def reading(self, column: str) -> "Layout":
        return replace(self, prompts=(column,))

    def fits(self, row: Row) -> bool:
        has_reference = not self.references or any(name in row for name in self.references)
        if self.name == "multiple choice" and not option_columns(tuple(row)):
            return False
        if self.name == "SQuAD" and span_texts(row.get("answers")) is None:
            return False
        return (
            any(name in row for name in self.prompts)
            and has_reference
            and row.keys() >= {*self.further_columns}
        )


CANONICAL = Layout("canonical", ("messages",), ("reference",))
IFEVAL = Layout("IFEval", (*QUESTIONS, "messages"), ("instruction_id_list",), ("kwargs",))
HUMANEVAL = Layout("HumanEval", ("prompt",), ("test",), ("entry_point",))
MBPP = Layout("MBPP", ("prompt", "text", *QUESTIONS[1:]), ("test_list",))
APPS = Layout("APPS or TACO", QUESTIONS, ("input_output",))
LIVE_CODE_BENCH = Layout("LiveCodeBench", (*QUESTIONS, "question_content"), ("public_test_cases",))
CHOICE = Layout(
    "multiple choice",
    (*QUESTIONS, "question_stem", "stem", "query", "ctx", "goal", "sentence", "instruction", "input"),
    (*ANSWERS[:-1], *_KEYS, *_INDICES, *_NUMBERS, "solution"),
)
ALPACA = Layout("Alpaca", ("instruction",), (*ANSWERS, "output", "response"))
DOLCI = Layout("Dolci RL-Zero", ("prompt",), ("ground_truth",))
QUESTION_ANSWER = Layout("question and answer", QUESTIONS, ANSWERS)
SQUAD = Layout("SQuAD", QUESTIONS[1:], ("answers",))
VERL = Layout("verl", ("prompt",), ("reward_model", "reward_model.ground_truth"))
OPEN_INSTRUCT = Layout("open-instruct", ("messages",), ("ground_truth", "answer", "solution"))
COMPLETION = Layout("TRL prompt-completion", ("prompt",), ("completion",))
PROMPT_ONLY = Layout("TRL prompt-only", ("prompt",), ())
_NAMED_REFERENCE = replace(QUESTION_ANSWER, references=("reference",))
_CONVERSATION = Layout("conversation", ("messages",), ())
_COMPOSITE = (IFEVAL, HUMANEVAL, MBPP, APPS, LIVE_CODE_BENCH)
WITH_REFERENCE = (*_COMPOSITE, CANONICAL, QUESTION_ANSWER, VERL, OPEN_INSTRUCT, _NAMED_REFERENCE, SQUAD)
WITHOUT_REFERENCE = (COMPLETION, PROMPT_ONLY, _CONVERSATION)
# The verifier of each layout whose reference is put together from several cells.
COMPOSITE = {layout.name: "instructions" if layout is IFEVAL else "code" for layout in _COMPOSITE}
KNOWN_COLUMNS = {"completion", "chosen", "rejected", "response", "instruction", "choices", "answerkey"}.union(
    *({*layout.prompts, *layout.references, *layout.further_columns} for layout in WITH_REFERENCE)
)


STEPWISE = "stepwise supervision (completions with a label for each step)"
UNPAIRED = "unpaired preference data (completions labelled good or bad)"
PLAIN_TEXT = "plain text for language modelling"
PAIRS = "preference pairs"
_TASK_HINT = (
    "A task needs a prompt and, unless a judge or a reward function grades it, a reference to check the "
    "answer against. To use it anyway, name the prompt column and the reference column (or none)."
)


def normalised(row: Row) -> Row:
    cells = {column_name(name): cell for name, cell in row.items()}
    match cells.get("question"):
        case {"stem": stem, "choices": choices}:  # as the makers of ARC and CommonsenseQA publish them
            return cells | {"question": stem, "choices": choices}
    return cells


def nameable(row: Row) -> Row:
    """The row's cells with those that a converted file keeps under `extra`."""
    kept = unpacked(row.get("extra"))
    return normalised(kept) | row if isinstance(kept, dict) else row


def reference_column(row: Row, layout: Layout) -> str | None:
    present = [name for name in layout.references if name in row]
    if present[:2] == ["final_answer", "answer"] and is_blank(row["final_answer"]):
        return "answer"
    return next(filter(None, [*present, layout.usual[1], *layout.references]), None)


def span_texts(cell: object) -> list[object] | None:
    """The accepted texts of an answer that is given as spans of a passage, as SQuAD's are."""
    match unpacked(cell):
        case {"text": list(texts), "answer_start": _}:
            return texts
        case {"text": str(text), "answer_start": _}:
            return [text]
        case [_, *_] as spans if all(isinstance(s, dict) and {"text", "answer_start"} <= {*s} for s in spans):
            return [span["text"] for span in spans]
    return None


def with_nested(row: Row, layout: Layout) -> Row:
    """With the values that the layout names by a dotted path, such as extra_info.question."""
    for name in (*layout.prompts, *layout.references):
        if "." in name and name not in row:
            value: object = row
            for key in name.split("."):
                value = normalised(inner).get(key) if isinstance(inner := unpacked(value), dict) else None
            row = row if value is None else {**row, name: value}
    return row


def detect(sample: Sequence[Row], source: Source) -> Layout:
    """The layout of a dataset, told from its first rows and the columns that the user names."""
    layout = _detect(sample, source)
    rows = [with_nested(normalised(row), layout) for row in sample]
    prompt, reference = (
        next((name for name in names if any(name in row for row in rows)), "")
        for names in (layout.prompts, layout.references)
    )
    return replace(
        layout,
        reference_optional=source.reference_optional,
        prompt_optional=source.for_environment or (source.holds == "any" and _ask_nothing(rows, layout)),
        skips_unanswered=_is_math(rows, layout),
        usual=(prompt, reference),
    )


def _ask_nothing(rows: list[Row], layout: Layout) -> bool:
    """Whether every prompt is left empty, for an environment to fill in."""
    try:
        return layout is PROMPT_ONLY and not any(
            read_prompt(row.get("prompt"), "prompt", may_be_open=True)[0][-1][1].strip() for row in rows
        )
    except ValueError:
        return False


def _is_math(rows: list[Row], layout: Layout) -> bool:
    """Whether most references are mathematics. In a quiz of words, "proof" can be the answer."""
    texts = [cell_text(row.get(reference_column(row, layout) or "")).strip().lower() for row in rows]
    others = [text for text in texts if text and text not in UNANSWERED]
    is_math = 2 * sum(bool(re.search(r"[\d\\]", text)) for text in others) >= len(others)
    return (is_math or "notfound" in texts) and layout.name != CANONICAL.name


def _detect(sample: Sequence[Row], source: Source) -> Layout:
    rows = [normalised(row) for row in sample]
    if source.prompt_format:
        return _formatted(source.prompt_format, rows, sample, source)
    found = _recognise(rows)
    if source.has_no_prompt or (source.for_environment and not found and _lack_prompts(rows, source)):
        return _without_prompt(rows, sample, source)
    if source.prompt_column or source.reference_column:
        return _mapped(found, rows, sample, source)
    if not found and (kind := other_kind(rows)):
        raise not_problems(source.name, kind)
    if not found and source.reference_optional and any(name in rows[0] for name in ("question", "problem")):
        return replace(QUESTION_ANSWER, references=())
    if layout := found or _most_rows(rows, (*WITHOUT_REFERENCE, ALPACA)):
        return layout
    if source.reference_optional and "instruction" in rows[0]:
        return replace(ALPACA, references=())
    raise _unrecognised(source, sample)


def _lack_prompts(rows: list[Row], source: Source) -> bool:
    usual = {*QUESTIONS, "messages", "instruction", "chosen"}
    return not source.prompt_column and all(usual.isdisjoint(row) for row in rows)


def _without_prompt(rows: list[Row], sample: Sequence[Row], source: Source) -> Layout:
    references = tuple(name for name in (*ANSWERS, "reference") if any(name in row for row in rows))
    if column := source.reference_column:
        references = () if column.lower() == NO_REFERENCE else (existing(column, rows, sample, source),)
    return Layout("no prompt", (), references)


def not_problems(name: str, kind: str) -> NotTaskData:
    use = (
        ' Pairs train a reward model (kind = "reward_model"), or the model itself (kind = "dpo"). Their '
        "prompts can be a task with the verifier reward_model or judge."
    ) * kind.startswith(PAIRS)
    use += ' A supervised run (kind = "sft") trains on such text.' * (kind == PLAIN_TEXT)
    return NotTaskData(f"{name} holds {kind}, not problems to solve.{use} {_TASK_HINT}")


def _recognise(rows: list[Row]) -> Layout | None:
    found = _most_rows(rows, WITH_REFERENCE)
    if found in (None, QUESTION_ANSWER) and 2 * sum(map(_is_choice, rows)) > len(rows):
        return CHOICE
    if found is not QUESTION_ANSWER:
        return found
    fitting = [row for row in rows if QUESTION_ANSWER.fits(row)]
    if all(DOLCI.fits(row) and row.keys().isdisjoint((*QUESTIONS[1:], *ANSWERS[:3])) for row in fitting):
        prefixed = sum(str(row["prompt"]).startswith("user: ") for row in fitting)
        if 2 * prefixed > len(fitting) or not any(map(_is_plain, fitting)):
            return OPEN_INSTRUCT if all("messages" in row for row in fitting) else DOLCI
    return found


def _is_choice(row: Row) -> bool:
    """Whether it has options and an answer. Columns a, b and c are options only beside a letter."""
    if not CHOICE.fits(row):
        return False
    answer = cell_text(row.get(reference_column(row, CHOICE) or "")).strip().upper()
    columns = option_columns(tuple(row))[0]
    if is_guessed(columns):
        try:
            options = find_options(row)
        except ValueError:
            return False
        return bool(
            options and options.named_by(answer).keys() - ({TEXT, NUMBER} if options.are_vague else set())
        )
    return columns not in VARIABLES or answer in ("A", "B", "C")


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


def _formatted(text: str, rows: list[Row], sample: Sequence[Row], source: Source) -> Layout:
    """The layout of the references, with the format for its prompts."""
    cells = [nameable(row) for row in rows]

    def is_column(name: str) -> bool:
        return any(
            list(cells_at(row, name))
            or (name in LISTS[:2] and option_columns(tuple(row)))
            or (name == "question" and "messages" in row)
            for row in cells
        )

    form = parse(text, is_column)
    if unknown := next((name for name in form.names if not is_column(name)), None):
        raise NeedsMapping(
            f'The prompt_format names {{{unknown}}}, but {source.name} has no column "{unknown}". To keep it '
            f"as text, write {{{{{unknown}}}}}. {suggest(unknown, _names(cells))}",
            sample,
        )
    if not form.names:
        raise NeedsMapping(
            f"The prompt_format names no column, so every row of {source.name} would have the same prompt. "
            f"Put a column's name in single braces, as in {{{_names(cells)[0]}}}.",
            sample,
        )
    asked = [{"question": "?"} | row for row in rows]
    found = _recognise(rows) or _recognise(asked) or _most_rows(rows, (COMPLETION, ALPACA))
    if source.reference_column:
        found = _mapped(found, asked, sample, replace(source, prompt_column="question"))
    elif not found and not (source.reference_optional or _most_rows(rows, WITHOUT_REFERENCE)):
        raise NeedsMapping(
            f"{source.name} has no column that is known to hold references. Its columns are: "
            f"{listed_columns(sample)}. Name the reference column (or none).",
            sample,
        )
    prompts = tuple(name for name in (*QUESTIONS, "messages") if any(name in row for row in cells))
    return replace(found or Layout("named columns", (), ()), prompts=prompts, prompt_format=form)


def _mapped(found: Layout | None, rows: list[Row], sample: Sequence[Row], source: Source) -> Layout:
    """What the user leaves unnamed stays as it was detected."""
    if source.prompt_column and not found:
        found = _recognise([{"question": "?"} | row for row in rows])
    found = found or _most_rows(rows, (COMPLETION, ALPACA))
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


def existing(column: str, rows: list[Row], sample: Sequence[Row], source: Source) -> str:
    name = column_name(column)
    if not any(name in with_nested(row, Layout("", (name,), ())) for row in rows):
        raise NeedsMapping(f'{source.name} has no column "{column}". {suggest(name, _names(rows))}', sample)
    return name


def _names(rows: Iterable[Row]) -> list[str]:
    return list({key: None for row in rows for key in row})[:50] or ["question"]


def listed_columns(sample: Sequence[Row]) -> str:
    columns = list({name: None for row in sample for name in row})
    shown = ", ".join(name[:40] for name in columns[:20]) + (" and more" if len(columns) > 20 else "")
    return shown or "none"


def _unrecognised(source: Source, sample: Sequence[Row]) -> NeedsMapping:
    pairs = " For preference pairs, name the chosen and the rejected column." if source.holds == "any" else ""
    unasked = " If an environment or an agent supplies the prompt, its column is none." * bool(pairs)
    return NeedsMapping(
        f"{source.name} is in no known layout. Its columns are: {listed_columns(sample)}. Name the prompt "
        'column and the reference column (or none), or call them "question" and "answer" in a header. '
        f"To build the prompt from several columns, set prompt_format.{pairs}{unasked}",
        sample,
    )
