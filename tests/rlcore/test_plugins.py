import hashlib
from contextlib import closing
from itertools import islice
from textwrap import dedent

import psutil
import pytest

from rlcore.errors import UserError
from rlcore.plugins import Plugin, available, is_python, source_hash, task_rows
from rlcore.types import Problem, Submission
from rlcore.verifiers.function import FunctionVerifier

MINE = '''
from os import getcwd
open(__file__ + ".ran", "w").close()

def brief(completions, **kwargs):
    """Shorter is better.

    By characters."""
    return [-len(completion) for completion in completions]

def sums(count=2):
    return [{"question": f"{n} + 1?", "answer": n + 1} for n in range(count)]

def extract(text): ...
def _private(): ...
'''


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path))
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins/mine.py").write_text(MINE)
    return tmp_path / "plugins"


@pytest.fixture
def task(tmp_path):
    def written(source):
        (tmp_path / "tasks.py").write_text(dedent(source))
        return f"{tmp_path}/tasks.py:rows"

    return written


def test_spelling():
    assert all(map(is_python, ["rewards.py:fn", "/a b/c.py:Scorer.score", "plugin:mine.brief"]))
    assert not any(map(is_python, ["math", "rewards.py", "data.jsonl", "org/set:config", "plugin:"]))


def test_the_folder_is_listed_and_hashed_without_running_it(folder):
    (folder / "broken.py").write_text("def oops(:")
    (folder / "binary.py").write_bytes(b"\x00\xff")
    assert available() == [
        Plugin("plugin:mine.brief", "reward", "Shorter is better."),
        Plugin("plugin:mine.sums", "task", ""),
    ]
    digest = hashlib.sha256(MINE.encode()).hexdigest()
    assert source_hash("plugin:mine.brief") == source_hash(f"{folder}/mine.py:sums") == digest
    assert not list(folder.glob("*.ran"))
    with pytest.raises(UserError, match=r"broken\.py is not valid Python.*line 1"):
        source_hash("plugin:broken.oops")


def test_a_plugin_name_reaches_only_the_folders_own_public_functions(folder):
    outside = folder.parent / "outside.py"
    outside.write_text(MINE)
    (folder / "link.py").symlink_to(outside)
    for name in [
        "../outside.sums",
        f"{outside}:sums",
        "link.sums",
        "mine.getcwd",
        "mine._private",
        "os.getcwd",
    ]:
        with pytest.raises(UserError, match="There is no plugin called"):
            source_hash(f"plugin:{name}")


def test_the_nearest_name_is_suggested(folder):
    for name, nearest in [
        ("plugin:mine.breif", "plugin:mine.brief"),
        (f"{folder}/mine.py:sum", "sums"),
        (f"{folder}/mien.py:sums", "mine.py"),
    ]:
        with pytest.raises(UserError, match=f"Did you mean {nearest}"):
            source_hash(name)


def test_entry_points(tmp_path, monkeypatch):
    files = {
        "lab/__init__.py": "open(__file__ + '.ran', 'w').close()\nfrom .inner import brief as short",
        "lab/inner.py": MINE,
        "lab-1.dist-info/METADATA": "Name: lab\nVersion: 1",
        "lab-1.dist-info/entry_points.txt": (
            "[rollscope.rewards]\nshort = lab:short\ngone = lab.gone:fn\n"
            "[rollscope.tasks]\nsums = lab.inner:sums"
        ),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    assert available() == [
        Plugin("plugin:gone", "reward", ""),
        Plugin("plugin:short", "reward", "Shorter is better."),
        Plugin("plugin:sums", "task", ""),
    ]
    assert source_hash("plugin:short") == hashlib.sha256(MINE.encode()).hexdigest()
    assert not list(tmp_path.rglob("*.ran"))
    assert [row["answer"] for row in task_rows("plugin:sums")] == [1, 2]
    with closing(FunctionVerifier("plugin:short")) as verifier:
        assert verifier.score([Submission(Problem("", ""), None, "abc")])[0].value == -3


def test_rows_stream_and_repeat_and_leave_no_process(task):
    name = task("""
        import random, numpy
        WORDS = list({f"word {n}" for n in range(50)})
        def rows():
            print("noise")
            while True:
                yield {"question": random.choice(WORDS), "answer": numpy.random.randint(99, size=2)}
    """)
    before = set(psutil.Process().children())
    first, second = (list(islice(task_rows(name), 5)) for _ in range(2))
    assert first == second
    assert first[0] != first[1]
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("source", "limits", "message"),
    [
        ("def rows():\n    while True: yield {}", {"max_rows": 1500}, "more than 1,500 rows.*endless"),
        ("def rows():\n    while True: pass", {"seconds": 0.2}, "no row for 0.2 seconds"),
        ("async def rows():\n    yield {}\n    1 / 0", {}, r"ZeroDivisionError.*tasks\.py, line 3"),
        ("def rows(count): ...", {}, "count.*Give every argument a default"),
        ("def rows(): return {'train': []}", {}, "returned dict, not rows"),
        ("def rows(): return [{}, 'text']", {}, "Row 2 .* is of type str"),
        ("def rows(): return [{'a': object()}]", {}, "Row 1 .* type object"),
    ],
)
def test_a_faulty_task_is_refused_with_its_cause(task, source, limits, message):
    with pytest.raises(UserError, match=message):
        list(task_rows(task(source), **limits))
