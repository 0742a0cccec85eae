import gc
import shutil
import signal
import subprocess
import threading

import pytest
import torch
import transformers.utils.hub
from huggingface_hub import constants, hf_api
from hypothesis import settings

from rlcore.config import to_data, validate
from rlcore.config.verifiers import VERIFIERS
from rlcore.preflight import static
from rlcore.system.home import SERVERS, home
from tests import tiny
from tests.support.played import play
from tests.support.rewards import write_rewards
from tests.support.runs import train
from webapp.accounts.links import owner_link
from webapp.scheduler.queue import enqueue
from workers.claims import claim_next
from workers.supervisor import supervise

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def tokenizer():
    return tiny.tokenizer()


@pytest.fixture(scope="session")
def lucky(tmp_path_factory):
    """A config that learns in a second or two."""
    folder = tmp_path_factory.mktemp("lucky")
    task = {
        "source": str(tiny.write_lucky_numbers(folder / "lucky.jsonl")),
        "template": "answer_line",
        "examples": 0,
    }
    return tiny.config(
        steps=10,
        model={"name": str(tiny.save(folder / "model", tiny.guesser())), "device": "cpu"},
        tasks=[task],
        sampling={"prompts_per_step": 4, "group_size": 6, "temperature": 0.9, "max_tokens": 8},
        optimizer={"learning_rate": 1.5e-3},
        eval={"problems": 50, "every": 5},
    )


@pytest.fixture(scope="session")
def vary(lucky):
    """`lucky` with some settings changed."""

    def varied(**changes):
        data = to_data(lucky)
        return validate(data | {k: data[k] | v if isinstance(v, dict) else v for k, v in changes.items()})

    return varied


@pytest.fixture(scope="session")
def rewarded_by(lucky, vary, tmp_path_factory):
    """`lucky`, graded by built-in verifiers and the functions of tests/support/rewards.py."""
    rewards = write_rewards(tmp_path_factory.mktemp("rewards"))

    def config(*verifiers, file=rewards, task=None, **changes):
        entries = [each if isinstance(each, dict) else {"name": each} for each in verifiers]
        entries = [e if e["name"] in VERIFIERS else e | {"name": f"{file}:{e['name']}"} for e in entries]
        return vary(tasks=[to_data(lucky)["tasks"][0] | {"verifiers": entries} | (task or {})], **changes)

    return config


@pytest.fixture(scope="session")
def trained(lucky, tmp_path_factory):
    return train(lucky, tmp_path_factory.mktemp("trained"))


@pytest.fixture(scope="session")
def rival(vary, lucky, tmp_path_factory):
    """A shorter run on the same held-out problems, with a sampled evaluation set."""
    folder = tmp_path_factory.mktemp("rival")
    rows = [{"question": f"Name lucky number <b>{i}</b>!", "answer": "7779"[i % 4]} for i in range(12)]
    sets = [{"source": tiny.write_rows(folder / "sevens.jsonl", rows), "name": "<b>sevens</b>", "samples": 4}]
    return train(vary(seed=1, steps=6, eval={"every": 2, "sets": sets}), folder / "run")


@pytest.fixture(scope="session")
def distilling(vary, lucky, tmp_path_factory):
    """A distillation's config: a teacher that is sure of 7, and prompts that have no answers."""
    folder = tmp_path_factory.mktemp("distilling")
    rows = [{"prompt": f"Name lucky number <b>{i}</b>."} for i in range(200)]
    return vary(
        kind="distill",
        teacher={"name": str(tiny.save(folder / "teacher", tiny.sure_of_seven(lucky.model.name)))},
        tasks=[{"source": tiny.write_rows(folder / "prompts.jsonl", rows), "template": "answer_line"}],
        sampling={"prompts_per_step": 24, "group_size": 1},
        eval={"every": 0},
    )


@pytest.fixture(scope="session")
def distilled(distilling, tmp_path_factory):
    """The finished run of `distilling`."""
    return train(distilling, tmp_path_factory.mktemp("distilled"))


@pytest.fixture(scope="session")
def ranking(tmp_path_factory):
    """A reward model's config: 7 is a better answer than 3 or 5."""
    folder = tmp_path_factory.mktemp("ranking")
    source = tiny.write_lucky_pairs(folder / "pairs.jsonl")
    return tiny.config(
        kind="reward_model",
        steps=12,
        model={"name": str(tiny.save(folder / "model", tiny.model(initializer_range=0.02))), "device": "cpu"},
        tasks=[{"source": source}],
        reward_model={"pairs_per_step": 8},
        optimizer={"learning_rate": 5e-3},
        eval={"problems": 40, "every": 6},
        checkpoint={"every": 6},
    )


@pytest.fixture(scope="session")
def ranker(ranking, tmp_path_factory):
    """The finished run of `ranking`."""
    return train(ranking, tmp_path_factory.mktemp("ranker"))


@pytest.fixture(scope="session")
def preferring(ranking):
    """A DPO run's config, with LoRA, on the same pairs."""
    changes = {"kind": "dpo", "reward_model": {}, "dpo": {"pairs_per_step": 8}, "lora": {"rank": 4}}
    return validate(to_data(ranking) | changes)


@pytest.fixture(scope="session")
def preferrer(preferring, tmp_path_factory):
    """The finished run of `preferring`."""
    return train(preferring, tmp_path_factory.mktemp("preferrer"))


@pytest.fixture(scope="session")
def imitating(lucky, tmp_path_factory):
    """A supervised run's config, on conversations of two replies."""
    texts = ["Name lucky number <b>%d</b>.", "Answer: 7", "And another?", "<i>Well</i>, 5"]
    rows = [
        {
            "messages": [
                {"role": ("user", "assistant")[i % 2], "content": t.replace("%d", str(n))}
                for i, t in enumerate(texts)
            ]
        }
        for n in range(100)
    ]
    return tiny.config(
        kind="sft",
        steps=4,
        model=to_data(lucky)["model"],
        tasks=[{"source": tiny.write_rows(tmp_path_factory.mktemp("chats") / "chats.jsonl", rows)}],
        sft={"rows_per_step": 4},
        optimizer={"learning_rate": 3e-3},
        eval={"problems": 24},
        checkpoint={"every": 1},
    )


@pytest.fixture(scope="session")
def imitator(imitating, tmp_path_factory):
    """The finished run of `imitating`."""
    return train(imitating, tmp_path_factory.mktemp("imitator"))


@pytest.fixture(scope="session")
def played(tmp_path_factory):
    """A finished run with every sort of episode."""
    return play(tmp_path_factory.mktemp("played"))


@pytest.fixture
def indexed(db, lucky, trained):
    """The `trained` run, in the database."""
    run = enqueue("Lucky <i>run</i>", lucky, None)
    shutil.copytree(trained.path, run.path)
    supervise(claim_next("test"), threading.Event())
    run.refresh_from_db()
    return run


@pytest.fixture
def owner(db, client):
    """A signed-in client."""
    client.get(owner_link())
    return client


@pytest.fixture(autouse=True)
def _preflight_in_this_process(request, monkeypatch):
    """The dashboard's preflight process would spend a second on imports, each time that a form is checked."""
    run = subprocess.run

    def here(command, *arguments, **options):
        if static.__name__ not in str(command):
            return run(command, *arguments, **options)
        return subprocess.CompletedProcess(command, 0, static.answer(options["input"]))

    if not request.node.get_closest_marker("preflight_process"):
        monkeypatch.setattr(subprocess, "run", here)


@pytest.fixture(autouse=True)
def _no_servers_are_left_configured():
    file = home() / SERVERS
    yield
    file.unlink(missing_ok=True)


def pytest_collection_finish():
    """Or each `gc.collect()` after a lack of memory would search all that the libraries have made."""
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # triton takes what is frozen at the exit for leaks


def pytest_collection_modifyitems(items):
    """The longest test goes first, so that the others run beside it and not after it."""
    items.sort(key=lambda item: item.name != "test_quickstart_gains_twenty_points")


def pytest_runtest_setup(item):
    for mark in item.iter_markers("cuda"):
        if torch.cuda.device_count() < (count := next(iter(mark.args), 1)):
            pytest.skip(f"needs {count} CUDA device{'s' * (count > 1)}")


@pytest.fixture
def point_at(monkeypatch, tmp_path):
    """Sets what the hub library reads from HF_ENDPOINT and its kin when it is imported."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setenv("HF_TOKEN", "hf_other")

    transformers_client = transformers.utils.hub.hf_api()

    def point(port, offline=False):
        url = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        # Functions such as `file_exists` are methods of clients that were made with the real address.
        for client in (hf_api.api, transformers_client):
            monkeypatch.setattr(client, "endpoint", url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)

    return point
