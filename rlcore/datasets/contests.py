"""The tests of an APPS, TACO or LiveCodeBench row, as a reference for the `code` verifier."""

import re
from typing import Any

from rlcore.datasets.source import Row
from rlcore.formats.cells import cell_text, is_blank, unpacked

_METHOD = re.compile(r"^[ \t]+def ([A-Za-z]\w*)\(self\b", re.MULTILINE)
# The sites build these from the tests' lists with code of their own, which the datasets do not have.
_NODES = re.compile(r"^[ \t]*def .*\b(?:Tree|List)?Node\b", re.MULTILINE)
_RETURNS_NOTHING = re.compile(r"^[ \t]*def (?!__).*-> *None *:", re.MULTILINE)
_READS_INPUT = re.compile(r"input\(|stdin")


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
