"""How long a worker waits for a silent one, and how often a run is resumed unasked."""

import os

from rlcore.errors import UserError
from webapp.runs.models import SILENCE


def takeover_seconds() -> int:
    return _whole_number("ROLLSCOPE_TAKEOVER_SECONDS", int(SILENCE.total_seconds()), least=2)


def resume_tries() -> int:
    """From one checkpoint. A run that reaches another has them all again."""
    return _whole_number("ROLLSCOPE_RESUME_TRIES", 3, least=0)


def _whole_number(name: str, default: int, least: int) -> int:
    text = os.environ.get(name, "").strip() or str(default)
    if not text.isdecimal() or int(text) < least:
        raise UserError(
            f"{name} is not a whole number of at least {least}. Write it as {default}, or unset it."
        )
    return int(text)
