"""Recognises the errors that mean that memory or the disk ran out."""

from rlcore.errors import OUT_OF_MEMORY_FIX
from rlcore.system.disk import lack_of_disk


def out_of_memory(error: BaseException) -> bool:
    text = f"{error} {error.__context__}".lower()  # torch reports it as other kinds of error
    return isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text


def lack_of_room(error: BaseException) -> str | None:
    if out_of_memory(error):
        return f"The run ran out of memory. {OUT_OF_MEMORY_FIX}"
    return lack_of_disk(error)
