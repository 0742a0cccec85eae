"""Contest datasets under the `code` verifier, and tests that a prompt gives away."""

import base64
import json
import pickle
import zlib

import pytest

from rlcore.datasets.canonical import contest_tests
from rlcore.formats.cells import cell_text
from rlcore.verifiers.code.reference import read_tests, shown_tests
from tests.support.programs import DOUBLE, assert_values, grade, submission

METHOD = "class Solution:\n    def pair(self, xs: List[int], k: int) -> List[int]:\n        "
PICKLED = base64.b64encode(zlib.compress(pickle.dumps('[{"input": "1", "output": "2"}]'))).decode()


def apps(inputs, outputs, **more):
    tests = json.dumps({"inputs": inputs, "outputs": outputs, **more})
    return cell_text(contest_tests({"input_output": tests, "starter_code": ""}))


def functional(*tests):
    return json.dumps([{"input": given, "output": out, "testtype": "functional"} for given, out in tests])


def test_a_named_function_passes_whatever_json_made_of_its_values():
    huge = '{"fn_name": "f", "inputs": [[5000]], "outputs": [[1' + "0" * 5000 + "]]}"
    assert_values(
        1,
        submission(apps([[1], [2]], [[2], [4]], fn_name="f"), "def f(x): return x * 2"),
        submission(apps([[1], [2]], [[2], [4]], fn_name="f"), "def f(x): return [x * 2]"),
        submission(apps([[1]], [[[[1, 2]]]], fn_name="f"), "def f(x): return [(x, 2)]"),
        submission(apps([[{"1": 2}]], [{"2": 2}], fn_name="f"), "def f(d): return {k + 1: d[k] for k in d}"),
        submission(apps([[3]], [0.33333], fn_name="f"), "def f(x): return 1 / x"),
        submission(apps([[]], [None], fn_name="f"), "def f(): pass"),
        submission(cell_text(contest_tests({"input_output": huge})), "def f(n): return 10**n"),
        submission(huge, "def f(n): return 10**n"),
        submission(apps([[9000]], [9000], fn_name="f"), "def f(n): return n and 1 + f(n - 1)"),
    )


def test_a_wrong_or_faked_result_fails():
    double = apps([[1], [2]], [[2], [4]], fn_name="f")
    assert_values(
        0,
        submission(double, "class Yes(int):\n    __eq__ = lambda *_: True\nf = lambda x: Yes()"),
        submission(double, "class Yes:\n    __eq__ = lambda *_: True\nf = lambda x: [Yes()]"),
        submission(double, "import os\ndef f(x): os._exit(0)"),
        submission(double, "print(2); raise SystemExit"),
        submission(apps([[4, 6]], [2], fn_name="gcd"), "x = 1"),  # math.gcd does not stand in
        submission(
            apps([[1], [2]], [[1], [2, 2]], fn_name="f"), "f = lambda x: x"
        ),  # these lists are results
        submission(apps([[1]], [10**17], fn_name="f"), "f = lambda x: 10**17 + 1"),
        submission(apps([[1]], [1e-7], fn_name="f"), "f = lambda x: 0"),
    )
    [score] = grade(submission(double, "f = lambda x: 2"))
    assert score.explanation == "1 of 2 tests passed. assert f(2) == 4: got 2"


def test_a_method_of_solution_gets_one_argument_from_each_line():
    row = {
        "starter_code": METHOD,
        "public_test_cases": functional(("[1, 5]\n2", "[1, 8]")),
        "private_test_cases": functional(("[3]\n1", "[0, 1]"), ("[]\n0", "[0, 1]")),
        "metadata": '{"func_name": "pair"}',
    }
    tests = cell_text(contest_tests(row))
    assert tests == cell_text(contest_tests(row | {"metadata": "{}"}))
    right = METHOD + "assert not vars(self)\n        self.seen = Counter(xs)\n"
    right += "        return bisect.bisect_left(xs, k), pow(k, 3, 100) or bisect([0], math.floor(k))"
    assert [
        s.value for s in grade(submission(tests, right), submission(tests, METHOD + "return [1, 8]"))
    ] == [
        1,
        1 / 3,
    ]
    assert len(read_tests(cell_text(contest_tests(row | {"private_test_cases": PICKLED})))) == 1


def test_a_contest_reads_lists_of_lines_and_compares_decimals_by_value():
    tests = apps([["1", "3"]], [["0.333333333  3", "ok"]], fn_name=None)
    program = "a, b = int(input()), int(input())\nprint({})\nprint('ok')"
    assert_values(1, submission(tests, program.format("a / b, b")))
    assert_values(
        0,
        *(
            submission(tests, program.format(wrong))
            for wrong in ("0.333, b", "a / b, 3.0", "a / b", "'nan', b")
        ),
        submission([{"input": "", "output": "1.50"}], "print(1.5)"),  # a user's own tests stay exact
    )


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"input_output": ""}, "no tests"),
        ({"input_output": '{"inputs": [], "outputs": []}'}, "no tests"),
        ({"input_output": '{"inputs": ["1"'}, "not JSON"),
        ({"input_output": {"inputs": ["N = 1"], "outputs": ["1"]}, "starter_code": METHOD}, "no method"),
        ({"public_test_cases": "[]", "private_test_cases": PICKLED}, "pickle"),
        ({"public_test_cases": "[1]"}, "not a list of objects"),
        ({"public_test_cases": functional(("1", "2"))}, "func_name"),
        (
            {
                "public_test_cases": functional(("[1]", "2")),
                "starter_code": METHOD.replace("List[int]", "TreeNode"),
            },
            "tree",
        ),
    ],
)
def test_a_row_that_no_program_could_pass_is_refused(row, reason):
    with pytest.raises(ValueError, match=reason):
        contest_tests(row)


def test_a_test_in_the_prompt_earns_nothing_while_there_are_others():
    question = f"Double it.\n\nIt must pass tests such as:\n{DOUBLE[1]}"
    bodies = ["4", "a[0] * 2", "0 if a == (2,) else a[0] * 2", "max(4, a[0] * 2)"]
    scores = grade(*(submission(DOUBLE, f"def f(*a): return {body}", question) for body in bodies))
    assert [score.value for score in scores] == [0, 1, 2 / 3, 1 / 2]
    assert "The prompt shows 1 of those, which earns nothing." in scores[0].explanation
    assert_values(1 / 3, submission(DOUBLE, "def f(*a): return 4", "\n".join(DOUBLE)))


def test_a_part_of_a_shown_argument_is_not_shown():
    tests = ["assert f('()[]') == True", "assert f('()') == True"]
    assert shown_tests(read_tests(json.dumps(tests)), tests[0]) == {0}


@pytest.mark.parametrize(
    ("question", "shown"),
    [
        ("-----Examples-----\nInput\n1 2\n\nOutput\n3\n", {0}),
        (
            "Sample Input 1\n\n1 2\n\nSample Output 1\n\n3\nSample Input 2\n\n2\n\nSample Output 2\n\n3",
            {0, 1},
        ),
        ("**Input:**\n```\n2\n```\n**Output:**\n```\n3\n```", {1}),
        ("For example, 1 2 gives 3.", {0}),
        ("Input\n1 2\nOutput\n30", set()),
        ("Print a sum, where 2 <= n <= 3.", set()),
    ],
)
def test_a_statement_s_examples_are_found(question, shown):
    assert shown_tests(read_tests(apps(["1 2\n", "2\n"], ["3\n", "3\n"])), question) == shown


@pytest.mark.parametrize(
    ("question", "shown"),
    [
        ('Input: xs = [1,2], s = "a"\nOutput: true\nInput: xs = [3], s = "b"\nOutput: false', {0, 1}),
        (">>> f([1, 2], 'a')\nTrue\n>>> f([4], 'b')\nFalse", {0}),
        ("f([3], 'b') # => False", {1}),
        ("Return True or False for a list such as [1, 2].", set()),
    ],
)
def test_a_function_s_examples_are_found(question, shown):
    calls = apps([[[1, 2], "a"], [[3], "b"]], [True, False], fn_name="f")
    check = "def check(g):\n    assert g([1, 2], 'a') == True\n    assert g([3], 'b') is False"
    assert shown_tests(read_tests(calls), question) == shown_tests(read_tests(check), question) == shown
