"""What the doctor reports: a line for each check, which is safe to paste into a bug report."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from traceback import format_exc
from typing import Any, Literal

from rlcore.system.secrets import redact

# Only what a default run needs can be "failed". "off" is what the machine does without, and is no fault.
Status = Literal["ok", "off", "warning", "failed"]
_DETAIL_LINES = 40


@dataclass(frozen=True)
class Check:
    """One thing that was checked, and what was found."""

    name: str
    status: Status
    message: str  # what is there, or what is wrong and the fix
    facts: dict[str, Any] = field(default_factory=dict)  # the figures, for programs
    detail: str = ""  # the end of a traceback or a log


def guarded(name: str, examine: Callable[[], Iterable[Check]]) -> Iterator[Check]:
    """Yield its checks with no secret in them. An error in it becomes one more, so that the rest go on."""
    try:
        yield from map(_shareable, examine())
    except Exception as error:
        message = f"The check crashed with {type(error).__name__}: {error}. Please report this."
        yield _shareable(Check(name, "failed", message, detail=format_exc()))


def _shareable(check: Check) -> Check:
    detail = "\n".join(_hidden(check.detail).splitlines()[-_DETAIL_LINES:])
    return replace(check, message=_hidden(check.message), facts=_hidden(check.facts), detail=detail)


def _hidden(value: Any) -> Any:
    """The value without keys and passwords, and without the user's name in paths."""
    if isinstance(value, dict):
        return {key: _hidden(each) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    home = Path.home()
    return re.sub(rf"{re.escape(str(home))}\b", "~", redact(value)) if home.name else redact(value)
