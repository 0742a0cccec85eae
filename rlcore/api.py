"""The functions of the manual's Python page."""

import gc
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from rlcore.config import RunConfig, load_config
from rlcore.config.objects import config_of
from rlcore.console.watching import say_finished, watch_attempt
from rlcore.errors import ConfigError, UserError
from rlcore.kinds.stages import train_start
from rlcore.plugins.objects import is_missing, missing
from rlcore.run import run_attempt, take_part
from rlcore.rundir import RunDir
from rlcore.rundir.events import Event
from rlcore.rundir.extension import is_done
from rlcore.rundir.given_rows import keep_rows, write_rows
from rlcore.rundir.recorder import claim_directory
from rlcore.system.disk import lack_of_disk
from rlcore.system.torchrun import follows, under_torchrun

if TYPE_CHECKING:
    from rlcore.preflight.findings import Finding

Config = RunConfig | Mapping[str, Any] | str | os.PathLike[str]


def check(config: Config) -> "list[Finding]":
    """What is wrong with the run, on this machine, worst first. No weights are loaded."""
    from rlcore.preflight import static

    with _prepared(config) as (settings, _):
        return static.check(settings)


def train(
    config: Config,
    out: str | os.PathLike[str],
    *,
    on_event: Callable[[Event], None] | None = None,
    quiet: bool = False,
) -> RunDir:
    """Train in the directory `out`. An unfinished run there is resumed, and a larger `steps` extends it.

    `config` is a `RunConfig`, a recipe, a TOML file, or a dict of the settings. In a dict, a source may be a
    Dataset, a DataFrame or a list of dicts, and a verifier, a tool, an environment or an agent may be the
    object itself. With `quiet`, there is no preflight, nothing is printed, and no dashboard is told of the
    run. A supervised start is trained first, as a run of its own in `out`/start, and `on_event` hears only of
    the run that follows it.
    """
    if not isinstance(out, str | os.PathLike):
        raise UserError(f'out is {type(out).__name__}. Give the folder for the run, as in "runs/first".')
    path = Path(out)
    with _prepared(config, path) as (settings, rows):
        if absent := [missing(n, key) for key, n in settings.python_objects.items() if is_missing(n)]:
            raise ConfigError(absent)

        def train_first(start: RunConfig, folder: Path) -> None:
            keep_rows(rows, path, settings)
            train(start, folder, quiet=quiet)

        settings = train_start(settings, path, train_first)
        if follows():
            from rlcore.distributed.joining import follow

            follow(settings)
            return RunDir(path)
        with claim_directory(path, settings) as run:
            keep_rows(rows, path, settings)
            if not is_done(run, settings):
                with _memory_released():
                    (run_attempt if quiet else watch_attempt)(settings, run, on_event)
            elif under_torchrun():
                take_part(settings, run, None)  # the other ranks wait to hear it
            elif not quiet:
                say_finished(settings, run)
            return run


@contextmanager
def _prepared(config: Config, out: Path | None = None) -> Iterator[tuple[RunConfig, Path]]:
    """The settings, and a folder with any rows that they gave. The settings look for those in `out`."""
    try:
        with TemporaryDirectory(prefix="rollscope-") as temporary:
            rows = Path(temporary)
            if isinstance(config, Mapping):
                kept = (out or rows).resolve()
                config = config_of(config, lambda given, file: kept / write_rows(given, rows, file))
            elif isinstance(config, str | os.PathLike):
                config = load_config(config)
            elif not isinstance(config, RunConfig):
                raise UserError(
                    f"The config is {type(config).__name__}. Give a dict of Rollscope's settings."
                )
            yield config, rows
    except OSError as error:  # there was no room even to record it
        if known := lack_of_disk(error):
            raise UserError(known) from error
        raise


@contextmanager
def _memory_released() -> Iterator[None]:
    """A notebook keeps its last traceback, whose frames would hold the model on the GPU for the next call."""
    try:
        yield
    except (KeyboardInterrupt, UserError) as stop:  # a bug's frames stay, for the debugger
        error: BaseException | None = stop
        while error:
            traceback.clear_frames(error.__traceback__)
            error = error.__context__
        raise
    finally:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()
