import json
import shutil
import sys

import pytest
from django.contrib.auth.models import User

from rlcore.config import to_toml
from rollscope.cli import main
from tests import tiny
from tests.e2e.conftest import serving
from tests.support.receiver import receiving
from tests.support.system import free_port, rollscope, wait_for
from webapp.accounts.roles import flags_of
from webapp.accounts.tokens import make_token
from webapp.runs.models import Run
from webapp.scheduler.queue import enqueue


@pytest.fixture
def run_here(monkeypatch, capsys):
    """The command in this process: its exit code, stdout and stderr."""

    def command(*arguments, **environment):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["rollscope", *map(str, arguments)])
            for name, value in environment.items():
                patch.setenv(name, value)
            with pytest.raises(SystemExit) as ended:
                main()
        return ended.value.code, *capsys.readouterr()

    return command


@pytest.fixture
def member(live_server, monkeypatch):
    user = User.objects.create(username="ann", **flags_of("member"))
    monkeypatch.setenv("ROLLSCOPE_URL", f"{live_server.url}/runs/")
    monkeypatch.setenv("ROLLSCOPE_TOKEN", make_token(user, "laptop"))
    return user


def test_status_follow_and_stop(member, run_here, indexed, lucky):
    mine = enqueue("Mine \x1b[2J", lucky, member)
    _, table, _ = run_here("status")
    assert table.splitlines()[1].split() == [str(mine.pk), "queued", "0/10", "ann", "Mine", "\ufffd[2J"]
    assert json.loads(run_here("status", "--json")[1])["count"] == 2
    code, followed, _ = run_here("status", f"http://host/runs/{indexed.pk}/rollouts/", "--follow")
    assert (code, followed.count("  loss ")) == (0, 10)
    assert "Verdict: better." in followed
    assert run_here("stop", mine.pk)[:2] == (0, f"Run {mine.pk} has stopped, after 0 of 10 steps.\n")
    code, out, _ = run_here("status", mine.pk, "--follow", "--json")
    assert (code, json.loads(out)["status"]) == (1, "stopped")


def test_each_mistake_is_one_message(member, run_here, lucky, tmp_path):
    others = enqueue("Nobody's", lucky, None)
    (config := tmp_path / "run.toml").write_text(to_toml(lucky))
    with receiving() as other:
        other.statuses += [301, 200, 502]
        for arguments, environment, said in [
            (["status"], {"ROLLSCOPE_TOKEN": ""}, "ROLLSCOPE_TOKEN is not set"),
            (["status"], {"ROLLSCOPE_TOKEN": "wrong"}, "revoked. Make a token"),
            (["status"], {"ROLLSCOPE_TOKEN": "é"}, "characters"),
            (["status"], {"ROLLSCOPE_URL": "server:8000"}, "not an address"),
            (["status"], {"ROLLSCOPE_URL": f"http://127.0.0.1:{free_port()}"}, "No dashboard answers"),
            (["status"], {"ROLLSCOPE_URL": other.origin}, "sends its callers on"),
            (["status"], {"ROLLSCOPE_URL": other.origin}, "not as Rollscope's API does"),
            (["status"], {"ROLLSCOPE_URL": other.origin}, "behind the proxy"),
            (["status", "latest"], {}, "not a run's number"),
            (["status", 999_999], {}, "There is no run 999999"),
            (["stop", others.pk], {}, "only an administrator"),
            (["submit", "quickstart", "--set", "stepz=1"], {}, "Did you mean steps?"),
            (["submit", config, "--set", "stepz=1"], {}, "Did you mean steps?"),
            (["submit", config, "--no-upload"], {}, "A model's folder is not uploaded"),
        ]:
            code, out, error = run_here(*arguments, **environment)
            assert (code, out, error[:7]) == (1, "", "Error: ")
            assert said in error
    assert len(other.requests) == 3
    assert Run.objects.get().status == "queued"


@pytest.mark.slow
def test_a_laptops_file_trains_on_the_server_and_the_webhook_hears(run_here, lucky, trained, tmp_path):
    home, laptop, port = tmp_path / "home", tmp_path / "laptop", free_port()
    laptop.mkdir()
    shutil.copy(lucky.tasks[0].source, laptop / "lucky.jsonl")
    (config := laptop / "mine.toml").write_text(to_toml(lucky).replace(lucky.tasks[0].source, "lucky.jsonl"))
    with receiving() as hook, serving(home, port, ROLLSCOPE_WEBHOOK_URL=hook.url, no_proxy="127.0.0.1"):
        made = rollscope("token", "create", "owner", "laptop", ROLLSCOPE_HOME=str(home))
        server = {"ROLLSCOPE_URL": f"http://127.0.0.1:{port}", "ROLLSCOPE_TOKEN": made.stdout.strip()}
        submit = [
            "submit",
            config,
            "--set",
            'sampling.stop=["</answer>"]',
        ]  # which the template never asks for
        code, _, error = run_here(*submit, **server)
        assert (code, error.count("Uploading")) == (1, 1)
        assert error.endswith("To start anyway, add --force.\n")
        code, out, error = run_here(*submit, "--force", "--follow", "--json", **server)
        assert (code, error.count("Uploading"), error.count("  loss ")) == (0, 0, 10)
        assert "Overridden: sampling.stop" in error
        run = json.loads(out)
        assert (run["name"], run["verdict"]) == ("mine", trained.verdict())
        assert run["config"]["tasks"][0]["source"].startswith("library:lucky-")
        wait_for(lambda: [each for each in hook.bodies if each["event"] == "run.finished"])

        tiny.write_rows(prompts := laptop / "open.jsonl", [{"question": f"Why {i}?"} for i in range(9)])
        judged = [f"--set=tasks.0.source={prompts}", "--set=tasks.0.verifier=judge"]
        assert "9 rows, 0 skipped" in run_here("submit", config, *judged, **server)[2]
