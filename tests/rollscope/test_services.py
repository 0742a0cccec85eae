import pytest

from rlcore import UserError
from rollscope.commands.serve import tunnel_command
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
