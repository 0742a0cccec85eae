"""What preflight says of episodes."""

import json

import pytest

from rlcore.config import to_data, validate
from rlcore.errors import UserError
from rlcore.preflight.sample import sample
from rlcore.preflight.static import inspect
from tests.support.episodes import call, episode_config, notes, write_code

SUM = call("calculator", expression="3+4")
ANSWERS = {"Answer: 7": 1, "Answer: 3": 1}
CODE = '''
import urllib.request, json
from pathlib import Path as Maze

class Door:
    def reset(self, **row):
        return " It is red."

    def delete(self, path: str, force: bool) -> str:
        """Deletes a file."""
        note("deleted")

    def on_reply(self, text):
        note("replied")

class Stuck:
    def reset(self, level):
        pass

class Hinted:
    def reset(self, answer: int, question: float):
        pass

def solve(row, base_url, api_key):
    body = json.dumps({"messages": [{"role": "user", "content": "Think. " * 400}]}).encode()
    headers = {"Authorization": f"Bearer {api_key}"}
    urllib.request.urlopen(urllib.request.Request(f"{base_url}/chat/completions", body, headers))

def idle(row, base_url, api_key):
    return 1
'''


def report_of(folder, **task):
    path = write_code(folder, CODE)
    named = {key: f"{path}:{name}" if key in ("agent", "environment") else name for key, name in task.items()}
    return inspect(episode_config(folder, ANSWERS, named))


def test_it_quotes_a_cell_that_does_not_fit_its_hint(tmp_path):
    findings = report_of(tmp_path, environment="Hinted").findings
    [error] = [each for each in findings if each.severity == "error"]
    assert "Hinted.reset takes question as float, but the row has 'Name lucky number" in error.message


def test_it_shows_a_whole_episode_and_calls_no_tool(tmp_path):
    report = report_of(tmp_path, environment="Door")
    [[parts]] = [prompt["episode"] for prompt in report.prompts]

    trained = [part["text"].removesuffix("</s>") for part in parts if part["trained"]]
    assert trained == [call("delete", path="...", force=True), "(a reply)", "Answer: 7"]
    assert "It is red." in parts[0]["text"]
    assert "Deletes a file." in parts[0]["text"]
    assert "(its result)" in parts[2]["text"]
    assert notes(tmp_path) == []
    assert not [each for each in report.findings if each.severity == "error"]


@pytest.mark.parametrize(
    ("task", "code", "words"),
    [
        ({"environment": "Stuck"}, "episode_fails", "level"),
        ({"agent": "idle"}, "episode_fails", "never asked the model"),
        ({"agent": "solve"}, "prompts_too_long", "begins with a prompt of 2,"),
        ({"environment": "Dor"}, "cannot_play", "Did you mean Door?"),
        ({"environment": "Mase"}, "cannot_play", "Did you mean Maze?"),
        ({"environment": "Xyz"}, "cannot_play", "Use one of: Door, Stuck, Hinted."),
        ({"tools": ["calculator"], "verifier": "environment"}, "cannot_play", "no such reward"),
    ],
)
def test_an_episode_that_cannot_be_played_is_an_error(tmp_path, task, code, words):
    [error] = [each for each in report_of(tmp_path, **task).findings if each.severity == "error"]
    assert error.code == code
    assert words in str(error)


def test_the_sample_gives_the_share_of_valid_calls(tmp_path):
    turns = {SUM: 1, call("abacus"): 3, **ANSWERS}
    result = sample(episode_config(tmp_path, turns, {"tools": ["calculator"]}), lambda *_: None)

    calls = [each for group in result["groups"] for row in group["rollouts"] for each in row["calls"]]
    share = sum(each["tool"] == "calculator" for each in calls) / len(calls)
    assert 0 < share == result["tasks"]["lucky.jsonl"]["valid_call_rate"]
    [finding] = [each for each in result["findings"] if each["code"] == "few_valid_calls"]
    assert f"({share:.0%})" in finding["message"]
    assert json.loads(json.dumps(result))["groups"][0]["rollouts"][0]["conversation"]


@pytest.mark.parametrize(
    ("draw", "is_fixed"),
    [("self.own.random()", False), ("self.numpys.random()", False), ("next(COUNTER)", True)],
)
def test_an_environment_that_draws_one_problem_every_time_is_found(tmp_path, draw, is_fixed):
    code = f"""
    import itertools, random, numpy
    COUNTER = itertools.count()

    class Drawing:
        def __init__(self):
            self.own, self.numpys = random.Random(0), numpy.random.default_rng(0)

        def reset(self, **row):
            self._secret = {draw}

        def get_reward(self):
            return 0
    """
    task = {"environment": f"{write_code(tmp_path, code)}:Drawing", "template": "auto"}
    findings = inspect(episode_config(tmp_path, ANSWERS, task, [{"prompt": "Play."}] * 100)).findings
    assert ("same_episode" in {each.code for each in findings}) == is_fixed


def test_a_broken_tool_is_quoted_and_what_is_not_stored_is_named(tmp_path):
    code = """
    class Shop:
        def reset(self, **row):
            self.best, self.till = float("inf"), object()

        def stock(self, item: str):
            self.failed = object()
            open("no-such-db")

        def price(self, item: str):
            return {}[item]

    def reward(environments, **row):
        return [0.0 for _ in environments]
    """
    file = write_code(tmp_path, code)
    turns = {call(name, item=item): 1 for name in ("stock", "price") for item in "ab"}
    task = {"environment": f"{file}:Shop", "verifier": f"{file}:reward", "max_turns": 1}
    config = episode_config(tmp_path, turns, task)
    [early] = [each for each in inspect(config).findings if each.code == "state_not_kept"]
    found = sample(config, lambda *_: None)["findings"]
    stock, price, late = (each for each in found if each["code"] in ("tool_always_fails", "state_not_kept"))
    assert (stock["severity"], price["severity"]) == ("error", "warning")
    assert "FileNotFoundError" in stock["message"]
    assert "(own.py, line 12)" in stock["message"]
    assert "KeyError" in price["message"]
    assert "jsonl: till." in early.message
    assert "jsonl: failed, till." in late["message"]


def test_a_reward_that_the_environment_does_not_give_is_pointed_out(tmp_path):
    code = "class Typo:\n    def reset(self, **row): pass\n    def get_rewards(self): return 1"
    task = {"environment": f"{write_code(tmp_path, code)}:Typo"}
    found = {each.code: each.severity for each in inspect(episode_config(tmp_path, ANSWERS, task)).findings}
    assert (found["misspelt_method"], found["no_own_reward"]) == ("error", "warning")
    unanswered = episode_config(tmp_path, ANSWERS, task, [{"prompt": f"Play {i}."} for i in range(9)])
    assert "has no get_reward method" in inspect(unanswered).findings[0].message


@pytest.mark.parametrize(
    ("method", "code", "said"),
    [
        ("def get_reward(self): return '1'", "reward_fails", "returned '1'"),
        ("def get_reward(self): self.won", "no_own_reward", "no get_reward method that returns a value"),
        ("def helper(self, x): pass", "undescribed_tool", "helper has no description and neither a type"),
    ],
)
def test_a_slip_in_an_environment_is_named(tmp_path, method, code, said):
    file = write_code(tmp_path, f"class Slip:\n    def reset(self, **row): self.won = 0\n    {method}")
    findings = inspect(episode_config(tmp_path, ANSWERS, {"environment": f"{file}:Slip"})).findings
    assert said in next(each.message for each in findings if each.code == code)


def test_the_same_rows_may_be_played_in_two_ways_but_there_must_be_rows(tmp_path):
    data = to_data(episode_config(tmp_path, ANSWERS, {"tools": ["calculator"]}))
    data["tasks"].append(data["tasks"][0] | {"tools": ["price"]})
    [twice] = [each for each in inspect(validate(data)).findings if each.code == "duplicate_source"]
    assert twice.severity == "warning"
    with pytest.raises(UserError, match=r"tasks\.0.*needs a source, even if it draws"):
        validate(data | {"tasks": [{"environment": "plugin:game"}]})
