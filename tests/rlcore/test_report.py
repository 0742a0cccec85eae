"""A run as one HTML file, and in a notebook."""

import re
import shutil
from html.parser import HTMLParser

import pytest

from rlcore import RunDir, UserError
from rlcore.config import to_data, validate
from rlcore.kinds.display import Chart
from rlcore.kinds.eval.config import evaluation_of
from rlcore.report import drawing
from rlcore.report.curves import Curve
from rlcore.report.page import Notes, report_html
from rlcore.rundir.recorder import claim_directory
from rlcore.stats.verdict import describe
from rollscope.commands.report import run_report
from tests import tiny
from tests.support.released import STORED, in_django
from tests.support.runs import interrupt_at, train

MARKUP = "</pre><script>alert(1)</script><img src=x>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_it_has_the_verdict_the_curves_and_the_changes_that_the_verdict_counts(trained, lucky):
    page, verdict = Page(html := report_html(trained, answers=1000)), trained.verdict()
    assert describe(verdict).replace("->", "→") in page.text
    assert (page.text.count("↑ Fixed"), page.text.count("↓ Broken")) == (verdict["fixed"], verdict["broken"])
    assert "holds rows of the run's data" in page.text
    assert "Name lucky number <b>" in page.text
    assert 'source = "lucky.jsonl"' in page.text
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert str(trained.path.parent) not in html
    reward = re.search(r'"Reward, by step".*?<polyline points="(.*?)"', html, re.DOTALL)[1]
    heights = [-float(point.split(",")[1]) for point in reward.split()]
    rewards = [each["reward"] for each in trained.metrics()]
    assert sorted(range(10), key=heights.__getitem__) == sorted(range(10), key=rewards.__getitem__)


def test_it_says_how_many_answers_it_leaves_out(trained):
    page, verdict = Page(report_html(trained, answers=2)), trained.verdict()
    assert page.tags.count("article") == 2
    assert f"holds 2 of the {verdict['fixed'] + verdict['broken']}" in page.text
    assert page.text.count("↓ Broken") == min(1, verdict["broken"])
    assert "lucky number" not in report_html(trained, answers=0)


def test_a_failed_runs_texts_stay_text_without_secrets_or_folders(vary, tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_JUDGE_KEY", "a-secret-of-the-judge")
    (folder := tmp_path / "my private data").mkdir()
    rows = [{"question": f"{i} {MARKUP} a-secret-of-the-judge", "answer": "7" * 9000} for i in range(20)]
    task = {"source": tiny.write_rows(folder / "rows.jsonl", rows), "verifier": "exact", "name": "<script>"}
    failure = UserError(f"Cannot read {folder}/rows.jsonl or /srv/alice/x.py. {MARKUP}")
    with pytest.raises(UserError):
        train(
            vary(tasks=[task | {"examples": 0}], eval={"problems": 0}),
            tmp_path / "run",
            on_event=interrupt_at("step", 1, failure),
        )
    run = RunDir(tmp_path / "run")
    page = Page(html := report_html(run, Notes(MARKUP, MARKUP)))
    assert not {"script", "img"} & {*page.tags, *Page(run._repr_html_()).tags}
    for words in ("Failed, 1 of 10 steps", "No verdict.", "Rollouts of step 1", "8,400 characters left out"):
        assert words in page.text
    assert f"Cannot read …/rows.jsonl or …/x.py. {MARKUP}" in page.text
    assert not re.search("a-secret|private data|alice", html)


def test_a_supervised_row_is_shown_once_with_its_losses(imitator):
    page = Page(report_html(imitator, answers=1))
    assert "24 rows did better and 0 worse" in page.text
    assert page.text.count("<i>Well</i>, 5") == 1
    assert "score -" not in page.text


def test_every_kind_of_run_has_one(rival, ranker, lucky, tmp_path):
    assert "Changed answers in <b>sevens</b>" in Page(report_html(rival)).text
    for words in ("Changed pairs", "Rejected", "Picking the longer reply", "Held-out loss"):
        assert words in Page(report_html(ranker)).text
    evaluated = train(validate(evaluation_of(to_data(lucky), problems=4)), tmp_path / "evaluated")
    page = Page(report_html(evaluated))
    assert (page.tags.count("article"), "svg" in page.tags, "accuracy" in repr(evaluated)) == (4, False, True)
    with claim_directory(tmp_path / "new", lucky) as new:
        assert "Unfinished, 0 of 10 steps" in Page(report_html(new)).text


@pytest.mark.parametrize("manifest", sorted(STORED.rglob("run.json")), ids=lambda path: path.parent.name)
def test_stored_runs_have_one(manifest):
    run = RunDir(manifest.parent)
    assert "svg" in Page(html := report_html(run)).tags
    assert "/data/" not in html
    assert "svg" in Page(run._repr_html_()).tags


def test_it_has_the_runs_alerts(vary, tmp_path):
    rows = [{"question": f"Name lucky number <b>{i}</b>.", "answer": "9"} for i in range(40)]  # never said
    task = {
        "source": tiny.write_rows(tmp_path / "nines.jsonl", rows),
        "template": "answer_line",
        "examples": 0,
    }
    run = train(vary(steps=20, tasks=[task], eval={"problems": 0}), tmp_path / "run")
    alert = list(run.alerts())[-1]
    assert alert["fix"] in Page(report_html(run)).text
    assert all(alert["seen"] in Page(html).text for html in (report_html(run), run._repr_html_()))


def test_an_extension_shows_only_once_it_has_begun(trained, vary, tmp_path):
    run = RunDir(shutil.copytree(trained.path, tmp_path / "run"))
    for kind, step, status in (("start", None, "finished, 10 steps"), ("step", 11, "failed, 11 of 12 steps")):
        with pytest.raises(UserError):
            train(vary(steps=12), run.path, on_event=interrupt_at(kind, step, UserError("No room.")))
        assert status in repr(run)
    assert "extended from 10 to 12 steps" in report_html(run)


def test_damaged_rows_cost_only_the_answers(trained, tmp_path):
    (shutil.copytree(trained.path, tmp_path / "run") / "attempts/1/rows.jsonl").write_text("")
    text = Page(report_html(RunDir(tmp_path / "run"))).text
    assert "…/rows.jsonl is damaged" in text
    assert describe(trained.verdict()).replace("->", "→") in text


@pytest.mark.parametrize(
    "values",
    [
        [0.0],
        [3.0] * 5,
        [-1e-9, 2e-9],
        [10.4425, 10.4429],
        [2000.1, 2000.9],
        [0.0] * 50_000 + [1e30] + [0.0] * 50_000,
    ],
)
def test_a_curve_of_any_size_is_drawn_inside_its_chart_with_its_spikes(values):
    curve = Curve("", [*range(1, len(values) + 1)], values, [None] * len(values))
    plot = drawing.plot(Chart("loss", "Loss", ""), [curve])
    [line] = plot.lines
    heights = [float(point.split(",")[1]) for point in f"{line.points} {line.band}".split()]
    assert drawing.TOP <= min(heights) <= max(heights) <= drawing.BOTTOM
    assert len(heights) <= 3 * drawing.MOST_POINTS
    assert max(values) == min(values) or max(heights) - min(heights) > (drawing.BOTTOM - drawing.TOP) / 2
    assert len({label for _, label in plot.y_ticks}) == len(plot.y_ticks) > 1


def test_in_a_notebook_it_styles_only_itself(trained, tmp_path):
    html = trained._repr_html_()
    css = re.sub(r"/\*.*?\*/", "", re.search("<style>(.*)</style>", html, re.DOTALL)[1])
    assert all(re.fullmatch(r"\.rollscope( [^,]*)?", each.strip()) for each in re.findall(r"([^{}]+){", css))
    assert describe(trained.verdict()).replace("->", "→") in Page(html).text
    assert repr(trained).startswith(f"<RunDir {trained.path}: finished, 10 steps; ")
    assert describe(trained.verdict()) in repr(trained)
    (tmp_path / "run.json").write_text('{"format": 1}')
    assert repr(RunDir(tmp_path)) == f"<RunDir {tmp_path}: unreadable>"


def test_the_command_sets_up_no_dashboard_and_overwrites_only_html(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("DATABASE_URL", raising=False)
    run_report(trained.path, tmp_path / "new/report.html", 40, with_notes=True)
    assert [path.name for path in tmp_path.rglob("*")] == ["new", "report.html"]
    with pytest.raises(UserError, match="is an HTML file"):
        run_report(trained.path, trained.path / "config.toml", 40, with_notes=True)


REPORT = """
import contextlib, json, sys
from rollscope.cli import app
with contextlib.redirect_stdout(sys.stderr):
    app(["report", sys.argv[1], "--out", sys.argv[2]], standalone_mode=False)
print(json.dumps(open(sys.argv[2], encoding="utf-8").read()))
"""


@pytest.mark.slow
def test_the_command_finds_the_notes_of_a_run_that_this_home_lists(tmp_path):
    home = shutil.copytree(STORED / "format-1-team", tmp_path / "home")
    assert "A stored note" in in_django(home, REPORT, next(home.glob("runs/*")), tmp_path / "report.html")
