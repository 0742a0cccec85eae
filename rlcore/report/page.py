"""Writes the HTML. Every value is escaped, and the page has no script and refers to no other file."""

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import tomli_w
from jinja2 import Environment, PackageLoader

from rlcore.config import to_data
from rlcore.config.fields import flatten
from rlcore.kinds.card import without_folders
from rlcore.models.commits import at_commit
from rlcore.report import drawing
from rlcore.report.answers import Place, noted, place_of, selections
from rlcore.report.curves import curves_of
from rlcore.report.summary import RunSummary
from rlcore.rundir import RunDir
from rlcore.rundir.events import storable
from rlcore.rundir.transcript import parting, transcript_of
from rlcore.stats import verdict
from rlcore.stats.length_baselines import describe_baselines
from rlcore.system.home import home
from rlcore.system.secrets import redact

DEFAULT_ANSWERS, MOST_ANSWERS = 40, 1000  # problems in a report
LONGEST_TEXT = 4000  # characters
_MOST_NOTED = 100
_FOLDER = re.compile(r"(?:(?<![^\s\"'`(=,\[])|file://)/(?:[^\s/\"'`]+/)+")


@dataclass(frozen=True)
class Notes:
    """What people wrote about a run in the dashboard, which its directory does not have."""

    name: str = ""
    text: str = ""
    answers: Mapping[Place, tuple[bool, str]] = field(default_factory=dict)  # the flag and the note


def report_html(run: RunDir, notes: Notes | None = None, answers: int = DEFAULT_ANSWERS) -> str:
    """The whole report, with the answers to at most `answers` problems, and those that have notes."""
    summary, notes = RunSummary(run), notes or Notes()
    chosen = list(selections(summary, answers))
    if notes.answers:
        chosen.insert(0, noted(summary, notes.answers, _MOST_NOTED if answers else 0))
    return _render(
        "report.html",
        summary,
        name=notes.name or summary.name,
        notes=notes,
        sections=_plots(summary),
        extras=list(chain(*_plots(summary, extra=True).values())),
        selections=chosen,
        holds_rows=any(each.cases for each in chosen),
        settings=_settings(summary),
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC by Rollscope {version('rollscope')}",
    )


def notebook_html(run: RunDir) -> str:
    """The verdict and the main curves, whose styles apply to nothing around them."""
    summary = RunSummary(run)
    plots = list(chain(*_plots(summary).values()))
    return _render("notebook.html", summary, name=summary.name, plots=plots)


def one_line(run: RunDir) -> str:
    return RunSummary(run).line


def _plots(summary: RunSummary, extra: bool = False) -> dict[str, list[drawing.Plot]]:
    """By section, those of the dashboard's line charts that have something to show: the main or the extra."""
    if not summary.kind.trains:  # each would be one point
        return {}
    events = summary.events("step", "eval", "set")
    logged = sorted({name for event in events for name in event.data.get("logged", ())})
    sections = {
        title: [
            drawing.plot(chart, curves)
            for chart in charts
            if not chart.stacked and chart.extra == extra and (curves := curves_of(chart, events))
        ]
        for title, charts in summary.kind.display.sections(
            summary.config, summary.ready, summary.scored, logged if summary.kind.is_ours else ()
        ).items()
    }
    return {title: plots for title, plots in sections.items() if plots}


def _settings(summary: RunSummary) -> list[str]:
    """As TOML, a table at a time, and without the tables that do nothing in this kind of run."""
    data = without_folders(at_commit(summary.config, summary.ready))
    return tomli_w.dumps({key: data[key] for key in data if summary.kind.uses(key)}).strip().split("\n\n")


def _render(template: str, summary: RunSummary, **context: Any) -> str:
    model = without_folders(summary.config)["model"]["name"]
    values = {"summary": summary, "model": model, "message": _hiding_folders(summary), **context}
    return storable(_templates().get_template(template).render(values))


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("rlcore.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        # What a macro returns is markup, whose values have been through this already.
        finalize=lambda value: redact(value) if type(value) is str else value,
    )
    templates.globals |= {
        "box": drawing,
        "longest": LONGEST_TEXT,
        "place_of": place_of,
        "transcript_of": transcript_of,
        "parting": parting,
        "words": verdict,
        "describe_baselines": describe_baselines,
    }
    templates.filters |= {"turns": _turns, "cut": _cut, "count": "{:,}".format, "figure": "{:.3g}".format}
    return templates


def _turns(history: list[dict[str, str]]) -> str:
    return "\n".join(f"{turn['role']}: {turn['content']}" for turn in history)


def _cut(text: object, longest: int = LONGEST_TEXT) -> str:
    """Keeps both ends, since an answer comes last. Secrets go first, as half of one would not be found."""
    whole = redact(str(text))
    if (extra := len(whole) - longest) <= 0:
        return whole
    return f"{whole[: longest // 2]}\n[… {extra:,} characters left out …]\n{whole[-(longest // 2) :]}"


def _hiding_folders(summary: RunSummary) -> Callable[[str], str]:
    """A function that leaves only the names of files in a message, such as a verifier's or an error's."""
    named = (v for v in flatten(to_data(summary.config)).values() if isinstance(v, str) and v[:1] == "/")
    folders = {Path(name).parent for name in named} | {summary.run.path.resolve(), home(), Path(sys.prefix)}
    # These may have spaces in them, which the pattern takes for a path's end.
    spaced = sorted((f"{folder}/" for folder in folders if " " in str(folder)), key=len, reverse=True)

    def hide(message: str) -> str:
        for folder in spaced:
            message = message.replace(folder, "/folder/")
        return _FOLDER.sub("…/", message)

    return hide
