"""The errors that a user can fix."""

from collections.abc import Iterable
from difflib import get_close_matches

OUT_OF_MEMORY_FIX = (
    "Resume it with more GPUs or a lower optimizer.micro_batch_tokens, or start a new run with LoRA, "
    "a lower sampling.max_tokens or a smaller model."
)


class UserError(Exception):
    """A mistake in what the user gave. The message names the cause and the fix.

    `key` is the dotted config key at fault, when there is one, so that a form can show the
    message beside its field.
    """

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(f"{key}: {message}" if key else message)
        self.message = message
        self.key = key


class ConfigError(UserError):
    """Everything that is wrong with a config, one `UserError` for each key."""

    def __init__(self, errors: list[UserError]) -> None:
        super().__init__("\n".join(map(str, errors)))
        self.errors = errors


def suggest(name: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: the nearest valid one, or else all of them."""
    names = list(known)
    if meant := nearest(name, names):
        return f"Did you mean {meant}?"
    return f"Use one of: {', '.join(names)}."


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that this may be a slip for, in any letter case."""
    spellings = {each.lower(): each for each in known}
    return next((spellings[each] for each in get_close_matches(name.lower(), spellings, n=1)), None)


class StoppedByAlert(UserError):
    """The run has saved a checkpoint, and resuming it carries on past the alert."""


class CannotGoOn(UserError):
    """Something outside the run is broken. The weights are sound, and still those of `step`."""

    def __init__(self, message: str, step: int, drawn: int) -> None:
        super().__init__(message)
        self.step, self.drawn = step, drawn


class MicroBatchTooLarge(UserError):
    """One of several ranks ran out of memory. The others wait for it, so they all have to start again."""

    def __init__(self, smaller: int) -> None:
        super().__init__(f"Memory ran out. Resuming the run will use micro-batches of {smaller:,} tokens.")
        self.smaller = smaller
