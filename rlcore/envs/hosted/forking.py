"""Whether the host can be forked after the user's import, and what a fork must not share or leave behind."""

import atexit
import ctypes
import fcntl
import gc
import io
import os
import random
import stat
import sys
import threading
import weakref
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
# Their own threads, which Python does not list, are not started again in a fork.
_THREADED_LIBRARIES = ("duckdb", "grpc", "jax", "lancedb", "numba", "onnxruntime", "polars", "tensorflow")


class Forker:
    """What the user's import left in this process. `before` are the files that were open before it."""

    def __init__(self, before: dict[int, os.stat_result]) -> None:
        _finish_imports()
        known = {(each.st_dev, each.st_ino) for each in before.values()}
        opened = {fd: each for fd, each in open_files().items() if (each.st_dev, each.st_ino) not in known}
        self.obstacle = _obstacle(opened)  # why a fork is not safe
        if self.obstacle:
            return
        self.children = {child.pid for child in psutil.Process().children()}
        files = [fd for fd, each in opened.items() if stat.S_ISREG(each.st_mode)]
        self._read = [fd for fd in files if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY]
        writers = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
        everything = gc.get_objects() if len(files) > len(self._read) else []
        self._written = [each for each in everything if type(each) in writers]
        self._flush()  # or each fork would write it again
        seed_all(0)  # numpy imports its random module at first use, which each fork would repeat
        self._generators = generators_among(gc.get_objects())
        gc.freeze()  # a collection in a fork would copy every page

    def after_fork(self, seed: int) -> None:
        os.setpgid(0, 0)
        adopt_orphans()
        _forget_exit_handlers()
        for fd in self._read:  # forks share a position in a file, unless each opens it again
            with suppress(OSError):
                own = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY)
                os.lseek(own, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, fd, inheritable=False)
                os.close(own)
        if (torch := sys.modules.get("torch")) and torch.get_num_threads() > 1:
            torch.set_num_threads(1)  # OpenMP would wait for threads that a fork does not have
        reseed(self._generators, seed)
        seed_all(seed)

    def before_exit(self) -> None:
        """What Python does as it exits, for only what the episode made, such as a temporary folder."""
        gc.collect()
        atexit._run_exitfuncs()
        self._flush()

    def _flush(self) -> None:
        for file in self._written:
            with suppress(OSError, ValueError):
                file.flush()


def _obstacle(opened: dict[int, os.stat_result]) -> str:
    if sys.platform != "linux":
        return "forking is safe only on Linux"
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return "its import uses a GPU"
    # tqdm leaves a thread behind after any progress bar, and does well without it.
    if sum(not type(each).__module__.startswith("tqdm") for each in threading.enumerate()) > 1:
        return "its import starts a thread"
    library = next((name for name in _THREADED_LIBRARIES if name in sys.modules), None)
    if library and psutil.Process().num_threads() > threading.active_count():
        return f"{library} has started threads"
    if any(stat.S_ISSOCK(each.st_mode) or stat.S_ISFIFO(each.st_mode) for each in opened.values()):
        return "its import opens a connection"  # forks would read each other's answers
    return ""


def _forget_exit_handlers() -> None:
    """Those are the host's. The next finalizer, such as a temporary folder's, then registers anew."""
    atexit._clear()
    finalize: Any = weakref.finalize
    for each in list(finalize._registry):
        each.atexit = False
    finalize._registered_with_atexit = False


def _finish_imports() -> None:
    """Import what a client imports only when it is first made, or each fork would. It connects to nothing."""
    if openai := sys.modules.get("openai"):
        with suppress(Exception), openai.OpenAI(api_key="unused", base_url="http://127.0.0.1") as client:
            _ = client.chat.completions


def generators_among(values: list[Any]) -> list[Any]:
    """The random generators of Python, numpy and torch that are among the values, or that one holds."""
    kinds: tuple[type, ...] = (random.Random,)
    if numpy := sys.modules.get("numpy"):
        kinds += (numpy.random.BitGenerator,)
    if torch := sys.modules.get("torch"):
        kinds += (torch.Generator,)
    values = [*values, *gc.get_referents(*values)]
    wanted = {kind for kind in set(map(type, values)) if issubclass(kind, kinds)} - {random.SystemRandom}
    return list({id(each): each for each in values if type(each) in wanted}.values())


def reseed(generators: Iterable[Any], seed: int) -> None:
    """Mix the episode's seed into each, or every episode would draw the same numbers from it."""
    for generator in generators:
        if isinstance(generator, random.Random):
            generator.seed(f"{seed} {generator.random()}")
        elif hasattr(generator, "manual_seed"):
            generator.manual_seed(hash((seed, generator.initial_seed())) % 2**63)
        else:
            generator.state = type(generator)([seed % 2**64, generator.random_raw()]).state


def open_files() -> dict[int, os.stat_result]:
    files = {}
    for entry in Path("/dev/fd").iterdir():
        with suppress(OSError):  # the listing's own
            files[int(entry.name)] = os.fstat(int(entry.name))
    return files


def seed_all(seed: int) -> None:
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed % 2**63)


def adopt_orphans() -> None:
    """Become the parent of descendants whose own has ended, so that a daemon can still be found."""
    if _prctl:
        _prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_descendants(but: Collection[int] = ()) -> None:
    """Kill this process's children, other than those named, and all of theirs."""
    if _prctl:
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:  # it has none, which spares a look at every process on the machine
            return
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            for process in [] if child.pid in but else [child, *child.children(recursive=True)]:
                with suppress(psutil.Error):
                    process.kill()
