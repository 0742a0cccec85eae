"""One attempt at a run: start its ranks, hand it to its kind, and record how it ended.

As a program, this is one of those ranks.
"""

import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from rlcore.config import RunConfig, load_config
from rlcore.errors import UserError
from rlcore.kinds import kind_of
from rlcore.models.commits import commits_of, pinned
from rlcore.monitoring.trackers.listener import Trackers
from rlcore.plugins.objects import take_over
from rlcore.rundir import CONFIG, RunDir
from rlcore.rundir.checkpoints import kept_when_finished, remove_checkpoints
from rlcore.rundir.ending import FINISHED, Ending, ending_of
from rlcore.rundir.events import Event
from rlcore.rundir.recorder import Recorder
from rlcore.system.children import follow_parent
from rlcore.system.garbage import spare_the_libraries
from rlcore.system.memory import lack_of_room
from rlcore.system.stopping import held, is_interruption
from rlcore.system.torchrun import follows, under_torchrun

if TYPE_CHECKING:
    from rlcore.distributed.world import World

# torch is imported only once the attempt has begun: that takes seconds, which the user should see pass.


def take_part(config: RunConfig, run: RunDir, recorder: Recorder | None) -> None:
    """Carry out the attempt as one of torchrun's ranks. Without a recorder, only dismiss the others."""
    from rlcore.distributed.joining import follow, join, stops_ignored

    if follows():
        follow(config)
        return
    ended = False

    def end(ending: Ending) -> None:
        nonlocal ended
        if recorder and not ended:
            ended = True
            _end(config, recorder, ending)

    def last_words(ending: Ending) -> None:
        end(ending)
        print(f"Error: {ending.reason}", file=sys.stderr, flush=True)

    # torchrun's signal may be for another rank's death, so only the heartbeat can tell a stop.
    try:
        with join(config) as (world, heartbeat), ExitStack() as ending:
            heartbeat.last_words = last_words
            try:
                try:
                    if recorder:
                        _carry_out(config, run, recorder, world)
                    world.dismiss()
                finally:
                    ending.enter_context(stops_ignored())
                own = FINISHED
            except (Exception, KeyboardInterrupt) as error:
                own = ending_of(error, config)
            agreed = heartbeat.agree(own)
            end(own if own == FINISHED else agreed)  # once the model is saved, no rank's fate matters
            agreed.raise_unless_finished()
    except Exception as error:
        end(ending_of(error, config))
        raise


def run_attempt(config: RunConfig, run: RunDir, on_event: Callable[[Event], None] | None) -> None:
    """Begin an attempt, and carry it out in this process or on several ranks."""
    recorder = Recorder(run.path, on_event)
    recorder.listeners.append(Trackers(config, run.path))
    recorder.record("start", {})
    if under_torchrun():
        take_part(config, run, recorder)
    elif config.hardware.ranks == 1:
        _alone(config, run, recorder)
    else:
        from rlcore.distributed.launch import launch

        if (ending := launch(config, recorder, "rlcore.run")).micro_batch_tokens:
            run_attempt(config, run, on_event)
        else:
            ending.raise_unless_finished()


def _alone(config: RunConfig, run: RunDir, recorder: Recorder) -> None:
    try:
        recorder.progress("Loading PyTorch")
        from rlcore.distributed.world import World

        _carry_out(config, run, recorder, World())
    except (Exception, KeyboardInterrupt) as error:
        _end(config, recorder, ending_of(error, config))
        if is_interruption(error):
            raise KeyboardInterrupt from None
        if not isinstance(error, UserError) and (known := lack_of_room(error)):
            raise UserError(known) from error
        raise
    _end(config, recorder, FINISHED)


def _carry_out(config: RunConfig, run: RunDir, recorder: Recorder, world: "World") -> None:
    from rlcore.kinds.attempt import Attempt

    with pinned(commits_of(run)):
        resolve_name(kind_of(config).run)(Attempt(config, run, recorder, world))


def _end(config: RunConfig, recorder: Recorder, ending: Ending) -> None:
    with held(quietly=True):
        recorder.record("end", ending.data)
        if ending == FINISHED:
            remove_checkpoints(recorder.run, kept_when_finished(recorder.run, config), recorder.drafts)
        shutil.rmtree(recorder.drafts, ignore_errors=True)


def _be_rank(run: Path, attempt: int, objects: Path) -> None:
    from rlcore.distributed.launch import GRACE_SECONDS

    spare_the_libraries()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    follow_parent(GRACE_SECONDS)  # through torchrun, the ranks inherit the launcher's lifeline
    if not follows():  # only rank 0 grades
        take_over(objects)
    recorder = Recorder(run, attempt=attempt)
    take_part(load_config(recorder.path / CONFIG), RunDir(run), recorder)


if __name__ == "__main__":
    _be_rank(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
