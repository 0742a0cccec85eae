import base64
import json
import pickle
import zlib
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcore.formats.answers import last_block
from rlcore.verifiers.code.reference import Tests, read_tests

ASSERTS = ("assert f(1) == 2", "assert f(2) == 4")
CHECK = "def check(fn):\n    assert fn(1) == 2\n    assert True\n    x = 2\n    assert fn(x) == 4\n"


@pytest.mark.parametrize(
    "reference",
    [
        json.dumps(ASSERTS),
        json.dumps(json.dumps(ASSERTS)),
        json.dumps([json.dumps(ASSERTS)]),
        repr(list(ASSERTS)),
        "\r\n".join(ASSERTS),
        json.dumps({"tests": ASSERTS, "setup": None}),
        json.dumps({"tests": json.dumps(ASSERTS)}),
    ],
)
def test_asserts_are_read_however_they_are_wrapped(reference):
    assert read_tests(reference) == Tests(ASSERTS)


@pytest.mark.parametrize(
    "reference",
    [
        [{"input": "1\n2", "output": "3"}],
        [{"input": ["1", "2"], "output": ["3"]}],
        [{"input": [1, 2], "output": 3}],
        {"inputs": ["1\n2"], "outputs": ["3"], "fn_name": None},
    ],
)
def test_inputs_and_outputs_are_read(reference):
    assert read_tests(json.dumps(reference)) == Tests(cases=(("1\n2", "3"),))


def test_a_check_is_split_into_the_tests_that_say_something():
    tests = read_tests(CHECK + "\ncheck(double)")
    assert tests.asserts == ("assert fn(1) == 2", "assert True\nx = 2\nassert fn(x) == 4")
    assert (tests.candidate, tests.entry_point) == ("fn", "double")
    tests = read_tests(json.dumps({"test": CHECK, "entry_point": "twice", "prompt": "import math"}))
    assert (len(tests), tests.entry_point, tests.prompt) == (2, "twice", "import math")


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        (" ", "no tests"),
        ("[]", "no tests"),
        ("42", "asserts nothing"),
        ('["assert True"]', "asserts nothing"),
        ("def helper(x):\n    assert f(x)", "asserts nothing"),
        ("def check(candidate):\n    pass", "asserts nothing"),
        ("The answer is a loop.", "not valid Python"),
        ('["assert f(1) =="]', "not valid Python"),
        ("[" * 100_000, "not valid Python"),
        ('{"inputs": ["1"], "outputs": []}', "1 inputs and 0 outputs"),
        ('[{"input": "1", "output": "2", "testtype": "functional"}]', "not its name"),
        ('{"inputs": ["n = 1"], "outputs": ["2"], "fn_name": "f"}', "not JSON"),
        ('{"inputs": [1], "outputs": [2], "fn_name": "f"}', "not a list of arguments"),
        ("import numpy\nassert f(1)", "import numpy"),
        (base64.b64encode(pickle.dumps(ASSERTS)).decode(), "pickle"),
        (json.dumps([base64.b64encode(zlib.compress(pickle.dumps(ASSERTS))).decode()]), "pickle"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_graded_against_is_refused_with_a_fix(reference, reason):
    with pytest.raises(ValueError, match=rf"{reason}.*\(.+\)$"):
        read_tests(reference)


keys = st.sampled_from(
    ["test", "tests", "setup", "input", "output", "inputs", "outputs", "entry_point", "fn_name"]
)
leaves = st.none() | st.integers() | st.text(max_size=20) | st.sampled_from([*ASSERTS, CHECK])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=6))
def test_any_reference_gives_tests_or_a_reason(value):
    with suppress(ValueError):
        assert len(read_tests(value if isinstance(value, str) else json.dumps(value))) > 0


@pytest.mark.parametrize(
    ("text", "program"),
    [
        ("```python\nx = 1\n```", "x = 1"),
        ("```\npython\nx = 1\n```", "x = 1"),
        ("```py\nx = 0\n```\nNo:\n```Python\nx = 1\n```\nDone.", "x = 1"),
        ("```\r\nx = 1\r\ny = 2\r\n```\r\n", "x = 1\ny = 2"),
        ("1. Then\n   ```python\n   if x:\n       y()\n   ```", "if x:\n    y()"),
        ("Here it is: ```python\nx = 1```", "x = 1"),
        ("```python\n    return 1\n```", "    return 1"),
        ("```python\nx = 1\n```\n```bash\npython a.py\n```\n```text\nunclosed", "x = 1"),
        ("```python\nx = 1\n```\nIt prints\n```\n1\n```", "x = 1"),
        ('````python\nx = """\n```\n"""\n````', 'x = """\n```\n"""'),
        ("Use ```x``` like so:\n```python\nx = '```'\n```", "x = '```'"),
        ("```python\nx = 1\n```\nOr better:\n```python\nx =", None),
        ("```python\n\n```", None),
        ("```json\n{}\n```", None),
        ("x = 1", None),
    ],
)
def test_the_last_block(text, program):
    assert last_block(text) == program


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(st.characters(exclude_characters="`")), st.text(st.characters(exclude_characters="`\r")))
def test_a_fenced_program_comes_back_as_written(words, code):
    assert last_block(f"{words}\n```python\nx{code}x\n```\n{words}") == f"x{code}x"
