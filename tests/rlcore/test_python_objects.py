"""Rewards that are given as Python objects: what they are known by, and how they grade."""

import os
import subprocess
import sys
from importlib import import_module

import pytest

from rlcore import UserError
from rlcore.config.sources import VerifierConfig, short_name
from rlcore.plugins import is_missing, is_object, keywords_taken
from rlcore.plugins.analysis import strings_used
from rlcore.plugins.capture import verifier_name
from rlcore.types import Problem, Submission
from rlcore.verifiers.registry import Verifiers
from tests.support.cells import cell


def named(source, **options):
    return verifier_name(cell(source, **options)["reward"])


def scores(name, *texts):
    with Verifiers() as verifiers:
        problem = Problem("Which?", "7", columns={"prompt": "Which?", "answer": "7"})
        return verifiers.get(VerifierConfig(name=name)).score([Submission(problem, t, t) for t in texts])


EVERYTHING = """
import dataclasses, functools, random, re, threading
import numpy

WORDS = {"seven", "lucky", "7", "prime"}
TAG = re.compile("<a>")
TABLE = numpy.arange(6) / 2
LOCK = threading.Lock()
dice = random.Random()

@functools.cache
def depth(n):
    return 1 + depth(n - 1) if n else 0

def scaled(factor):
    return lambda value: value * factor

@dataclasses.dataclass
class Reward:
    bonus: float

    def __call__(self, completions, answer, floor=0.0, **kwargs):
        with LOCK:
            dice.random()
        found = [text in WORDS and text in {"7", "8", "9"} and not TAG.search(text) for text in completions]
        return [double(self.bonus * each) + TABLE[1] + depth(2) + floor for each in found]

double = scaled(2)
reward = functools.partial(Reward(1.5), floor=0.25)
"""


def test_a_callable_grades_in_another_process_with_all_that_it_uses():
    name = named(EVERYTHING)
    assert (is_object(name), is_missing(name), short_name(name)) == (True, False, "Reward")
    assert [score.value for score in scores(name, "7", "8")] == [5.75, 2.75]


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"prime"', '"odd"'),
        ("<a>", "<b>"),
        ("arange(6) / 2", "arange(6) / 3"),
        ("1 + depth", "2 + depth"),
        ("value * factor", "value + factor"),
        ("scaled(2)", "scaled(3)"),
        ("Reward(1.5)", "Reward(1.6)"),
        ("floor=0.25", "floor=0.5"),
        ("and not TAG", "or not TAG"),
    ],
)
def test_a_change_to_anything_that_it_uses_makes_another_reward(old, new, has_source):
    assert named(EVERYTHING.replace(old, new), has_source=has_source) != named(
        EVERYTHING, has_source=has_source
    )


def test_comments_layout_other_variables_and_running_again_change_nothing():
    names = cell(EVERYTHING)
    first = verifier_name(names["reward"])
    assert verifier_name(names["reward"]) == first
    edited = "unused = 1\n\n" + EVERYTHING.replace("with LOCK:", '"""Pays."""\n        with (LOCK):  # why')
    assert verifier_name(cell(edited, names)["reward"]) == first


def test_a_reward_is_the_same_in_another_process(tmp_path):
    ending = "from rlcore.plugins.capture import verifier_name\nprint(verifier_name(reward))"
    (tmp_path / "script.py").write_text(EVERYTHING + ending)
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment, text=True)
    assert printed.strip() == named(EVERYTHING)


def test_two_lambdas_on_one_line_are_told_apart():
    line = "a, b = lambda completions: [1], lambda completions: [{}]"
    one, other = cell(line.format(2)), cell(line.format(3))
    assert verifier_name(one["a"]) == verifier_name(other["a"])
    assert len({verifier_name(each) for each in (one["a"], one["b"], other["b"])}) == 3


STATEFUL = """
calls, cache, seen, model = 0, {}, [], None
settings = {"bonus": 1, "calls": 0}

def length(text):
    if text not in cache:
        cache[text] = len(text)
    return cache[text]

class Reward:
    def __init__(self):
        self.count, self.scale = 0, 2

    def __call__(self, completions, **kwargs):
        global calls, model
        calls += 1
        self.count += 1
        settings["calls"] += 1
        seen.extend(completions)
        print(calls)
        if model is None:
            model = list("loaded")
        return [self.scale * settings["bonus"] * length(text) * len(model) for text in completions]

reward = Reward()
"""


def test_trying_a_reward_by_hand_leaves_it_the_same_but_its_settings_still_count():
    names = cell(STATEFUL)
    first = verifier_name(names["reward"])
    names["reward"](["a", "bb"])
    assert verifier_name(names["reward"]) == first
    assert named(STATEFUL.replace('"bonus": 1', '"bonus": 2')) != first
    assert named(STATEFUL.replace("= 0, 2", "= 0, 3")) != first


def test_a_variable_that_changes_and_decides_the_score_counts():
    decaying = """
    bonus = {}
    def reward(completions):
        global bonus
        bonus *= 0.9
        return [bonus for _ in completions]
    """
    assert named(decaying.format(1)) != named(decaying.format(2))


def test_a_tensor_counts_by_its_numbers():
    source = (
        "import torch\nw = torch.nn.Linear(1, 1, bias=False)\nw.weight.data.fill_({})\nreward = lambda: w"
    )
    assert named(source.format(1)) == named(source.format(1)) != named(source.format(2))


@pytest.mark.parametrize(
    ("source", "taken"),
    [
        ("reward = lambda completions, answer, **kwargs: kwargs['level']", {"answer", "level"}),
        ("def reward(prompts, completions, **kwargs): return 'answer'", set()),
        ("import functools\nreward = functools.partial(lambda completions, gold, n: 0, n=2)", {"gold"}),
        ("reward = (lambda name: lambda completions, **kwargs: kwargs[name])('gold')", {"gold"}),
    ],
)
def test_the_columns_that_it_takes_are_known(source, taken):
    assert keywords_taken(named(source)) == taken


def test_the_format_that_it_looks_for_is_known():
    assert "<a>" in strings_used(named(EVERYTHING))


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def write(text):
        (tmp_path / "my_rewards.py").write_text(f"{text}\ndef reward(completions): return [pay()]\n")
        return import_module("my_rewards")

    yield write
    sys.modules.pop("my_rewards", None)


def test_a_function_from_the_users_module_grades_as_it_is_in_memory(own_module):
    module = own_module("BONUS = 1\npay = lambda: BONUS")
    first, module.BONUS = verifier_name(module.reward), 2
    own_module("BONUS = 30\npay = lambda: BONUS")
    assert (name := verifier_name(module.reward)) != first
    assert scores(name, "7")[0].value == 2


def test_a_module_that_holds_what_cannot_be_sent_is_imported_and_known_by_its_file(own_module):
    module = own_module("numbers = (n for n in [4])\npay = lambda: next(numbers)")
    first = verifier_name(module.reward)
    assert scores(first, "7")[0].value == 4
    own_module("numbers = (n for n in [50])\npay = lambda: next(numbers)")
    assert verifier_name(module.reward) != first


def test_what_cannot_be_sent_is_named():
    with pytest.raises(UserError, match=r"reward uses client, which cannot be sent.*inside the function"):
        named("client = (n for n in [1])\ndef ask(): return client\ndef reward(completions): return ask()")


def test_a_failure_names_the_function_and_the_line():
    [score] = scores(named("def share(n):\n    return 1 / n\nreward = lambda completions: [share(0)]"), "7")
    assert score.explanation == "lambda raised ZeroDivisionError: division by zero (in share, line 2)."


def test_a_name_alone_starts_nothing():
    name = "python:correct@0123456789abcdef"
    assert is_missing(name)
    with pytest.raises(UserError, match="correct was given as a Python object"):
        scores(name, "7")
