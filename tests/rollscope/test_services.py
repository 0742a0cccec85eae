import os
import sqlite3
import subprocess
from contextlib import closing

import pytest
from django.conf import settings

from rlcore import UserError
from rollscope.commands.serve import tunnel_command
from tests.support.system import ROLLSCOPE, free_port, running
from workers.claims import takeover_seconds


@pytest.mark.parametrize(
    ("connection", "host", "command"),
    [
        ("", "127.0.0.1", None),
        ("192.0.2.1 50000 192.0.2.7 22", "127.0.0.1", "ssh -N -L 8001:127.0.0.1:8001 ada@192.0.2.7"),
        ("2001:db8::1 50000 2001:db8::7 2222", "::1", "ssh -N -L '8001:[::1]:8001' -p 2222 ada@2001:db8::7"),
    ],
)
def test_over_ssh_the_tunnel_is_spelled_out(connection, host, command, monkeypatch):
    monkeypatch.setenv("SSH_CONNECTION", connection)
    monkeypatch.setenv("LOGNAME", "ada")
    assert tunnel_command(host, 8001) == command


@pytest.mark.parametrize("seconds", ["1", "half a minute", "-5"])
def test_a_takeover_time_that_cannot_work_is_refused(seconds, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_TAKEOVER_SECONDS", seconds)
    with pytest.raises(UserError, match="at least 2"):
        takeover_seconds()


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_the_file_brokers_tables_are_made_before_a_second_process_could_race_for_them(command, tmp_path):
    environment = os.environ | {"ROLLSCOPE_HOME": str(tmp_path), "REDIS_URL": "", "DATABASE_URL": ""}
    options = ["--no-worker", "--port", str(free_port())] if command == "serve" else []
    with running([*ROLLSCOPE, command, *options], env=environment, stdout=subprocess.PIPE) as process:
        assert b"Ctrl-C stops" in process.stdout.readline()
        with closing(sqlite3.connect(tmp_path / "broker.sqlite3")) as broker:
            assert broker.execute("SELECT name FROM kombu_queue").fetchall() == [(settings.BROKER_QUEUE,)]
