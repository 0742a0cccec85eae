"""A machine to check configs for, and what preflight found."""

from rlcore.preflight.machine import Machine
from rlcore.preflight.static import inspect

LAPTOP = Machine(16 * 10**9, 0, {})


def found(config, machine=LAPTOP):
    findings = inspect(config, machine).findings
    assert all(finding.message and finding.fix for finding in findings)
    return {finding.code: finding.severity for finding in findings if finding.severity != "info"}
