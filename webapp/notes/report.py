"""What the database adds to a run's report."""

from rlcore.report.page import Notes
from webapp.notes.views import PLACE
from webapp.runs.models import Run


def notes_of(run: Run) -> Notes:
    written = run.answer_notes.values_list(*PLACE, "flagged", "text")
    return Notes(run.name, run.notes, {row[:-2]: row[-2:] for row in written})
