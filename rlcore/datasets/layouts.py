"""The known ways in which rows lay out their prompts and references."""

from dataclasses import dataclass, replace

from rlcore.datasets.choices import LABEL, TEXT, option_columns
from rlcore.datasets.prompt_format import PromptFormat
from rlcore.datasets.source import Row
from rlcore.formats.cells import column_name, is_blank, unpacked

QUESTIONS = ("prompt", "question", "problem")
ANSWERS = ("final_answer", "answer", "expected_answer", "ground_truth", "solution")
UNANSWERED = ("proof", "notfound")  # what NuminaMath writes where it has no final answer
_KEYS = ("answerkey", "answer_key", "correct_answer", "correct_option", "correct_choice", "correct", "cop")
_INDICES = ("answer_index", "answer_idx", "correct_index", "gold", "label", "target")
_NUMBERS = ("correct_answer_num", "correct_answer_index", "answer_num", "answer_number", "correct_idx")


@dataclass(frozen=True)
class Layout:
    name: str
    prompts: tuple[str, ...]  # the first of these that a row has is its prompt
    references: tuple[str, ...]
    needs: tuple[str, ...] = ()  # further columns that the reference is made of
    scalars_only: bool = False
    reference_optional: bool = False
    prompt_format: PromptFormat | None = None
    answer_readings: tuple[str, ...] = (LABEL, TEXT)  # how an answer names an option, in order of trial
    skips_unanswered: bool = False
    usual: tuple[str, str] = ("", "")  # the file's own prompt and reference columns, for rows that lack them
    as_released: bool = False  # the prompt is one column and the reference one cell, as in older versions

    def reading(self, column: str) -> "Layout":
        return replace(self, prompts=(column,))

    def fits(self, row: Row) -> bool:
        has_reference = not self.references or any(name in row for name in self.references)
        if self.name == "multiple choice" and not option_columns(tuple(row)):
            return False
        if self.name == "SQuAD" and span_texts(row.get("answers")) is None:
            return False
        return any(name in row for name in self.prompts) and has_reference and row.keys() >= {*self.needs}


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
_OF_PARTS = (IFEVAL, HUMANEVAL, MBPP, APPS, LIVE_CODE_BENCH)
WITH_REFERENCE = (*_OF_PARTS, CANONICAL, QUESTION_ANSWER, VERL, OPEN_INSTRUCT, _NAMED_REFERENCE, SQUAD)
WITHOUT_REFERENCE = (COMPLETION, PROMPT_ONLY, _CONVERSATION)
# The verifier of each layout whose reference is put together from several cells.
MADE_OF_PARTS = {layout.name: "instructions" if layout is IFEVAL else "code" for layout in _OF_PARTS}
KNOWN_COLUMNS = {"completion", "chosen", "rejected", "response", "instruction", "choices", "answerkey"}.union(
    *({*layout.prompts, *layout.references, *layout.needs} for layout in WITH_REFERENCE)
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
