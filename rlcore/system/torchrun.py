"""What torchrun tells a process about its place in the job."""

import os


def under_torchrun() -> bool:
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1


def follows() -> bool:
    """Whether this process is a rank other than 0."""
    return under_torchrun() and int(os.environ["RANK"]) > 0


def place_on_machine() -> tuple[int, int]:
    """This rank's index among those of its machine, and how many they are."""
    return int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
