"""Who gets which GPU, and why the others wait. The GPUs are a stand-in nvidia-smi's."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil
import pytest
from django.db import connection
from django.utils import timezone

from tests import tiny
from tests.support import nvidia
from tests.support.nvidia import row, uuid
from tests.support.system import wait_for
from webapp.live.feed import Feed
from webapp.runs.models import Run, Worker
from webapp.scheduler.plan import placement_of
from webapp.scheduler.queue import enqueue, submit
from workers.claims import claim_job, claim_next, release
from workers.gpus import MachineMonitor, hold, is_held
from workers.heartbeat import Heartbeat

pytestmark = pytest.mark.django_db
# Leaves a process behind in a session of its own, as a rank is, and prints its id.
ORPHAN = "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=True, stdout=-3).pid)"
KILLED_WORKER = f"""
import os, subprocess, sys
from workers.gpus import hold
with hold(sys.argv[1:]) as variables:
    subprocess.run([sys.executable, "-c", {ORPHAN!r}], env=os.environ | variables)
    input()
"""


@pytest.fixture
def smi(tmp_path, monkeypatch):
    return nvidia.install(tmp_path, monkeypatch)


@pytest.fixture
def worker(smi):
    """Reports a worker with one GPU for each figure of used MiB. Those of all workers are one machine's."""
    heartbeats = {}

    def report(name, *used, first=0, **machine):
        smi.says(*(row(index, each) for index, each in enumerate(used, first)))
        heartbeat = heartbeats.setdefault(name, Heartbeat(name))
        heartbeat.monitor.read()
        heartbeat.beat()
        machine = {"driver_mismatch": None} | machine  # whichever build of PyTorch the tests have
        Worker.objects.filter(name=name).update(machine=Worker.objects.get(name=name).machine | machine)

    return report


def ask(gpus=None, device="auto", **engine):
    model = {"name": "some/model", "device": device}
    return enqueue("<i>run", tiny.config(model=model, hardware={"gpus": gpus}, engine=engine), None)


def claims(name):
    return [(run.pk, run.gpus) for run in iter(lambda: claim_next(name), None)]


def end(run):
    release(Run.objects.get(pk=run.pk), "finished")


def lives(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_gpu_runs_go_side_by_side_and_cpu_runs_one_at_a_time(worker):
    worker("a", 0, 300, 0)
    two, cpu, second_cpu, one, late = ask(2), ask(device="cpu"), ask(device="cpu"), ask(), ask()
    assert claims("a") == [(two.pk, [uuid(0), uuid(1)]), (cpu.pk, []), (one.pk, [uuid(2)])]
    assert placement_of(second_cpu).reason == f"The CPU is busy with run #{cpu.pk}."
    assert placement_of(late).reason.startswith(f"3 GPUs are busy with runs #{two.pk} and #{one.pk}.")


def test_auto_prefers_a_gpu_but_takes_a_cpu_worker_which_cuda_never_does(worker):
    worker("cpu")
    worker("gpu", 0)
    first, cuda, second = ask(), ask(device="cuda"), ask()
    assert claims("cpu") == [(second.pk, [])]
    assert claims("gpu") == [(first.pk, [uuid(0)])]
    end(second)
    assert (claims("cpu"), placement_of(cuda).stuck) == ([], False)


def test_a_run_that_fits_no_worker_says_so_blocks_nobody_and_starts_when_one_comes(worker, owner):
    big, small = ask(8), ask()
    feed = Feed(big.pk)
    assert "No worker is running" in feed.next_message()["html"]["run-header"]
    worker("a", 0, 0)
    assert claims("a") == [(small.pk, [uuid(0)])]
    message = "It needs 8 GPUs, and the largest worker has 2."
    assert message in feed.next_message()["html"]["run-header"]
    assert feed.next_message() is None
    page = owner.get("/workers/").text
    assert (message in page, nvidia.H100 in page, "&lt;i&gt;run" in page, "<i>" in page) == (
        True,
        True,
        True,
        False,
    )
    worker("b", *[0] * 8, first=2)
    assert claims("b") == [(big.pk, list(map(uuid, range(2, 10))))]


def test_a_big_run_gathers_gpus_on_one_worker_while_small_ones_use_the_other(worker):
    worker("a", 0, 0)
    worker("b", 0, 0, first=2)
    running = [ask() for _ in range(4)]
    assert len(claims("a") + claims("b")) == 4
    big, small, smaller = ask(2), ask(), ask()
    end(running[0])
    assert claims("a") == []
    assert f"1 GPU is kept for run #{big.pk}" in placement_of(small).reason
    assert placement_of(smaller).reason.endswith("It is behind 2 queued runs.")
    end(running[2])
    assert claims("b") == [(small.pk, [uuid(2)])]
    end(running[1])
    assert claims("a") == [(big.pk, [uuid(0), uuid(1)])]


def test_a_gpu_that_another_process_fills_is_waited_for_without_idling_the_rest(worker, settings):
    worker("a", 30_000, 900)
    both, one = ask(2), ask()
    assert "GPU 0 is filled by another process (31.5 GB)" in placement_of(both).reason
    assert claims("a") == [(one.pk, [uuid(1)])]
    end(one)
    settings.GPU_FILLED_MIB = 40_000
    worker("a", 30_000, 900)
    assert claims("a") == [(both.pk, [uuid(0), uuid(1)])]


def test_vllm_runs_go_to_the_worker_that_has_it_and_a_server_to_one_run(worker):
    worker("plain", 0, 0, vllm=False)
    anywhere = ask(kind="vllm")
    assert claims("plain") == [(anywhere.pk, [uuid(0)])]  # to fail with how to install it
    worker("full", 0, 0, first=2, vllm=True, vllm_servers=1)
    served, unserved, colocated, waiting = (
        ask(mode="server"),
        ask(mode="server"),
        ask(kind="vllm"),
        ask(kind="vllm"),
    )
    assert claims("plain") == []
    assert [pk for pk, _ in claims("full")] == [served.pk, colocated.pk]
    assert f"Every vLLM server is taken, by run #{served.pk}." in placement_of(unserved).reason
    assert placement_of(waiting).reason.startswith("It needs vLLM, which only full has.")


def test_a_worker_that_cannot_use_its_gpus_says_so_and_leaves_gpu_runs_to_another(worker, owner):
    worker("old", 0, 0, driver_mismatch="The driver is too old.")
    assert "The driver is too old. Then restart" in owner.get("/workers/").text
    anywhere = ask()
    assert claims("old") == [(anywhere.pk, [uuid(0)])]  # to fail with the fix
    worker("new", 0, first=2)
    first, _, cpu = ask(), ask(), ask(device="cpu")
    assert claims("old") == [(cpu.pk, [])]
    assert claims("new") == [(first.pk, [uuid(2)])]


@pytest.mark.django_db(transaction=True)
def test_racing_workers_on_one_machine_give_each_gpu_out_once(worker):
    def claim(name):
        try:
            return claims(name)
        finally:
            connection.close()

    for name in "abc":
        worker(name, 0, 0, 0)
        ask(), ask()
    with ThreadPoolExecutor(3) as threads:
        given = [gpus for claimed in threads.map(claim, "abc") for _, gpus in claimed]
    assert sorted(given) == [[uuid(0)], [uuid(1)], [uuid(2)]]


def test_a_job_that_loads_a_model_takes_a_spare_gpu_or_else_none(worker):
    worker("a", 0, 0)
    ask()
    for kind, device in (("grade", "auto"), ("ask", "cpu"), ("sample", "cuda"), ("ask", "auto")):
        submit(kind, {"config": {"model": {"device": device}}}, None)
    assert [claim_job("a").gpus for _ in range(4)] == [[], [], [uuid(1)], []]
    assert [gpus for _, gpus in claims("a")] == [[uuid(0)]]
    assert "GPU 1 is busy with a short job" in placement_of(ask()).reason


def test_while_nvidia_smi_hangs_or_fails_the_worker_beats_and_gives_out_no_gpu(smi):
    heartbeat, run = Heartbeat("a"), ask()
    smi.has(0)
    heartbeat.monitor = MachineMonitor(patience=0.5)
    wait_for(lambda: heartbeat.monitor.read() or heartbeat.monitor.report()["usage"]["gpus"])
    (smi.folder / "hangs").touch()
    heartbeat.monitor.read()
    heartbeat.beat()
    assert Worker.alive().get().usage["problem"] == "nvidia-smi is not answering."
    assert (claims("a"), "cannot be read" in placement_of(run).reason) == ([], True)


def test_a_child_sees_only_its_gpus_and_leaves_nothing_behind(smi):
    with hold([]) as variables:
        assert variables["CUDA_VISIBLE_DEVICES"] == ""
    with hold([uuid(1), uuid(0)]) as variables:
        assert variables["CUDA_VISIBLE_DEVICES"] == f"{uuid(1)},{uuid(0)}"
        orphan = int(subprocess.check_output([sys.executable, "-c", ORPHAN], env=os.environ | variables))
        assert (is_held(uuid(0)), is_held(uuid(2)), lives(orphan)) == (True, False, True)
    assert (is_held(uuid(0)), lives(orphan)) == (False, False)


def test_a_killed_workers_gpu_is_free_only_once_its_processes_are_gone(worker):
    environment = os.environ | {"DJANGO_SETTINGS_MODULE": "webapp.settings", "PYTHONUNBUFFERED": "1"}
    command, run = [sys.executable, "-c", KILLED_WORKER, uuid(0)], ask()
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        orphan = int(other.stdout.readline())
        worker("a", 0)
        assert claims("a") == []
        other.kill()
    assert lives(orphan)
    worker("a", 0)
    assert (lives(orphan), claims("a")) == (False, [(run.pk, [uuid(0)])])


def test_the_page_lists_a_silent_worker_and_one_of_the_first_release(owner):
    Worker.objects.create(name="gone", seen_at=timezone.now() - timedelta(minutes=3))
    Worker.objects.create(
        name="old", seen_at=timezone.now(), machine={"memory": 1, "gpu_memory": 0, "lacks": {}}
    )
    ask()
    page = owner.get("/workers/", headers={"HX-Request": "true"}).text
    assert ("Silent for 3 min" in page, "Starting on old." in page, "<html" in page) == (True, True, False)
