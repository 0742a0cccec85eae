"""Writes that survive a power cut, and what to say when there is no room for them."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

_NO_ROOM = {
    errno.ENOSPC: "The disk is full. Free some space and resume the run.",
    errno.EDQUOT: "The disk quota is used up. Free some space and resume the run.",
    errno.EFBIG: "A file has reached the largest size allowed. Raise `ulimit -f` and resume the run.",
}


def sync(path: Path) -> None:
    """Flush a file's content, or a folder's names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems, of a folder
            raise
    finally:
        os.close(descriptor)


def publish(draft: Path, destination: Path) -> None:
    """Move a file or folder into place. It appears whole or not at all."""
    for path in [*draft.rglob("*"), draft]:
        sync(path)
    if destination.is_dir():
        discard(destination, draft.parent)
    draft.replace(destination)
    sync(destination.parent)


def discard(path: Path, drafts: Path) -> None:
    """Remove a file or folder by way of `drafts`, so that nobody sees half of it."""
    remove(path.rename(drafts / f"discarded-{token_hex(4)}"))


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()


def size_of(path: Path) -> int:
    """The bytes in a file or folder, which may be changing."""
    total = 0
    with suppress(OSError):
        if not path.is_dir():
            return path.stat().st_size
        for each in path.iterdir():
            total += 0 if each.is_symlink() else size_of(each)
    return total


def lack_of_disk(error: BaseException) -> str | None:
    """What to tell the user, if the error means that there is no room on the disk."""
    # torch and safetensors report it as other kinds of error, so the text is all there is.
    text = f"{error} {error.__context__}".lower()
    return next((said for code, said in _NO_ROOM.items() if os.strerror(code).lower() in text), None)
