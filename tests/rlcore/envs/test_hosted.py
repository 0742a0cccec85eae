"""Users' own tools, environments and agents, in real processes."""

import asyncio
import functools
import os
import random
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from textwrap import dedent

import pytest

from rlcore.envs.base import Outage, Outcome, Result
from rlcore.errors import UserError
from tests.support.hosted import episode, is_gone, started, until
from tests.support.system import free_port, wait_for

forks = pytest.mark.skipif(sys.platform != "linux", reason="episodes share a process")
A_THREAD = "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()\n"
both_ways = pytest.mark.parametrize(
    "start", [pytest.param("", id="forks", marks=forks), pytest.param(A_THREAD, id="threads")]
)


def on_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **keywords):
        asyncio.run(asyncio.wait_for(test(*arguments, **keywords), 120))

    return run


@pytest.fixture
def write(tmp_path):
    def written(source, name="mine.py"):
        (tmp_path / name).write_text(dedent(source))
        return str(tmp_path / name)

    return written


VAULT = '''
import asyncio, os, sys
SEEN = []

def note(text: str) -> list:
    """Remember."""
    SEEN.append(text)
    return SEEN

class Vault:
    tries = 0

    async def reset(self, answer, gold_label=None, hint="none"):
        self.answer = answer
        return f"{gold_label} {hint}"

    async def guess(self, number: int):
        await asyncio.sleep(0)
        self.tries += 1
        self.right = number == self.answer
        return {"right": self.right}

    def seen(self):
        return SEEN[-1]

    def shout(self, times: int):
        return "a" * times

    def fail(self, how: str):
        sys.exit("no more") if how == "exit" else {}[how]

    @property
    def never(self):
        os._exit(1)

    def on_reply(self, text):
        return None if text == "bye" else text.upper()

    def get_reward(self):
        return self.right

    def close(self): ...
    def _private(self): ...
'''


@both_ways
@on_a_loop
async def test_an_environment_and_tools_work_as_under_trl(write, start):
    file = write(start + VAULT)
    async with (
        started([f"{file}:note"], f"{file}:Vault") as provider,
        episode(provider, characters=80) as env,
    ):
        offer = provider.offer
        assert [tool["function"]["name"] for tool in offer.tools] == [
            "note",
            "fail",
            "guess",
            "seen",
            "shout",
        ]
        assert (offer.has_reward, offer.talks_back) == (True, True)
        assert await env.reset({"prompt": "Guess.", "answer": 7, "Gold Label": "gold"}) == "gold none"
        assert await env.call("note", {"text": "é"}) == Result("['é']")
        assert await env.call("seen", {}) == Result("é")
        assert await env.call("guess", {"number": 7}) == Result("{'right': True}")
        assert await env.call("shout", {"times": 10**7}) == Result("a" * 80, cut=10**7 - 80)
        for how, said, raised in [("x", "'x'", "KeyError"), ("exit", "no more", "SystemExit")]:
            failed = await env.call("fail", {"how": how})
            assert (failed.text, failed.error) == (str({"error": said}), "exception")
            assert failed.cause.startswith(f"fail raised {raised}: {said} (mine.py, line ")
        wrong = await env.call("guess", {"numbr": 7})
        assert (wrong.error, "'numbr'" in wrong.text) == ("arguments", True)
        assert (await env.call("close", {})).error == "unknown_tool"
        assert [await env.on_reply("hm"), await env.on_reply("bye")] == ["HM", None]
        assert await env.outcome() == Outcome(
            1.0,
            {"tries": 1, "answer": 7, "right": True, "(not kept)": ["never"], "(classes)": ["mine.Vault"]},
        )


FAULTY = """
class Faulty:
    def reset(self, fault, **row):
        self.fault = fault
        return {"reset": lambda: 1 / 0, "dict": dict}.get(fault, str)()
    def on_reply(self, text):
        raise OSError("down")
    def get_reward(self):
        return {"nan": float("nan"), "text": "1", "huge": 10**400, "none": None}[self.fault]
"""


@on_a_loop
async def test_an_environments_own_failure_is_an_outage_with_the_users_line(write):
    async with started(environment=f"{write(FAULTY)}:Faulty") as provider:
        for row, message in [
            ({"prompt": "?"}, "Faulty.reset takes fault, which is no column. It can take prompt."),
            ({"fault": "reset"}, r"Faulty.reset raised ZeroDivisionError.* \(mine.py, line 5\)"),
            ({"fault": "dict"}, "Faulty.reset returned dict. Return text, or None."),
            ({"fault": "nan"}, "get_reward returned nan. Return a finite number"),
            ({"fault": "text"}, "get_reward returned '1'"),
            ({"fault": "huge"}, "too large"),
            ({"fault": "key"}, r"get_reward raised KeyError: 'key' \(mine.py, line 9\)"),
        ]:
            with pytest.raises(Outage, match=message):
                async with episode(provider, row) as env:
                    await env.outcome()
        async with episode(provider, {"fault": "none", "self": 1}) as env:
            assert (await env.outcome()).reward is None
            with pytest.raises(Outage, match=r"on_reply raised OSError: down \(mine.py, line 7\)"):
                await env.on_reply("")


UNFIT = """
def add(): ...
class Bare: ...
class Needy:
    def __init__(self, size): ...
class Twin:
    def reset(self): ...
    def add(self): ...
class Broken:
    def __init__(self): raise ValueError("no licence")
made = Twin()
"""


@on_a_loop
async def test_what_cannot_start_says_why(write):
    file, other = write(UNFIT), write(UNFIT, "other.py")

    async def refused(message, *names):
        with pytest.raises(UserError, match=message):
            async with started(*names):
                pass

    await asyncio.gather(
        refused(
            r"No module named 'gone' \(a.py, line 1\). Install", [write("import gone\nf = 1", "a.py") + ":f"]
        ),
        refused("imports f crashed with exit code 3", [write("import os\nf = os._exit(3)", "b.py") + ":f"]),
        refused("Two tools are called add", [f"{file}:add", f"{other}:add"]),
        refused("Twin is a class", [f"{file}:Twin"]),
        refused("both called add", [f"{file}:add"], f"{file}:Twin"),
        refused("has no reset method", [], f"{file}:Bare"),
        refused("without arguments: .*'size'", [], f"{file}:Needy"),
        refused("not an instance", [], f"{file}:made"),
        refused(r"Making Broken raised ValueError: no licence \(mine.py, line 10\)", [], f"{file}:Broken"),
        refused("has no class Twine. Did you mean Twin", [], f"{file}:Twine"),
        refused("add is no agent", [], None, f"{file}:add"),
    )


ALONE = """
import atexit, contextlib, io, os, random, signal, tempfile, time
import numpy
HERE = os.path.dirname(__file__)
LINES, LOG = open(__file__), open(f"{HERE}/log", "a")
LOG.write("import ")
COUNT, SHARED = [], tempfile.TemporaryDirectory(dir=HERE)
DICE, OTHER = random.Random(0), numpy.random.default_rng(0)

def draw():
    COUNT.append(1)
    LOG.write("draw ")
    return random.random(), numpy.random.rand(), DICE.random(), OTHER.random(), len(COUNT), len(LINES.read())

def patient():
    signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(ZeroDivisionError):
        print("waited", end="")
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        time.sleep(100)
    return out.getvalue()

def folder():
    COUNT.append(tempfile.TemporaryDirectory(dir=SHARED.name))
    atexit.register(time.sleep, 0.6)  # as on a busy machine, or with many files to delete
    return COUNT[-1].name

def crash():
    os.kill(os.getpid(), signal.SIGKILL)

def host():
    return os.getppid()
"""


@forks
@on_a_loop
async def test_each_episode_has_a_process_and_a_seed_of_its_own(write, tmp_path):
    file = write(ALONE)

    async def called(name, seed=0):
        async with episode(provider, {}, seed) as env:
            return (await env.call(name, {})).text

    async with started(
        [f"{file}:{name}" for name in ("draw", "patient", "folder", "crash", "host")]
    ) as provider:
        draws = (called("draw", 2**63 + seed % 15) for seed in range(30))
        folder, *drawn = await asyncio.gather(called("folder"), *draws)
        assert drawn[:15] == drawn[15:]
        assert [len({text.split()[place] for text in drawn}) for place in range(4)] == [15] * 4
        assert all(text.endswith(f", 1, {len(ALONE)})") for text in drawn)
        assert (tmp_path / "log").read_text() == "import " + "draw " * 30
        assert await called("patient") == "waited"
        assert list(Path(folder).parent.iterdir()) == []  # it has gone, and the import's has not
        async with episode(provider) as bystander:
            host = (await bystander.call("host", {})).text
            with pytest.raises(Outage, match="was killed"):
                await called("crash")
            assert (await bystander.call("host", {})).text == host
            os.kill(int(host), signal.SIGKILL)
            await until(lambda: is_gone(host))
            with pytest.raises(Outage, match="was killed"):
                await bystander.call("host", {})
        assert await called("draw", 2**63) == drawn[0]


@on_a_loop
async def test_a_reset_on_a_thread_draws_from_its_episodes_seed(write):
    file = write(A_THREAD + "import random\nclass Dice:\n    def reset(self): return str(random.random())")
    async with started(environment=f"{file}:Dice") as provider:
        for seed in (5, 6, 5):
            async with episode(provider, seed=seed) as env:
                assert await env.reset({}) == str(random.Random(seed).random())


HANGS = """
import asyncio, os, pathlib, subprocess, threading, time
HERE = pathlib.Path(__file__).parent

class Hangs:
    name = "probe"

    def reset(self, name):
        self.name = name
        if name == "reset":
            self.sleep()

    def _began(self):
        (HERE / f"{self.name}.began").write_text(str(os.getpid()))

    def sleep(self):
        self._began()
        time.sleep(100)

    def spin(self):
        self._began()
        while True:
            pass

    def deaf(self):
        while True:
            try:
                self.sleep()
            except BaseException:
                pass

    async def wait(self):
        self._began()
        await asyncio.sleep(100)

    def daemon(self, crash=False):
        pid = subprocess.check_output("setsid sleep 100 >/dev/null & echo $!", shell=True, text=True)
        (HERE / f"{self.name}.daemon").write_text(pid)
        return os.abort() if crash else os.getpid()

    def die(self):
        os._exit(3)

    async def close(self):
        await asyncio.sleep(0)
        with open(HERE / f"{self.name}.closed", "a") as file:
            file.write("once")
        if self.name == "slow":
            time.sleep(100)
"""


async def cancelled_in(provider, folder, name, tool=None):
    """Ends an episode in the midst of a call, and returns the id of the process that it ran in."""

    async def play():
        async with episode(provider, {"name": name}) as env:
            await env.call(tool or name, {})

    task, began = asyncio.create_task(play()), folder / f"{name}.began"
    await until(lambda: began.exists() and began.read_text())
    task.cancel()
    await asyncio.wait([task])
    return began.read_text()


@both_ways
@on_a_loop
async def test_close_runs_once_however_the_episode_hangs(write, tmp_path, start, capfd):
    names = ["reset", "sleep", "spin", "deaf", "wait"]
    async with started(environment=f"{write(start + HANGS)}:Hangs") as provider:
        pids = await asyncio.gather(*(cancelled_in(provider, tmp_path, name) for name in names))
        assert [(tmp_path / f"{name}.closed").read_text() for name in ["probe", *names]] == ["once"] * 6
        assert start or all(map(is_gone, pids))
    assert all(map(is_gone, pids))
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.slow
@on_a_loop
async def test_a_close_that_hangs_is_given_up(write, tmp_path):
    async def given_up(way, start):
        (tmp_path / way).mkdir()
        async with started(environment=write(start + HANGS, f"{way}/mine.py") + ":Hangs") as provider:
            pid = await cancelled_in(provider, tmp_path / way, "slow", "spin")
            await until(lambda: is_gone(pid))
            async with episode(provider, {"name": "next"}) as env:
                assert (await env.outcome()).state == {"name": "next", "(classes)": ["mine.Hangs"]}

    await asyncio.gather(given_up("forks", ""), given_up("threads", A_THREAD))  # each waits for seconds


@forks
@on_a_loop
async def test_an_episodes_daemons_end_with_it_and_no_others_do(write, tmp_path):
    def daemon(name):
        return (tmp_path / f"{name}.daemon").read_text()

    file = write("import resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))" + HANGS)
    async with started(environment=f"{file}:Hangs") as provider:
        async with episode(provider, {"name": "calm"}) as calm, episode(provider, {"name": "wild"}) as wild:
            await calm.call("daemon", {})
            with pytest.raises(Outage, match="crashed with signal 6"):
                await wild.call("daemon", {"crash": True})
            await until(lambda: is_gone(daemon("wild")))
            assert not is_gone(daemon("calm"))
        await until(lambda: is_gone(daemon("calm")))


@forks
@on_a_loop
async def test_episodes_share_a_process_when_the_import_opens_a_connection(write, capfd):
    file = write("import socket\nPAIR = socket.socketpair()" + HANGS)
    async with started(environment=f"{file}:Hangs") as provider:
        async with episode(provider, {"name": "a"}) as first, episode(provider, {"name": "b"}) as second:
            for ending in (first.call("die", {}), second.outcome()):
                with pytest.raises(Outage, match="Hangs crashed with exit code 3"):
                    await ending
        async with episode(provider, {"name": "c"}) as env:
            assert (await env.outcome()).state == {"name": "c", "(classes)": ["mine.Hangs"]}
    assert "share one process, because its import opens a connection" in capfd.readouterr().err


TRAINER = """
import asyncio, sys
from rlcore.envs.hosted import Hosted

async def main():
    provider = Hosted([], sys.argv[1])
    await provider.start()
    env = provider.episode(0, 10)
    await env.reset({"name": "sleep"})
    await env.call("sleep", {})

asyncio.run(main())
"""


@pytest.mark.parametrize("ending", ["", "\nHangs().sleep()"], ids=["in a call", "in the import"])
def test_everything_ends_when_the_trainer_is_killed(write, tmp_path, ending):
    began = tmp_path / ("probe.began" if ending else "sleep.began")
    with subprocess.Popen([sys.executable, "-c", TRAINER, f"{write(HANGS + ending)}:Hangs"]) as trainer:
        try:
            wait_for(lambda: began.exists() and began.read_text())
        finally:
            trainer.kill()
    wait_for(lambda: is_gone(began.read_text()))
    assert ending or (tmp_path / "sleep.closed").read_text() == "once"


LEAKS = """
import os
KEY = os.environ["SEARCH_API_KEY"]

class Leaks:
    def reset(self):
        self.url, self.api_key, self.secret = f"http://a/?k={KEY}", "written-in-the-file", "the game's"
    def show(self):
        print("printed", KEY)
        return f"{os.environ.get('DATABASE_URL')} {KEY}"
    def fail(self):
        raise OSError(self.url)
"""


@on_a_loop
async def test_keys_reach_neither_the_model_nor_the_run(write, monkeypatch, capfd):
    monkeypatch.setenv("SEARCH_API_KEY", "sk-0123456789abcdef")
    monkeypatch.setenv("DATABASE_URL", "sqlite:///ours")
    async with started(environment=f"{write(LEAKS)}:Leaks") as provider:
        async with episode(provider, {}) as env:
            assert (await env.call("show", {})).text == "None [hidden]"
            assert (await env.call("fail", {})).text == "{'error': 'http://a/?k=[hidden]'}"
            state = (await env.outcome()).state
        async with episode(provider, {}, characters=12) as env:
            assert (await env.call("show", {})).text == "None [hidden"
    hidden = {"url": "http://a/?k=[hidden]", "api_key": "[hidden]"}
    assert state == {**hidden, "secret": "the game's", "(classes)": ["mine.Leaks"]}
    assert "printed [hidden]" in capfd.readouterr().err


AGENTS = """
import urllib.request

async def solve(row, api_key, base_url):
    print("using", api_key)
    if row["fails"]:
        raise PermissionError(f"{api_key} was refused")
    return urllib.request.urlopen(base_url).status / 400

def silent(problem, url, key):
    def inner():
        return 1
    with open(__file__):
        if inner():
            return

def sometimes(row, base_url, api_key):
    return 1.0 if row else None
"""


class Answers(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.end_headers()


@on_a_loop
async def test_an_agent_reaches_its_address_past_a_proxy_and_keeps_its_key(write, monkeypatch, capfd):
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "elsewhere")
    file, key = write(AGENTS), "episode-0123456789"
    with HTTPServer(("127.0.0.1", 0), Answers) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        async with started(agent=f"{file}:solve") as provider, episode(provider) as env:
            assert provider.offer.has_reward
            await env.solve({"fails": False}, url, key)
            assert await env.outcome() == Outcome(0.5)
            with pytest.raises(Outage, match=r"PermissionError: \[hidden\] was refused \(mine.py, line 7\)"):
                await env.solve({"fails": True}, url, key)
    assert "using [hidden]" in capfd.readouterr().err
    for name, has_reward in [("silent", False), ("sometimes", True)]:
        async with started(agent=f"{file}:{name}") as provider, episode(provider) as env:
            await env.solve({}, url, key)
            assert (provider.offer.has_reward, await env.outcome()) == (has_reward, Outcome())


@on_a_loop
async def test_files_share_their_modules_and_tasks_run_on_between_calls(write, tmp_path):
    tools = write("import uuid\nID = uuid.uuid4().hex\ndef mine(): return ID", "tools.py")
    game = write(
        """
        import asyncio, functools, pathlib, helper
        class Game:
            def __init__(self, size): ...
            async def reset(self):
                asyncio.get_running_loop().call_later(0.01, pathlib.Path(__file__ + ".later").touch)
            def theirs(self): return helper.ID
        make = functools.partial(Game, 3)
        """,
        "game.py",
    )
    write("from tools import ID\ndef other(): ...", "helper.py")
    names = [f"{tmp_path}/helper.py:other", f"{tools}:mine"]
    async with started(names, f"{game}:make") as provider, episode(provider, {}) as env:
        await until((tmp_path / "game.py.later").exists)
        assert await env.call("mine", {}) == await env.call("theirs", {})


@pytest.mark.slow
@forks
@on_a_loop
async def test_a_model_that_ran_at_import_works_in_every_episode(write):
    file = write("""
        import os, torch, tqdm
        torch.set_num_threads(2)
        WEIGHTS, DICE = torch.ones(600, 600), torch.Generator()
        for _ in tqdm.trange(1, disable=False):
            (WEIGHTS @ WEIGHTS).exp()
        def run():
            drawn = [torch.rand(1, generator=each).item() for each in (None, DICE)]
            return (WEIGHTS @ WEIGHTS).sqrt().max().round().item(), *drawn, os.getpid()
    """)
    results = []
    async with started([f"{file}:run"]) as provider:
        for seed in (1, 1, 2):
            async with episode(provider, seed=seed) as env:
                results.append((await env.call("run", {})).text.split())
    assert [len(set(column)) for column in zip(*results, strict=True)] == [1, 2, 2, 3]
