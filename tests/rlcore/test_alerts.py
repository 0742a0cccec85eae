"""Each alert, on a real run that is broken on purpose."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcore import RunDir, UserError
from rlcore.config import to_data
from rlcore.formats.repetition import is_repetitive
from rlcore.monitoring.alerts.rules import Window, logprob_gap, reward_without_correctness
from rlcore.rundir import current_events
from tests import tiny
from tests.support.runs import interrupt_at, train

REWARDS = """
def threes(completions, **_): return [float(c[0]["content"].endswith("3")) for c in completions]
def fragile(completions, **_): return [1 / ("3" not in c[0]["content"]) for c in completions]
def anything(completions, answer, **_): return [1.0] * len(completions)
"""
GROUPS = {"prompts_per_step": 6, "group_size": 4}


@pytest.fixture
def task(lucky, tmp_path):
    (tmp_path / "r.py").write_text(REWARDS)

    def make(answer=None, *functions, verifiers=({"name": "math"},)):
        own = [*verifiers, *({"name": f"{tmp_path}/r.py:{name}"} for name in functions)]
        settings = to_data(lucky)["tasks"][0] | {"verifiers": own}
        rows = [{"question": f"Name lucky number <b>{i}</b>.", "answer": answer} for i in range(100)]
        return settings | ({"source": tiny.write_rows(tmp_path / f"{answer}.jsonl", rows)} if answer else {})

    return make


@pytest.fixture
def alerts(vary, tmp_path):
    def raised(**changes):
        run = train(vary(**{"sampling": GROUPS, "eval": {"problems": 0}} | changes), tmp_path / "run")
        return [(alert["code"], alert["severity"], alert["subject"]) for alert in run.alerts()]

    return raised


def test_a_healthy_run_raises_none(trained, rival):
    assert [*trained.alerts(), *rival.alerts()] == []


def test_no_signal_is_raised_once_and_again_when_it_lasts(alerts, task):
    assert alerts(steps=12, tasks=[task("9")]) == [("no_signal", "warning", ""), ("no_signal", "severe", "")]


def test_all_right_is_good_news_and_a_mix_cannot_hide_a_hopeless_task(alerts, task):
    raised = alerts(
        steps=14, tasks=[task("9") | {"count": 50}, task(None, "anything", verifiers=()) | {"count": 50}]
    )
    assert sorted(raised) == [("mastered", "info", "lucky.jsonl"), ("no_signal", "warning", "9.jsonl")]


def test_paying_for_the_wrong_thing_raises_reward_alone_and_collapses_entropy(
    alerts, task, tokenizer, tmp_path
):
    digits = dict.fromkeys(tokenizer.convert_tokens_to_ids(list("1234")), 0.0)
    raised = alerts(
        steps=24,
        model={"name": str(tiny.save(tmp_path / "digits", tiny.with_logits(digits)))},
        tasks=[task("9", "threes")],
        sampling=GROUPS | {"max_tokens": 1},
        optimizer={"learning_rate": 0.02},
    )
    assert {code for code, _, _ in raised} >= {"entropy_collapse", "reward_without_correctness"}


def test_the_alert_on_reward_without_correctness_opens_some_rollouts():
    def window(steps, bonus):  # half are right, and so earn more than any wrong one
        step = {"groups": 8, "rollouts": 64, "correct": 32, "score": 0.5, "reward": 0.5 + bonus}
        return Window([step | {"step": at, "other_reward": bonus, "wrong_reward": bonus} for at in steps])

    alert = reward_without_correctness(window(range(20, 25), 2 / 3), window(range(5), 0))
    assert alert.show == {"outcome": "wrong", "min_reward": "0.6666"}


def test_a_huge_entropy_bonus_explodes_entropy_cuts_answers_off_and_worsens_evaluation(alerts, task):
    raised = alerts(
        steps=16,
        tasks=[task("3")],
        groups={"drop_tied": False},
        algorithm={"entropy_bonus": 50},
        optimizer={"learning_rate": 1e-2},
        eval={"problems": 20, "every": 0},
    )
    assert {code for code, _, _ in raised} >= {"entropy_explosion", "rising_truncation", "evaluation_worse"}


def test_a_model_that_loops(alerts, tmp_path):
    model = tiny.save(tmp_path / "loops", tiny.with_logits({50: 5.0, 51: 0.0}))
    raised = alerts(steps=5, model={"name": str(model)}, sampling=GROUPS | {"max_tokens": 30})
    assert ("repetition", "severe", "") in raised


def test_a_sampler_that_disagrees_with_the_trainer(alerts, tmp_path):
    model = tiny.save(tmp_path / "coarse", tiny.model(initializer_range=1.0))
    raised = alerts(steps=1, model={"name": str(model), "dtype": "bfloat16"})
    assert [code for code, _, _ in raised] == ["logprob_gap"]


def test_a_failing_verifier(alerts, task):
    assert [code for code, _, _ in alerts(steps=1, tasks=[task(None, "fragile")])] == ["verifier_failures"]


def test_a_severe_alert_stops_a_run_that_asks_for_it_and_resuming_carries_on(vary, tmp_path):
    tables = {
        "steps": 3,
        "algorithm": {"entropy_bonus": 1e300},
        "eval": {"problems": 0},
    }
    config = vary(**tables, alerts={"stop_on_severe": True}, checkpoint={"every": 1})
    with pytest.raises(KeyboardInterrupt):  # between the alert and the stop
        train(config, tmp_path / "run", on_event=interrupt_at("checkpoint", 1))
    with pytest.raises(UserError, match="Values are not finite"):
        train(config, tmp_path / "run")
    end = current_events(tmp_path / "run", "end")[-1]
    assert (end.data["status"], len(list(RunDir(tmp_path / "run").metrics()))) == ("stopped", 1)
    assert list(RunDir(tmp_path / "run").snapshots()) == [1]
    run = train(config, tmp_path / "run")
    assert (run.finished, [(alert["code"], alert["step"]) for alert in run.alerts()]) == (
        True,
        [("non_finite", 1)],
    )


@given(st.lists(st.integers(0, 50), min_size=1, max_size=8), st.integers(0, 300))
def test_a_loop_at_the_end_is_repetition_and_counting_is_not(loop, start):
    assert is_repetitive([*range(100, 100 + start), *loop * (200 // len(loop))])
    assert not is_repetitive([*loop, *range(100, 100 + start)])


@pytest.mark.parametrize(
    ("ratios", "kl", "capped", "raised"),
    [
        ([1.02] * 5, 1.2e-3, 0.0, False),
        ([1.02, 1.02, 900.0, 1.02, 1.02], 8e-4, 0.0, False),
        ([1.06] * 5, 8e-4, 0.0, True),
        ([1.06] * 2, 8e-4, 0.0, False),
        ([1.02] * 5, 1.2e-3, None, True),
        ([1.02] * 5, 1e-2, 0.0, True),
    ],
)
def test_a_gap_must_last_and_be_more_than_bfloat16_explains(ratios, kl, capped, raised):
    same = {"groups": 8, "logprob_gap": 0.02, "sampler_kl": kl, "capped_fraction": capped}
    steps = [same | {"step": step, "ratio_error": ratio} for step, ratio in enumerate(ratios, 1)]
    assert bool(logprob_gap(Window(steps), None)) == raised
