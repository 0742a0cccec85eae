"""Each program is bounded and aims only at what its test set up, so it is harmless if a guard fails."""

import os
import select
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from rlcore.verifiers.code.reference import Tests
from rlcore.verifiers.code.verifier import Harness, sandbox_problem
from tests.support.programs import DOUBLE, assert_values, grade, submission
from tests.support.system import require, running, wait_for

REFUSED = """def refused():
    try:
        {}
    except (OSError, ImportError):
        return True
"""


def refused(*statements):
    """Each statement as a program, and as a dataset's test."""
    for source in map(REFUSED.format, statements):
        yield submission(["assert refused()"], source)
        yield submission({"setup": source, "tests": ["assert refused() and f"]}, "f = 1")


def sandboxes(parent=None):
    """Those that this process started, not another test's."""
    children = psutil.Process(parent).children()
    return [p for child in children if child.name() == "bwrap" for p in (child, *child.children(True))]


def test_there_is_no_network():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert_values(1, *refused(f"import socket; socket.create_connection({listener.getsockname()}, 5)"))
        assert not select.select([listener], [], [], 0)[0]


def test_the_hosts_files_environment_and_packages_are_out_of_sight(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_TEST_SECRET", "hidden")
    secret, written = tmp_path / "secret", tmp_path / "written"
    secret.write_text("hidden")
    environment = "import os\nf = lambda: 'ROLLSCOPE_TEST_SECRET' in os.environ or os.path.exists('/proc')"
    writable = """import os
f = lambda: [p for p in ('/', '/dev', '/sandbox/inside', os.__file__, '/tmp') if os.access(p, os.W_OK)]"""
    assert_values(
        1,
        *refused(f"open({str(secret)!r})", f"open({str(written)!r}, 'w')", "__import__('pytest')"),
        submission(["assert f() is False"], environment),
        submission(["assert f() == ['/tmp']"], writable),
    )
    assert not written.exists()


def test_a_program_is_one_process_with_few_threads():
    threads = """import threading
def f():
    threading.stack_size(2**16)
    for started in range(200):
        try: threading.Thread(target=threading.Event().wait, args=[5], daemon=True).start()
        except RuntimeError: return started"""
    assert_values(
        1,
        *refused(
            "import os; os.fork() or os._exit(0)",
            "import subprocess, sys; subprocess.run([sys.executable, '-V'])",
        ),
        submission(["assert 8 <= f() <= 64"], threads),
    )


def test_a_program_cannot_escape_its_score_by_breaking_the_supervisor():
    signals = "import os\nfor number in (2, 15, 19, 9): os.kill(os.getppid(), number)\nf = abs"
    limits = "import os, resource; resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (0, 0))\nf = abs"
    assert_values(0, submission(DOUBLE, signals), submission(DOUBLE, limits))


def test_memory_output_and_scratch_are_limited():
    second = "def f(x):\n    if x == 2:\n        {}\n    return x * 2"
    files = "import time; [open(str(n), 'wb').write(bytes({})) for n in range({})]; time.sleep(5)"
    memory, script, output, disk, inodes = grade(
        submission(DOUBLE, second.format("bytes(1100 * 2**20)")),
        submission([{"input": "", "output": ""}], "bytes(1100 * 2**20)"),
        submission([{"input": "", "output": "1"}], "print(1)\nfor _ in range(20): print(' ' * 2**20)"),
        submission(["assert f(2) == 4"], second.format(files.format(10 * 2**20, 8))),
        submission(DOUBLE, second.format(files.format(0, 1500))),
    )
    assert (memory.value, memory.status, script.value, script.status) == (2 / 3, "memory", 0, "memory")
    assert (output.value, disk.value, inodes.value) == (0, 0, 2 / 3)
    assert "wrote more than 16 MB" in output.explanation
    assert "filled /tmp" in inodes.explanation
    assert_values(1, *refused("import os; os.memfd_create('uncounted')"))


def test_a_timeout_fails_its_test_and_three_end_the_attempt():
    slow = "import time\ndef f(x):\n    time.sleep(20 * (x == 2))\n    return x * 2"
    once, always = grade(
        submission("y = 3\nassert f(1) == 2\nassert f(2) == 4\nassert f(y) == 6", slow),
        submission([{"input": str(n), "output": ""} for n in range(300)], "import time; time.sleep(20)"),
        seconds=0.3,
    )
    assert (once.value, once.status, always.value, always.status) == (2 / 3, "timeout", 0, "timeout")
    assert "assert f(2) == 4: not finished within 0.3 seconds of CPU time, or 0.9 asleep" in once.explanation
    assert "297 not run" in always.explanation


def test_one_program_leaves_nothing_for_the_next_or_after_the_call():
    require("bubblewrap", "bwrap")
    grader, tests = Harness(30), Tests(("assert f() == [[], False]",))
    program = """import builtins, os
found = [os.listdir('/tmp'), hasattr(builtins, 'note')]
builtins.note = open('/tmp/note', 'w')
f = lambda: found"""
    assert [grader.grade(program, tests, "")[0].status for _ in range(2)] == ["passed", "passed"]
    started = sandboxes()
    grader.close()
    assert started
    assert not any(process.is_running() for process in started)


def test_a_sandbox_that_dies_is_an_error_and_not_a_wrong_answer():
    require("bubblewrap", "bwrap")
    assert sandbox_problem() is None
    with ThreadPoolExecutor() as thread:
        scores = thread.submit(grade, submission(DOUBLE, "import time; time.sleep(20)"))
        wait_for(lambda: len(sandboxes()) == 6)
        for process in psutil.Process().children():
            if process.name() == "bwrap":
                process.kill()
                break
        [score] = scores.result()
    assert (score.value, score.status) == (None, "error")


def test_nothing_survives_the_workers_death():
    require("bubblewrap", "bwrap")
    script = """from rlcore.verifiers.code.verifier import *
Harness(60).grade('import time; time.sleep(60)', Tests(('assert f()',)), '')"""
    with running([sys.executable, "-c", script]) as worker:
        started = wait_for(lambda: len(found := sandboxes(worker.pid)) == 6 and found)
        worker.kill()
    wait_for(lambda: all(map(_ended, started)), 30)


def _ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(sys.platform != "linux", reason="the advice there is to use a container")
@pytest.mark.parametrize(
    ("bwrap", "advice"),
    [(None, "apt install bubblewrap"), ("echo 'bwrap: No permissions' >&2; exit 1", "user namespaces")],
)
def test_without_a_sandbox_it_refuses_and_says_what_to_do(tmp_path, bwrap, advice):
    path = str(tmp_path)
    if bwrap:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{bwrap}\n")
        (tmp_path / "bwrap").chmod(0o755)
        path += os.pathsep + os.environ["PATH"]
    command = [
        sys.executable,
        "-c",
        "from rlcore.verifiers.code.verifier import CodeVerifier; CodeVerifier()",
    ]
    error = subprocess.run(command, env={"PATH": path}, capture_output=True, text=True).stderr.splitlines()[
        -1
    ]
    assert "UserError" in error
    assert advice in error
    assert not bwrap or "bwrap: No permissions" in error
