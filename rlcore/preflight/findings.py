"""What preflight reports."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from rlcore.errors import UserError

if TYPE_CHECKING:  # the web process shows findings, and opens no task
    from rlcore.tasks.assignment import Assignment
    from rlcore.types import Problem

Sampled = Sequence[tuple["Assignment", Sequence["Problem"]]]  # each source with some of its rows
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
    "cannot_play",
)


@dataclass(frozen=True)
class Finding:
    """One thing that preflight has to say of a run, with its fix."""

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


@dataclass
class Report:
    """What the static checks found, and what the model will be shown."""

    findings: list[Finding] = field(default_factory=list)
    # Each task's first, as the model will see it. Its keys depend on what the rows are.
    prompts: list[dict[str, Any]] = field(default_factory=list)


def from_error(error: UserError, code: str, severity: Severity = "error") -> Finding:
    """An error as a finding. The last sentence of its message becomes the fix."""
    parts = re.fullmatch(r"(.*[.?])\s+([A-Z].*)", error.message, re.DOTALL)
    cause, fix = parts.groups() if parts else (error.message, "Correct this, then check again.")
    return Finding(severity, code, cause, fix, error.key)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(findings), key=lambda finding: _SEVERITIES.index(finding.severity))


def severity_of(bad: int, checked: int) -> Severity:
    """An error when at least half of what was checked is bad."""
    return "error" if 2 * bad >= checked else "warning"


def share_of(bad: int, checked: int, assignment: "Assignment", things: str = "problems") -> str:
    """How much of a source is bad, as in "3 of 300 sampled problems of gsm8k"."""
    sampled = "" if checked == assignment.task.size else "sampled "
    return f"{bad:,} of {'the ' * (not sampled)}{checked:,} {sampled}{things} of {assignment.label}"
