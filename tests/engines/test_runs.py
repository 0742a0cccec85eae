"""Whole runs on real vLLM."""

import pytest

from rlcore.errors import UserError
from rlcore.rundir import current_events
from tests.engines.rigs import FORMS
from tests.support.runs import train

pytestmark = [pytest.mark.vllm, pytest.mark.usefixtures("vllm")]
LORA = {"lora": {"rank": 8}}


@pytest.fixture
def on(vary, pupil):
    def config(form, **changes):
        sampling = {"max_prompt_tokens": 200, "group_size": 10}
        return vary(
            model={"name": str(pupil)},
            engine=FORMS[form],
            sampling=sampling,
            optimizer={"learning_rate": 1e-3 if "lora" in changes else 5e-4},
            **changes,
        )

    return config


def assert_learned(run, engine):
    assert current_events(run.path, "ready")[-1].data["engine"] == engine
    assert [row["step"] for row in run.metrics()] == list(range(1, 11))
    assert max(row["logprob_gap"] for row in run.metrics()) < 1e-3
    assert run.verdict()["conclusion"] == "better"


@pytest.mark.parametrize("changes", [{}, LORA], ids=["full", "lora"])
def test_it_learns_colocated(changes, on, tmp_path):
    assert_learned(train(on("colocated", **changes), tmp_path), "vllm")


def test_it_learns_with_a_replica_on_each_of_two_ranks(on, tmp_path):
    assert_learned(train(on("colocated", hardware={"cpu_processes": 2}), tmp_path), "vllm")


def test_two_ranks_share_a_server(on, served, tmp_path):
    served.start()
    assert_learned(train(on("server", hardware={"cpu_processes": 2}, **LORA), tmp_path), "vllm-server")


def test_a_run_resumes_after_its_server_was_killed(on, served, tmp_path):
    def kill(event):
        if (event.kind, event.step) == ("step", 4):
            served.kill()

    config = on("server", checkpoint={"every": 3})
    served.start()
    with pytest.raises(UserError, match=r"is down.*resume the run"):
        train(config, tmp_path, on_event=kill)
    served.start()
    run = train(config, tmp_path)
    assert_learned(run, "vllm-server")
    written = "".join(file.read_text() for kind in ("jsonl", "toml") for file in tmp_path.rglob(f"*.{kind}"))
    assert served.url not in written
