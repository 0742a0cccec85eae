"""Reads one raw row as a problem in canonical form, with its reference and the verifier that suits it."""

import re
from dataclasses import dataclass, field
from typing import Any

from rlcore.datasets import layouts
from rlcore.datasets.choices import LETTERS, Options, asks_for_letter
from rlcore.datasets.conversation import as_messages, checked_text, holds_messages, read_turns
from rlcore.datasets.layouts import COMPOSITE, Layout
from rlcore.datasets.question import Question, read_question
from rlcore.datasets.source import Row
from rlcore.formats.cells import as_reference, cell_text, column_name, is_blank, is_scalar, unpacked
from rlcore.formats.chat import is_templated

_CALCULATOR_NOTE = re.compile(r"<<[^<>]*>>")  # GSM8K's working carries these
_FINAL_LINE = re.compile(r"####[^\n]*$")
_WORKED = (layouts.QUESTION_ANSWER.name, layouts.CHOICE.name)
_CALLED = re.compile(r"(\w+)\(")
Checks = tuple[tuple[str, str], ...]
_VERIFIERS = {
    "math": re.compile("math|gsm8k|strict_math"),
    "instructions": re.compile("instructions|ifeval.*"),
    "code": re.compile("code|code_stdio"),
    "exact": re.compile("exact|string_matcher|string_f1|flan|puzzle|re_search"),
    "judge": re.compile("judge|general-quality.*"),
}
_CONSTRAINTS = re.compile(r"""[\[{].*["']instruction_id(_list)?\\?["']""", re.DOTALL)
_TESTS = re.compile(
    r"""\[\s*["']\s*assert\b|\[\s*\{\s*["'](input|output)["']|\{.*["'](entry_point|tests)["']\s*:"""
    r"""|\{\s*["'](fn_name["']\s*:.*["'])?inputs["']\s*:.*["']outputs["']\s*:"""
    r"|(?:eJ|eN|gA[JMNSW])[A-Za-z0-9+/]{30,}={0,2}$",  # a pickle in base64, compressed or not
    re.DOTALL,
)
_METHOD = re.compile(r"^[ \t]+def ([A-Za-z]\w*)\(self\b", re.MULTILINE)
# The sites build these from the tests' lists with code of their own, which the datasets do not have.
_NODES = re.compile(r"^[ \t]*def .*\b(?:Tree|List)?Node\b", re.MULTILINE)
_RETURNS_NOTHING = re.compile(r"^[ \t]*def (?!__).*-> *None *:", re.MULTILINE)
_READS_INPUT = re.compile(r"input\(|stdin")


@dataclass(slots=True)
class CanonicalRow:
    """One problem as a converted file has it, with what the import counts of it."""

    question: Question
    reference: Any = None  # text, a list or an object; None when there is none
    extra: Row = field(default_factory=dict)
    checks: Checks = ()
    verifier: str | None = None  # when the reference is surely for this one
    reference_column: str | None = None

    def canonical(self) -> Row:
        row: Row = {"messages": as_messages(self.question.turns)}
        if self.question.prefill:  # as a last message it would be read back as the gold answer
            row["prefill"] = self.question.prefill
        row["reference"] = self.reference
        return row | {"extra": self.extra} if self.extra else row


class ProblemReader:
    """Reads raw rows of one layout as canonical rows. `upgrade` extends it with the older rules."""

    keeps_disagreeing = True  # a row with an earlier row's prompt and another reference is no repeat
    canonical_columns: tuple[str, ...] = ("prefill",)  # that a canonical file has besides its layout's

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def read(self, original: Row) -> CanonicalRow:
        """The row in canonical form. Raises ValueError with the reason if it cannot become one."""
        layout, row = self.layout, layouts.normalised(original)
        cells = layouts.with_nested(row, layout)
        question, column = self._question(cells), layouts.reference_column(cells, layout)
        # A reward function may take a column that a format names, so those stay.
        replaced = ("prompt", "messages") if layout.prompt_format else question.columns[:1]
        extra = self._extra(row, {*replaced, column, *layout.further_columns})
        names_verifiers = "dataset" in extra and column in ("ground_truth", "reference")
        verifiers = _named_verifiers(extra["dataset"]) if names_verifiers else []
        reference = None
        if column and is_blank(cells.get(column)):
            if (
                layout.name != layouts.CANONICAL.name
                and verifiers != ["judge"]
                and not layout.reference_optional
            ):
                raise ValueError(f'no "{column}"')
        elif column and layout.name in COMPOSITE:
            reference = self._assembled(cells, question, extra)
        elif column and question.options and layout.answer_readings and not verifiers:
            reference = _letter(cells[column], column, question.options, layout, question.is_own)
        elif column:
            reference = self._reference(as_reference(cells[column]), column, extra)
        if layout.name == layouts.DOLCI.name and not layout.prompt_format:
            question.turns[-1] = ("user", question.text.removeprefix("user: ").lstrip())
        checks, text = _checks(verifiers, reference), cell_text(reference)
        if layout.skips_unanswered and text.lower() in layouts.UNANSWERED and verifiers != ["judge"]:
            raise ValueError(f'no final answer: the "{column}" is "{text.lower()}"')
        verifier = None if checks else COMPOSITE.get(layout.name) or _looks_like(text)
        for check in checks or ([(verifier, text)] if verifier else []):
            _require_readable(*check)
        if not checks and asks_for_letter(question.text, text):
            verifier = "choice"
        return CanonicalRow(question, reference, extra, checks, verifier, column)

    def _question(self, row: Row) -> Question:
        return read_question(row, self.layout)

    def _extra(self, row: Row, used: set[str | None]) -> Row:
        is_canonical = self.layout.name == layouts.CANONICAL.name
        used = used.union(self.canonical_columns) if is_canonical else used
        extra = {name: cell for name, cell in row.items() if name not in used}
        if is_canonical and isinstance(kept := unpacked(extra.get("extra")), dict):
            del extra["extra"]
            return {column_name(name): cell for name, cell in kept.items()} | extra
        if "working" in extra:  # that name is for what comes before ####
            extra["working_column"] = extra.pop("working")
        return extra

    def _reference(self, cell: Any, column: str, extra: Row) -> Any:
        if self.layout.name != layouts.CANONICAL.name and (spans := layouts.span_texts(cell)) is not None:
            cell = (
                list(dict.fromkeys(cell_text(span).strip() for span in spans if not is_blank(span))) or None
            )
        elif column == "final_answer" and isinstance(items := _spelled_list(cell), list):
            # OlympiadBench's items are all needed, unlike those of a list of accepted texts.
            cell = ", ".join(cell_text(item).strip() for item in items)
        else:
            cell = unwrap_reference(cell, column, extra)
        return final_answer(cell, column, self.layout, extra)

    def _assembled(self, row: Row, question: Question, extra: Row) -> Any:
        if self.layout.name in (layouts.APPS.name, layouts.LIVE_CODE_BENCH.name):
            contest = contest_tests(row)
            extra.pop("private_test_cases", None)
            if (function := contest.get("fn_name")) and function not in question.text and not question.is_own:
                question.add(f"Write it as a function named {function}.")
            return contest
        if self.layout.name == layouts.IFEVAL.name:
            ids, kwargs = _list(row, "instruction_id_list", str), _list(row, "kwargs", dict | None)
            given = [
                {key: value for key, value in (each or {}).items() if value is not None} for each in kwargs
            ]
            return {"instruction_id_list": ids, "kwargs": given}
        if self.layout.name == layouts.HUMANEVAL.name:
            if is_blank(row.get("entry_point")):
                raise ValueError('no "entry_point"')
            return {name: cell_text(row.get(name)) for name in ("test", "entry_point", "prompt")}
        tests = _list(row, "test_list", str)
        # Nothing else in an MBPP problem says what to call the function.
        test = checked_text(tests[0], "test_list")
        if not self._names_function(row, question, test):
            question.turns[-1] = ("user", f"{question.text}\n\nIt must pass tests such as:\n{test}")
        imports = unpacked(extra.pop("test_imports", None))
        lines = [*(imports if isinstance(imports, list) else [imports]), extra.pop("test_setup_code", None)]
        setup = "\n".join(map(cell_text, lines)).strip()
        return {"tests": tests, "setup": setup} if setup else tests

    def _names_function(self, row: Row, question: Question, test: str) -> bool:
        """Whether an MBPP prompt already says what to call the function, or cannot be added to."""
        # MBPP's sanitised set calls its bare task "prompt", so that alone is no sign of a user's wording.
        is_worded = self.layout.prompt_format or "text" in row or holds_messages(row.get("prompt"))
        is_named = any(f"{name}(" in question.text for name in _CALLED.findall(test))
        return (
            bool(question.is_own and is_worded and is_named)
            or test in question.text
            or is_templated(question.text)
        )


def unwrap_reference(cell: Any, column: str, extra: Row) -> Any:
    """The reference inside verl's object, TRL's messages or open-instruct's list of one item."""
    if column == "reward_model":
        model = unpacked(cell)
        if not isinstance(model, dict) or is_blank(cell := model.get("ground_truth")):
            raise ValueError('no "reward_model.ground_truth"')
        if others := {key: value for key, value in model.items() if key != "ground_truth"}:
            extra[column] = others
    elif column == "completion" and holds_messages(cell):
        return read_turns(cell, column)[-1][1]
    elif column == "ground_truth" and isinstance(items := _spelled_list(cell), list) and len(items) == 1:
        is_test = isinstance(items[0], dict) or str(items[0]).lstrip().startswith("assert")
        return cell if is_test else items[0]
    return cell


def final_answer(cell: Any, column: str, layout: Layout, extra: Row) -> Any:
    """The reference that a cell holds. The working before a #### goes into `extra`."""
    if is_blank(cell) or (isinstance(cell, float) and not is_scalar(cell)):
        raise ValueError(f'no "{column}"')
    text = checked_text(cell, column)
    if isinstance(cell, list | tuple | dict):
        return cell
    # In free text, #### is as likely a Markdown heading as the mark of a final answer.
    marked = "####" in text and (layout.name in _WORKED or _FINAL_LINE.search(text))
    if not marked or layout.name == layouts.CANONICAL.name:
        return text
    working, _, final = text.rpartition("####")
    if not final.strip():
        raise ValueError("nothing after ####")
    if working := _CALCULATOR_NOTE.sub("", working).strip():
        extra["working"] = working
    return final.strip()


def _spelled_list(cell: Any) -> Any:
    return unpacked(cell) if isinstance(cell, str) and cell.startswith(('["', "['")) else cell


def _letter(cell: Any, column: str, options: Options, layout: Layout, is_own: bool) -> str:
    text, named = checked_text(cell, column), options.named_by(cell)
    if reading := next((each for each in layout.answer_readings if each in named), None):
        return LETTERS[named[reading]]
    if is_own and layout.reference_optional:  # the user's own reward knows what it means
        return text
    raise ValueError(f'the "{column}" does not name exactly one of the options')


def _list(row: Row, column: str, kind: Any) -> list[Any]:
    items = unpacked(row.get(column))
    if not isinstance(items, list) or not items or not all(isinstance(item, kind) for item in items):
        raise ValueError(f'the "{column}" is not a list of {"texts" if kind is str else "objects"}')
    return items


def _named_verifiers(cell: Any) -> list[str]:
    """Those that an open-instruct `dataset` cell names. Where it names none, it is an ordinary column."""
    names = cell if isinstance(cell := unpacked(cell), list) else [cell]
    found = [
        next((ours for ours, theirs in _VERIFIERS.items() if theirs.fullmatch(str(name).strip().lower())), "")
        for name in names
    ]
    if any(found) and not all(found):
        raise ValueError(f"no verifier is called {cell_text(names[found.index('')])[:40]}")
    return list(filter(None, found))


def _checks(verifiers: list[str], reference: Any) -> Checks:
    if len(verifiers) < 2:
        return tuple((verifier, cell_text(reference)) for verifier in verifiers)
    if not isinstance(references := unpacked(reference), list) or len(references) != len(verifiers):
        raise ValueError('the "dataset" and the "ground_truth" are lists of different lengths')
    return tuple(zip(verifiers, (cell_text(item).strip() for item in references), strict=True))


def _looks_like(reference: str) -> str | None:
    """`code` or `instructions`, when it has the shape of their references."""
    if _TESTS.match(reference):
        return "code"
    return "instructions" if _CONSTRAINTS.match(reference) else None


def _require_readable(verifier: str, reference: str) -> None:
    """Raises ValueError with the reason. Mathematics is slow to parse, and is checked when it is drawn."""
    if verifier == "code":
        from rlcore.verifiers.code.reference import read_tests

        read_tests(reference)
    elif verifier == "instructions":
        from rlcore.verifiers.instructions import read_constraints

        read_constraints(reference)


def contest_tests(row: Row) -> Any:
    """`inputs` and `outputs`, with the `fn_name` to call if they are not standard input and output.

    Raises ValueError with the reason if the row has no tests that a right program could pass.
    """
    starter = cell_text(row.get("starter_code"))
    inputs, outputs, function = _apps(row) if "input_output" in row else _live_code_bench(row, starter)
    if not function:
        if "class Solution" in starter and not _READS_INPUT.search(starter):
            raise ValueError("the starter code is a class, but the tests name no method to call")
        return {"inputs": inputs, "outputs": outputs, "contest": True}
    if _NODES.search(starter):
        raise ValueError("the function takes or returns a linked list or a tree, which its tests do not hold")
    if _RETURNS_NOTHING.search(starter):
        raise ValueError("the function returns nothing for its tests to compare")
    return {"fn_name": function, "inputs": inputs, "outputs": outputs}


def _apps(row: Row) -> tuple[list[Any], list[Any], str]:
    if is_blank(row["input_output"]):
        raise ValueError('no tests in "input_output"')
    match unpacked(row["input_output"]):
        case {"inputs": []}:
            raise ValueError('no tests in "input_output"')
        case {"inputs": list(inputs), "outputs": list(outputs)} as tests:
            return inputs, outputs, cell_text(tests.get("fn_name"))
    raise ValueError('the "input_output" is not JSON with lists of "inputs" and "outputs"')


def _live_code_bench(row: Row, starter: str) -> tuple[list[Any], list[Any], str]:
    """Private tests count only when they are JSON. The lite release pickles them, and no pickle is loaded."""
    public, private = unpacked(row.get("public_test_cases")), unpacked(row.get("private_test_cases"))
    tests = [] if is_blank(public) else public
    if isinstance(tests, list) and isinstance(private, list):
        tests = tests + private
    if not tests and not is_blank(private):
        raise ValueError("the only tests are not JSON, and a base64 pickle could run any code when loaded")
    if not tests:
        raise ValueError('no tests in "public_test_cases"')
    if not isinstance(tests, list) or not all(
        isinstance(test, dict) and {"input", "output"} <= set(test) for test in tests
    ):
        raise ValueError('the test cases are not a list of objects with an "input" and an "output"')
    metadata = unpacked(row.get("metadata"))
    function = cell_text(metadata.get("func_name")) if isinstance(metadata, dict) else ""
    if not function and any(test.get("testtype") == "functional" for test in tests):
        if len(methods := _METHOD.findall(starter)) != 1:
            raise ValueError('the tests call a function, but no "func_name" in "metadata" says which')
        function = methods[0]
    return [test["input"] for test in tests], [test["output"] for test in tests], function
