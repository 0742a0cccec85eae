"""The worked examples of docs/episodes.md, saved as it says and run."""

import re
from pathlib import Path

import pytest

import rlcore
from tests.support.episodes import assert_token_exact, call, save_speaker
from tests.support.runs import train

MANUAL = Path(rlcore.__file__).parents[1] / "docs" / "episodes.md"
SHORT = ["steps=1", "eval.problems=2", "sampling.prompts_per_step=2", "sampling.group_size=4"]


def run_example(folder, name, *overrides):
    for file, content in re.findall(r'```\w+ title="(.+)"\n((?s:.*?))```', MANUAL.read_text()):
        (folder / file).write_text(content)
    config = rlcore.load_config(folder / f"{name}.toml", [*SHORT, *overrides])
    found = rlcore.check(config)
    assert not [str(each) for each in found if each.severity == "error" or each.code == "held_out_twins"]
    rows = list(train(config, folder / "run").rollouts())
    assert_token_exact(rows, config.model.name)
    return rows


def speaking(folder, *turns):
    return f"model.name={save_speaker(folder / 'speaker', dict.fromkeys(turns, 1))}"


def test_tools(tmp_path):
    turns = (call("population", town="Town 3"), call("calculator", expression="1+1"), "\\boxed{2}")
    rows = run_example(tmp_path, "towns", speaking(tmp_path, *turns))
    results = {m["name"]: m["content"] for row in rows for m in row["conversation"] if m["role"] == "tool"}
    assert results == {"population": "2949", "calculator": "2"}
    assert {row["extracted"] for row in rows if row["ending"] == "finished"} == {"2"}


def test_an_environment(tmp_path):
    (table := tmp_path / "games.csv").write_text(
        "prompt,secret\n,(digit)\n" + "".join(f"Guess.,{secret}\n" for secret in range(1, 10))
    )
    model = speaking(tmp_path, *(f"It is {n}" for n in range(1, 10)))
    task = (f"source={table}", f"environment={tmp_path}/guess.py:Guess", "max_turns=4")
    rows = run_example(tmp_path, "guess", model, *(f"tasks.0.{setting}" for setting in task))
    assert any(row["correct"] for row in rows)
    for row in rows:
        assert row["correct"] == (row["text"] == f"It is {row['environment']['secret']}")
        assert row["ending"] == ("finished" if row["correct"] else "turn_limit")


def test_an_agent(tmp_path):
    rows = run_example(tmp_path, "checker", speaking(tmp_path, "It is 1.", "It is 2."))
    assert {(row["turns"], len(row["branches"]), row["reward"]) for row in rows} == {(2, 1, 0)}


@pytest.mark.slow
def test_the_environment_on_its_real_model(tmp_path):
    rows = run_example(tmp_path, "guess", "sampling.prompts_per_step=1", "sampling.max_tokens=64")
    assert max(row["turns"] for row in rows) > 1
