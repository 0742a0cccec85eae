"""Python's garbage collector, set for a process of our own. As a library, rlcore leaves it alone."""

import atexit
import gc

_BETWEEN_FULL_SEARCHES = 1000  # searches of the younger objects; Python's default is 10


def spare_the_libraries() -> None:
    """Saves a quarter of a start and an exit, which go on searching torch's and transformers' objects.

    Short-lived cycles, which may hold tensors, are freed as often as before.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _BETWEEN_FULL_SEARCHES)
    atexit.register(gc.freeze)
