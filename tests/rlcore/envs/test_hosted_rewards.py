"""What a reward function gets of an episode: its messages, and its environment."""

import asyncio
import json
import sys
import threading
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass, field, replace
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from functools import partial
from textwrap import dedent
from types import SimpleNamespace

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcore.plugins import keywords_taken
from rlcore.plugins.copies import COPY_BYTES, StandIn, pickled_copy, restored, state_of
from rlcore.types import Episode, Problem, Submission
from rlcore.verifiers.function import FunctionVerifier
from tests.support.hosted import episode, started

PROBLEM = Problem("Which?", "7", columns={"prompt": "Which?", "answer": "7"})
ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Which?"}]
CALLS = [{"type": "function", "function": {"name": "look", "arguments": {}}}]


def played(text, **fields):
    turns = [
        {"role": "assistant", "content": "", "tool_calls": CALLS},
        {"role": "tool", "name": "look", "content": "7"},
        {"role": "assistant", "content": text},
    ]
    return Submission(PROBLEM, text, text, episode=Episode((*ASKED, *turns), (2, 4), "finished", **fields))


@pytest.fixture
def reward(tmp_path):
    verifiers = []

    def written(source, file="rewards.py"):
        (tmp_path / file).write_text(dedent(source))
        verifiers.append(FunctionVerifier(f"{tmp_path / file}:reward"))
        return verifiers[-1]

    yield written
    for verifier in verifiers:
        verifier.close()


def values(verifier, *submissions):
    return [
        score.explanation if score.value is None else score.value for score in verifier.score(submissions)
    ]


def test_an_episode_is_messages_and_a_single_answer_keeps_its_shape(reward):
    verifier = reward(f"""
        def reward(prompts, completions, environments):
            assert environments == [None] * len(prompts)
            assert prompts[0] == ("Which?" if isinstance(completions[0], str) else {ASKED})
            return [len(each) for each in completions]
    """)
    assert values(verifier, played("seven"), Submission(PROBLEM, "seven", "seven"), played("")) == [3, 5, 3]


@pytest.mark.parametrize(
    "expression",
    [
        '"7" in each',
        'each == "7"',
        'each.strip().endswith("7")',
        're.search(r"\\d", each).group() == "7"',
        "forgiving(lambda: float(each) == 7)",
        'each[-1]["content"] == "7" and "7" not in each',
        'any("tool_calls" in turn for turn in each) and each[-1].get("content") == "7"',
    ],
)
def test_a_function_gets_the_last_turns_text_only_if_it_treats_an_episode_as_text(reward, expression):
    verifier = reward(f"""
        import re
        def forgiving(check):
            try:
                return check()
            except Exception:
                return False
        def reward(completions, **kwargs):
            return [{expression} for each in completions]
    """)
    assert values(verifier, played("7"), played("no"), played("8"))[::2] == [1, 0]
    assert values(verifier, played("8"), played("7")) == [0, 1]


GAME = """
import dataclasses, threading
import numpy

@dataclasses.dataclass
class Move:
    to: int

class Game:
    bonus = 0.5

    def reset(self, **row):
        self.moves, self.score, self.place = [Move(2)], numpy.int64(3), (1, 2)
        self.lock, self.file, self.again = threading.Lock(), open(__file__), self._total
        self.table, self.log = numpy.zeros(10**6), "x" * 10**5

    @property
    def best(self):
        return self.moves[-1].to

    def _total(self):
        return self.score + self.bonus
"""
READS = """
def reward(environments, **kwargs):
    assert {type(vars(e)[name]).__name__ for e in environments for name in ("lock", "file")} == {"Missing"}
    return [each.best * 10 + each.again() + len(each.log) for each in environments]
"""


def outcome_of(name):
    async def play():
        async with started(environment=name, keeps_copy=True) as provider, episode(provider, {}) as env:
            return await env.outcome()

    return asyncio.run(play())


def test_a_reward_gets_a_working_copy_of_the_environment_and_later_its_state(reward, tmp_path):
    same_file = reward(
        GAME + "def reward(environments): return [type(each) is Game for each in environments]", "math.py"
    )
    outcome = outcome_of(f"{tmp_path}/math.py:Game")
    lacking = ["again", "best", "file", "lock", "log", "table"]
    kept = {"place": {"(tuple)": [1, 2]}, "moves": [{"(dataclass math.Move)": {"to": 2}}]}
    assert outcome.state == {
        "bonus": 0.5,
        "score": 3,
        **kept,
        "(not kept)": lacking,
        "(classes)": ["math.Game"],
    }
    assert len(outcome.pickled) < COPY_BYTES
    fresh = played("7", state=outcome.state, pickled=outcome.pickled)
    stored = replace(fresh, episode=replace(fresh.episode, pickled=b""))
    assert values(same_file, fresh) == [1]
    asks = "isinstance(e, Game) + 2 * (type(e).__name__ == 'Game') + 4 * hasattr(e, 'reset')"
    by_class = reward(GAME + f"def reward(environments): return [{asks} for e in environments]", "math.py")
    assert values(by_class, stored) == [7]
    elsewhere = reward(READS)
    assert values(elsewhere, fresh) == [100_023.5]
    assert "the environment's best was not kept" in values(elsewhere, stored)[0]
    plain = reward("def reward(**kw): return [e.score + e.bonus for e in kw['environments']]", "plain.py")
    assert values(plain, fresh, stored) == [3.5, 3.5]
    name = f"{tmp_path}/plain.py:reward"
    assert (keywords_taken(name), keywords_taken(name, offered=True)) == (set(), {"environments"})


class Holding:
    connection = None

    def __init__(self):
        self.connection, self.place = threading.Lock(), (1, 2)
        self.state = {"score": 5, "lock": threading.Lock()}


def test_a_default_never_stands_in_for_an_attribute_that_was_not_kept():
    copy, stored = (restored(pickled, state_of(Holding())) for pickled in (pickled_copy(Holding()), b""))
    assert (copy.state["score"], copy.place, getattr(stored, "never_set", 0)) == (5, (1, 2), 0)
    for environment, name in [(copy, "connection"), (stored, "connection"), (stored, "state")]:
        with pytest.raises(RuntimeError, match=f"environment's {name} "):
            bool(getattr(environment, name, None))


Pos = namedtuple("Pos", "floor room")
Door, Level, Side = Enum("Door", "OPEN SHUT"), IntEnum("Level", "LOW"), StrEnum("Side", "LEFT")


@dataclass(frozen=True)
class Step:
    to: object


def stored_and_read(rename=("", ""), **attributes):
    text = json.dumps(state_of(SimpleNamespace(**attributes)), allow_nan=False)
    return StandIn.of(json.loads(text.replace(*rename)))


def test_an_instance_has_its_class_if_that_is_imported_and_otherwise_its_fields():
    own = {"home": Pos(0, 3), "door": Door.OPEN, "level": Level.LOW, "side": Side.LEFT, "steps": {Step(2)}}
    same = stored_and_read(**own)
    assert (type(same.home), same.door is Door.OPEN) == (Pos, True)
    other = stored_and_read((__name__, "tabnanny"), **own)  # a module that could be imported
    assert "tabnanny" not in sys.modules
    assert vars(other) == own
    assert (type(other.home) is Pos, other.door == Door.SHUT) == (False, False)
    assert (other.home.room, other.door.name, other.level + 1, other.steps.pop().to) == (3, "OPEN", 2, 2)


def test_an_instance_that_is_more_than_its_fields_is_not_kept_and_a_key_in_one_is_hidden():
    @dataclass
    class Bag:
        items: list

        def __len__(self):
            return len(self.items)

    @dataclass
    class Login:
        password: str = field(repr=False)

    lost = {"bag": Bag([]), "day": numpy.datetime64(1, "ns"), "login": Login("hunter2")}
    state = state_of(SimpleNamespace(**lost, client=namedtuple("Client", "api_key")("hunter2")))
    assert state["(not kept)"] == list(lost)
    assert "hunter2" not in json.dumps(state)


ARRAYS = [numpy.array([[1, numpy.inf]], "float32"), numpy.zeros((0, 2), "int8"), numpy.array(["x", "oo"])]
NAMED = st.sampled_from([Pos(0, 3), Door.SHUT, Level.LOW, Side.LEFT, Step((1,)), Decimal("1.10")])
KEYS = st.integers() | st.tuples(st.integers(), st.booleans()) | NAMED
VALUES = st.recursive(
    st.one_of(st.none(), st.booleans(), KEYS, st.floats(), st.fractions(), st.text("ab", max_size=3))
    | st.sampled_from([*ARRAYS, float("-inf"), float("nan"), 1 + 2j]),
    lambda inner: st.one_of(
        st.lists(inner, max_size=2).flatmap(lambda each: st.sampled_from([each, tuple(each), deque(each)])),
        st.sets(KEYS, max_size=1),
        st.dictionaries(KEYS, inner, max_size=2),
        st.dictionaries(st.sampled_from(["a", "(tuple)", "(dict)", "(enum a.B)"]), inner, max_size=2),
        st.lists(KEYS, max_size=3).map(Counter),
        st.dictionaries(KEYS, inner, max_size=2).map(partial(defaultdict, list)),
    ),
    max_leaves=6,
)


@given(VALUES)
def test_stored_attributes_come_back_as_the_types_that_they_were(value):
    assert repr(stored_and_read(kept=value).kept) == repr(value)
