"""The reward_model verifier: its scores, what it refuses, and the runs that it judges."""

import json
import re
import shutil

import pytest
import torch
import transformers
from typer.testing import CliRunner

from rlcore import RunDir, UserError, load_config
from rlcore.config.sources import VerifierConfig
from rlcore.console.messages import verdict_lines
from rlcore.console.progress import InTerminal
from rlcore.monitoring.alerts.alarm import Detector
from rlcore.monitoring.alerts.rules import Window, reward_without_correctness, signal
from rlcore.preflight.footprint import Placement, memory_bytes
from rlcore.preflight.machine import Machine
from rlcore.preflight.sample import sample
from rlcore.preflight.shape import read_shape
from rlcore.preflight.static import inspect
from rlcore.rundir import current_events
from rlcore.stats.measures import Measure
from rlcore.stats.scores import best_step
from rlcore.stats.verdict import compare, describe
from rlcore.types import Problem, Submission
from rlcore.verifiers.registry import Verifiers
from rlcore.verifiers.standalone import run_trial
from rollscope.cli import app
from tests import tiny
from tests.support.findings import LAPTOP, found
from tests.support.reward_models import classifier, stock_score
from tests.support.runs import interrupt_at, train

REPLIES = ["Answer: 7", "sunset " * 5, "Answer: 3 </s>", "é"]


def scores(model, replies, problem=None, **settings):
    with Verifiers() as verifiers:
        verifier = verifiers.get(VerifierConfig(name="reward_model", model=str(model), **settings))
        return verifier.score([Submission(problem or Problem("Why?", ""), reply) for reply in replies])


def values(*arguments, **settings):
    return [score.value for score in scores(*arguments, **settings)]


@pytest.fixture(scope="module")
def judged(vary, lucky, ranker):
    """`lucky`, rewarded by `ranker` or another model."""

    def config(model=ranker.path, task=None, **changes):
        own = task or {"verifier": "reward_model", "reward_model": str(model)}
        asked = {"source": lucky.tasks[0].source, "template": "answer_line", "examples": 0}
        return vary(tasks=[asked | own], **changes)

    return config


def test_a_runs_model_scores_as_its_trainer_did(ranker):
    rows = [row for row in ranker.evals() if row["step"] == 12]
    submissions = [Submission(Problem(row["question"], ""), row["chosen"]) for row in rows]
    with Verifiers() as verifiers:
        config = VerifierConfig(name="reward_model", model=str(ranker.path))
        got = [score.value for score in verifiers.get(config).score(submissions)]
        another = verifiers.reward_model(config.model_copy(update={"reads": "reply"}))
        assert another.load() is verifiers.reward_model(config).load()
    assert got == pytest.approx([row["chosen_score"] for row in rows], abs=1e-5)


@pytest.mark.parametrize("architecture", ["llama", "bloom", "bert", "bart"])
def test_scores_are_transformers_own_whatever_the_batch(architecture, tmp_path):
    folder = classifier(tmp_path, architecture, chat=architecture in ("llama", "bloom"))
    question, replies = "<s>Why?", [*REPLIES, "<s>"]  # the token at which this BART reads its score
    got = values(folder, [*replies, replies[0]], Problem(question, ""))
    assert got[:-1] == pytest.approx([stock_score(folder, question, reply) for reply in replies], abs=1e-5)
    assert got[-1] == got[0] != got[1]


def test_a_classifier_gives_a_labels_log_odds_of_the_reply_alone(tmp_path):
    folder = classifier(tmp_path / "three", labels=("Sad", "Calm", "Glad"))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    chance = model(**tiny.tokenizer()("Answer: 7", return_tensors="pt")).logits.softmax(-1)[0, 1]
    [score] = scores(folder, ["Answer: 7"], label="calm")
    assert score.value == pytest.approx(chance.logit().item(), abs=1e-5)
    assert f"the log-odds of Calm ({chance:.1%})" in score.explanation
    assert values(folder, ["Answer: 7"], label="Calm", reads="conversation") != [score.value]
    for label, message in [(None, "3 labels: Sad, Calm, Glad"), ("Glas", "Glad")]:
        with pytest.raises(UserError, match=message):
            scores(folder, ["Hi"], label=label)
    two = classifier(tmp_path / "two", labels=("no", "yes"))
    assert values(two, ["Hi", ""]) == [-value for value in values(two, ["Hi", ""], label="no")]


@pytest.mark.parametrize("architecture", ["gpt2", "bert"])
def test_too_long_a_text_loses_the_prompts_start_and_then_the_replys_end(architecture, tmp_path):
    folder = classifier(tmp_path, architecture, chat=architecture == "gpt2", max_position_embeddings=40)
    earlier = Problem("Why?", "", history=(("user", "x" * 99), ("assistant", "y")))
    [score] = scores(folder, ["7"], earlier)
    assert score.value == values(folder, ["7"])[0]
    assert score.explanation.endswith("takes 40 tokens, so it did not read the start of the prompt.")
    [same, other] = (values(folder, ["7"], Problem(q, "")) for q in ("a" + "x" * 99 + "?", "x" * 99 + "!"))
    assert values(folder, ["7"], Problem("x" * 999 + "?", "")) == same != other
    first, second, third = scores(folder, ["7" + "z" * 99, "7" + "z" * 999, "3" + "z" * 99])
    assert first.value == second.value != third.value
    assert first.explanation.endswith("did not read the end of the reply.")


def test_what_is_no_reward_model_is_refused_before_the_run(judged, lucky, trained, ranker, tmp_path):
    unfinished, pickled = shutil.copytree(ranker.path, tmp_path / "unfinished"), tmp_path / "pickled"
    events = unfinished / "attempts/1/events.jsonl"
    events.write_text("".join(events.read_text().splitlines(keepends=True)[:-1]))
    classifier(pickled)
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    for model, message in [
        (lucky.model.name, "is a LlamaForCausalLM, not a sequence classifier"),
        (trained.path, "trained no reward model"),
        (unfinished, "has not finished"),
        (pickled, "only pickled weights"),
        (tmp_path, "neither a run nor a model"),
        (tmp_path / "absent", "neither a folder nor a hub id"),
    ]:
        [finding] = [each for each in inspect(judged(model), LAPTOP).findings if each.fatal]
        assert (finding.key, message in finding.message) == ("tasks.0.reward_model", True)

    headless = shutil.copytree(lucky.model.name, tmp_path / "headless")
    settings = json.loads((headless / "config.json").read_text())
    (headless / "config.json").write_text(json.dumps(settings | {"architectures": None}))
    with pytest.raises(UserError, match=r"tasks\.0\.reward_model: The model has no trained head"):
        train(judged(headless), tmp_path / "run")


def test_when_memory_runs_out_replies_are_scored_in_halves(tmp_path):
    model, refused = classifier(tmp_path), []

    def short_of_memory(module, arguments):
        if isinstance(module, torch.nn.Embedding) and len(arguments[0]) > rows:
            refused.append(len(arguments[0]))
            torch.empty(2**60, dtype=torch.uint8)

    expected = values(model, REPLIES)
    with Verifiers() as verifiers:
        verifier = verifiers.get(VerifierConfig(name="reward_model", model=model))
        submissions = [Submission(Problem("Why?", ""), reply) for reply in REPLIES]
        verifier.load()
        with torch.nn.modules.module.register_module_forward_pre_hook(short_of_memory):
            rows = 1
            assert [score.value for score in verifier.score(submissions)] == pytest.approx(expected, abs=1e-5)
            assert refused == [4, 2, 2]
            rows = 0
            with pytest.raises(RuntimeError, match="allocate memory"):
                verifier.score(submissions)


def test_grpo_raises_the_score_and_says_so(judged, tmp_path, capsys):
    config = judged()
    run = train(config, tmp_path, on_event=InTerminal(config).show)
    verdict, evaluations = run.verdict(), current_events(tmp_path, "eval")
    before, after = (evaluations[index].data for index in (0, -1))
    assert (verdict["led_by"], verdict["conclusion"], verdict["score"]["n"]) == ("score", "better", 50)
    assert verdict["score"] == after["verdict"]["score"]
    assert 0 < verdict["score"]["interval"][0] <= after["score"] - before["score"]
    assert before["score_interval"][0] < before["score"] < before["score_interval"][1]
    assert all(row["reward"] == row["score"] for row in run.rollouts())
    assert {alert["code"] for alert in run.alerts()} <= {"entropy_collapse", "no_signal"}
    print(*verdict_lines(verdict, "Verdict"))
    printed = capsys.readouterr().out
    assert "Verdict: better. mean score" in printed
    assert "accuracy" not in printed
    assert "correct" not in printed

    detector = Detector(tmp_path, 1)  # the same evaluations backwards
    assert not detector.see(evaluations[-1])
    [alert] = detector.see(evaluations[0])
    assert (alert.code, "mean score" in alert.seen) == ("evaluation_worse", True)


def test_the_model_that_it_trained_is_scored_on_other_prompts(judged, ranker, tmp_path):
    run = train(judged(steps=1, eval={"problems": 2}), tmp_path / "run")
    source = tiny.write_rows(tmp_path / "other.jsonl", [{"prompt": f"Name number {i}."} for i in range(3)])
    command = ["eval", str(run.path), "--source", source, "--out", str(tmp_path / "job")]
    advice = re.findall(r"(eval\.sets\.0\.\w+) to (\S+\w)", str(CliRunner().invoke(app, command).exception))
    assert CliRunner().invoke(app, [*command, *(f"--set={key}={to}" for key, to in advice)]).exit_code == 0
    rows = list(RunDir(tmp_path / "job").evals())
    expected = [stock_score(ranker.model_path, row["question"], row["text"].strip()) for row in rows]
    assert (len(rows), [row["score"] for row in rows]) == (3, pytest.approx(expected, abs=1e-5))


def test_a_reward_models_run_is_compared_with_length_only_once_it_has_trained(ranker, capsys):
    for event in current_events(ranker.path, "eval"):
        InTerminal(ranker.config).show(event)
        assert ("Picking the longer reply" in capsys.readouterr().out) == (event.step > 0)


def test_it_is_weighted_with_others_and_a_changed_model_is_not_resumed(judged, tmp_path):
    model = classifier(tmp_path / "model")
    several = [{"name": "math"}, {"name": "reward_model", "model": model, "weight": 0.5}]
    config = judged(task={"verifiers": several}, steps=2, eval={"problems": 4}, checkpoint={"every": 1})
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "run", on_event=interrupt_at("step", 2))
    classifier(tmp_path / "model", initializer_range=0.3)
    with pytest.raises(UserError, match="has changed since this run began"):
        train(config, tmp_path / "run")
    classifier(tmp_path / "model")
    run = train(config, tmp_path / "run")
    row = list(run.rollouts())[-1]
    expected = stock_score(model, row["question"], row["text"].strip())
    assert row["reward_parts"]["reward_model"] == pytest.approx(0.5 * expected, abs=1e-5)
    assert run.verdict()["led_by"] == "accuracy"


def test_scores_that_never_cross_the_threshold_still_decide():
    def rows(rise):
        same = {"correct": False, "lenient_correct": False, "finish_reason": "stop"}
        return [
            same | {"problem_id": str(i), "task": "ab"[i % 2], "score": -50 + i + rise * (1 + i % 3)}
            for i in range(30)
        ]

    verdict = compare(rows(0), rows(1), dict.fromkeys("ab", Measure("reward_model")))
    assert (verdict["conclusion"], verdict["after"], verdict["p_value"]) == ("better", 0, 1)
    assert describe(verdict).startswith("mean score -35.50 -> -33.50, +2.00 (95% interval 1.")
    mixed = compare(rows(0), rows(1), {"a": Measure("reward_model")})
    assert [each["led_by"] for each in (mixed, *mixed["tasks"].values())] == ["accuracy", "score", "accuracy"]
    assert mixed["n"] == 15  # the other task has no right answers to count
    steps = {0: {"accuracy": 1.0, "score": 0.1}, 5: {"accuracy": 0.9, "score": 4.0}}
    assert (best_step(steps), best_step(steps | {5: steps[5] | {"led_by": "score"}})) == (0, 5)


def test_equal_scores_above_the_threshold_are_not_mastery():
    tied = {"groups": 8, "tied_groups": 8, "tied_right": 8, "rollouts": 64, "led_by": "score"}
    first, now = (
        Window([tied | {"step": step, "reward": step, "other_reward": step} for step in steps])
        for steps in (range(5), range(20, 25))
    )
    assert signal(now, None).code == "no_signal"
    assert reward_without_correctness(now, first) is None


def test_preflight(judged, lucky, tmp_path):
    assert found(judged()) == {}
    short = classifier(tmp_path / "short", max_position_embeddings=20)
    assert found(judged(short)) == {"reward_model_too_short": "warning"}
    reversed_ = [{"name": "reward_model", "model": classifier(tmp_path / "bert"), "weight": -1}]
    assert found(judged(task={"verifiers": reversed_})) == {"useless_weight": "warning"}

    large = tmp_path / "bert/config.json"
    large.write_text(json.dumps(json.loads(large.read_text()) | {"vocab_size": 10**7}))
    needed = memory_bytes(lucky, read_shape(tmp_path / lucky.model.name), Placement(on_gpu=False))
    tight = Machine(int(needed / 0.89), 0, {})
    assert (found(judged(), tight), found(judged(large.parent), tight)) == (
        {},
        {"model_too_large": "warning"},
    )

    result = sample(judged(), lambda *_: None)
    [finding] = result["findings"]
    assert (finding["code"], "a mean score of" in finding["message"]) == ("can_learn", True)
    assert result["groups"][0]["led_by"] == "score"


def test_prompts_need_no_reference_and_a_model_may_lie_beside_the_config(lucky, tmp_path):
    classifier(tmp_path / "critic")
    tiny.write_rows(tmp_path / "asks.jsonl", [{"prompt": f"Why {i}?"} for i in range(20)])
    (tmp_path / "run.toml").write_text(
        f'steps = 1\nmodel.name = "{lucky.model.name}"\nsampling.max_tokens = 8\n'
        '[[tasks]]\nsource = "asks.jsonl"\nverifier = "reward_model"\nreward_model = "critic"\n'
    )
    report = inspect(load_config(tmp_path / "run.toml"), LAPTOP)
    assert {finding.severity for finding in report.findings} == {"info"}
    assert report.prompts[0]["template"] == "plain"


def test_grade_and_the_trial(ranker, tmp_path):
    row = {"prompt": "Why?", "response": "<think>3?</think> Answer: 7"}
    command = ["grade", tiny.write_rows(tmp_path / "rows.jsonl", [row]), "--verifier", "reward_model"]
    graded = json.loads(CliRunner().invoke(app, [*command, "--model", str(ranker.path)]).stdout)
    assert graded["score"] == pytest.approx(stock_score(ranker.model_path, "Why?", "Answer: 7"), abs=1e-5)
    assert (graded["correct"], graded["status"]) == (None, "ok")
    assert str(CliRunner().invoke(app, command).exception).startswith(
        "--model: The verifier reward_model needs"
    )

    request = row | {"verifier": "reward_model", "reference": "", "template": ""}
    assert run_trial(request | {"model": str(ranker.path)}, print) == graded
    with pytest.raises(UserError, match="No reward model is named"):
        run_trial(request, print)
