"""Each mistake that preflight promises to catch, beside the nearest setup that is sound."""

import json
import shutil

import pytest

from rlcore import load_config
from rlcore.config import RECIPES, to_data
from rlcore.preflight.machine import Machine
from rlcore.preflight.sample import sample
from rlcore.preflight.shape import read_shape
from rlcore.preflight.static import inspect
from tests import tiny
from tests.support.findings import LAPTOP, found
from tests.support.system import require

MBPP = {
    "text": "Add one.",
    "code": "def f(x): return x + 1",
    "test_list": ["assert f(1) == 2", "assert f(2) == 3"],
}


@pytest.fixture
def dataset(tmp_path):
    def write(row, count=12, name="a.jsonl", extra=(), **settings):
        rows = [
            {k: f"{v} {i}" if k in ("question", "text") else v for k, v in row.items()} for i in range(count)
        ]
        return {"source": tiny.write_rows(tmp_path / name, [*rows, *extra]), **settings}

    return write


@pytest.mark.parametrize("recipe", [name for name in RECIPES if not load_config(name).hardware.gpus])
def test_the_recipes_have_no_errors_even_without_a_judge_or_a_sandbox(recipe, lucky, trained):
    bare = Machine(LAPTOP.memory, 0, {"code": "No sandbox. Get one.", "judge": "No judge. Get one."})
    expected = {"task_left_out": "warning"} if recipe == "rlzero-mix" else {}
    overrides = [f"model.name={lucky.model.name}"]
    overrides += [f"teacher.name={trained.model_path}"] * load_config(recipe).has_teacher
    assert found(load_config(recipe, overrides), bare) == expected


@pytest.mark.parametrize(
    ("stop", "task", "expected"),
    [
        ("</answer>", {}, {"stop_never_asked": "error"}),
        ("</answer>", {"instruction": "Write Answer: n inside <answer> tags."}, {}),
        ("THE END", {}, {"stop_never_asked": "warning"}),
        ("Answer:", {}, {"stop_cuts_answer": "error"}),
        ("}", {"template": "boxed"}, {"stop_cuts_answer": "error"}),
        ("\n\n", {}, {}),
        ("\nQuestion:", {}, {}),
    ],
)
def test_stop_strings(stop, task, expected, vary):
    tasks = [{"source": "sum_digits", "template": "answer_line", **task}]
    assert found(vary(tasks=tasks, sampling={"stop": [stop]})) == expected


@pytest.mark.parametrize("stop", ["```\n", "\ndef"])
def test_a_stop_string_that_cuts_a_program(stop, vary):
    config = vary(tasks=[{"source": "python_functions"}], sampling={"stop": [stop]})
    assert found(config) == {"stop_cuts_answer": "error"}


@pytest.mark.parametrize(
    ("verifier", "code"),
    [
        ({"weight": 0}, "useless_weight"),
        ({"weight": -1}, "useless_weight"),
        ({"threshold": 0}, "useless_threshold"),
    ],
)
def test_a_reward_that_cannot_teach(verifier, code, vary):
    tasks = [{"source": "sum_digits", "verifiers": [{"name": "math", **verifier}]}]
    assert found(vary(tasks=tasks)) == {code: "error"}


def test_a_source_listed_twice(vary, dataset):
    row, digits = {"question": "Q", "answer": 1}, {"source": "sum_digits"}
    assert found(vary(tasks=[digits, digits | {"fraction": 0.5}])) == {"duplicate_source": "error"}
    assert found(vary(tasks=[dataset(row), dataset(row, name="copy.jsonl")])) == {"duplicate_source": "error"}
    assert found(vary(tasks=[digits, digits | {"template": "boxed"}])) == {"duplicate_source": "warning"}
    assert found(vary(tasks=[digits, digits | {"numbers": [5, 6]}])) == {}


def test_a_bare_one_in_the_string_form_of_a_mix(vary):
    config = vary(tasks="sum_digits 1 arithmetic_chain 1.0")
    assert [(task.count, task.fraction) for task in config.tasks] == [(1, None), (None, 1.0)]
    assert found(config) == {"count_of_one": "warning"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, None),
        ({"template": "rlzero_code"}, None),
        ({"template": "rlzero_math"}, "template_mismatch"),
        ({"template": "boxed", "verifier": "math"}, "template_mismatch"),
        ({"template": "boxed", "verifiers": [{"name": "judge"}, {"name": "code"}]}, "template_mismatch"),
        ({"verifiers": [{"name": "judge"}, {"name": "code"}]}, None),
        ({"instruction": "Just do it."}, "instruction_omits_format"),
    ],
)
def test_code_under_a_template_that_does_not_ask_for_code(settings, expected, vary, dataset):
    require("bubblewrap", "bwrap")
    findings = found(vary(tasks=[dataset(MBPP, 4, **settings)]))
    assert findings.get(expected) == "error" if expected else findings == {}


def test_math_under_a_code_template(vary):
    findings = found(vary(tasks=[{"source": "sum_digits", "template": "code"}]))
    assert findings == {"template_mismatch": "error"}


def test_preference_data_as_a_task(vary, dataset):
    config = vary(tasks=[dataset({"question": "Q", "chosen": "a", "rejected": "b"})])
    [finding] = inspect(config, LAPTOP).findings
    assert (finding.code, finding.fatal, finding.key) == ("not_task_data", True, "tasks.0.source")
    assert "preference" in finding.message


def test_references_that_the_verifier_cannot_read(vary, dataset):
    prose = {"question": "Q", "answer": "It depends on the weather"}
    assert found(vary(tasks=[dataset(prose, verifier="math")])) == {"unreadable_references": "error"}
    assert found(vary(tasks=[dataset(prose)])) == {}
    mostly_numbers = dataset({"question": "Q", "answer": 1}, name="b.jsonl", extra=[prose])
    assert found(vary(tasks=[mostly_numbers])) == {"unreadable_references": "warning"}


def test_references_that_the_verifier_would_mark_wrong(vary, dataset):
    require("bubblewrap", "bwrap")
    two_lines = dataset({"question": "Q", "answer": "roses are red\nviolets are blue"}, verifier="exact")
    bad_tests = dataset(MBPP | {"test_list": ["assert f(1) == 3", "assert f(2) == 4"]}, 4, "b.jsonl")
    out_of_reach = {"source": "sum_digits", "threshold": 1.5}
    for task in (two_lines, bad_tests, out_of_reach):
        assert found(vary(tasks=[task])) == {"references_marked_wrong": "error"}


def test_a_function_that_is_missing_or_fails(vary, dataset, tmp_path):
    (tmp_path / "r.py").write_text("def f(completions, level, **_): return level")
    task = dataset({"question": "Q", "answer": 1}, verifier=f"{tmp_path}/r.py:f")
    assert found(vary(tasks=[task])) == {"verifier_fails": "error"}
    assert found(vary(tasks=[task | {"verifier": f"{tmp_path}/r.py:g"}])) == {"verifier_unavailable": "error"}
    assert (
        found(vary(tasks=[task | dataset({"question": "Q", "answer": 1, "level": 1}, name="b.jsonl")])) == {}
    )


def test_a_judge_that_the_worker_lacks_or_only_the_worker_has(vary):
    config = vary(tasks=[{"source": "open_questions"}])
    assert found(config, Machine(LAPTOP.memory, 0, {"judge": "None. Set one."})) == {
        "verifier_unavailable": "error"
    }
    assert len(inspect(config, LAPTOP).prompts) == 1


def test_prompts_beyond_the_context(vary, dataset):
    long = {"question": "z " * 2000, "answer": 1}
    config = vary(tasks=[dataset(long, 4)], sampling={"max_prompt_tokens": 100_000})
    [finding] = [each for each in inspect(config, LAPTOP).findings if each.severity == "error"]
    assert (finding.code, "context of 2,048" in finding.message) == ("prompts_too_long", True)
    one_in_many = dataset({"question": "Q", "answer": 1}, 3000, "b.jsonl", [long])
    assert found(vary(tasks=[one_in_many])) == {"prompts_too_long": "warning"}


def test_evaluation_problems_that_are_also_in_training(vary, dataset):
    row = {"question": "Q", "answer": 1}
    train, few = dataset(row, 30), dataset({"problem": "q  3", "answer": 1}, 1, "b.jsonl")
    assert found(vary(tasks=[train], eval={"sets": [few]})) == {"eval_overlap": "warning"}
    assert found(vary(tasks=[train], eval={"sets": [train]})) == {"eval_overlap": "error"}
    assert found(vary(tasks=[train], eval={"sets": [dataset(row | {"question": "R"}, name="c.jsonl")]})) == {}


def test_problems_that_differ_in_their_system_prompt_and_reference_do_not_overlap(vary, tmp_path):
    def source(name, cases):
        turns = [
            [{"role": "system", "content": system}, {"role": "user", "content": "Go."}] for system, _ in cases
        ]
        rows = [{"prompt": prompt, "answer": case[1]} for prompt, case in zip(turns, cases, strict=True)]
        return {"source": tiny.write_rows(tmp_path / name, rows)}

    tasks = [source("a.jsonl", [(f"Double {i}", 2 * i) for i in range(12)])]
    assert found(vary(tasks=tasks, eval={"sets": [source("b.jsonl", [("Double 50", 100)])]})) == {}
    reworded = [source("c.jsonl", [("Twice 3", 6)])]
    assert found(vary(tasks=tasks, eval={"sets": reworded})) == {"eval_overlap": "warning"}


def test_held_out_problems_that_a_runs_model_may_have_been_trained_on(vary, trained):
    model = {"name": str(trained.model_path)}
    assert found(vary(model=model)) == found(vary(model=model, kind="eval", eval={"problems": 20})) == {}
    assert found(vary(model=model, kind="eval", eval={"problems": 80})) == {"maybe_trained_on": "error"}
    assert found(vary(model=model, eval={"seed": 1})) == {"maybe_trained_on": "warning"}


def test_a_model_too_large_for_the_machine(vary, lucky, tmp_path):
    folder = shutil.copytree(lucky.model.name, tmp_path / "large")
    shape = {"hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32, "vocab_size": 32000}
    shape |= {"num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | shape))
    assert read_shape(folder).parameters == pytest.approx(6.74e9, rel=0.01)
    config = vary(model={"name": str(folder), "device": "auto"})
    assert found(config) == found(config, Machine(10**12, 80 * 10**9, {})) == {"model_too_large": "error"}
    assert found(config, Machine(LAPTOP.memory, 141 * 10**9, {})) == {}


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gpt2", "gemma2", "mamba", "bloom"])
def test_parameters_are_counted_without_building_the_model(architecture, tmp_path):
    model = tiny.model(architecture)
    model.save_pretrained(tmp_path)
    unread = (
        1024 * 32 if architecture == "gpt2" else 0
    )  # its position table, which matters only in a tiny model
    assert read_shape(tmp_path).parameters == pytest.approx(model.num_parameters() - unread, rel=0.06)


def test_thinking_with_too_few_tokens(vary):
    assert found(vary(model={"thinking": True})) == {"thinking_budget": "warning"}


def test_the_sample_says_whether_each_task_is_within_reach(vary, lucky, dataset, tmp_path):
    (tmp_path / "r.py").write_text(
        "def f(completions, answer, **_): return [1.0] * len(completions)\n"
        "def g(completions, **_): return list(range(len(completions)))"
    )
    usual = to_data(lucky)["tasks"][0]
    asked = {"question": "Name lucky number", "answer": "9"}
    tasks = [
        usual,
        usual
        | dataset(asked, name="hard.jsonl", verifiers=[{"name": "math"}, {"name": f"{tmp_path}/r.py:g"}]),
        usual | dataset(asked, name="easy.jsonl", verifier=f"{tmp_path}/r.py:f"),
        usual | {"template": "boxed", "name": "boxed"},
    ]
    result = sample(vary(tasks=tasks, eval={"problems": 0}), lambda *_: None)
    assert [(f["code"], f["key"]) for f in result["findings"] if f["code"] != "mostly_truncated"][:3] == [
        ("too_hard", "tasks.1.source"),
        ("too_easy", "tasks.2.source"),
        ("too_hard", "tasks.3.source"),
    ]
    assert result["findings"][-1]["message"].startswith("The model can learn from lucky.jsonl")
    shown = [r for group in result["groups"] if group["task"] == "lucky.jsonl" for r in group["rollouts"]]
    assert result["tasks"]["lucky.jsonl"]["pass_rate"] == sum(r["correct"] for r in shown) / 18
    assert (result["tasks"]["boxed"]["format_rate"], result["tasks"]["easy.jsonl"]["signal_rate"]) == (0, 0)
    assert result["estimate"]["run_seconds"] == pytest.approx(10 * result["estimate"]["step_seconds"])


def test_one_problem_is_not_called_problems(vary, dataset):
    config = vary(tasks=[dataset({"question": "Why?", "answer": "4"}, count=2, examples=0)])
    said = {each.code: each.message for each in inspect(config, LAPTOP).findings}
    assert said["few_held_out"].startswith("Only 1 problem is held out")
    assert "its 1 training problem about" in said["many_epochs"]
