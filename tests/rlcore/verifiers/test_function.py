from contextlib import ExitStack, closing
from datetime import date
from textwrap import dedent

import psutil
import pytest

from rlcore.errors import UserError
from rlcore.types import Problem, Submission
from rlcore.verifiers.function import FunctionVerifier
from tests.support.system import wait_for

CHAT = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def load(tmp_path):
    with ExitStack() as stack:

        def loaded(source, file="rewards.py", **options):
            (tmp_path / file).write_text(dedent(source))
            return stack.enter_context(closing(FunctionVerifier(f"{tmp_path / file}:reward", **options)))

        yield loaded


def submissions(*texts, **columns):
    return [Submission(Problem("Why?", "42", columns=columns), None, text, (1, 2)) for text in texts]


def values(verifier, batch):
    return [score.value for score in verifier.score(batch)]


def test_it_is_called_as_trl_calls_it(load):
    verifier = load("""
        from datetime import date
        def reward(prompts, completions, completion_ids, trainer_state, log_extra, log_metric, **columns):
            assert prompts == ["Hi", [{"role": "user", "content": "Hi"}]]
            assert completions == ["a", [{"role": "assistant", "content": "b"}]]
            assert completion_ids == [[1, 2], [1, 2]]
            assert columns == {
                "Due Date": [date(2020, 1, 2), None], "due_date": [date(2020, 1, 2), None],
                "answer": [None, 7], "reference": ["42", "42"], "question": ["Why?", "Why?"],
            }, columns
            log_metric("mean", 1.0)
            log_extra("seen", ["first", "second"])
            return [trainer_state.global_step, -trainer_state.max_steps]
    """)
    verifier.step, verifier.max_steps = 3, 10
    batch = submissions("a", prompt="Hi", **{"Due Date": date(2020, 1, 2)}) + submissions(
        "b", prompt=CHAT, answer=7
    )
    assert [(score.value, score.explanation) for score in verifier.score(batch)] == [
        (3, "reward returned 3. seen: first."),
        (-10, "reward returned -10. seen: second."),
    ]


@pytest.mark.parametrize(
    "body",
    [
        "return len(c)",
        "return 3 if 'b' in c else 5",
        "return len(c.strip()) + len(p) - 4",
        "return len(c[0]['content']) + len(p[-1]['content']) - 4",
        "return sum(len(m.get('content')) for m in c if isinstance(m, dict))",
        "try: return len(c[-1]['content'])\n    except Exception: return 0",
    ],
)
def test_without_a_prompt_column_either_shape_works(load, body):
    verifier = load(
        f"def one(p, c):\n    {body}\ndef reward(prompts, completions): return map(one, prompts, completions)"
    )
    assert [values(verifier, submissions("abc", "hello")) for _ in range(2)] == [[3, 5]] * 2


def test_a_function_may_show_its_shape_late(load):
    verifier = load("""
        def reward(completions, trainer_state):
            return [len(c[0]["content"]) if trainer_state.global_step else 0 for c in completions]
    """)
    assert values(verifier, submissions("abc")) == [0]
    verifier.step = 1
    assert values(verifier, submissions("abc")) == [3]


def test_what_a_function_may_return(load):
    verifier = load("""
        import numpy
        def reward(completions, whole):
            return eval(whole[0]) if whole[0] else [eval(c) for c in completions]
    """)
    fine = ["True", "numpy.float32(0.5)", "numpy.bool_(0)", "numpy.array([2])"]
    assert values(verifier, submissions(*fine, prompt="", whole=None)) == [1, 0.5, 0, 2]
    others = submissions("None", "float('nan')", "1e999", "'1'", "[1]", prompt="", whole=None)
    assert [(score.value, score.status) for score in verifier.score(others)] == [(None, "abstained")] + [
        (None, "error")
    ] * 4
    assert values(verifier, submissions("a", "b", prompt="", whole="numpy.arange(2)")) == [0, 1]
    for whole, cause in [
        ("[1]", "a list of 1 for a batch of 2"),
        ("0.5", "returned float"),
        ("{0: 1, 1: 1}", "dict"),
    ]:
        for score in verifier.score(submissions("a", "b", prompt="", whole=whole)):
            assert score.status == "error"
            assert cause in score.explanation


def test_a_completion_that_raises_is_left_out_and_the_rest_are_scored_together(load):
    verifier = load("def reward(completions):\n    return [int(c) / len(completions) for c in completions]")
    first, culprit, last = verifier.score(submissions("1", "x", "3"))
    assert (first.value, culprit.value, culprit.status, last.value) == (0.5, None, "error", 1.5)
    assert "ValueError" in culprit.explanation
    assert "(rewards.py, line 2)" in culprit.explanation


def test_a_missing_column_is_named_unless_earlier_rows_had_it(load):
    verifier = load("def reward(level, answer): return [each or int(answer[0]) for each in level]")
    assert "takes level, which is no column" in verifier.score(submissions("a"))[0].explanation
    assert values(verifier, submissions("a", level=2)) == [2]
    assert values(verifier, submissions("a")) == [42]


def test_a_hang_or_a_crash_ends_its_processes_and_the_same_code_starts_again(load, tmp_path):
    verifier = load(
        """
        import os, subprocess
        def reward(completions):
            if completions == ["hang"]:
                sleeper = subprocess.Popen(["sleep", "600"])
                open(__file__ + ".pid", "w").write(str(sleeper.pid))
                sleeper.wait()
            return os._exit(1) if completions == ["crash"] else [1]
        """,
        seconds=1,
    )
    (tmp_path / "rewards.py").write_text("def reward(completions): return [2]")
    scores = [verifier.score(submissions(text, prompt=""))[0] for text in ["hang", "crash", "fine"]]
    assert [(score.value, score.status) for score in scores] == [
        (None, "timeout"),
        (None, "error"),
        (1, "ok"),
    ]
    sleeper = int((tmp_path / "rewards.py.pid").read_text())
    wait_for(
        lambda: (
            sleeper not in [p.pid for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie"]
        )
    )


def test_an_async_callable_object_with_siblings_that_prints_and_keeps_state(load, tmp_path):
    (tmp_path / "sibling.py").write_text("STEP = 2")
    verifier = load(
        """
        import asyncio, dataclasses, math, os, sys
        from sibling import STEP
        print('["ok", 0]')

        @dataclasses.dataclass
        class Counter:
            total: "int" = 0

            async def __call__(self, completions, **kwargs):
                os.system("echo noise")
                await asyncio.sleep(len(sys.stdin.read()))
                self.total += math.floor(STEP)
                return [self.total] * len(completions)

        reward = Counter()
        if __name__ == "__main__":
            raise SystemExit("this would train")
        """,
        file="math.py",
    )
    assert [values(verifier, submissions("a", "b", prompt="")) for _ in range(2)] == [[2, 2], [4, 4]]


def test_a_file_in_a_package_keeps_its_relative_imports(load, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/__init__.py").write_text("VALUE = 5")
    verifier = load("from . import VALUE\ndef reward(completions): return [VALUE]", file="project/rewards.py")
    assert values(verifier, submissions("a")) == [5]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def rewards(completions): pass", r"no function reward\. Did you mean rewards\?"),
        ("def reward(:", r"not valid Python.*line 1"),
        ("\nimport not_installed\nreward = 1", r"not_installed.*rewards\.py, line 2.*Install"),
        ("import os\nreward = os._exit(1)", "process died"),
        ("reward = 1", "not a function"),
    ],
)
def test_a_function_that_cannot_be_loaded_is_refused_at_once(load, source, message):
    before = set(psutil.Process().children())
    with pytest.raises(UserError, match=message):
        load(source)
    assert set(psutil.Process().children()) <= before
