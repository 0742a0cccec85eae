"""Pause and Resume, changing a run's hardware, and runs that are trained elsewhere."""

import threading
from datetime import timedelta

import pytest
from django.utils import timezone

from rlcore import RunDir, UserError
from tests import tiny
from tests.support.runs import train
from webapp.runs.models import Run
from webapp.scheduler.queue import enqueue, request_stop
from webapp.scheduler.resuming import resume_run
from workers.claims import claim_next, release
from workers.heartbeat import Heartbeat, Watchdog
from workers.ingest import ingest
from workers.supervisor import supervise

pytestmark = pytest.mark.django_db


@pytest.fixture
def failed(vary):
    """After step 3 of 4, with a checkpoint of step 2."""
    config = vary(
        steps=4, checkpoint={"every": 2}, eval={"problems": 0}, optimizer={"micro_batch_tokens": 900}
    )
    enqueue("x", config, None)
    run = claim_next("test")

    def crash(event):
        if (event.kind, event.step) == ("step", 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(config, run.path, on_event=crash)
    ingest(run)
    release(run, "failed", "It ran out of memory.")
    return Run.objects.get(pk=run.pk)


def test_resume_says_where_from_and_queues_the_run_once(failed, owner):
    assert (
        "checkpoint of step 2, and does the 1 step since then again" in owner.get(f"/runs/{failed.pk}/").text
    )
    for _ in range(2):  # a double click
        assert owner.post(f"/runs/{failed.pk}/resume/").url == failed.get_absolute_url()
    run = Run.objects.get()
    assert (run.status, run.reason, run.config_toml) == ("queued", "", failed.config_toml)
    request_stop(run)
    assert Run.objects.get().seconds == failed.seconds > 0
    owner.post(f"/runs/{failed.pk}/resume/")
    assert claim_next("test") == run
    assert owner.post(f"/runs/{failed.pk}/resume/").status_code == 409


def test_a_queued_run_pauses_at_once_and_a_running_one_when_its_worker_lets_go(owner):
    run = enqueue("x", tiny.config(), None)
    address = run.get_absolute_url()
    owner.post(f"{address}pause/")
    assert (claim_next("test"), "Paused" in owner.get(address).text) == (None, True)
    with pytest.raises(UserError, match="seed: This cannot change"):
        resume_run(Run.objects.get(), {"seed": 1})
    resume_run(Run.objects.get(), {"checkpoint.keep": 1})
    claimed = claim_next("test")
    owner.post(f"{address}pause/")
    assert ("Pausing" in owner.get(address).text, claimed.config.checkpoint.keep) == (True, 1)
    assert release(claimed, "queued") == "paused"
    owner.post(f"{address}resume/")
    assert release(claim_next("test"), "queued") == "queued"
    owner.post(f"{address}pause/")
    owner.post(f"{address}stop/")
    assert (Run.objects.get().status, owner.post(f"{address}pause/").status_code) == ("stopped", 409)


@pytest.mark.slow
def test_a_run_resumes_with_changed_settings_which_its_directory_does_not_hold(failed, owner):
    changes = {"engine.kind": "native", "optimizer.micro_batch_tokens": "200", "alerts.stop_on_severe": "on"}
    owner.post(f"/runs/{failed.pk}/resume/", changes)
    supervise(claim_next("test"), threading.Event())
    run = Run.objects.get()
    assert (run.status, run.reason, run.step) == ("finished", "", 4)
    ready = run.events.filter(kind="ready").order_by("seq").last()
    assert (ready.step, ready.data["micro_batch_tokens"]) == (2, 200)
    assert RunDir(run.path).config.optimizer.micro_batch_tokens == 900


def test_a_waiting_run_takes_other_hardware_but_no_other_setting_and_no_nonsense(owner):
    run = enqueue("x", tiny.config(hardware={"gpus": 8}), None)
    address = f"/runs/{run.pk}/resume/"
    assert 'name="hardware.gpus" value="8"' in owner.get(address).text
    page = owner.post(address, {"hardware.gpus": "<b>\0"}).text
    assert ('class="error"' in page, 'value="&lt;b&gt;' in page) == (True, True)
    assert "one process each" in owner.post(address, {"hardware.cpu_processes": "2"}).text
    assert claim_next("test") is None
    owner.post(address, {"hardware.gpus": "", "model.device": "cpu", "seed": "5"})
    config = claim_next("test").config
    assert (config.hardware.gpus, config.device, config.seed) == (None, "cpu", 0)


def test_saving_a_hardware_form_does_not_restart_a_run_that_was_stopped_meanwhile(owner):
    run = enqueue("x", tiny.config(hardware={"gpus": 8}), None)
    assert 'name="only_save"' in owner.get(f"/runs/{run.pk}/resume/").text
    owner.post(f"/runs/{run.pk}/stop/")
    refusal = owner.post(f"/runs/{run.pk}/resume/", {"hardware.gpus": "1", "only_save": "1"})
    assert (refusal.status_code, Run.objects.get().status) == (409, "stopped")


def test_a_paused_run_can_be_stopped_and_a_stopping_one_at_once(owner):
    run = enqueue("x", tiny.config(), None)
    owner.post(f"/runs/{run.pk}/pause/")
    assert 'id="stop-button"' in owner.get(f"/runs/{run.pk}/").text
    Run.objects.update(status="running")
    owner.post(f"/runs/{run.pk}/stop/")
    assert 'id="stop-now-button"' in owner.get(f"/runs/{run.pk}/").text
    assert not Run.objects.get().stop_now
    owner.post(f"/runs/{run.pk}/stop/", {"now": "1"})
    assert Run.objects.get().stop_now


def test_a_run_stopped_before_its_first_checkpoint_starts_over_and_a_finished_one_never(indexed, owner):
    run = enqueue("x", tiny.config(), None)
    request_stop(run)
    assert "starts over from step 1" in owner.get(run.get_absolute_url()).text
    assert "resume-button" not in owner.get(indexed.get_absolute_url()).text
    assert owner.post(f"/runs/{indexed.pk}/resume/").status_code == 409


def test_a_run_that_is_trained_elsewhere_is_left_alone(owner, tmp_path):
    stale = timezone.now() - timedelta(hours=1)
    run = enqueue("x", tiny.config(), None, external_path=str(tmp_path / "my run"), heartbeat_at=stale)
    assert (run.path, claim_next("test")) == (tmp_path / "my run", None)
    Run.objects.update(status="running")
    watchdog = Watchdog(heartbeat := Heartbeat("here"), patience=0)
    for _ in range(2):
        heartbeat.beat()
        watchdog.look()
    page = owner.get(run.get_absolute_url()).text
    assert f"rollscope import --follow &#x27;{run.path}&#x27;" in page
    assert ("Not followed" in page, "stop-button" in page) == (True, False)
    assert [owner.post(f"/runs/{run.pk}/{what}/").status_code for what in ("stop", "pause")] == [409, 409]
    assert Run.objects.values_list("status", "stop_requested").get() == ("running", False)
    Run.objects.update(status="failed")
    assert "resume-button" not in owner.get(run.get_absolute_url()).text
    assert owner.post(f"/runs/{run.pk}/resume/").status_code == 409
