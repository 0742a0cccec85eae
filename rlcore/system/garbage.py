"""Python's garbage collector, set for a process of our own. As a library, rlcore leaves it alone."""

import gc

_BETWEEN_FULL_SEARCHES = 1000  # searches of the younger objects; Python's default is 10


def spare_the_libraries() -> None:
    """Make full collections rare, or importing torch and transformers searches their objects over and over.

    Short-lived cycles, which may hold tensors, are freed as often as before. `gc.freeze` would speed up
    the exit too, but then triton warns of leaks.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _BETWEEN_FULL_SEARCHES)
