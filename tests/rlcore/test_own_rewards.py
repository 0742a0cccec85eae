"""The verdict on runs with users' own rewards. The lucky-number model truly learns to say 7."""

import json

import pytest

from rlcore import RunDir, UserError, check
from rlcore.config import to_data, validate
from rlcore.rundir import current_events
from rlcore.stats.measures import Decider
from rlcore.stats.scores import best_step
from rlcore.tasks.assignment import open_assignments
from rlcore.types import Problem, Submission
from rlcore.verifiers.function import FunctionVerifier
from rlcore.verifiers.registry import Verifiers
from rollscope.commands.evaluate import run_eval
from tests import tiny
from tests.support.episodes import episode_config, write_code
from tests.support.rewards import LAX_MARKING, MARKING, STEADY, write_rewards
from tests.support.runs import train

NO_CHOICES = dict.fromkeys(("model", "source", "samples", "temperature", "max_tokens", "problems"))


@pytest.fixture(scope="module")
def notebook(rewarded_by, tmp_path_factory):
    return train(rewarded_by("formatted", "correct"), tmp_path_factory.mktemp("notebook"))


def recount(run, step, keep=lambda row: True):
    rows = [row for row in run.evals() if row["step"] == step and not row["set"] and keep(row)]
    return sum(row["text"].endswith(row["reference"]) for row in rows) / len(rows)


def summaries(run):
    return {event.step: event.data for event in current_events(run.path, "eval")}


def test_the_function_that_takes_the_answer_decides_wherever_it_stands(notebook):
    verdict = notebook.verdict()
    assert (verdict["before"], verdict["after"]) == (recount(notebook, 0), recount(notebook, 10))
    assert (verdict["conclusion"], verdict["led_by"], verdict["score"]) == ("better", "accuracy", None)
    assert verdict["parts"]["correct"]["after"] == pytest.approx(2 * verdict["after"])
    assert not list(notebook.alerts())
    assert summaries(notebook)[best_step(summaries(notebook))]["accuracy"] >= verdict["after"]
    assert all(step["other_reward"] <= 0.5 for step in notebook.metrics())


@pytest.mark.parametrize(
    ("verifiers", "deciders"),
    [
        (["formatted", "judge", "math", "exact"], ["math"]),
        (["correct", "math"], ["math"]),
        (["formatted", "twin"], ["twin"]),
        (["math", {"name": "formatted", "decides": True}], ["formatted"]),
        ([{"name": "correct", "decides": True}, {"name": "twin", "decides": True}], ["correct", "twin"]),
        (["formatted", "correct", "twin"], []),
        (["formatted", "correct", {"name": "twin", "threshold": 1}], ["twin"]),
        (["formatted"], []),
        (["formatted", "judge"], ["judge"]),
    ],
)
def test_which_verifiers_decide(rewarded_by, verifiers, deciders):
    [task] = open_assignments(rewarded_by(*verifiers), "problems", {}, print)
    assert [each.name.rpartition(":")[2] for each in task.verifiers if each.decides] == deciders


def test_the_tasks_threshold_goes_to_the_decider(rewarded_by):
    [task] = open_assignments(
        rewarded_by("formatted", "tenths", task={"threshold": 0.5}), "problems", {}, print
    )
    assert [(each.decides, each.threshold) for each in task.verifiers] == [(False, None), (True, 0.5)]


@pytest.mark.parametrize(
    ("paid", "mark"),
    [
        *[((0, 1), 1), ((0, 2), 1), ((-1, 1), 1), ((0.1, 1), 1), ((0,), 1), ((1,), 1), ((-1,), 1)],
        *[((1, 2), None), ((3, 7), None), ((0.5, 1.5), None), ((5,), None), ((-3,), None)],
        *[((0.1, 0.9), None), ((0, 0.5, 1), None), ((-1, 0), None), ((0.1,), None), ((0, 1, 2, 3), None)],
    ],
)
def test_only_a_function_that_pays_as_pass_or_fail_has_a_pass_mark(paid, mark):
    assert Decider("f", None).seeing(paid).pass_mark == mark


def test_format_never_decides_for_a_decider_that_passes_over_rows(rewarded_by, tmp_path):
    run = train(rewarded_by("picky", "formatted"), tmp_path)
    verdict, passed_over = run.verdict(), [row for row in run.evals() if row["reference"] == "9"]
    assert verdict["after"] == recount(run, 10, lambda row: row["reference"] != "9")
    assert {row["correct"] for row in passed_over} == {None}
    assert verdict["unscored"] == len(passed_over) // 3 > 2
    assert {row["reward"] for row in run.rollouts() if row["reference"] == "9"} <= {0, 0.5}  # as in TRL


@pytest.mark.parametrize("verifiers", [["tenths"], ["formatted", "tenths"], ["formatted", "correct", "twin"]])
def test_in_doubt_the_mean_total_reward_leads_and_no_accuracy_is_claimed(rewarded_by, tmp_path, verifiers):
    run = train(rewarded_by(*verifiers, **STEADY), tmp_path)
    verdict, last = run.verdict(), [row for row in run.evals() if row["step"] == 10]
    right, formatted = recount(run, 10), sum(row["text"].startswith("Answer:") for row in last) / len(last)
    pays = {"tenths": 0.1 + 0.8 * right, "formatted": formatted / 2, "correct": 2 * right, "twin": right}
    assert (verdict["led_by"], verdict["conclusion"], verdict["after"]) == ("score", "better", None)
    assert verdict["score"]["after"] == pytest.approx(sum(pays[name] for name in verifiers))
    assert {name: own["after"] for name, own in verdict["parts"].items()} == pytest.approx(
        {name: pays[name] for name in verifiers if verifiers[1:]}
    )
    assert {row["correct"] for row in last} == {summaries(run)[10]["accuracy"]} == {None}
    assert best_step(summaries(run)) > 0
    assert not list(run.alerts())


@pytest.mark.parametrize("verifiers", [["raising"], ["shy", "formatted"]])
def test_a_reward_that_scores_only_right_answers_gives_no_accuracy(rewarded_by, tmp_path, verifiers):
    run = train(rewarded_by(*verifiers, steps=1), tmp_path)
    assert run.verdict() is None
    assert "were not scored. Past 5%" in run.why_no_verdict()
    assert [each["accuracy"] for each in summaries(run).values()] == [None, None]
    assert any("no verdict" in event.data["message"] for event in current_events(run.path, "notice"))


def test_in_a_mix_only_the_unscored_task_is_said_to_have_no_verdict(rewarded_by, tmp_path):
    data = to_data(rewarded_by("shy", steps=1))
    rows = [{"question": f"Name lucky number {i}!", "answer": "7"} for i in range(80)]
    sound = {"source": tiny.write_rows(tmp_path / "sound.jsonl", rows), "template": "answer_line"}
    run = train(validate(data | {"tasks": [*data["tasks"], sound]}), tmp_path / "run")
    assert list(run.verdict()["tasks"]) == ["sound.jsonl"]
    [said] = [text for e in current_events(run.path, "notice") if "no verdict" in (text := e.data["message"])]
    assert "no verdict on the held-out problems of lucky.jsonl." in said


def test_a_functions_time_limit_grows_with_the_batch(tmp_path):
    verifier = FunctionVerifier(f"{write_rewards(tmp_path)}:slow", seconds=1, step_size=1)
    try:
        assert {
            score.value
            for score in verifier.score([Submission(Problem("q", "", columns={"prompt": "q"}), "")] * 12)
        } == {1}
    finally:
        verifier.close()


def test_preflight_says_what_the_verdict_will_go_by(rewarded_by):
    def said(*verifiers):
        return next(each.message for each in check(rewarded_by(*verifiers)) if each.code == "verdict_measure")

    assert "correct decides what is correct" in said("formatted", "correct")
    assert "mean total reward" in said("formatted", "correct", "twin")


def test_preflight_does_not_advise_a_decides_that_is_already_on(vary):
    def fix(**second):
        task = {"source": "sum_digits", "verifiers": [{"name": "math"}, {"name": "exact", **second}]}
        return next(each.fix for each in check(vary(tasks=[task])) if each.code == "verdict_measure")

    assert "turn on" in fix()
    assert fix(decides=True) == "Nothing to fix."


def test_a_set_is_asked_and_graded_as_the_run_unless_it_says_otherwise(rewarded_by, tmp_path):
    rows = [{"question": f"Name lucky number <b>{i}</b>!", "answer": "7"} for i in range(4)]
    sums = tiny.write_rows(tmp_path / "sums.jsonl", rows)
    programs = tiny.write_rows(
        tmp_path / "code.jsonl", [{"text": "Add one.", "test_list": ["assert f(1) == 2"]}]
    )
    sets = [{"source": sums}, {"source": sums, "verifier": "math"}, {"source": programs}]
    config = rewarded_by("formatted", "correct", task={"system": "Be lucky."}, eval={"sets": sets})
    task, same, own, other = open_assignments(config, "problems", {}, print)
    problem = next(same.task.shuffled(""))
    assert (same.verifiers, same.template(problem)) == (task.verifiers, task.template(problem))
    assert [(each.verifier_names, each.template_name) for each in (own, other)] == [
        (["math"], "boxed"),
        (["code"], "code"),
    ]


def test_a_set_takes_the_system_prompt_and_prompt_format_of_the_task(rewarded_by, tmp_path):
    system = {"role": "system", "content": "Put the result in <answer> tags."}
    mapped = [{"prompt": [system, {"role": "user", "content": f"{i}+1?"}], "answer": i + 1} for i in range(9)]
    task = {"source": tiny.write_rows(tmp_path / "train.jsonl", mapped), "template": "auto"}
    sets = [{"source": tiny.write_rows(tmp_path / "test.jsonl", [{"question": "9+9?", "answer": "18"}])}]
    _, own = open_assignments(rewarded_by("correct", task=task, eval={"sets": sets}), "problems", {}, print)
    problem = next(own.task.shuffled(""))
    assert own.template(problem).messages(problem) == [system, {"role": "user", "content": "9+9?"}]

    rows = [{"a": i, "b": 2, "total": i + 2} for i in range(9)]
    task = {"source": tiny.write_rows(tmp_path / "a.jsonl", rows[1:]), "prompt_format": "{a}+{b}?"}
    sets = [{"source": tiny.write_rows(tmp_path / "b.jsonl", rows[:1])}]
    config = rewarded_by("math", task=task | {"reference_column": "total"}, eval={"sets": sets})
    [problem] = open_assignments(config, "problems", {}, print)[1].task.shuffled("")
    assert (problem.question, problem.reference) == ("0+2?", "2")


@pytest.mark.parametrize(
    ("system", "template"),
    [
        ("Be brief.", "answer_tag"),
        ("Put the result in <answer> tags.", "plain"),
        ("End with [ANSWER] 7.", "answer_tag"),
    ],
)
def test_a_built_in_task_yields_its_format_to_the_users_system_prompt(vary, system, template):
    [task] = open_assignments(vary(tasks=[{"source": "sum_digits", "system": system}]), "problems", {}, print)
    assert task.template_name == template


@pytest.mark.parametrize("kind", [str, int])
def test_a_set_with_the_working_gives_the_reward_the_bare_answer_as_training_did(rewarded_by, tmp_path, kind):
    (tmp_path / "r.py").write_text(
        f"def same(completions, answer): return [{kind.__name__}(c) == answer[0] for c in completions]"
    )
    rows = [{"question": f"{i}+1?", "answer": kind(i + 1)} for i in range(9)]
    task = {"source": tiny.write_rows(tmp_path / "train.jsonl", rows)}
    sets = [
        {
            "source": tiny.write_rows(
                tmp_path / "raw.jsonl", [{"question": "9+9?", "answer": "9+9=18\n#### 18"}]
            )
        }
    ]
    _, own = open_assignments(
        rewarded_by("same", file=tmp_path / "r.py", task=task, eval={"sets": sets}), "problems", {}, print
    )
    [problem] = own.task.shuffled("")
    with Verifiers() as verifiers:
        grades = own.grader(verifiers).grade([(problem, "18", ()), (problem, "17", ())])
    assert [grade.score.correct for grade in grades] == [True, False]


def evaluate(run, out, capfd, step=None, **choices):
    run_eval(str(run.path), out, step, NO_CHOICES | choices, [], force=False, as_json=True)
    printed = capfd.readouterr()
    return json.loads(printed.out)["evaluations"][0], printed.err


def test_evaluating_on_the_training_file_uses_the_runs_reward_and_says_what_was_trained_on(
    notebook, tmp_path, capfd
):
    result, printed = evaluate(notebook, tmp_path, capfd, source=notebook.config.tasks[0].source)
    rows = list(RunDir(tmp_path).evals())
    assert result["accuracy"] == sum(row["text"].endswith(row["reference"]) for row in rows) / 200 > 0.5
    assert result["trained_on"] == len({row["problem_id"] for row in notebook.rollouts()}) == 40
    assert "40 of which the model was trained on" in printed


def test_after_a_repair_one_grader_judges_both_sides(rewarded_by, tmp_path, capfd):
    file = write_rewards(tmp_path, LAX_MARKING)
    run = train(rewarded_by("correct", file=file, steps=1), tmp_path / "run")
    assert run.verdict()["score"]["before"] == 2
    (tmp_path / "marking.py").write_text(MARKING)
    result, _ = evaluate(run, tmp_path / "eval", capfd, step=0)
    verdict = result["verdict"]
    assert (verdict["before"], verdict["after"]) == (recount(run, 0), recount(run, 0))
    assert "marking.py, which correct imports, has changed" in result["caveats"][0]


@pytest.mark.parametrize("reads_state", [False, True])
def test_an_environment_that_pays_is_part_of_the_grader(tmp_path, capfd, reads_state):
    code = """
    class Game:
        def reset(self, **row):
            self.points = POINTS

        def get_reward(self):
            return self.points

    def points(environments, **_):
        return [each.points for each in environments]
    """
    file = write_code(tmp_path, code.replace("POINTS", "5"))
    verifier = f"{write_code(tmp_path, code, 'reward.py')}:points" if reads_state else "environment"
    task = {"environment": f"{file}:Game", "verifiers": [{"name": verifier}]}
    if reads_state:
        file.write_text(file.read_text().replace("get_reward", "_unused"))
    run = train(episode_config(tmp_path, {"Done.": 1}, task, eval={"problems": 2}), tmp_path / "run")
    file.write_text(file.read_text().replace("= 5", "= 50"))
    result, _ = evaluate(run, tmp_path / "eval", capfd)
    assert result["verdict"] is None
    assert "own.py, which defines Game, has changed" in result["no_verdict"]


def interrupted(config, out, step):
    def stop(event):
        if event.kind == "step" and event.step == step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(config, out, on_event=stop)


def test_resuming_refuses_a_changed_module_and_remembers_what_was_paid(rewarded_by, tmp_path):
    file = write_rewards(tmp_path)
    config = rewarded_by("one_or_two", file=file, steps=3, checkpoint={"every": 1}, eval={"problems": 0})
    interrupted(config, tmp_path / "run", 3)
    (tmp_path / "marking.py").write_text(MARKING + "# edited\n")
    with pytest.raises(UserError, match=r"marking\.py, which .*one_or_two imports, has changed"):
        train(config, tmp_path / "run")
    (tmp_path / "marking.py").write_text(MARKING)
    run = train(config, tmp_path / "run")
    assert {row["correct"] for row in run.rollouts() if row["step"] == 3} == {None}


def test_a_run_whose_unchanged_file_now_reads_differently_offers_a_fork(vary, tmp_path):
    config = vary(steps=3, checkpoint={"every": 1})
    interrupted(config, tmp_path / "run", 3)
    events = tmp_path / "run/attempts/1/events.jsonl"
    digest = current_events(tmp_path / "run", "ready")[0].data["tasks"]["lucky.jsonl"]["sha256"]
    events.write_text(events.read_text().replace(digest, "0" * 64))  # as another reader would have recorded
    with pytest.raises(UserError, match=r"is unchanged, but now reads differently.*Fork it.*step 2") as error:
        train(config, tmp_path / "run")
    snapshot = RunDir(tmp_path / "run").snapshots()[2]
    assert f"model.name={snapshot}" in str(error.value)
    fork = validate(to_data(config) | {"steps": 1, "model": {"name": str(snapshot), "device": "cpu"}})
    assert train(fork, tmp_path / "fork").finished
