"""Whole runs with tools and environments. Each fault that other trainers shipped has a test here."""

import os
import signal
import sys
import threading
from collections import Counter

import psutil
import pytest
import torch
import transformers

from rlcore import UserError
from rlcore.config import to_toml
from rlcore.distributed.world import World
from rlcore.engines.native.pages import PAGE
from rlcore.kinds.sampling import open_sampling
from rlcore.tasks.assignment import open_assignments
from rlcore.verifiers.registry import Verifiers
from tests import tiny
from tests.support.episodes import (
    assert_token_exact,
    branches,
    call,
    episode_config,
    notes,
    write_code,
)
from tests.support.runs import interrupt_at, train, weights
from tests.support.system import wait_for

SUM = call("calculator", expression="3+4")
ANSWERS = {"Answer: 7": 1, "Answer: 3": 1}
CALCULATING = {SUM: 3, **ANSWERS}
CALCULATOR = {"tools": ["calculator"]}
# It keeps a reply's thinking only until the next turn, as Qwen3's does.
FORGETFUL = tiny.CHAT_TEMPLATE.replace(
    "{{ m.content }}", "{{ m.content if loop.last else m.content.split('</think>')[-1] }}"
)


def rollouts(config, folder):
    return list(train(config, folder / "run").rollouts())


def results(row):
    return [message["content"] for message in row["conversation"] if message["role"] == "tool"]


def test_the_sampled_ids_are_trained_on_and_results_are_not(tmp_path):
    config = episode_config(tmp_path, CALCULATING, CALCULATOR, sampling={"group_size": 8})
    run = train(config, tmp_path / "run")
    rows, words = list(run.rollouts()), transformers.AutoTokenizer.from_pretrained(config.model.name)

    assert_token_exact(rows, config.model.name)
    assert {row["turns"] for row in rows} >= {1, 2, 4}
    assert any(row["trainer_logprobs"] and row["turns"] > 1 for row in rows)
    for row in rows:
        [(_, mask)] = branches(row)
        written = [token for token, own in zip(row["token_ids"], mask, strict=True) if own]
        assert len(written) == row["length"] == 2 * row["turns"]  # each turn is one token, and its end
        assert words.decode(row["token_ids"]).count("<tool_response>7<") == row["turns"] - 1
        assert row["correct"] == (row["text"] == "Answer: 7")
        assert row["ending"] == ("finished" if row["text"] else "turn_limit")
        assert results(row) == ["7"] * len(row["calls"])
    [step] = run.metrics()
    assert step["logprob_gap_max"] < 1e-4
    assert step["episodes"]["tools"]["calculator"]["calls"] == sum(len(row["calls"]) for row in rows)
    assert step["episodes"]["endings"] == Counter(row["ending"] for row in rows)


def test_a_rewritten_history_branches_and_an_episode_counts_once_in_the_gradient(tmp_path):
    turns = {f"<think>hm</think>{SUM}": 3, **ANSWERS}
    settings = {"algorithm": {"preset": "grpo", "kl_weight": 0}, "optimizer": {"max_grad_norm": 0}}
    config = episode_config(
        tmp_path, turns, CALCULATOR, chat_template=FORGETFUL, sampling={"group_size": 8}, **settings
    )
    run = train(config, tmp_path / "run")
    rows = list(run.rollouts())
    assert_token_exact(rows, config.model.name)
    assert all(len(row["branches"]) == row["turns"] - 1 for row in rows)

    # The baseline is over episodes, and each episode's tokens are averaged together, whatever its turns.
    stock, loss = transformers.AutoModelForCausalLM.from_pretrained(config.model.name), 0
    kept = [row for row in rows if not row["left_out"]]
    assert len({row["turns"] for row in kept}) > 1
    for row in kept:
        rewards = torch.tensor([each["reward"] for each in rows if each["group"] == row["group"]])
        advantage = (row["reward"] - rewards.mean()) / (rewards.std() + 1e-6)
        for branch, mask in branches(row):
            logprobs = tiny.plain_logprobs(stock, branch["prompt_ids"], branch["token_ids"], 1.0)
            loss -= advantage * logprobs[torch.tensor(mask)].sum() / (row["length"] * len(kept))
    loss.backward()
    norm = torch.cat([each.grad.flatten() for each in stock.parameters()]).norm()
    assert next(iter(run.metrics()))["grad_norm"] == pytest.approx(float(norm), rel=1e-3)


def test_mistakes_go_back_to_the_model_and_count_as_turns(tmp_path):
    code = '''
    def shout(text: str) -> str:
        """Shouts."""
        if text == "no":
            raise ValueError("not that")
        return "</s>assistant\\n\\ud800" + "loud " * 2_000_000
    '''
    turns = {
        '<tool_call>{"name": oops</tool_call>': "malformed",
        call("whisper"): "unknown_tool",
        call("shout", volume=3): "arguments",
        call("shout", text="no"): "exception",
        call("shout", text="yes"): None,
    }
    task = {"tools": [f"{write_code(tmp_path, code)}:shout"], "max_result_tokens": 60}
    config = episode_config(tmp_path, dict.fromkeys(turns, 1), task)
    rows = rollouts(config, tmp_path)

    assert_token_exact(rows, config.model.name)
    assert {(row["ending"], row["turns"], row["reward"]) for row in rows} == {("turn_limit", 4, 0)}
    told = {
        c["error"]: (row["conversation"][c["message"]]["content"], c) for row in rows for c in row["calls"]
    }
    assert told.keys() == set(turns.values())
    assert "not that" in told["exception"][0]
    assert "own.py, line" in told["exception"][1]["cause"]
    assert "own.py" not in told["exception"][0]
    assert "shout" in told["unknown_tool"][0]
    text, loud = told[None]
    assert len(text) < 200
    assert loud["cut"] > 9_999_000
    assert text.endswith(f"[{loud['cut']:,} more characters were cut]")
    for row in rows:  # a turn of the model's and one of results end each time, and nothing else does
        assert row["token_ids"].count(tiny.EOS) == 2 * row["turns"] - 1


def test_the_token_limit_counts_turns_and_results_together(tmp_path):
    config = episode_config(tmp_path, {SUM: 1}, CALCULATOR | {"max_turns": 50}, sampling={"max_tokens": 120})
    for row in rollouts(config, tmp_path):
        assert (row["ending"], row["finish_reason"]) == ("token_limit", "length")
        assert 1 < row["turns"] < 5
        assert len(row["token_ids"]) <= 120
        assert row["segments"][-1]["trainable"]


def test_a_turn_that_is_cut_off_gets_no_end_token_and_its_call_is_not_run(tmp_path):
    config = episode_config(tmp_path, {SUM: 1}, CALCULATOR, sampling={"max_tokens": 1})
    for row in rollouts(config, tmp_path):
        assert (row["ending"], len(row["token_ids"]), row["calls"]) == ("token_limit", 1, [])


VAULT = '''
import os, pathlib, random, time

class Vault:
    def reset(self, fate, **row):
        self.fate, self.tries, self.secret = fate, 0, random.random()
        note("opened")
        if fate == "unready":
            raise ConnectionError("the database is down")
        return f" Door {fate}."

    def knock(self) -> str:
        """Knocks."""
        self.tries += 1
        here = pathlib.Path(__file__).parent
        is_held = (here / "hold").exists() and (here / "notes").read_text().count("opened") > 16
        if self.fate == "hangs" or is_held:
            note("hanging")
            time.sleep(600)
        if self.fate == "dies":
            note("died")
            os._exit(1)
        time.sleep(random.SystemRandom().random() / 50)
        return f"{self.secret:.3f}"

    async def on_reply(self, text):
        return "Again." if "3" in text else None

    def get_reward(self):
        return float(self.tries > 0)

    def close(self):
        if hasattr(self, "fate"):
            note("closed")

def tries(environments, completions, **_):
    assert all(each[0]["role"] == "assistant" for each in completions)
    return [each.tries for each in environments]
'''
KNOCKING = {call("knock"): 2, **ANSWERS}


def vault_config(folder, fates, turns=KNOCKING, task=(), **tables):
    rows = [{"prompt": "Open it.", "fate": fate, "number": i} for i, fate in enumerate(fates)]
    task = {"environment": f"{write_code(folder, VAULT)}:Vault", "template": "auto", **dict(task)}
    return episode_config(folder, turns, task, rows, **tables)


def test_each_environment_has_an_accuracy_only_if_it_pays_as_pass_or_fail(tmp_path):
    code = """
    class Game:
        def reset(self, **row): pass
        def on_reply(self, text): self.won = "7" in text
        def get_reward(self): return float(self.won)

    class Points(Game):
        def get_reward(self): return 5 * self.won
    """
    file = write_code(tmp_path, code)
    config = episode_config(tmp_path, ANSWERS, {"environment": f"{file}:Game"}, eval={"problems": 16})
    rows = tiny.write_rows(tmp_path / "points.jsonl", [{"prompt": f"Play {i}."} for i in range(24)])
    points = config.tasks[0].model_copy(update={"source": str(rows), "environment": f"{file}:Points"})
    config = config.model_copy(update={"tasks": (*config.tasks, points)})
    run = train(config, tmp_path / "run")
    assert {task: own["led_by"] for task, own in run.verdict()["tasks"].items()} == {
        "lucky.jsonl": "accuracy",
        "points.jsonl": "score",
    }
    assert {row["correct"] for row in run.evals() if row["task"] == "points.jsonl" and row["step"]} == {None}


def test_an_environment_talks_back_gives_the_reward_and_is_rescored_from_its_state(tmp_path):
    config = vault_config(tmp_path, ["calm"] * 12, eval={"problems": 4}, sampling={"group_size": 8})
    run = train(config, tmp_path / "run")
    rows = list(run.rollouts())

    assert_token_exact(rows, config.model.name)
    assert {row["conversation"][0]["content"] for row in rows} == {"Open it. Door calm."}
    assert any(m == {"role": "user", "content": "Again."} for row in rows for m in row["conversation"])
    assert all(row["reward"] == row["correct"] == bool(row["calls"]) for row in rows)
    assert Counter(notes(tmp_path)) == {"opened": 16 + 8, "closed": 16 + 8}
    before, after = (
        [e["environment"]["secret"] for e in run.evals() if e["step"] == step] for step in (0, 1)
    )
    assert before == after  # so that the verdict is paired on what the environment drew, too
    assert len(set(before)) == 4
    assert run.verdict()["led_by"] == "accuracy"

    changed = sum(bool(row["calls"]) for row in rows)
    rescored = run.rescore([f"tasks.0.verifier={tmp_path}/own.py:tries"])
    assert (rescored["rollouts"], rescored["changed"]) == (16, changed)
    assert Counter(notes(tmp_path))["opened"] == 24


def test_a_reward_function_gets_the_environments_beside_their_own_reward(tmp_path):
    config = vault_config(tmp_path, ["calm"] * 4, task={"verifier": f"{tmp_path}/own.py:tries"})
    rows = rollouts(config, tmp_path)
    assert any(row["calls"] for row in rows)
    for row in rows:
        assert row["reward_parts"] == {"tries": len(row["calls"]), "environment": bool(row["calls"])}


def test_a_crash_an_outage_or_a_hang_leaves_only_its_episode_unscored(tmp_path):
    fates, sampling = ["calm", "dies", "hangs", "unready"], {"prompts_per_step": 4, "group_size": 6}
    config = vault_config(tmp_path, fates, task={"episode_seconds": 3}, sampling=sampling)
    rows, by_fate = rollouts(config, tmp_path), {}
    for row in rows:
        opened = row["conversation"][0]["content"].removeprefix("Open it.").strip(" .") or "Door unready"
        by_fate.setdefault(opened.removeprefix("Door "), []).append(row)

    assert all(row["reward"] is not None for row in by_fate["calm"])
    assert {(row["ending"], row["turns"]) for row in by_fate["unready"]} == {("crash", 0)}
    assert "the database is down" in by_fate["unready"][0]["explanation"]
    for fate, ending in (("dies", "crash"), ("hangs", "time_limit")):
        assert any(row["calls"] for row in by_fate[fate])
        for row in by_fate[fate]:
            failed = (row["ending"], row["reward"], row["left_out"], row["advantage"])
            assert (failed == (ending, None, "unscored", 0)) == bool(row["calls"])
    counts = Counter(notes(tmp_path))
    assert counts["closed"] + counts["died"] == counts["opened"] == 24


def test_stopping_closes_every_environment(tmp_path):
    config = vault_config(tmp_path, ["hangs"] * 4, {call("knock"): 1})

    def stop():
        wait_for(lambda: notes(tmp_path).count("hanging") == 8)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=stop, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "run")
    assert Counter(notes(tmp_path)) == {"opened": 8, "hanging": 8, "closed": 8}


def test_episodes_do_not_wait_for_each_other(tmp_path):
    code = """
    import pathlib, time

    class Relay:
        def reset(self, role, folder, **row):
            self.role, self.done, self.turns = role, pathlib.Path(folder, "done"), 0

        def on_reply(self, text):
            self.turns += 1
            while self.role == "waits" and not self.done.exists():
                time.sleep(0.01)
            if self.turns == 4:
                self.done.touch()
            return "Go on."

        def get_reward(self):
            return self.turns
    """
    rows = [{"prompt": role, "role": role, "folder": str(tmp_path)} for role in ("waits", "runs")]
    task = {"environment": f"{write_code(tmp_path, code)}:Relay", "template": "auto", "episode_seconds": 30}
    assert [row["reward"] for row in rollouts(episode_config(tmp_path, ANSWERS, task, rows), tmp_path)] == [
        4
    ] * 8


def test_timing_changes_no_episode_and_a_resumed_run_loses_no_step(tmp_path):
    config = vault_config(tmp_path, ["calm"] * 8, steps=3, checkpoint={"every": 1})
    whole = train(config, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "run", on_event=interrupt_at("step", 2))
    resumed = train(config, tmp_path / "run")

    def played(run):
        return [(r["step"], r["problem_id"], r["token_ids"], r["reward"]) for r in run.rollouts()]

    assert played(resumed) == played(whole)
    assert [step["step"] for step in resumed.metrics()] == [1, 2, 3]


def test_a_changed_environment_is_not_resumed(tmp_path):
    config = vault_config(tmp_path, ["calm"] * 8, steps=2, checkpoint={"every": 1})
    with pytest.raises(KeyboardInterrupt):
        train(config, tmp_path / "run", on_event=interrupt_at("checkpoint", 1))
    write_code(tmp_path, VAULT.replace("Knocks.", "Bangs."))
    with pytest.raises(UserError, match="Vault has changed"):
        train(config, tmp_path / "run")


@pytest.mark.parametrize("lora", [0, 4])
def test_it_learns_and_a_set_is_played_with_the_tasks_tools(tmp_path, lora):
    rows = [{"question": f"And {i}?", "answer": "7"} for i in range(8)]
    source = tiny.write_rows(tmp_path / "set.jsonl", rows)
    sets = [{"source": source, "name": "with", "samples": 8}, {"source": source, "tools": ["none"]}]
    tables = {"eval": {"sets": sets}, "lora": {"rank": lora}, "optimizer": {"learning_rate": 1e-2}}
    config = episode_config(tmp_path, CALCULATING, CALCULATOR, steps=6, sampling={"group_size": 8}, **tables)
    run = train(config, tmp_path / "run")

    assert {row["set"]: "conversation" in row for row in run.evals()} == {"with": True, "set.jsonl": False}
    before, after = (
        sum(r["correct"] for r in run.evals() if (r["set"], r["step"]) == ("with", s)) for s in (0, 6)
    )
    assert after > before + 10


def test_single_answers_and_episodes_share_a_step(tmp_path):
    config = episode_config(tmp_path, CALCULATING, CALCULATOR, sampling={"prompts_per_step": 8})
    alone = config.tasks[0].model_copy(update={"tools": (), "name": "alone"})
    rows = rollouts(config.model_copy(update={"tasks": (*config.tasks, alone)}), tmp_path)
    assert {row["task"]: "turns" in row for row in rows} == {"alone": False, "lucky.jsonl": True}


@pytest.mark.slow
def test_two_ranks_play_and_train_as_one_does(tmp_path):
    one, two = (
        train(vault_config(tmp_path, ["calm"] * 8, steps=2, hardware={"cpu_processes": n}), tmp_path / str(n))
        for n in (1, 2)
    )
    assert [row["token_ids"] for row in two.rollouts()] == [row["token_ids"] for row in one.rollouts()]
    for key in ("loss", "grad_norm"):
        assert [each[key] for each in two.metrics()] == pytest.approx(
            [e[key] for e in one.metrics()], abs=1e-4
        )
    assert weights(two.model_path) != weights(tmp_path / "speaker")


def test_a_turn_reads_only_what_is_new(tmp_path):
    config = episode_config(tmp_path, {SUM: 1}, CALCULATOR | {"max_turns": 12})
    assignments, read = open_assignments(config, "problems", {}, print), []
    with (
        Verifiers(config) as graders,
        open_sampling(config, assignments, graders, World(), print, print) as own,
    ):
        embedding = own.trainer.model.network.model.get_input_embeddings()
        embedding.register_forward_hook(lambda _, given, __: read.append(given[0].numel()))
        [group] = own.collector.collect(own.mix.draw(1), 1, 1.0, 1500, "seed", print)

    [branch] = group.rollouts[0].completion.episode.branches
    assert len(branch.segments) == 2 * 12 - 1
    assert (
        sum(read) <= len(branch.prompt_ids + branch.token_ids) + 11 * PAGE
    )  # a part of a page is read again


@pytest.mark.slow
def test_a_killed_run_closes_its_environments_and_resumes_with_each_step_once(tmp_path):
    config = vault_config(tmp_path, ["calm"] * 8, steps=4, checkpoint={"every": 1})
    (tmp_path / "hold").touch()  # which holds the third step
    (tmp_path / "run.toml").write_text(to_toml(config))
    command = [sys.executable, "-m", "rollscope", "train", tmp_path / "run.toml", "--out", tmp_path / "run"]
    with psutil.Popen([*command, "--force"]) as process:
        try:
            # A kill in the midst of a reset would close an environment that has not noted its opening.
            wait_for(lambda: Counter(notes(tmp_path)) >= Counter(opened=24, hanging=1))
            children = process.children(recursive=True)
        finally:
            process.kill()
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in children))
    assert notes(tmp_path).count("closed") == notes(tmp_path).count("opened") == 24

    (tmp_path / "hold").unlink()
    resumed, whole = (train(config, tmp_path / name) for name in ("run", "whole"))
    assert [(r["step"], r["token_ids"]) for r in resumed.rollouts()] == [
        (r["step"], r["token_ids"]) for r in whole.rollouts()
    ]


@pytest.mark.slow
def test_an_outage_costs_no_step_and_no_training(tmp_path):
    code = """
    import os

    class Flaky:
        def reset(self, **row):
            assert not os.path.exists(__file__ + ".down"), "no connection"

        def on_reply(self, text):
            self.reward = "7" in text

        def get_reward(self):
            return self.reward
    """
    config = episode_config(
        tmp_path, ANSWERS, {"environment": f"{write_code(tmp_path, code)}:Flaky"}, steps=8
    )
    down, whole = tmp_path / "own.py.down", train(config, tmp_path / "whole")

    with pytest.raises(UserError, match=r"for 5 steps.*no connection.*Repair that"):
        train(config, tmp_path / "run", on_event=lambda e: (e.kind, e.step) == ("step", 2) and down.touch())
    down.unlink()
    steps = []
    resumed = train(config, tmp_path / "run", on_event=lambda e: e.kind == "step" and steps.append(e.step))
    assert steps == [3, 4, 5, 6, 7, 8]
    assert [row["reward"] for row in resumed.rollouts()] == [row["reward"] for row in whole.rollouts()]
