"""Groups are graded while others are sampled, where the verifiers allow that."""

import threading

import pytest

from rlcore.config.sources import VerifierConfig
from rlcore.engines.native.engine import NativeEngine
from rlcore.formats.templates import TEMPLATES
from rlcore.rollouts.collector import Collector
from rlcore.types import Problem, Prompt
from rlcore.verifiers.grader import Grader
from rlcore.verifiers.registry import Verifiers
from tests import tiny

PROMPTS = [Prompt(Problem(f"q{i}", "7"), 0, "", (3, 4 + i)) for i in range(6)]


def collect(tokenizer, verifier, template=lambda problem: TEMPLATES["plain"], progress=lambda *_: None):
    engine = NativeEngine(tiny.policy(), tokenizer, frozenset(range(1, 40)))  # so that lengths differ
    with Verifiers() as verifiers:
        grader = Grader([VerifierConfig(name=verifier)], template, verifiers)
        return Collector(engine, {0: grader}).collect(PROMPTS, 2, 1.0, 40, "seed", progress)


def test_a_built_in_verifier_starts_before_sampling_ends_and_the_order_is_kept(tokenizer):
    grading = threading.Event()

    def template(problem):
        grading.set()
        return TEMPLATES["plain"]

    def progress(phase, done):
        if (phase, done) == ("sampling", 1):
            assert grading.wait(60)

    groups = collect(tokenizer, "exact", template, progress)
    assert [group.prompt for group in groups] == PROMPTS
    with Verifiers() as verifiers:
        grader = Grader([VerifierConfig(name="exact")], template, verifiers)
        written = [(g.prompt.problem, r.completion.text, ()) for g in groups for r in g.rollouts]
        assert [r.score for g in groups for r in g.rollouts] == [each.score for each in grader.grade(written)]


def test_an_error_in_early_grading_reaches_the_caller(tokenizer):
    def template(problem):
        if threading.current_thread() is not threading.main_thread():
            raise ZeroDivisionError
        return TEMPLATES["plain"]

    with pytest.raises(ZeroDivisionError):
        collect(tokenizer, "exact", template)


def test_a_users_function_still_gets_the_whole_batch_in_order(tokenizer, tmp_path):
    (file := tmp_path / "r.py").write_text(
        "def place(completions, **_):\n    return list(range(len(completions)))"
    )
    groups = collect(tokenizer, f"{file}:place")
    assert [each.score.value for group in groups for each in group.rollouts] == list(range(12))
