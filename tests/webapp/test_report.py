"""A run's report, from its page and from the API."""

from webapp.runs.models import Run
from webapp.scheduler.queue import enqueue


def test_the_button_and_the_api_give_a_file_with_the_notes(owner, indexed, lucky):
    Run.objects.update(notes="Tried <u>twice</u>")
    answer = indexed.answers.filter(step=5).first()  # of neither evaluation that is compared
    place = {"step": 5, "problem_id": answer.problem_id, "sample": 0}
    indexed.answer_notes.create(**place, flagged=True, text="A <u>wrong</u> label")
    indexed.answer_notes.create(**place | {"step": 7}, text="Of a step that was done again")
    assert f'href="/runs/{indexed.pk}/report.html"' in owner.get(f"/runs/{indexed.pk}/").text
    api = f"/api/runs/{indexed.pk}/report"
    for response in (owner.get(f"/runs/{indexed.pk}/report.html"), owner.get(api)):
        assert (
            response["Content-Disposition"] == f'attachment; filename="lucky-iruni-{indexed.pk}-report.html"'
        )
        for words in ("Lucky &lt;i&gt;run", "Tried &lt;u&gt;twice", "Flagged.</b> A &lt;u&gt;wrong"):
            assert words in response.text
        assert "holds 1 of the 2" in response.text
    bare = owner.get(f"{api}?answers=1&notes=false").text
    assert (bare.count("<article"), "&lt;u&gt;" in bare) == (1, False)
    assert owner.get(f"{api}?answers=-1").status_code == 422
    queued = enqueue("queued", lucky, None)
    for url in (f"/runs/{queued.pk}/report.html", f"/api/runs/{queued.pk}/report"):
        assert (owner.get(url).status_code, "recorded nothing yet" in owner.get(url).text) == (404, True)
