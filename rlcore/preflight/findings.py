"""What preflight reports."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from rlcore.errors import UserError

Severity = Literal["error", "warning", "info"]
_SEVERITIES = ("error", "warning", "info")
# With one of these there is nothing to start, whatever the user insists on.
_FATAL = (
    "invalid_config",
    "unreadable_source",
    "not_task_data",
    "unusable_model",
    "verifier_unavailable",
    "adapter_differs",
)


@dataclass(frozen=True)
class Finding:
    severity: Severity
    code: str
    message: str
    fix: str
    key: str | None = None  # the setting at fault

    def __str__(self) -> str:
        return f"{self.key + ': ' if self.key else ''}{self.message} {self.fix}"

    @property
    def fatal(self) -> bool:
        return self.severity == "error" and self.code in _FATAL


def from_error(error: UserError, code: str, severity: Severity = "error") -> Finding:
    """An error's message gives the cause and then, in its last sentence, the fix."""
    parts = re.fullmatch(r"(.*[.?])\s+([A-Z].*)", error.message, re.DOTALL)
    cause, fix = parts.groups() if parts else (error.message, "Correct this, then check again.")
    return Finding(severity, code, cause, fix, error.key)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(findings), key=lambda finding: _SEVERITIES.index(finding.severity))
