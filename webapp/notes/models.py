"""What people write about answers. It lives only in the database."""

from django.db import models

from webapp.runs.models import Run

LONGEST_NOTE = 4000


class Note(models.Model):
    """A flag and a note on an answer. It names the answer by its place, since ingesting again replaces it."""

    run = models.ForeignKey(Run, on_delete=models.CASCADE, related_name="answer_notes", db_index=False)
    set = models.TextField(blank=True, default="")
    step = models.PositiveIntegerField()
    problem_id = models.CharField(max_length=64)
    sample = models.PositiveIntegerField()
    flagged = models.BooleanField(default=False)
    text = models.TextField(blank=True, max_length=LONGEST_NOTE)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["run", "set", "step", "problem_id", "sample"], name="note_place")
        ]

    def __str__(self) -> str:
        return f"step {self.step}, problem {self.problem_id}"
