import json
import re
import signal
import socket
import subprocess

import pytest

from rlcore.config import to_toml
from tests.support.system import ROLLSCOPE, free_port, rollscope, rollscope_here, running

CONTRACT = {
    "metrics": "step loss reward correct rollouts seconds logprob_gap",
    "rollouts": "step problem_id question reference prompt_ids token_ids logprobs "
    "text finish_reason reward correct advantage",
    "evals": "step problem_id question reference text correct formatted",
    "verdict": "n before after fixed broken p_value interval gain_by tasks",
}


@pytest.mark.slow
def test_train_can_be_interrupted_exported_and_resumed(vary, tmp_path):
    (tmp_path / "run.toml").write_text(to_toml(vary(checkpoint={"every": 1}, eval={"every": 0})))
    command = ["train", tmp_path / "run.toml", "--out", tmp_path / "run", "--set", "steps=60"]
    with running([*ROLLSCOPE, *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as first:
        line = next(line for line in first.stdout if line.startswith("step  3/"))
        first.send_signal(signal.SIGSTOP)
        assert re.match(r"step  3/60  loss [-+][\d.]+  reward [-+][\d.]+  correct \d+/24 ", line)
        assert len(rollscope("export", tmp_path / "run", "metrics").stdout.splitlines()) >= 3
        assert "no verdict yet" in rollscope_here("export", tmp_path / "run", "verdict").stderr
        first.send_signal(signal.SIGINT)
        first.send_signal(signal.SIGCONT)
        said = first.communicate()[1]
        assert re.search(r"Nothing is lost: step (\d+) is saved\. The model of step \1 is in /", said)
        assert (said.endswith("Run the same command to resume.\n"), first.returncode) == (True, 130)

    second = rollscope(*command)
    assert (second.returncode, second.stderr) == (0, "")
    assert "Resuming after step" in second.stdout
    assert "Verdict: better." in second.stdout
    exported = rollscope_here("export", tmp_path / "run", "metrics").stdout.splitlines()
    assert [json.loads(line)["step"] for line in exported] == list(range(1, 61))
    assert "already finished" in rollscope_here(*command).stdout


@pytest.mark.parametrize("what", CONTRACT)
def test_exports_have_the_promised_fields(what, trained):
    rows = [json.loads(line) for line in rollscope_here("export", trained.path, what).stdout.splitlines()]
    assert len(rows) == {"metrics": 10, "rollouts": 240, "evals": 150, "verdict": 1}[what]
    assert all(set(CONTRACT[what].split()) <= set(row) for row in rows)


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        ("train quickstrat --out {tmp}", {}, "Did you mean quickstart?"),
        ("train quickstart --out {tmp} --set sampling.group_size=1", {}, "group of one"),
        ("train quickstart --out {tmp} --set model.name=nobody/nothing", {}, "not in the local cache"),
        ("train quickstart --out {tmp} --set tasks.0.source=absent.jsonl", {}, "no file at"),
        ("train quickstart --out /dev/null/run --force", {}, "Cannot write a run"),
        ("export {tmp} metrics", {}, "not a run directory"),
        ("worker", {"ROLLSCOPE_HOME": "/dev/null/home"}, "Set ROLLSCOPE_HOME"),
        ("worker", {"REDIS_URL": "redis://127.0.0.1:{port}"}, "Check REDIS_URL"),
        ("worker", {"DATABASE_URL": "postgres://127.0.0.1:{port}/x"}, "Check DATABASE_URL"),
        ("worker", {"DATABASE_URL": "nonsense"}, "DATABASE_URL is not valid"),
    ],
)
def test_a_mistake_is_one_line_on_stderr(arguments, environment, message, tmp_path):
    environment = {name: value.format(port=free_port()) for name, value in environment.items()}
    command = rollscope if arguments == "worker" else rollscope_here
    result = command(*arguments.format(tmp=tmp_path).split(), **environment)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert message in line


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = rollscope("serve", "--port", taken.getsockname()[1])
    assert "already in use. Choose another --port" in result.stderr
