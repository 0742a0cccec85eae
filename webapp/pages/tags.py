"""Template tags: texts set for reading, a run's headline result, and its sidebar's rows."""

from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any

from django.db.models import F
from django.template import Context, Engine, Library
from django.utils.html import format_html_join
from django.utils.safestring import SafeString, mark_safe

from rlcore.rundir import upgrade
from rlcore.rundir.marks import Marked, read_marks
from rlcore.rundir.transcript import Transcript, transcript_of
from webapp.accounts.access import allows
from webapp.pages.evals.diff import parting_marks
from webapp.pages.run.readable import Shown, Typesetter
from webapp.pages.run.shading import Shaded, Shading
from webapp.pages.run.transcripts import Focus, Layout, lay_out
from webapp.runs.episode_tags import EpisodeFilter
from webapp.runs.evaluations import Listed, best_step, evaluations_of, remembered_verdict
from webapp.runs.models import BEST_FIRST, Rollout, Run, Sample
from webapp.runs.rows import problem_columns
from webapp.runs.search import Search

_IN_A_SIDEBAR = 8  # groups or pairs
_MOST_COLUMNS, _LONGEST_CELL = 6, 60

register = Library()


@register.simple_tag(takes_context=True)
def slot(context: Context, name: str, **values: Any) -> SafeString:
    """The part of a page that the kind of `run` supplies. templates/kinds/base.html lists the names."""
    with context.update(values | {"slot": name}):
        template = Engine.get_default().get_template(context["run"].display.template)
        return mark_safe(template.render(context).strip())


@register.simple_tag(takes_context=True)
def readable(context: Context, text: str) -> Shown:
    return _typesetter(context).show(text)


def _typesetter(context: Context) -> Typesetter:
    """A view may give the `search` to mark, and how many `texts` share the page."""
    page: dict[Any, Any] = context.render_context.dicts[0]  # which included templates share
    if Typesetter not in page:
        search = context.get("search")
        page[Typesetter] = Typesetter(
            search if isinstance(search, Search) else Search(), context.get("texts") or 60
        )
    return page[Typesetter]


@register.filter
def transcript(sample: Sample | dict[str, Any]) -> Transcript | None:
    """Preflight's samples are rows, and are in no table."""
    return transcript_of(sample) if isinstance(sample, dict) else sample.transcript


@register.simple_tag(takes_context=True)
def laid_out(context: Context, episode: Transcript, sample: Any, tokens: Shaded | None = None) -> Layout:
    """A view may say that the episode is `alone`, which `entries` to show, and what filter is `wanted`."""
    wanted = context.get("wanted")
    focus = Focus(
        is_whole=bool(context.get("alone")),
        ends=8 if isinstance(sample, dict) else Focus.ends,  # there is no page to load the rest from
        question=getattr(sample, "question", ""),
        entries=context.get("entries"),
        wanted=wanted if isinstance(wanted, EpisodeFilter) else EpisodeFilter(),
        shaded=tokens.turns if isinstance(tokens, Shaded) else {},
    )
    if rival := getattr(sample, "rival", None):
        index, marks = parting_marks(episode, *rival)
        focus = replace(focus, is_compared=True, parting=index, marks=marks)
    return lay_out(episode, focus, _typesetter(context))


@register.inclusion_tag("run/_marking.html", takes_context=True)
def marking(context: Context, rollout: Rollout | dict[str, Any]) -> dict[str, Any]:
    """The buttons that mark a rollout right or wrong. A rescore's row brings its own checksum."""
    run = context["run"]
    page: dict[Any, Any] = context.render_context.dicts[0]
    if "marks" not in page:
        page["marks"] = read_marks(run.path), allows(context["user"], "change", run)
    marks, may_mark = page["marks"]
    marked = (
        Marked(*map(rollout.__getitem__, Marked._fields))
        if isinstance(rollout, dict)
        else Marked.of(vars(rollout))
    )
    return {"run": run, "marked": marked, "right": marks.get(marked), "may_mark": may_mark}


@register.inclusion_tag("run/_columns.html", takes_context=True)
def row_columns(context: Context, sample: Sample) -> dict[str, Any]:
    """The short cells of an environment's or an agent's row, which may be all that tells it from the next."""
    run = context["run"]
    config = run.config
    own = dict(zip([*config.task_labels, *config.set_labels], config.sources.values(), strict=True))
    if not (sample.episode and (source := own.get(sample.task))):
        return {}
    # A set that names nothing to play with is played as a task is.
    if not any(
        each.environment or each.agent for each in ([source] if source.episode_parts else config.tasks)
    ):
        return {}
    cells = ((name, str(cell)) for name, cell in problem_columns(run, sample.task, sample.problem_id).items())
    unseen = [
        (name, text)
        for name, text in cells
        if len(text) <= _LONGEST_CELL
        and text.strip() not in (sample.question.strip(), sample.reference)
        and f"{name}: {text}" not in sample.question  # the title of a row without a prompt
    ]
    return {"cells": unseen[:_MOST_COLUMNS]}


@register.filter
def tokens_of(shading: Shading, rollout_id: int) -> Shaded | None:
    return shading.rollouts.get(rollout_id)


@register.simple_tag
def latest_groups(run: Run) -> list[dict[str, Any]]:
    """The last step's first groups, each with its best and its worst rollout."""
    steps = run.rollouts.filter(step__lte=run.step).order_by("step").values_list("step", flat=True)
    rollouts = run.rollouts.filter(step=steps.last() or 0, group__lt=_IN_A_SIDEBAR).order_by(
        "group", BEST_FIRST, "sample"
    )
    groups = [
        list(members) for _, members in groupby(rollouts.defer("prompt", "searched"), attrgetter("group"))
    ]
    return [
        {
            "task": members[0].task,
            "outcomes": [rollout.correct for rollout in members],
            "correct": sum(bool(rollout.correct) for rollout in members),
            "best": members[0],
            "shown": [members[0], members[-1]] if members[1:] and members[-1].advantage else [members[0]],
        }
        for members in groups
    ]


@register.simple_tag
def worst_mistakes(run: Run) -> dict[str, Any]:
    """The step of the evaluation that the header leads with, and the pairs that it ranked most wrongly."""
    for name, steps in evaluations_of(run).items():
        wrong = run.answers.filter(set=name, step=max(steps), score=0)  # a tie may be half right
        worst = wrong.order_by(F("chosen_score") - F("rejected_score"), "problem_id")[:_IN_A_SIDEBAR]
        return {"step": max(steps), "mistakes": worst}
    return {}


@register.simple_tag(takes_context=True)
def carry(context: Context, *names: str) -> SafeString:
    """Hidden fields that keep these parameters of the URL when a form changes another."""
    query = context["request"].GET
    fields = ((name, query[name]) for name in names if query.get(name))
    return format_html_join("", '<input type="hidden" name="{}" value="{}">', fields)


@register.simple_tag
def headline(run: Run) -> dict[str, Any]:
    """The results that a run's header gives, led by the held-out problems or else by the first set."""
    evaluations = evaluations_of(run)
    ends = [steps[end(steps)].seq for steps in evaluations.values() for end in (min, max)]
    summaries = dict(run.events.filter(seq__in=ends).values_list("seq", "data"))
    results = [
        _result(run, name, steps, summaries[seq]) | {"start": summaries.get(steps[min(steps)].seq)}
        for name, steps in evaluations.items()
        if (seq := steps[max(steps)].seq) in summaries  # a resumed run may have just dropped it
    ]
    return {"lead": results[0], "others": results[1:]} if results else {}


def _result(run: Run, name: str, steps: dict[int, Listed], summary: dict[str, Any]) -> dict[str, Any]:
    first, last, best = min(steps), max(steps), best_step(steps)
    verdict = summary.get("verdict")
    if first != last and not upgrade.is_whole_verdict(verdict):
        verdict = remembered_verdict(*((run, s, name, run.folder, steps[s].seq) for s in (first, last)))
    return summary | {
        "set": name,
        "step": last,
        "first_step": first,
        "verdict": verdict,
        "best": None if best is None else {"step": best, **steps[best]._asdict()},
    }
