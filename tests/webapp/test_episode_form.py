"""Tools, environments and agents on the New run form, and what a form or the API may name as one."""

import re
from dataclasses import replace

import pytest

from rlcore.config import to_data, to_toml, validate
from rlcore.config.episodes import BUILT_IN_TOOLS
from rlcore.preflight.machine import this_machine
from rlcore.preflight.static import inspect
from rlcore.system.home import private_folder
from tests.support.form import URL, Controls, exported, imported, submit
from tests.support.servers import configure
from tests.support.system import free_port
from webapp.runs.models import Run
from webapp.scheduler.models import Job
from webapp.scheduler.queue import enqueue

KEY = "k3y0f7h1s7e570nly"
PLUGIN = '''
def lookup(word: str) -> str:
    """Find a <b>word</b>."""


class Vault:
    def reset(self, **row): ...


def solve(row, base_url, api_key): ...
'''
CHOSEN = [
    {"tools": ["server:wiki", "python", "plugin:shop.lookup", "calculator"], "max_turns": 3},
    {"environment": "server:game", "verifier": "environment", "episode_seconds": 9},
    {"environment": "plugin:shop.Vault", "max_result_tokens": 20},
    {"agent": "plugin:shop.solve"},
]


@pytest.fixture(autouse=True)
def _installed():
    address = f"http://127.0.0.1:{free_port()}/?key={KEY}"
    configure(wiki={"kind": "mcp", "address": address}, game={"kind": "openenv", "address": address})
    (file := private_folder("plugins") / "shop.py").write_text(PLUGIN)
    yield
    file.unlink()


def with_task(config, **settings):
    data = to_data(config)
    return validate(data | {"tasks": [data["tasks"][0] | settings]})


def test_the_form_offers_what_is_installed_and_takes_what_is_ticked(owner):
    page = owner.get(URL)
    tools = re.findall(r'name="tasks.0.tools" value="(.*?)"', page.text)
    assert tools == [*BUILT_IN_TOOLS, "plugin:shop.lookup", "server:wiki"]
    assert all(f'<option value="{name}"' in page.text for name in ("server:game", "plugin:shop.solve"))
    assert (KEY in page.text, "<b>word" in page.text) == (False, False)
    assert not exported(owner, page).has_episodes
    ticked = submit(
        owner, page, "refresh", {"tasks.0.tools": [tools[0], tools[-1]], "tasks.0.max_turns": "2"}
    )
    [task] = exported(owner, ticked).tasks
    assert (task.tools, task.max_turns) == (("calculator", "server:wiki"), 2)


def test_every_choice_survives_an_import_a_clone_and_a_fork(owner, lucky):
    tasks = [{"source": "sum_digits", "name": f"task{index}"} | each for index, each in enumerate(CHOSEN)]
    sets = [{"source": "sum_digits", "tools": ["none"]}, {"source": "sum_digits", "max_turns": 2}]
    config = validate(to_data(lucky) | {"tasks": tasks, "eval": {"sets": sets}})
    run = enqueue("Episodes", config, None)
    pages = [imported(owner, to_toml(config)), *(owner.get(URL, {how: run.pk}) for how in ("clone", "fork"))]
    for page in (*pages, submit(owner, pages[0], "supervise")):
        assert exported(owner, page).sources == config.sources


@pytest.mark.parametrize("recipe", ["dpo", "reward-model", "distill"])
def test_kinds_without_episodes_do_not_show_them(recipe, owner):
    page = owner.get(URL, {"recipe": recipe})
    assert Controls(page).values["kind"] != ["grpo"]
    assert not re.search(r'tasks\.0\.(tools|agent|max_turns)|value="environment"', page.text)


def test_the_environments_verifier_is_not_offered_for_a_pasted_answer(owner):
    assert 'value="environment"' in owner.get(URL).text
    assert not any(
        'value="environment"' in owner.get(path).text for path in ("/verifiers/", "/evaluations/new/")
    )


@pytest.mark.parametrize(
    ("setting", "name", "words"),
    [
        ("tools", "{file}:lookup", "only from its plugins folder"),
        ("environment", "{file}:Vault", "only from its plugins folder"),
        ("agent", "{file}:solve", "only from its plugins folder"),
        ("tools", "http://127.0.0.1:{port}/mcp", "its operator has configured"),
        ("environment", "ws://127.0.0.1:{port}", "its operator has configured"),
        ("tools", "server:wika", "Did you mean server:wiki"),
        ("environment", "server:wiki", "among the tools"),
    ],
)
def test_no_route_takes_a_file_or_an_address(setting, name, words, owner, lucky, tmp_path):
    (file := tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n{PLUGIN}")
    name = name.format(file=file, port=free_port())
    config = with_task(lucky, **{setting: name})
    run = enqueue("From the command line", config, None, status=Run.Status.STOPPED)
    typed, cloned = (
        Controls(page).values
        for page in (imported(owner, to_toml(config)), owner.get(URL, {"clone": run.pk}))
    )
    plain = Controls(imported(owner, to_toml(lucky))).values
    grid = plain | {"vary.0.key": f"tasks.0.{setting}", "vary.0.values": name}
    in_a_set = to_data(lucky) | {"eval": {"sets": [{"source": "sum_digits", setting: name}]}}
    override = f'tasks.0.{setting}="{name}"'
    in_the_start = to_data(lucky) | {"supervised_start": {"steps": 1, "settings": [override]}}
    responses = [
        *(owner.post(URL + page, typed) for page in ("preview/", "sample/")),
        *(
            owner.post(URL, each | {"action": "force"})
            for each in (typed, cloned, grid)[: 3 - (setting == "tools")]
        ),
        owner.post(f"/evaluations/new/?run={run.pk}", {"step": "0", "action": "force"}),
        *(
            owner.post("/api/check", {"config": each}, "application/json")
            for each in (in_a_set, in_the_start)
        ),
        owner.post(
            "/api/runs", {"toml": to_toml(lucky), "overrides": [override], "force": True}, "application/json"
        ),
    ]
    assert [words in response.text for response in responses] == [True] * len(responses)
    assert (Run.objects.count(), Job.objects.count(), (tmp_path / "ran").exists()) == (1, 0, False)


@pytest.mark.parametrize("setting", ["tools", "environment"])
def test_an_imported_address_with_a_key_is_neither_shown_nor_dropped(setting, owner):
    toml = (
        f'[model]\nname = "a/b"\n[[tasks]]\nsource = "sum_digits"\n{setting} = "http://localhost/?key={KEY}"'
    )
    page = imported(owner, toml)
    assert KEY not in page.text
    assert Controls(submit(owner, page, "start")).invalid == [f"tasks.0.{setting}"]


def test_the_python_tool_is_checked_against_the_workers_sandbox(lucky):
    worker = replace(this_machine([]), lacks={"code": "Install bubblewrap."})
    [finding] = [
        f for f in inspect(with_task(lucky, tools=["python"]), worker).findings if f.severity == "error"
    ]
    assert (finding.key, "bubblewrap" in f"{finding.message} {finding.fix}") == ("tasks.0.tools", True)
