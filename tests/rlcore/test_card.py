"""The model card, read as a Markdown renderer reads it."""

import shutil
import tomllib

import pytest

from rlcore import RunDir
from rlcore.config import to_data, to_toml, validate
from rlcore.kinds.card import model_card
from rlcore.rundir import evaluations_at
from rlcore.stats.verdict import describe
from tests import tiny
from tests.support.cards import block, parse
from tests.support.released import RUN
from tests.support.runs import train


def test_a_finished_runs_card_has_its_verdict_config_and_hashes_but_no_folders(trained, lucky):
    card = (trained.model_path / "README.md").read_text()
    front, tokens = parse(card)
    assert (front["library_name"], front.get("base_model")) == ("transformers", None)
    assert f"**better**. {describe(trained.verdict())}" in card
    assert "SHA-256 of rows" in card
    assert "chosen on" not in card
    config = tomllib.loads(block(tokens, "toml"))
    assert (config["optimizer"], config["tasks"][0]["source"]) == (to_data(lucky)["optimizer"], "lucky.jsonl")
    assert str(trained.path.parent) not in card


def test_its_example_runs_and_prompts_as_training_did(trained, monkeypatch, capsys):
    monkeypatch.chdir(trained.model_path)
    names = {}
    asked = next(trained.rollouts())["question"]
    exec(block(parse(model_card(trained, 10))[1], "python").replace("What is 17 + 25?", asked), names)
    assert names["inputs"].input_ids[0].tolist() in [row["prompt_ids"] for row in trained.rollouts()]
    assert capsys.readouterr().out == "Answer: 7\n"


@pytest.mark.parametrize(("chat", "template"), [(True, "boxed"), (False, "boxed"), (True, "rlzero_math")])
def test_the_folder_has_nothing_of_the_users_and_the_example_takes_it_back(
    chat, template, vary, tmp_path, monkeypatch
):
    rows = [{"topic": f"PRIVATE row {i}", "answer": f"{i}"} for i in range(30)]
    wording = {"system": "PRIVATE system", "instruction": "PRIVATE instruction"}
    task = {
        "source": tiny.write_rows(tmp_path / "rows.jsonl", rows),
        "prompt_format": "PRIVATE format {topic}",
        "verifiers": [{"name": "math", "rubric": "PRIVATE rubric"}],
    }
    config = vary(
        steps=1,
        model={"name": str(tiny.save(tmp_path / "model", tiny.model(), chat))},
        tasks=[task | wording | {"template": template, "examples": 0}],
        eval={"problems": 2},
        tracking={"wandb_entity": "PRIVATE"},
    )
    run = train(config, tmp_path / "run")
    for file in run.model_path.iterdir():
        assert b"PRIVATE" not in file.read_bytes(), file.name
        assert bytes(tmp_path) not in file.read_bytes(), file.name
    monkeypatch.chdir(run.model_path)
    code, row = block(parse((run.model_path / "README.md").read_text())[1], "python"), next(run.rollouts())
    exec(code, {})
    filled = {"YOUR SYSTEM PROMPT": wording["system"], "YOUR INSTRUCTION": wording["instruction"]}
    for blank, text in (filled | {"What is 17 + 25?": row["question"], "# turns": "turns"}).items():
        code = code.replace(blank, text)
    exec(code, names := {})
    assert names["inputs"].input_ids[0].tolist() == row["prompt_ids"]


def test_a_built_in_tasks_example_is_a_prompt_of_training_while_the_rows_last(vary, tmp_path, monkeypatch):
    run = train(vary(steps=1, tasks=[{"source": "sum_digits"}], eval={"problems": 2}), tmp_path)
    monkeypatch.chdir(run.model_path)
    exec(block(parse(model_card(run, 1))[1], "python"), names := {})
    assert names["inputs"].input_ids[0].tolist() == next(run.rollouts())["prompt_ids"]
    (tmp_path / "attempts/1/rows.jsonl").unlink()
    exec(block(parse(model_card(run, 1))[1], "python"), names)
    assert names["question"] == "What is 17 + 25?"


@pytest.mark.parametrize("is_first_release", [False, True])
def test_the_verdict_outlasts_the_rows(is_first_release, trained, tmp_path):
    run = RunDir(shutil.copytree(RUN if is_first_release else trained.path, tmp_path / "run"))
    verdict = describe(run.verdict())
    for file in run.path.glob("attempts/*/rows.jsonl"):
        file.write_text("cut")
    assert verdict in model_card(run, run.config.steps)


def test_a_snapshots_card_is_about_its_own_step_and_names_stay_text(rival):
    name = "` <img src=x>\n\n# [a](b) ```"
    card = model_card(rival, 4, name)
    for event in evaluations_at(rival.path, 4).values():
        assert describe(event.data["verdict"]) in card
    assert "chosen on these same problems" in card
    assert "was not evaluated" in model_card(rival, 3)
    inline = [child for token in parse(card)[1] for child in (token, *(token.children or ()))]
    assert not {token.type for token in inline} & {"html_inline", "html_block", "link_open", "image"}
    assert {" ".join(name.split()), "<b>sevens</b>"} <= {t.content for t in inline if t.type == "code_inline"}


def test_a_forks_base_model_is_the_hub_id_that_it_goes_back_to(tmp_path):
    for name, model in (("first", "owner/base"), ("fork", str(tmp_path / "first/attempts/1/snapshot-1"))):
        shutil.copytree(RUN, tmp_path / name)
        config = validate(to_data(RunDir(RUN).config) | {"model": {"name": model}})
        (tmp_path / name / "config.toml").write_text(to_toml(config))
    card = model_card(RunDir(tmp_path / "fork"), 2)
    assert parse(card)[0]["base_model"] == "owner/base"
    assert "64dddb292c6fad5543b06e80ddd9f932c22e9301c4d58a6d06ac7603f9ebeb96" in card
    assert ("/data" in card, str(tmp_path) in card) == (False, False)
