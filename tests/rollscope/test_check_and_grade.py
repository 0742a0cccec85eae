import json

import pytest

from rlcore.config import to_toml
from rlcore.config.verifiers import VERIFIERS
from tests import tiny
from tests.support.judge_server import judge_server
from tests.support.system import require, rollscope, rollscope_here


def test_check_reports_an_error_and_train_heeds_it_unless_forced(vary, tmp_path):
    (tmp_path / "run.toml").write_text(to_toml(vary(steps=1, eval={"problems": 0})))
    mistaken = [tmp_path / "run.toml", "--set", 'sampling.stop=["</answer>"]']
    checked = rollscope("check", *mistaken, "--json")
    error, warning = json.loads(checked.stdout)["findings"]
    assert (checked.returncode, error["severity"], error["code"]) == (1, "error", "stop_never_asked")
    assert (warning["severity"], "sampling.stop" in error["fix"]) == ("warning", True)

    refused = rollscope_here("train", *mistaken, "--out", tmp_path / "run")
    assert (refused.returncode, (tmp_path / "run").exists()) == (1, False)
    assert error["message"] in refused.stderr
    assert "--force" in refused.stderr
    assert rollscope_here("train", *mistaken, "--out", tmp_path / "run", "--force").returncode == 0


def test_check_gives_a_faulty_config_as_findings_too():
    checked = rollscope("check", "quickstart", "--set", "sampling.temprature=1", "--json")
    [finding] = json.loads(checked.stdout)["findings"]
    assert (checked.returncode, finding["code"]) == (1, "invalid_config")
    assert finding["fix"] == "Did you mean sampling.temperature?"


def grade(tmp_path, rows, *flags, **environment):
    result = rollscope_here(
        "grade", tiny.write_rows(tmp_path / "a.jsonl", rows), "--verifier", *flags, **environment
    )
    assert (result.returncode, result.stderr) == (0, "")
    graded = map(json.loads, result.stdout.splitlines())
    return [(row["score"], row["correct"], row["extracted"], row["status"]) for row in graded]


def test_grade_reads_any_format_in_order_and_gives_no_free_reward(tmp_path):
    responses = [
        "\\boxed{42}",
        "Answer: 42",
        "[ANSWER] 41",
        "\\boxed{42}, no: \\boxed{",
        "It may be 42.",
        "42",
    ]
    rows = [{"response": response, "reference": 42} for response in responses]
    rows += [{"response": "<answer>42", "reference": each} for each in (["42"], "6 * 7\n#### 42")]
    rows.append({"Response": "Answer: no idea at all", "Reference": "no idea at all"})
    assert grade(tmp_path, rows, "math") == [
        *[(1, True, "42", "ok")] * 2,
        (0, False, "41", "ok"),
        *[(0, False, None, "no_answer")] * 2,
        *[(1, True, "42", "ok")] * 3,
        (None, None, None, "error"),
    ]


def test_grade_runs_programs_fenced_or_bare(tmp_path):
    require("bubblewrap", "bwrap")
    responses = ["```\npython\ndef f(x): return x\n```", "def f(x): return 1", "import sys; sys.exit(0)"]
    rows = [{"response": each, "reference": ["assert f(1) == 1", "assert f(2) == 2"]} for each in responses]
    assert [row[:2] for row in grade(tmp_path, rows, "code")] == [(1, True), (0.5, False), (0, False)]


def test_grade_asks_the_judge_and_leaves_correct_open(tmp_path):
    with judge_server("Grade: 9") as judge:
        rows = [{"prompt": "Why?", "response": "Because."}]
        assert grade(tmp_path, rows, "judge", **judge.environment) == [(0.9, None, None, "ok")]


def test_grade_gives_a_function_the_other_columns(tmp_path):
    (tmp_path / "r.py").write_text("def f(prompts, completions, level, **_): return level")
    rows = [{"prompt": "p", "response": "r", "level": level} for level in (3, 1)]
    graded = grade(tmp_path, rows, f"{tmp_path}/r.py:f", "--threshold", "2")
    assert [row[:2] for row in graded] == [(3, True), (1, False)]


@pytest.mark.parametrize(
    ("verifier", "row", "message"),
    [
        ("maths", {}, "Did you mean math?"),
        ("math", {"text": "4"}, 'line 2: there is no "response"'),
        ("judge", {"response": "4"}, "ROLLSCOPE_JUDGE_URL"),
    ],
)
def test_a_mistake_in_grading_is_one_line_and_no_output(verifier, row, message, tmp_path):
    file = tiny.write_rows(tmp_path / "a.jsonl", [{"response": "4", "reference": "4"}, row])
    result = rollscope_here("grade", file, "--verifier", verifier)
    [line] = result.stderr.splitlines()
    assert (result.returncode, result.stdout, message in line) == (1, "", True)


def test_grades_help_lists_every_verifier():
    words = rollscope_here("grade", "--help").stdout.split()
    assert [name for name in VERIFIERS if f"{name}," not in words] == ["teacher", "environment"]  # no text
