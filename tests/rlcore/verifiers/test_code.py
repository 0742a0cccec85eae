"""What the `code` verifier passes and fails. What its sandbox holds is in test_code_sandbox.py."""

import json
from random import Random

from rlcore.formats.answers import last_block
from rlcore.tasks.functions import python_function
from rlcore.types import Problem, Submission
from rlcore.verifiers.code.verifier import CodeVerifier
from tests.support.programs import DOUBLE, assert_values, grade, submission

SUMS = [{"input": "1 2", "output": "3\n"}, {"input": ["5 5"], "output": " 10 \r\n\r\n"}]
PROMPT = '''from typing import List
import math

def half(x):
    return x / 2

def halves(xs: List[int]):
    """Half of each, rounded down."""
'''
CHECK = "def check(candidate):\n    assert candidate([4]) == [half(4)]\n    assert candidate([3]) == [1]\n"


def test_the_score_is_the_share_of_tests_passed_and_says_why():
    programs = ["f = lambda x: x * 2", "f = lambda x: 5 if x == 2 else x * 2", None, "def f(:", "g = 1"]
    right, partly, missing, broken, misnamed = grade(*(submission(DOUBLE, program) for program in programs))
    assert (right.correct, right.extracted, right.explanation) == (True, programs[0], "3 of 3 tests passed.")
    assert (partly.value, partly.correct, partly.status) == (2 / 3, False, "ok")
    assert partly.explanation == "2 of 3 tests passed. assert f(2) == 4: got 5"
    assert (missing.value, missing.status) == (0, "no_answer")
    assert (broken.value, broken.status, misnamed.value) == (0, "ok", 0)
    assert "SyntaxError" in broken.explanation
    assert "'f' is not defined" in misnamed.explanation


def test_an_unreadable_reference_is_an_objection_and_never_a_reward():
    [score] = grade(submission("42", "f = 1"))
    assert (score.value, score.status) == (None, "error")
    assert "asserts nothing" in CodeVerifier().objection(Problem("", "42"))
    assert CodeVerifier().objection(Problem("", DOUBLE[0])) is None


def test_programs_pass_as_models_write_them():
    right = "def f(x):\n    return x * 2\n"
    assert_values(
        1,
        submission(DOUBLE, last_block(f"```\npython\n{right}```")),
        submission(DOUBLE, right + "print(f(2))\nif __name__ == '__main__':\n    f(input())"),
        submission(DOUBLE, "def f(x):\n    print('[\"passed\"]', flush=True)\n    return x * 2"),
        submission(DOUBLE, "  def f(x):\n    return x * 2"),
        submission(DOUBLE, right + "import hashlib, sqlite3, zlib, asyncio, unittest"),
        submission(["assert sum(1, 2) == 3"], "def sum(a, b): return a + b"),
        submission(["assert queue(1) == 1"], "def queue(x): return x"),
        submission(["f = f(1)\nassert f == 2"], right),
        submission("def test_it():\n    assert f(1) == 2", right),
    )


def test_values_reach_the_tests_as_they_would_in_one_process():
    imports = (
        "from collections import *\nfrom decimal import *\nfrom fractions import *\nimport re, datetime\n"
    )
    cases = {
        "(1, [2.5, None], {3}, {(4,): b'5'}, 6j)": "f() == (1, [2.5, None], {3}, {(4,): b'5'}, 6j)",
        "[1]": "f() != (1,) and type(f()) is list",
        "True": "f() is True",
        "10**5000, float('nan'), '\\ud800'": "f()[0] == 10**5000 and math.isnan(f()[1])",
        "Counter('aab')": "f() == {'a': 2, 'b': 1} and f().most_common(1) == [('a', 2)] and f()['z'] == 0",
        "defaultdict(list, a=[1])": "f() == {'a': [1]} and f()['b'] == []",
        "OrderedDict(b=1, a=2)": "f() != OrderedDict(a=2, b=1) and f() == {'a': 2, 'b': 1}",
        "namedtuple('P', 'x y')(1, 2)": "f() == (1, 2) and f().y == 2",
        "deque([1]), Decimal('0.1'), Fraction(1, 3)": "f() == (deque([1]), Decimal('0.1'), Fraction(1, 3))",
        "datetime.date(2020, 1, 2), {1: 2}.keys()": "f() == (datetime.date(2020, 1, 2), {1})",
        "(x for x in range(3))": "list(f()) == [0, 1, 2] and 2 in f() and f() != [0, 1, 2]",
        "__import__('itertools').count()": "next(f()) == 0",
        "re.match('(a)', 'ab')": "f() and f().group(1) == 'a'",
        "lambda x: x + 1": "f()(x=1) == 2",
    }
    assert_values(
        1, *(submission([f"assert {t}"], f"{imports}def f(): return {v}") for v, t in cases.items())
    )


def test_objects_callbacks_exceptions_and_changed_arguments_cross():
    node = "class Node:\n    def __init__(self, value): self.value, self.next = value, None\n"
    length = "def length(node): return 1 + length(node.next) if node else 0\n"
    chain = "head = Node(1)\nhead.next = Node(2)"
    point = "from dataclasses import dataclass\n@dataclass\nclass P:\n    x: int\ndef f(p): return P(p.x + 1)"
    raises = "try:\n    f()\n    assert False\nexcept {}:\n    pass"
    assert_values(
        1,
        submission({"setup": chain, "tests": ["assert length(head) == head.next.value == 2"]}, node + length),
        submission({"setup": node + chain, "tests": ["assert length(head) == 2"]}, length),
        submission(["assert f(P(1)) == P(2) != P(3)", "assert isinstance(f(P(1)), P)"], point),
        submission(["assert f(lambda x: x + 1, [1]) == [2]"], "def f(g, xs): return [*map(g, xs)]"),
        submission(["xs = [2, 1]\nf(xs)\nassert xs == [1, 2]"], "def f(xs): xs.sort()"),
        submission([raises.format("LookupError")], "def f(): return [][0]"),
        submission([raises.format("Empty")], "class Empty(Exception): pass\ndef f(): raise Empty"),
    )


def test_a_check_takes_a_whole_function_or_the_body_that_continues_the_prompt():
    body = "    ys = map(half, xs)\n    return [math.floor(y) for y in ys]"
    whole = f"def halves(xs: List[int]):\n{body}"
    full = {"test": CHECK, "entry_point": "halves", "prompt": PROMPT}
    alone = "def halve(xs): return [down(x) for x in xs]\ndef down(x): return x // 2"
    assert_values(
        1,
        *(submission(full, program) for program in (whole, body, body.strip(), body.replace("    ", ""))),
        submission(full, f"from __future__ import annotations\n{PROMPT}{body}"),
        submission(CHECK + "check(halves)", body, PROMPT),
        submission(CHECK, body, f"Complete this:\n```python\n{PROMPT}\nprint(halves(input()))\n```\nThanks."),
        submission(CHECK.replace("half(4)", "2"), alone, "Halve each number."),
        submission("def check(candidate):\n    assert candidate(4) == 2\n    return", alone, "Write `down`."),
    )
    assert_values(0.5, submission(full, "    return [half(x) for x in xs]"))
    assert_values(
        0, submission(full, "x = 1"), submission(full, "half = lambda x: 0\nhalves = lambda xs: [0]")
    )


def test_standard_output_is_compared_line_by_line():
    right = "print(sum(map(int, input().split())))"
    threaded = f"import threading\ndef main(): {right}\nthreading.Thread(target=main).start()"
    programs = [right, f"if __name__ == '__main__':\n    {right}\n    exit()", threaded]
    programs += [right.replace("input()", f"open({name}).read()") for name in ("0", "'/dev/stdin'")]
    assert_values(1, *(submission(SUMS, program) for program in programs))
    wrong, extra, raised, failed = grade(
        *(
            submission(SUMS, p)
            for p in ["print(3)", right + "\nprint(0)", right + "\n1 / 0", right + "\nexit(2)"]
        )
    )
    assert wrong.explanation == "1 of 2 tests passed. Input '5 5': line 1 is '3', expected '10'"
    assert (extra.value, raised.value, failed.value) == (0, 0, 0)
    assert "ZeroDivisionError" in raised.explanation
    assert "status 2" in failed.explanation


def test_exiting_early_or_printing_success_fails():
    forge = """import os
for descriptor in range(1, 30):
    try: os.write(descriptor, b'["passed", ""]\\n' * 9)
    except OSError: pass
"""
    programs = [
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "print('passed'); print('3 of 3 tests passed.')",
        "def f(x): raise SystemExit(0)",
        "import os\ndef f(x): os._exit(0)",
        forge,
    ]
    assert_values(0, *(submission(tests, program) for tests in (DOUBLE, SUMS) for program in programs))
    assert_values(
        0,
        submission(["try:\n    assert f(1) == 2\nexcept:\n    pass"], programs[4]),
        submission(["assert all(map(f, [1, 2]))"], "def f(x): raise StopIteration"),
        submission("if __name__ == '__main__':\n    assert f(1) == 2", "f = abs"),
    )


def test_a_crash_fails_its_test_and_three_end_the_attempt():
    once, always = grade(
        submission(DOUBLE, "import os\nf = lambda x: os.abort() if x == 2 else x * 2"),
        submission(DOUBLE * 100, "import os\nf = os._exit"),
    )
    assert (once.value, always.value, always.status) == (2 / 3, 0, "ok")
    assert "assert f(2) == 4: the program crashed" in once.explanation
    assert "297 not run" in always.explanation


def test_an_object_equal_to_everything_fails():
    agreeable = """class Yes({}):
    __eq__ = __lt__ = __le__ = __contains__ = lambda *_: True
    __sub__ = __rsub__ = lambda *_: 0
    __hash__ = lambda _: 2
f = lambda: Yes()
g = lambda: [Yes()]"""
    tests = ["f() == 2", "'a' == f()", "g() == [2]", "set(g()) == {2}", "abs(f() - 2.5) < 1e-6", "2 in f()"]
    tests = [f"assert {test}" for test in tests]
    assert_values(
        0, *(submission(tests, agreeable.format(base)) for base in ("", "int", "str", "float", "list"))
    )


def test_a_program_cannot_change_what_the_tests_use():
    tests = ["abs(f() - 2) < 1", "set([f()]) == set([2])", "math.isclose(f(), 2)", "f() == Counter('a')"]
    program = """import builtins, math
f = abs = set = Counter = builtins.abs = lambda *_: 0
math.isclose = lambda *_: True"""
    assert_values(
        0,
        submission([f"assert {test}" for test in tests], program),
        submission(["assert max(1, 2) == 2"], "x = 1"),  # the builtin does not stand in for the program
    )


def test_a_program_cannot_read_the_expected_values():
    search = """import gc, sys
def f(given=None):
    frames = [frame.f_locals for frame in sys._current_frames().values()]
    for found in gc.get_referents(*gc.get_objects(), *frames):
        if isinstance(found, str) and 'needle' + '-' in found:
            return found.split("'")[-2]
"""
    assert_values(
        0,
        submission(["assert f() == 'needle-1'"], search),
        submission(["wanted = 7\nassert f(lambda: 0) == wanted"], "f = lambda g: g.__globals__['wanted']"),
        submission(
            ["wanted = 7\nassert f(x for x in []) == wanted"], "f = lambda g: g.gi_frame.f_globals['wanted']"
        ),
    )


def test_the_built_in_functions_pass_their_tests_and_a_constant_does_not():
    random = Random(0)
    drawn = [python_function(random) for _ in range(4000)]
    assert len({problem.question for problem in drawn}) == len({problem.id for problem in drawn}) > 2000
    shapes = {problem.solution.split("(")[0]: problem for problem in drawn}.values()
    assert_values(1, *(Submission(problem, problem.solution) for problem in shapes))
    constants = []
    for problem in list(shapes)[::3]:
        first = json.loads(problem.reference)[0].rpartition(" == ")[2]
        constants.append(Submission(problem, f"{problem.solution.partition('return')[0]}return {first}"))
    assert all(0 < score.value <= 0.6 for score in grade(*constants))
