"""`rollscope report`: writes a run as one HTML file."""

import os
from pathlib import Path

from rich.filesize import decimal

from rlcore import RunDir, UserError
from rlcore.report.page import Notes, report_html
from rlcore.system.home import home


def run_report(directory: Path, out: Path, answers: int, with_notes: bool) -> None:
    run = RunDir(directory)
    if out.suffix.lower() not in (".html", ".htm"):  # so that a slip overwrites nothing else
        raise UserError(f"A report is an HTML file, and {out} is not named as one. Use --out report.html.")
    notes = _notes(run) if with_notes else None
    content = report_html(run, notes, answers).encode()
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(content)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another file.") from None
    print(f"The report is in {out} ({decimal(len(content))}){', with its notes' * bool(notes)}.")
    if answers:
        print("It holds rows of the run's data, so send it only to people who may see them.")


def _notes(run: RunDir) -> Notes | None:
    """None unless this home's dashboard lists the run. Where there is no dashboard, none is set up."""
    if not (os.environ.get("DATABASE_URL") or os.path.exists(home() / "rollscope.sqlite3")):  # noqa: PTH110
        return None
    from rollscope.commands.serve import set_up_django

    try:
        set_up_django(check_redis=False)
    except UserError as error:
        raise UserError(f"{error} For a report without the dashboard's notes, add --no-notes.") from None
    from webapp.notes.report import notes_of
    from webapp.runs.lineage import owner_of

    listed = owner_of(str(run.path.resolve() / "run.json"))
    return notes_of(listed) if listed and listed.path.resolve() == run.path.resolve() else None
