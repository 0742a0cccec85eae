"""Keeps a process that was thought dead from harming the one that took its place.

No check can do that alone, since a process may be frozen between checking and acting. So an attempt
publishes and removes files only by renaming them out of or into its `drafts` folder. Sealing it puts a
plain file in that folder's place, after which the system refuses every such rename, and notes how much
of its events counts.

Workers number their claims on a run. Only the highest may begin an attempt, which seals all earlier ones.
"""

import errno
import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex

from rlcore.errors import UserError
from rlcore.rundir import DRAFTS, EVENTS, SEAL, attempt_path, attempts, sealed_at
from rlcore.system.disk import remove, sync

CLAIM = "_ROLLSCOPE_CLAIM"  # in the environment of a worker's training process
_CLAIMS, _LOCK, _STOP = ".claims", ".lock", ".stop"


class Superseded(UserError):
    def __init__(self, run: Path) -> None:
        super().__init__(f"Another process has taken over the run in {run}, so this one ends.")


@contextmanager
def locked(run: Path, claim: int | None) -> Iterator[None]:
    """A command has the lock alone. Workers share it, so that one that is frozen holds up no other."""
    with (run / _LOCK).open("a+b") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if claim else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"Another process is training in {run}. Wait for it, or choose another folder."
            ) from None
        except OSError as error:
            # Some cluster file systems have no locks. There, the later command seals the earlier one out.
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
                raise
        require_current(run, claim)
        yield


def own_claim() -> int | None:
    return int(os.environ.get(CLAIM) or 0) or None


def highest_claim(run: Path) -> int:
    return max((int(path.name) for path in run.glob(f"{_CLAIMS}/*") if path.name.isdecimal()), default=0)


def require_current(run: Path, claim: int | None) -> None:
    if claim and claim < highest_claim(run):
        raise Superseded(run)


def take_over(run: Path, claim: int) -> None:
    """From now on, no process of a lower claim changes the run."""
    (run / _CLAIMS).mkdir(exist_ok=True)
    (run / _CLAIMS / str(claim)).touch()
    seal(run, attempts(run), claim)


def seal(run: Path, earlier: Iterable[int], claim: int | None) -> None:
    """The attempts are listed before the claim is checked, so a successor's is never among them."""
    require_current(run, claim)
    for path in (attempt_path(run, attempt) for attempt in earlier):
        if sealed_at(path) is not None:
            continue
        while not (path / DRAFTS).is_file():
            with suppress(FileNotFoundError):
                remove((path / DRAFTS).rename(path / f"{DRAFTS}-{token_hex(4)}"))
            with suppress(FileExistsError):
                (path / DRAFTS).touch(exist_ok=False)
        with (path / EVENTS).open("ab") as events, (path / SEAL).open("a") as note:
            os.fsync(events.fileno())
            note.write(f"{events.tell()}\n")  # appended: if two seal at once, the first counts
        sync(path / SEAL)
        sync(path)


def ask_to_pause(run: Path, claim: int) -> None:
    (run / _CLAIMS / f"{claim}.pause").touch()


def is_asked_to_pause(run: Path) -> bool:
    claim = own_claim()
    return bool(claim) and (run / _CLAIMS / f"{claim}.pause").exists()


def ask_to_stop(attempt: Path) -> None:
    """For ranks under torchrun, which would kill them too soon after a signal for a checkpoint."""
    (attempt / _STOP).touch()


def is_asked_to_stop(attempt: Path) -> bool:
    return (attempt / _STOP).exists()
