"""Grades programs with the code verifier."""

import json

from rlcore.types import Problem, Submission
from rlcore.verifiers.code.verifier import CodeVerifier
from tests.support.system import require

DOUBLE = ["assert f(1) == 2", "assert f(2) == 4", "assert f(3) == 6"]


def submission(tests, program, question=""):
    return Submission(Problem(question, tests if isinstance(tests, str) else json.dumps(tests)), program)


def grade(*submissions, seconds=30):
    require("bubblewrap", "bwrap")
    return CodeVerifier(seconds).score(submissions)


def assert_values(value, *submissions):
    """In one call, since starting the sandboxes takes longer than grading."""
    assert [(s.extracted, s.explanation) for s in grade(*submissions) if s.value != value] == []
