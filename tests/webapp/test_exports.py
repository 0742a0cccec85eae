import csv
import io
import json

from rlcore.rundir.exports import table_lines
from tests.support.downloads import downloaded
from webapp.scheduler.queue import enqueue


def table(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def test_downloads_are_streamed_and_hold_every_row(indexed, owner, trained):
    for what in ("metrics", "rollouts", "evals"):
        rows = list(getattr(trained, what)())
        rows = [row | {"flagged": False, "note": ""} for row in rows] if what == "evals" else rows
        jsonl, sheet = (owner.get(f"/runs/{indexed.pk}/export/{what}.{end}") for end in ("jsonl", "csv"))
        assert jsonl.is_async
        assert sheet["Content-Disposition"] == f'attachment; filename="lucky-iruni-{indexed.pk}-{what}.csv"'
        assert [json.loads(line) for line in downloaded(jsonl).splitlines()] == rows
        assert [json.loads(row["correct"]) for row in table(downloaded(sheet))] == [
            r["correct"] for r in rows
        ]


def test_an_export_that_is_not_there_says_why(lucky, owner):
    url = f"/runs/{enqueue('Queued', lucky, None).pk}/export"
    assert "recorded nothing yet" in owner.get(f"{url}/metrics.csv").text
    assert "Ask for metrics" in owner.get(f"{url}/config.csv").text


def test_text_is_never_a_formula_and_numbers_stay_numbers():
    texts = ["=1+1", "+x", "-5+x", "-1/2", "-5\n=1", "-", "@x", "\tx", "\rx"]
    rows = [{"text": text, "reward": -0.5} for text in [*texts, 'a,"b"\nc']]
    rows[-1]["=task"] = {"late": 1}
    read = table(b"".join(table_lines(rows.copy, "metrics", "csv")).decode())
    assert [row["text"] for row in read] == [*(f"'{text}" for text in texts), 'a,"b"\nc']
    assert read[-1] == {"text": 'a,"b"\nc', "reward": "-0.5", "'=task.late": "1"}


def test_a_negative_number_is_written_as_one_and_only_a_download_has_a_mark():
    numbers = ["-5", "-0.25", "-.5", "-1e-3"]
    written = b"".join(table_lines([{"reference": each} for each in numbers].copy, "evals", "csv"))
    assert written.decode().split() == ["reference", *numbers]


def test_flags_and_notes_are_exported_with_their_answers(indexed, owner):
    answer = indexed.answers.filter(step=5).first()
    place = {"step": 5, "problem_id": answer.problem_id, "sample": 0}
    owner.post(f"/runs/{indexed.pk}/evaluation/note/", place | {"flagged": "true", "text": "=naïve"})
    sheet = downloaded(owner.get(f"/runs/{indexed.pk}/export/evals.csv"))
    assert sheet.startswith("\ufeffstep,")
    noted = [(r["step"], r["problem_id"], r["flagged"], r["note"]) for r in table(sheet) if r["note"]]
    assert noted == [("5", answer.problem_id, "true", "'=naïve")]
    [item] = owner.get(f"/api/runs/{indexed.pk}/evals?noted=true").json()["items"]
    assert item.items() >= (place | {"flagged": True, "note": "=naïve"}).items()
