import os
import signal
import sys

import psutil
import pytest

from tests.support.system import running
from workers.gpus import hold


@pytest.mark.parametrize("error", [SystemError("returned a result with an exception set"), OSError(0, "")])
def test_a_process_that_macos_will_not_show_fails_no_run_and_hides_no_leftover(error, monkeypatch):
    environ = psutil.Process.environ

    def as_on_macos(process):
        if process.pid != leftover.pid:
            raise error
        return environ(process)

    monkeypatch.setattr(psutil.Process, "environ", as_on_macos)
    holding = hold([])
    command = [sys.executable, "-c", "import time; time.sleep(600)"]
    with running(command, env=os.environ | holding.__enter__()) as leftover:
        holding.__exit__(None, None, None)
        assert leftover.wait(60) == -signal.SIGKILL
