"""Starts torchrun on this machine for a run with several ranks, and passes their events on."""

import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from rlcore.config import RunConfig, to_toml
from rlcore.errors import UserError
from rlcore.plugins.objects import handed_over
from rlcore.rundir import CONFIG, Cursor, read_events
from rlcore.rundir.ending import LOST_RANK, STOPPED, Ending, ending_of
from rlcore.rundir.fencing import ask_to_stop
from rlcore.rundir.recorder import Recorder
from rlcore.system.children import end_child, start_child
from rlcore.system.gpus import read_gpus
from rlcore.system.stopping import held

_LOG = "ranks.log"
_WATCH_SECONDS = 0.05
GRACE_SECONDS = 5.0


def launch(config: RunConfig, recorder: Recorder, program: str) -> Ending:
    """Run the module `program` on each rank, given the run's directory, the attempt's number and a file.

    That file holds the rewards that are Python objects. Rank 0 carries on the recorder's attempt. Its
    ending is recorded when this returns or raises.
    """
    relay, ranks = _Relay(recorder), config.hardware.ranks
    try:
        if config.hardware.gpus and ranks > (gpus := len(read_gpus().gpus)):
            raise UserError(
                f"The run asks for {ranks} GPUs, and this machine shows {gpus}. "
                "Ask for fewer, or check CUDA_VISIBLE_DEVICES.",
                "hardware.gpus",
            )
        # The directory's own config may be an earlier attempt's, on other hardware.
        (recorder.path / CONFIG).write_text(to_toml(config), encoding="utf-8")
        with handed_over(config.python_objects.values()) as objects:
            _run_ranks(ranks, program, objects, recorder, relay)
    except KeyboardInterrupt:
        relay.end(STOPPED)
        raise
    except UserError as error:
        return relay.end(ending_of(error, config))
    return relay.end(
        replace(LOST_RANK, reason=f"{LOST_RANK.reason} Their output is in {recorder.path / _LOG}.")
    )


def _run_ranks(ranks: int, program: str, objects: Path, recorder: Recorder, relay: "_Relay") -> None:
    options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}", "-m", program]
    environment = {
        "OMP_NUM_THREADS": str(max(1, (psutil.cpu_count(logical=False) or 1) // ranks)),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "PYTHONSAFEPATH": "1",
    }
    with (recorder.path / _LOG).open("ab") as log:
        torchrun = start_child(
            "torch.distributed.run",
            *options,
            str(recorder.run),
            str(recorder.attempt),
            str(objects),
            output=log,
            env=environment | dict(os.environ),
        )
    try:
        with held() as stop:
            while torchrun.poll() is None and not relay.failed:
                relay.pass_on()
                if stop.asked and not relay.has_stepped:  # there is nothing to save
                    raise KeyboardInterrupt
                if stop.asked:
                    ask_to_stop(recorder.path)
                with suppress(subprocess.TimeoutExpired):
                    torchrun.wait(_WATCH_SECONDS)
    finally:
        end_child(torchrun, GRACE_SECONDS)


class _Relay:
    def __init__(self, recorder: Recorder) -> None:
        recorder.progress("Starting the processes")
        self._recorder = recorder
        self._ending: Ending | None = None
        self.has_stepped = False
        self._cursor = read_events(recorder.run, Cursor(recorder.attempt))[-1][1]

    @property
    def failed(self) -> bool:
        return self._ending is not None and self._ending.status != "finished"

    def pass_on(self) -> None:
        for event, self._cursor in read_events(self._recorder.run, self._cursor):  # noqa: B020
            self.has_stepped |= event.kind == "step"
            if event.kind == "end":
                self._ending = Ending.recorded(event.data)
            for listener in self._recorder.listeners:
                listener(event)

    def end(self, otherwise: Ending) -> Ending:
        self.pass_on()
        if not self._ending:
            self._recorder.mend()
            self._recorder.record("end", otherwise.data)
        return self._ending or otherwise
