"""The math and code limits count CPU time."""

import os
import signal
import sys
from contextlib import ExitStack, closing, contextmanager

import pytest

from rlcore.system.pool import Outcome, Pool
from tests.support.programs import grade, submission
from tests.support.system import running

SCRIPT = [{"input": "", "output": "1"}]
WORK = "import time\nend = time.process_time() + {}\nwhile time.process_time() < end: pass\n"


@pytest.fixture
def pool(tmp_path, monkeypatch):
    (tmp_path / "executor.py").write_text("handle = lambda code: exec(code, {})\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with closing(Pool("executor", seconds=0.3, memory_bytes=2**30)) as pool:
        yield pool


@contextmanager
def busy_core():
    """What starts in this block gets a fifth of one core."""
    cores = os.sched_getaffinity(0)
    with ExitStack() as stack:
        os.sched_setaffinity(0, {min(cores)})
        stack.callback(os.sched_setaffinity, 0, cores)
        for _ in range(4):
            stack.enter_context(running([sys.executable, "-S", "-c", "while True: pass"]))
        yield


@pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity")
def test_waiting_for_a_core_costs_nothing(pool):
    # Only the thread waits for the core. The main one sleeps all along.
    threaded = f"import threading\nt = threading.Thread(target=exec, args=[{WORK.format(0.2)!r}, {{}}])\n"
    threaded += "t.start()\nt.join()\nprint(1)"
    with busy_core():
        assert pool.map([[threaded]]) == [Outcome("ok")]
        assert grade(submission(SCRIPT, threaded), seconds=0.3)[0].value == 1


def test_a_programs_threads_and_its_tests_count():
    threaded = f"import threading\nthreading.Thread(target=exec, args=[{WORK.format(0.7)!r}, {{}}]).start()\n"
    scores = grade(
        submission(SCRIPT, threaded + "print(1)"),
        submission(["assert all(f(0) == 0 for _ in iter(int, 1))"], "f = abs"),
        submission(SCRIPT, "import time; time.sleep(0.45); print(1)"),
        seconds=0.3,
    )
    assert [(score.value, score.status) for score in scores] == [(0, "timeout"), (0, "timeout"), (1, "ok")]


def test_all_of_a_programs_tests_share_ten_times_the_limit():
    [score] = grade(submission(SCRIPT * 40, WORK.format(0.05) + "print(1)"), seconds=0.1)
    assert 0 < score.value < 1
    assert "seconds for all tests ran out" in score.explanation


def test_a_program_that_blocks_or_suspends_itself_ends():
    blocked = "import threading; threading.Event().wait()"
    suspended = f"import os; os.kill(os.getpid(), {signal.SIGSTOP:d})"
    scores = grade(submission(SCRIPT, blocked), submission(SCRIPT, suspended), seconds=0.05)
    assert [score.status for score in scores] == ["timeout"] * 2


def test_a_pool_process_is_charged_for_its_children_and_may_not_sleep_for_ever(pool):
    child = f"import subprocess; subprocess.run({[sys.executable, '-S', '-c', WORK.format(0.8)]!r})"
    assert pool.map([[child], ["import time; time.sleep(600)"]]) == [Outcome("timeout")] * 2
