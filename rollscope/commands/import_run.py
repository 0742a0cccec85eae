"""`rollscope import`: indexes a run directory for the dashboard."""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from django.conf import settings
from django.db import OperationalError

from rlcore.errors import UserError
from rlcore.rundir.events import storable
from rlcore.units import counted
from rollscope.commands.serve import host_in_url, set_up_django
from workers.outages import cause_of

if TYPE_CHECKING:
    from webapp.runs.models import Run

_LONGEST_NAME = 120


def run_import(
    directory: Path, follow: bool, name: str | None, host: str, port: int, rebuild: bool = False
) -> None:
    path = Path(os.path.realpath(directory))
    if storable(str(path)) != str(path):
        raise UserError(f"The path {str(path)!r} is not UTF-8 text. Rename the folder.")
    name = storable(" ".join((name or "").split()))
    if len(name) > _LONGEST_NAME:
        raise UserError(f"The name has {len(name)} characters. Use at most {_LONGEST_NAME}.")
    set_up_django()
    from workers.importing import Follower, adopt, catch_up, converter_of, own_run
    from workers.ingest import forget, ingest

    def found(run: "Run") -> None:
        address = settings.PUBLIC_URL or f"http://{host_in_url(host)}:{port}"
        _say(f"{run.name} is at {address}{run.get_absolute_url()}")

    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    try:
        if run := own_run(path):
            if rebuild:
                forget(run)
                ingest(run)
                _say(f"Its index has been rebuilt, with {run.step:,} steps.")
            else:
                _say("The dashboard trains this run itself, so there is nothing to import.")
            found(run)
            return
        if (rebuild or not follow) and (converter := converter_of(path)):
            for warning in converter.update(anew=rebuild):
                print(f"Warning: {warning}", file=sys.stderr)
            directory = converter.path
        else:
            directory = path
        if rebuild:
            forget(adopt(directory, name))
        if follow:
            run = Follower(path, name, found, _say).follow()
        else:
            run = adopt(directory, name)
            catch_up(run, following=False)
            found(run)
    except KeyboardInterrupt:
        print("Stopped. The training is not affected. Run the same command to catch up.", file=sys.stderr)
        sys.exit(130)
    except OperationalError as error:
        raise UserError(
            f"The database is not answering ({cause_of(error)}). Run the same command again."
        ) from None
    except OSError as error:
        raise UserError(
            f"Cannot read {error.filename or path}: {error.strerror}. Check who may read it."
        ) from None
    if not run.kind.is_ours:
        _say_what_is_logged(run)
        return
    steps = f", with {run.step:,} of {run.config.steps:,} steps" if run.kind.trains else ""
    advice = "To see it live, add --follow." if run.active else run.reason
    _say(f"It is {'unfinished' if run.active else run.status}{steps}. {advice}".strip())


def _say_what_is_logged(run: "Run") -> None:
    rollouts, logs = counted(run.rollouts.count(), "rollout"), run.logs
    answers = f" and {counted(count, 'evaluation answer')}" if (count := run.answers.count()) else ""
    _say(f"{logs['trainer']}'s logs hold {rollouts}{answers}, up to step {run.step:,}.")
    for note in logs["notes"]:
        _say(note)
    if run.active:
        _say("To see it live, add --follow.")


def _say(text: str) -> None:
    print(text, flush=True)
