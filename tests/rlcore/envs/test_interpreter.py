"""Each program is bounded and aims only at what its test set up, so it is harmless if a guard fails."""

import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import psutil
import pytest

from rlcore.envs.base import Outage, Result
from rlcore.envs.interpreter import Interpreter
from tests.support.system import require, running, wait_for


@asynccontextmanager
async def interpreter(**options):
    require("bubblewrap", "bwrap")
    before = set(psutil.Process().children(recursive=True))
    provider = Interpreter(**options)
    try:
        await provider.start()
        yield provider
    finally:
        await provider.close()
    assert set(psutil.Process().children(recursive=True)) <= before


async def play(provider, *codes, seed=0):
    episode = provider.episode(seed, 500)
    try:
        await episode.open()
        return [await episode.call("python", {"code": code}) for code in codes]
    finally:
        await episode.close()


def results(*codes, **options):
    async def main():
        async with interpreter(**options) as provider:
            return await play(provider, *codes)

    return asyncio.run(main())


def test_it_answers_as_a_notebook_does():
    quiet, value, failed, syntax, kept, untyped = results(
        "x = 20",
        "  print('x is', x)\n  x + 22",
        "import json\nprint('before')\njson.loads('{')",
        "x +",
        "x",
        3,
    )
    assert [quiet, value, kept] == [Result("Nothing was printed."), Result("x is 20\n42"), Result("20")]
    assert failed.text.startswith('before\nTraceback (most recent call last):\n  File "<call 3>", line 3')
    assert "JSONDecodeError" in failed.text
    assert sys.base_prefix not in failed.text
    assert "SyntaxError" in syntax.text
    assert [each.error for each in (failed, syntax, untyped)] == ["exception", "exception", "arguments"]


MISHAPS = {  # what the model is told, and whether its variables outlive it
    "for _ in range(10**10): pass": ("time limit", True),
    "import time; time.sleep(60)": ("time limit", True),
    "import signal; signal.signal(2, signal.SIG_IGN); sum(range(10**10))": ("time limit", False),
    "bytearray(2 * 1024**3)": ("MemoryError", True),
    "print('y' * 20_000_000); print(1)": ("File too large", True),
    "exit(3)": ("SystemExit: 3", True),
    "def f(): f()\nf()": ("RecursionError", True),
    "raise ValueError('\\ud800')": ("ValueError: \\ud800", True),
    "import os; print('last words'); os._exit(4)": ("last words\nThe code exited with status 4", False),
    "import os; os.abort()": ("crashed", False),
}


def test_the_models_mishaps_go_back_to_it():
    found = results(*(code for mishap in MISHAPS for code in ("x = 1", mishap, "x")), seconds=0.3)
    for (words, is_kept), result, after in zip(MISHAPS.values(), found[1::3], found[2::3], strict=True):
        assert words in result.text
        assert result.error == "exception"
        assert len(result.text) <= 500
        assert ("variables are lost" not in result.text) == (after.text == "1") == is_kept


def test_episodes_share_nothing_and_see_none_of_the_machine(tmp_path):
    (secret := tmp_path / "secret").write_text("hidden")
    draw = "import random; random.random()"

    async def main():
        async with interpreter() as provider:
            first = await play(provider, draw, "x = 1; open('note', 'w').close()", f"open('{secret}')")
            second = await play(provider, draw, "x", "import os; os.listdir()", "y = 1")
            return first, second, await play(provider, draw, "y", seed=1)

    first, second, third = asyncio.run(main())
    assert first[0] == second[0] != third[0]
    assert "FileNotFoundError" in first[2].text
    assert all("NameError" in each[1].text for each in (second, third))
    assert second[2].text == "[]"


def test_a_sandbox_that_dies_is_an_outage_and_later_episodes_work():
    async def main():
        async with interpreter() as provider:
            episode = provider.episode(0, 500)
            await episode.call("python", {"code": "1"})
            episode.session.processes[1].kill()
            psutil.wait_procs(episode.session.processes, 30)
            with pytest.raises(Outage, match="sandbox failed"):
                await episode.call("python", {"code": "1"})
            await episode.close()
            return await play(provider, "2")

    assert asyncio.run(main()) == [Result("2")]


def test_episodes_that_would_exhaust_the_machine_are_unscored():
    with pytest.raises(Outage, match="fewer episodes"):
        results("x = b'x' * 50_000_000", memory_bytes=40_000_000)


def test_a_cancelled_episode_leaves_no_process():
    async def main():
        async with interpreter() as provider:
            for delay in (0, 0.01, 0.3):
                task = asyncio.create_task(play(provider, "import time; time.sleep(60)"))
                await asyncio.sleep(delay)
                task.cancel()
                await asyncio.wait([task])
                assert not provider.sessions

    asyncio.run(main())


def test_without_a_sandbox_it_refuses_to_start():
    script = "import asyncio, rlcore.envs.interpreter as i; asyncio.run(i.Interpreter().start())"
    ended = subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, "PATH": ""}, capture_output=True, text=True
    )
    assert "UserError: The python tool" in ended.stderr


@pytest.mark.slow
def test_it_works_with_more_than_a_thousand_files_open():
    async def main():
        async with interpreter() as provider:
            taken = [os.open(os.devnull, os.O_RDONLY) for _ in range(1100)]
            try:
                return await asyncio.gather(*(play(provider, f"x = {n}", "x") for n in range(20)))
            finally:
                for descriptor in taken:
                    os.close(descriptor)

    assert [each[1].text for each in asyncio.run(main())] == list(map(str, range(20)))


def test_a_frozen_interpreter_dies_with_a_run_that_is_killed():
    require("bubblewrap", "bwrap")
    script = """import asyncio, rlcore.envs.interpreter as i
async def main():
    episode = i.Interpreter().episode(0, 10)
    await episode.call("python", {"code": "1"})
    print(flush=True)
    await asyncio.sleep(60)
asyncio.run(main())"""
    with running([sys.executable, "-c", script], stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        processes = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    assert len(processes) == 3
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in processes), 30)
