import json
import struct
import sys

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from rlcore import UserError
from rlcore.monitoring.trackers.listener import require_trackers
from rlcore.monitoring.trackers.points import Point
from rlcore.preflight.machine import Machine
from rlcore.preflight.static import inspect
from rlcore.rundir import current_events
from tests.support.receiver import receiving
from tests.support.runs import train

_BLOCK, _HEADER = 32768, struct.Struct("<IHB")


@pytest.fixture(autouse=True)
def outside(monkeypatch, tmp_path):
    """Stands in for every host that W&B might call."""
    with receiving() as receiver:
        for name in ("WANDB_BASE_URL", "http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, receiver.origin)
        for name in ("no_proxy", "NO_PROXY", "WANDB_MODE", "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
            monkeypatch.delenv(name, raising=False)
        for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR", "NETRC"):
            monkeypatch.setenv(name, str(tmp_path / name))
        yield
    assert receiver.requests == []


def board_scalars(folder):
    """As the files hold them, with nothing purged."""
    events = [
        event for file in folder.glob("*tfevents*") for event in LegacyEventFileLoader(str(file)).Load()
    ]
    return [(value.tag, event.step, value.simple_value) for event in events for value in event.summary.value]


def wandb_records(file):
    """It is a LevelDB log: fragments in blocks, of which kinds 1 and 4 end a record."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, record = file.read_bytes(), 7, b""
    while at < len(content):
        if (left := -at % _BLOCK) < _HEADER.size:
            at += left
        _, length, kind = _HEADER.unpack_from(content, at)
        at += _HEADER.size + length
        record += content[at - length : at]
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def test_a_resumed_run_is_one_run_with_each_step_once(vary, trained, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")  # for this process, which imports it to read
    tracking = {"tensorboard": True, "wandb": True, "wandb_offline": True}
    config, out = vary(tracking=tracking, checkpoint={"every": 4}), tmp_path / "run"

    def interrupt(event):
        if (event.kind, event.step) == ("step", 7):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(config, out, on_event=interrupt)
    assert [step for tag, step, _ in board_scalars(out / "tensorboard") if tag == "train/loss"][:6] == [
        *range(1, 7)
    ]
    [first] = out.glob("wandb/offline-run-*/*.wandb")
    run = train(config, out)
    assert current_events(out, "ready")[-1].step >= 4
    rewards = [(each["step"], each["reward"]) for each in run.metrics()]
    assert rewards == [(each["step"], each["reward"]) for each in trained.metrics()]
    accuracies = [(event.step, event.data["accuracy"]) for event in current_events(out, "eval")]

    [second] = out.glob("wandb/offline-run-*/*.wandb")
    assert second.name == first.name
    records = list(wandb_records(second))
    rows = [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
        for record in records
        if record.HasField("history")
    ]
    scalars = board_scalars(out / "tensorboard")
    for name, expected in {"train/reward": rewards, "eval/accuracy": accuracies}.items():
        assert [(row["step"], row[name]) for row in rows if name in row] == expected
        assert [each[1:] for each in scalars if each[0] == name] == [
            (s, pytest.approx(v)) for s, v in expected
        ]
    [started] = [record.run for record in records if record.HasField("run")]
    assert started.project == "rollscope"
    assert {item.key: item.value_json for item in started.config.update}["steps"] == "10"
    assert not {record.WhichOneof("record_type") for record in records} & {
        "stats",
        "output_raw",
        "environment",
    }
    assert not any(b"k" * 40 in file.read_bytes() for file in out.glob("wandb/**/*") if file.is_file())


def test_a_tracker_that_fails_does_not_fail_the_run(vary, tmp_path, capfd):
    def obstruct(event):
        if event.kind == "start":
            (tmp_path / "run" / "tensorboard").touch()

    config = vary(steps=1, eval={"problems": 0}, tracking={"tensorboard": True})
    assert train(config, tmp_path / "run", on_event=obstruct).finished
    assert "logging to TensorBoard has stopped (FileExistsError" in capfd.readouterr().err


def test_a_missing_package_or_key_ends_the_run_before_the_model_loads(vary, tmp_path, monkeypatch):
    online = vary(tracking={"wandb": True})
    with pytest.raises(UserError, match="Set WANDB_API_KEY"):
        require_trackers(online)
    (tmp_path / "NETRC").write_text("machine api.wandb.ai login user password x\n")
    require_trackers(online)

    monkeypatch.setitem(sys.modules, "tensorboard", None)  # how Python says that there is no such package
    config = vary(model={"name": str(tmp_path / "no-model")}, tracking={"tensorboard": True})
    for machine, missing in ((None, True), (Machine(2**40, 0, lacks={}), False)):  # here, and on a worker
        assert ("tracker_missing" in [each.code for each in inspect(config, machine).findings]) == missing
    with pytest.raises(UserError, match="pip install tensorboard"):
        train(config, tmp_path / "run")


def test_sets_and_reward_models_have_their_points(rival, ranker):
    last = current_events(rival.path, "set")[-1]
    scalars = Point.of(last).scalars
    assert scalars["set/<b>sevens</b>/pass_at/4"] == last.data["pass_at"]["4"]
    assert scalars["set/<b>sevens</b>/accuracy_low"] == last.data["accuracy_interval"][0]
    step = current_events(ranker.path, "step")[-1]
    assert Point.of(step).scalars["train/accuracy"] == step.data["pair_accuracy"]
