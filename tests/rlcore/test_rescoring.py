import json
import shutil
from datetime import date
from decimal import Decimal
from itertools import combinations
from random import Random

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcore import RunDir, UserError, check
from rlcore.config import to_data, validate
from rlcore.config.objects import verifier_tables
from rlcore.config.overrides import apply_overrides
from rlcore.kinds.grpo import _step_line
from rlcore.rescoring.agreement import agreements
from rlcore.rescoring.comparison import is_reranked
from rlcore.rescoring.settings import set_weights
from rlcore.rescoring.survey import read_answer
from rlcore.rescoring.trouble import trouble_step
from rlcore.rundir.marks import MARKS, Marked, read_marks
from rlcore.stats.measures import Measure
from rollscope.commands.export import run_export
from rollscope.commands.grade import run_grade
from rollscope.commands.rescore import run_rescore
from tests import tiny
from tests.support.judge_server import Response, judge_server
from tests.support.logs import trl_copy, verl_run
from tests.support.released import RUN, STORED
from tests.support.runs import train

GAMEABLE = """
import pathlib

def threes(completions, favourite, **kwargs):
    with pathlib.Path(__file__).with_name("calls").open("a") as calls:
        calls.write(".")
    return [float(text.endswith(digit)) for text, digit in zip(completions, favourite)]
"""


@pytest.fixture(scope="module")
def original(lucky, vary, tmp_path_factory):
    """A run whose second reward pays more for saying 3 than its first does for being right."""
    folder = tmp_path_factory.mktemp("gamed")
    (folder / "rewards.py").write_text(GAMEABLE)
    rows = [
        {"question": f"Name lucky number <b>{i}</b>.", "answer": "7777777339"[i % 10], "favourite": "3"}
        for i in range(100)
    ]
    verifiers = [{"name": "exact"}, {"name": f"{folder}/rewards.py:threes", "weight": 3}]
    task = {"source": tiny.write_rows(folder / "rows.jsonl", rows), "verifiers": verifiers}
    config = vary(
        steps=4,
        tasks=[to_data(lucky)["tasks"][0] | task],
        optimizer={"learning_rate": 3e-4},
        eval={"problems": 20, "every": 2},
    )
    return train(config, folder / "run")


@pytest.fixture
def gamed(original, tmp_path):
    return RunDir(shutil.copytree(original.path, tmp_path / "run"))


def calls_made(original):
    return (original.path.parent / "calls").stat().st_size


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_new_weight_is_counted_right_runs_no_verifier_and_changes_no_file(original, gamed):
    before, made = contents(gamed.path), calls_made(original)
    result = gamed.rescore(["tasks.0.verifiers.1.weight=0"])
    assert (calls_made(original), contents(gamed.path)) == (made, before)
    assert (result["graded"], result["reused"]) == ([], ["exact", "threes"])

    rows, flipped = list(gamed.rollouts()), 0
    for start in range(0, len(rows), 6):
        group = rows[start : start + 6]
        mean = sum(row["correct"] for row in group) / 6
        flipped += sum((row["correct"] - mean) * row["advantage"] < 0 for row in group)
    assert result["rollouts"] == len(rows)
    assert result["changed"] == sum(row["text"].endswith("3") for row in rows) > 0
    assert result["flipped"] == flipped == len(result["flips"]) > 0
    moves = [abs(each["old"]["advantage"] - each["new"]["advantage"]) for each in result["flips"]]
    assert moves == sorted(moves, reverse=True)
    assert [each["old"] for each in result["steps"]] == pytest.approx([m["reward"] for m in gamed.metrics()])
    assert [each["new"] for each in result["steps"]] == pytest.approx(
        [each["correct"] / each["rollouts"] for each in gamed.metrics()]
    )
    assert json.loads(json.dumps(result["recorded_verdict"])) == json.loads(json.dumps(gamed.verdict()))
    assert f"the advantage of {flipped} changes sign" in repr(result)


def test_the_command_names_each_score_and_weight_behind_a_flip(gamed, capsys):
    run_rescore(gamed.path, ["tasks.0.verifiers.1.weight=0"], 1, False, None, False)
    printed = capsys.readouterr().out
    flip = gamed.rescore(["tasks.0.verifiers.1.weight=0"])["flips"][0]
    exact, threes = (part["score"] for part in flip["old"]["scores"])
    for side, weight in (("old", 3), ("new", 0)):
        terms = f"(exact {exact:g}, threes {threes:g} x {weight})"
        assert f"{side}: reward {flip[side]['reward']:.3g} {terms}" in printed


def test_it_gives_what_a_run_with_that_reward_records(gamed, tmp_path, capsysbinary):
    """Both sample their first step from the same weights with the same seed."""
    overrides = ["tasks.0.verifiers.1.weight=-0.5", "tasks.0.reward_wrong=-1", "algorithm.overlong_tokens=6"]
    run_rescore(gamed.path, overrides, 1, False, tmp_path / "rows.jsonl", True)
    data = to_data(gamed.config) | {"steps": 1}
    apply_overrides(data, json.loads(capsysbinary.readouterr().out)["overrides"])
    other = list(train(validate(data), tmp_path / "other").rollouts())
    rescored = list(map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines()))[: len(other)]
    fields = ("text", "reward", "reward_parts", "advantage", "left_out", "correct", "scores", "extracted")
    assert [[row[name] for name in fields] for row in rescored] == [
        [r[name] for name in fields] for r in other
    ]


def test_with_nothing_changed_every_verifier_runs_again_and_agrees(original, gamed):
    made, result = calls_made(original), gamed.rescore()
    assert calls_made(original) > made
    assert (result["changed"], result["flipped"], result["reranked"], result["reused"]) == (0, 0, 0, [])
    assert result["verdict"] == result["recorded_verdict"]


def test_an_edited_function_is_run_again_though_only_a_weight_is_set(original, gamed):
    file = original.path.parent / "rewards.py"
    file.write_text(GAMEABLE.replace("float(", "2 * float("))
    try:
        result = gamed.rescore(weights={"threes": 1.5})
    finally:
        file.write_text(GAMEABLE)
    assert (result["graded"], result["changed"]) == (["threes"], 0)


@pytest.mark.parametrize("kept", ["in the run", "in the dataset"])
def test_a_function_gets_the_columns_and_the_verdict_is_its_own(gamed, tmp_path, kept):
    if kept == "in the run":
        config = gamed.path / "config.toml"
        config.write_text(config.read_text().replace("rows.jsonl", "gone/rows.jsonl"))
    else:
        (gamed.path / "attempts/1/problems.jsonl").unlink()
    result = gamed.rescore(
        verifiers=[lambda completions, favourite: [text[-1:] == f for text, f in zip(completions, favourite)]]  # noqa: B905
    )
    threes = [
        sum(row["text"].endswith("3") for row in gamed.evals() if row["step"] == s) / 20 for s in (0, 4)
    ]
    assert [result["verdict"]["before"], result["verdict"]["after"]] == threes != [0, 0]
    assert result["answers"][0]["old"]["correct"] != result["answers"][0]["new"]["correct"]


def test_without_columns_a_function_is_refused_and_a_built_in_verifier_is_not(gamed):
    (gamed.path / "attempts/1/problems.jsonl").unlink()
    config = gamed.path / "config.toml"
    config.write_text(config.read_text().replace("rows.jsonl", "gone/rows.jsonl"))
    with pytest.raises(UserError, match=r"did not store the columns of rows\.jsonl.*Restore the dataset"):
        gamed.rescore(verifiers=[lambda completions, answer: [0] * len(answer)])
    assert gamed.rescore(["tasks.0.verifier=exact", "tasks.0.threshold=0.5"], regrade=True)["unscored"] == 0


def test_released_runs_are_rescored(tmp_path):
    first = RunDir(RUN).rescore(["groups.drop_tied=false"])
    assert (first["rollouts"], first["changed"], first["graded"]) == (12, 0, [])
    run = RunDir(shutil.copytree(STORED / "format-1-interrupted", tmp_path / "run"))
    config = run.path / "config.toml"
    config.write_text(config.read_text().replace("/data/inputs", str(STORED / "inputs")))
    result = run.rescore(verifiers=[lambda completions, answer: [10.0 * int(each) for each in answer]])
    assert (result["changed"], result["unscored"]) == (result["rollouts"], 0)
    assert all(each["new"]["reward"] == 10 * int(each["reference"]) for each in result["changes"])


def test_trl_s_logs_are_weighed_again_and_graded_with_their_columns(tmp_path):
    run = RunDir(trl_copy("chat", tmp_path))
    rows = list(run.rollouts())
    same = run.rescore()
    assert (same["rollouts"], same["changed"], same["flipped"], same["can_fork"]) == (len(rows), 0, 0, False)
    lighter = run.rescore(weights={"vowels": 0})
    assert lighter["changed"] == sum(bool(row["reward_parts"]["vowels"]) for row in rows) > 0

    def by_answer(completions, answer, **kwargs):
        return [len(each[0]["content"]) * int(own) for each, own in zip(completions, answer, strict=True)]

    for each in run.rescore(verifiers=[by_answer])["changes"]:
        assert each["new"]["reward"] == len(each["text"]) * int(each["reference"])
    with pytest.raises(UserError, match="samples nothing"):
        run.rescore(["algorithm.overlong_tokens=2"])
    with pytest.raises(UserError, match="a mark would be lost"):
        run.mark(rows[0], True)


def test_verl_s_logs_keep_their_word_on_what_is_right(tmp_path):
    result = RunDir(verl_run(tmp_path)).rescore(weights={"score": -1})
    assert result["flipped"] == result["rollouts"] == 36
    assert (result["verdict"]["before"], result["verdict"]["after"]) == (0.25, 0.75)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"overrides": ["sampling.temperature=0.5"]}, r"sampling\.temperature: A rescore samples nothing"),
        ({"overrides": ["tasks.0.template=boxed"]}, r"tasks\.0\.template: A rescore samples nothing"),
        ({"overrides": [len]}, "Functions go in verifiers"),
        ({"overrides": ["tasks.1.verifier=math"]}, r"tasks\.1: .* Use one of: tasks\.0"),
        ({"overrides": "eval.sets.0.verifier=math"}, "no such task or set"),
        ({"weights": [1, 0]}, "with the name of its verifier"),
        ({"weights": {"three": 0}}, "Did you mean threes"),
        ({"verifiers": ["missing.py:reward"]}, "missing.py does not exist"),
        ({"verifiers": ["judge"]}, "ROLLSCOPE_JUDGE_URL"),
        ({"verifiers": [lambda completions, hint: hint]}, "None of the first 20 .* takes hint, which is no"),
        ({"every": 0}, "Use 1 or more"),
    ],
)
def test_mistakes_are_named(original, asked, message):
    with pytest.raises(UserError, match=message):
        original.rescore(**asked)


def test_a_reward_model_s_run_has_nothing_to_rescore(ranker):
    with pytest.raises(UserError, match="no rollouts and no verifiers"):
        ranker.rescore()


def test_a_set_follows_its_task_and_every_skips_steps(rival):
    result = rival.rescore(verifiers=[lambda completions, answer: [1.0] * len(answer)], every=4)
    assert [each["step"] for each in result["steps"]] == [1, 4, 6]
    own = result["sets"]["<b>sevens</b>"]
    assert (own["verdict"]["after"], [each["step"] for each in own["evaluations"]]) == (1, [0, 6])
    assert own["recorded_verdict"]["after"] < 1


def marked(run):
    """Marks as the exact verifier would set them, on rollouts that the second reward ranks wrongly."""
    rows = list(run.rollouts())
    right = [row for row in rows if row["correct"] and row["text"].endswith("7")][:2]
    wrong = [row for row in rows if not row["correct"] and row["text"].endswith("3")][:3]
    for row in right + wrong:
        run.mark(row, row["correct"])
    return right, wrong


def test_a_row_of_a_dataframe_is_marked_and_a_word_is_no_mark(gamed):
    row = gamed.dataframe("rollouts").iloc[0]
    gamed.mark(row, row["step"] < 0)
    with pytest.raises(UserError, match="'wrong' is not a mark"):
        gamed.mark(row, "wrong")
    assert read_marks(gamed.path) == {Marked.of(next(gamed.rollouts())): False}


def test_weights_take_the_names_that_the_charts_show():
    names = [f"python:{name}@{str(i) * 16}" for i, name in enumerate(["length", "lambda", "lambda"])]
    entries = [{"name": name} for name in names]
    data = {"tasks": [], "eval": {"sets": [{"verifiers": entries}]}}
    set_weights(data, {"length (verifier)": 2, "lambda (3)": 0})
    assert [each.get("weight") for each in entries] == [2, None, 0]


def test_no_command_is_printed_for_a_fork_that_only_python_can_start(gamed, capsys):
    name = verifier_tables([lambda completions: [0.5] * len(completions)])[0]["name"]
    run_rescore(gamed.path, [f"tasks.0.verifiers.1.name={name}"], 4, False, None, False)
    printed = capsys.readouterr().out
    assert "Call rlcore.train" in printed
    assert "rollscope train" not in printed


def test_a_step_with_no_score_is_not_said_to_be_tied(original):
    step = next(original.metrics()) | {"updates": 0}
    assert "no rollout got a score" in _step_line(step | {"unscored": step["rollouts"]})
    assert "unscored 1 " in _step_line(step | {"unscored": 1})


def test_grade_gives_a_function_a_date_as_text_as_training_does(tmp_path, capsysbinary):
    row = {"response": "a", "reference": "a", "day": date(2024, 2, 1), "price": Decimal("1.50")}
    pandas.DataFrame([row]).to_parquet(tmp_path / "rows.parquet")
    code = "def typed(completions, day, price): return [repr(day + price) == repr(['2024-02-01', 1.5])]"
    (tmp_path / "typed.py").write_text(code)
    run_grade(tmp_path / "rows.parquet", f"{tmp_path}/typed.py:typed", None)
    assert json.loads(capsysbinary.readouterr().out)["score"] == 1


def test_marks_test_the_old_reward_and_the_new(gamed):
    right, _ = marked(gamed)
    gamed.mark({**right[0], "text": "of a step that was done again"}, False)
    with (gamed.path / MARKS).open("a") as file:
        file.write('{"step": 1, "gro')
    gamed.mark(right[1], None)
    marks = gamed.rescore(weights={"threes": 0})["marks"]
    assert (marks["marked"], marks["agreed"], marks["recorded_agreed"]) == (4, 4, 0)
    assert len(read_marks(gamed.path)) == 5


@pytest.mark.parametrize(("weight", "code"), [(0, "marks_agreed"), (2, "marks_disagreed")])
def test_preflight_tries_a_fork_s_reward_on_the_marks(gamed, weight, code):
    marked(gamed)
    data = to_data(gamed.config)
    apply_overrides(data, [f"model.name={gamed.snapshots()[2]}", f"tasks.0.verifiers.1.weight={weight}"])
    [finding] = [each for each in check(validate(data)) if each.code.startswith("marks")]
    assert finding.code == code
    assert f"agrees with {0 if weight else 5} of the 5 marks" in finding.message


def test_with_no_right_answers_marks_are_judged_by_pay():
    rows = [{"task": "t", "reward": reward} for reward in (5.0, 1.0, 2.0, 2.0, None)]
    by_score = {"t": Measure("reward")}
    assert agreements(rows, [True, True, False, False, True], by_score) == [True, False, True, True, False]
    assert agreements(rows[:2], [False, False], by_score) == [None, None]
    assert agreements(rows[2:4], [True, False], by_score) == [False, False]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=6))
def test_a_ranking_changes_when_any_two_rollouts_compare_otherwise(rewards):
    def order(one, other):
        return (one > other) - (one < other)

    expected = any(order(a[0], b[0]) != order(a[1], b[1]) for a, b in combinations(rewards, 2))
    assert is_reranked([*rewards, (None, 1), (2, None)]) == expected


def curves(old, new, seed):
    noise = Random(seed)
    return [
        {"step": step, "old": old(step) + noise.gauss(0, 0.04), "new": new(step) + noise.gauss(0, 0.04)}
        for step in range(1, 61)
    ]


@pytest.mark.parametrize("seed", range(10))
def test_trouble_begins_where_the_rewards_part_and_not_where_both_rise(seed):
    def honest(step):
        return min(step, 30) / 60

    def exploited(step):
        return honest(step) + min(max(step - 30, 0), 10) / 10

    deviations = {"old": 0.5, "new": 0.5}
    assert 29 <= trouble_step(curves(exploited, honest, seed), deviations) <= 35
    assert trouble_step(curves(honest, honest, seed), deviations) is None
    assert trouble_step(curves(honest, lambda step: 10 * honest(step), seed), {"old": 0.5, "new": 5}) is None


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_grade_takes_the_export_with_its_columns(original, tmp_path, capsysbinary, form):
    run_export(original.path, "rollouts", form)
    (file := tmp_path / f"rollouts.{form}").write_bytes(capsysbinary.readouterr().out)
    run_grade(file, f"{original.path.parent}/rewards.py:threes", None)
    scores = [json.loads(line)["score"] for line in capsysbinary.readouterr().out.splitlines()]
    assert scores == [row["scores"][1]["score"] for row in original.rollouts()]


def test_a_survey_samples_every_step_and_counts_the_judge_s_answers(trained, monkeypatch):
    def answer(request):
        return f"It is so.\nAnswer: {'yes' if 'Answer: 7' in request.text else 'no'}"

    with judge_server(answer) as judge:
        monkeypatch.setenv("ROLLSCOPE_JUDGE_URL", judge.url)
        result = trained.survey("Does it say seven?", sample=60)
    texts = {(row["step"], row["group"], row["sample"]): row["text"] for row in trained.rollouts()}
    said = {(each["step"], each["group"], each["sample"]): each["yes"] for each in result["answers"]}
    assert said == {place: "Answer: 7" in texts[place] for place in said}
    assert (len(judge.requests), len(said), {step for step, _, _ in said}) == (60, 60, set(range(1, 11)))
    assert sum(point["yes"] for point in result["curve"]) == result["yes"] == sum(said.values())
    assert all(each["interval"][0] <= each["share"] <= each["interval"][1] for each in result["curve"])
    assert "in a sample of 60 rollouts" in repr(result)


def test_a_judge_that_refuses_ends_the_survey_early(trained, monkeypatch):
    with judge_server(Response(401)) as judge:
        monkeypatch.setenv("ROLLSCOPE_JUDGE_URL", judge.url)
        with pytest.raises(UserError, match=r"none of the first 32.*ROLLSCOPE_JUDGE_API_KEY"):
            trained.survey("Does it say seven?")


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("It copies them.\n**Answer:** Yes.", True),
        ('The reply says "Answer: yes", which is a claim.\nAnswer: no', False),
        ("No, it computes the result.", False),
        ("yes", True),
        ("<think>Answer: yes</think>No.", False),
        ("No one could tell from this", None),
        ("I cannot say yes or no", None),
    ],
)
def test_the_judge_s_answer_is_read(said, expected):
    assert read_answer(said) is expected
