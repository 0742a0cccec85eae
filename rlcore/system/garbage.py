"""Python's garbage collector, set for a process of our own. As a library, rlcore leaves it alone."""

import atexit
import gc
import sys

_BETWEEN_FULL_SEARCHES = 1000  # searches of the younger objects; Python's default is 10


def spare_the_libraries() -> None:
    """Make full collections rare, or importing torch and transformers searches their objects over and over.

    Short-lived cycles, which may hold tensors, are freed as often as before.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _BETWEEN_FULL_SEARCHES)
    atexit.register(_skip_the_last_searches)


def _skip_the_last_searches() -> None:
    """They take a second with torch. But triton would warn of leaks, and a database must be closed."""
    if "torch" in sys.modules and sys.modules.keys().isdisjoint({"triton", "django.db"}):
        gc.freeze()
