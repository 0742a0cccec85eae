"""`rollscope doctor`: prints a line for each check of the machine."""

import sys
from contextlib import nullcontext
from dataclasses import asdict
from textwrap import indent

from rich.console import Console

from rlcore.doctor.examine import examine
from rlcore.rundir.events import json_line
from rlcore.units import counted


def run_doctor(as_json: bool) -> None:
    checks, console = [], Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=as_json)
    with console.status("Checking, which takes about a minute") if console.is_terminal else nullcontext():
        for check in examine():
            checks.append(check)
            if not as_json:
                console.print(f"{check.status:8} {check.name}: {check.message}")
            if not as_json and check.detail:
                console.print(indent(check.detail, " " * 9))
    failed = sum(check.status == "failed" for check in checks)
    if as_json:
        sys.stdout.buffer.write(json_line({"ok": not failed, "checks": list(map(asdict, checks))}))
    if failed:
        sys.exit(f"{counted(failed, 'check')} failed, so a run with the default settings would fail here.")
    if not as_json:
        warnings = sum(check.status == "warning" for check in checks)
        print("This machine can train" + (f", with {counted(warnings, 'warning')}." if warnings else "."))
