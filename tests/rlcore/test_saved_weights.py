"""A merged model's score is that of its own weights."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from rlcore import RunDir
from rlcore.config import to_data
from rlcore.jobs.saved_weights import try_to_score
from rlcore.kinds.card import model_card
from rlcore.stats.saved_score import UNSCORED, loss_warning
from rollscope.commands.merge import run_merge
from tests import tiny
from tests.support.runs import SHORT, train


def unheard(*_):
    pass


def test_a_gain_that_bfloat16_rounds_away_is_reported_as_lost(vary, tokenizer, tmp_path, capsys):
    """The model says 3 or 7, whichever a hidden unit leans to. The two are level until LoRA tips it."""
    [three], [seven] = (tokenizer.encode(digit, add_special_tokens=False) for digit in "37")
    model = tiny.model(tie_word_embeddings=False, num_hidden_layers=1)
    with torch.no_grad():
        for name, value in model.named_parameters():
            value.fill_(1.0 if "norm" in name or "embed" in name else 0.0)
        layer = model.model.layers[0].mlp
        for weight in (layer.gate_proj.weight, layer.up_proj.weight, layer.down_proj.weight):
            weight.fill_(1 / 32)
        model.lm_head.weight[[three, seven], 2:] = 1.0
        model.lm_head.weight[three, 0] = model.lm_head.weight[seven, 1] = 1.0
    rows = [{"question": f"Name lucky number {i}.", "answer": "7"} for i in range(60)]
    task = {
        "source": tiny.write_rows(tmp_path / "rows.jsonl", rows),
        "template": "plain",
        "verifier": "exact",
    }
    config = vary(
        steps=2,
        model={"name": str(tiny.save(tmp_path / "base", model))},
        tasks=[task],
        lora={"rank": 2, "alpha": 2, "targets": ["down_proj"]},
        sampling={"max_tokens": 1},
        algorithm={"mask_truncated": False},
        optimizer={"learning_rate": 1e-4},
        eval={"problems": 20},
    )
    run = train(config, tmp_path / "run")
    assert (run.verdict()["before"], run.verdict()["after"]) == (0, 1)
    for dtype, figure in (("float32", "100.0%"), ("bfloat16", "0.0%")):
        run_merge(str(run.model_path), tmp_path / dtype, None, dtype)
        printed, card = capsys.readouterr().out, (tmp_path / dtype / "README.md").read_text()
        saved, _, own = card.partition("### Held-out problems during training")
        assert "The run's own score at step 2: accuracy 100.0%" in printed
        assert f"as saved in {dtype}: accuracy {figure}" in printed
        assert (f"Accuracy {figure}" in saved, "Accuracy 100.0%" in own) == (True, True)
        for text in (printed, saved):
            assert ("have lost all of the run's gain" in text) == (dtype == "bfloat16")


def test_float32_weights_are_not_rounded_to_be_evaluated(trained, tmp_path):
    settings = shutil.copytree(trained.path, tmp_path / "run") / "config.toml"
    settings.write_text(settings.read_text().replace('dtype = "auto"', 'dtype = "bfloat16"'))
    run = RunDir(tmp_path / "run")
    assert run.config.model.dtype == "bfloat16"
    score, _ = try_to_score(run, 10, run.model_path, unheard)
    assert (score["computed_in"], score["against_own"]["fixed"], loss_warning(score)) == ("float32", 0, "")


def test_a_run_from_python_is_scored_on_its_stored_rows_unless_its_reward_is_an_object(vary, tmp_path):
    rows = [{"question": f"Name lucky number <b>{i}</b>.", "answer": "7"} for i in range(20)]
    data, task = to_data(vary(**SHORT)), {"source": rows, "template": "answer_line", "examples": 0}
    run = train(data | {"tasks": [task]}, tmp_path / "rows")
    assert try_to_score(run, 2, run.model_path, unheard)[0]["evaluation"]["n"] == 4
    settings = run.path / "config.toml"  # as another process finds a run whose reward was an object
    settings.write_text(
        settings.read_text().replace('verifier = "auto"', 'verifier = "python:mine@0123456789abcdef"')
    )
    assert try_to_score(run, 2, run.model_path, unheard) == (
        None,
        "The reward mine was a Python object, and a run stores no code.",
    )


@pytest.mark.parametrize("change", ["data", "grader", "missing", "weights"])
def test_weights_that_cannot_be_compared_get_no_score(change, vary, tmp_path):
    data, reward = tiny.write_lucky_numbers(tmp_path / "lucky.jsonl"), tmp_path / "reward.py"
    reward.write_text(
        "def right(completions, **_):\n    return [float('7' in str(c)) for c in completions]\n"
    )
    task = {"source": str(data), "template": "answer_line", "examples": 0}
    task |= {"verifier": f"{reward}:right"} if change == "grader" else {}
    run = train(vary(tasks=[task], **SHORT), tmp_path / "run")
    if change == "data":
        data.write_text(data.read_text().replace("Name", "Say"))
    elif change == "grader":
        reward.write_text(reward.read_text().replace("7", "3"))
    elif change == "missing":
        data.unlink()
    else:
        weights = run.model_path / "model.safetensors"
        save_file(dict([*load_file(weights).items()][1:]), weights, {"format": "pt"})
    score, why_not = try_to_score(run, 2, run.model_path, unheard)
    reasons = {"data": "data has changed", "grader": "reward.py", "missing": "lucky.jsonl", "weights": "lack"}
    assert (score, reasons[change] in why_not) == (None, True)
    assert UNSCORED in model_card(run, 2, exported=True, score=score)
