"""Keeps freed memory in the process for a while, where it is about to be needed again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for mallopt
# Setting either stops glibc from adjusting both. These are the values that large tensors bring them to.
_USUAL_TRIM, _USUAL_MMAP = 64 * 1024**2, 32 * 1024**2


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """glibc would give each micro-batch's activations back, and the next would fault them in page by page."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _USUAL_MMAP)
    libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, _USUAL_TRIM)
