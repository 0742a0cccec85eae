"""The review of evaluated answers: how each problem changed, and its answers side by side."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from django.core.paginator import Paginator
from django.http import HttpRequest

from rlcore.rundir import recorded_measures
from rlcore.rundir.transcript import parting
from rlcore.stats.gain import CAUSES, main_cause
from rlcore.stats.measures import Measure
from webapp.pages.evals.diff import changes, marked
from webapp.pages.evals.sides import Side
from webapp.pages.query import pin
from webapp.pages.run.episode_filters import EpisodeQuery
from webapp.runs.episode_tags import EpisodeFilter
from webapp.runs.evaluations import Comparison, compare_evaluations, ready_of
from webapp.runs.rows import evaluation_prefills

_USUAL_TOKENS = 2048  # in an answer, where another trainer's logs give no limit
_PROBLEMS_PER_PAGE, _SAMPLES_PER_PAGE = 20, 160
_TOKENS_PER_PAGE = 120_000  # of the answers that are diffed, which are shown whole
_CAUSES = dict(zip(CAUSES, ("Cut-off answers", "Format", "The rest"), strict=True))
_FEW = 30  # problems
_LABELS = {"fixed": "Fixed", "broken": "Broken", "both-right": "Both right", "both-wrong": "Both wrong"}
_SAMPLED = {
    "fixed": "Up",
    "broken": "Down",
    "same": "Same",
    "both-right": "All right",
    "both-wrong": "All wrong",
}
_APART = {"apart": "Graded differently", "same": "Same"}
_BY_SCORE = {"fixed": "Score up", "broken": "Score down", "same": "Same"}


def review_answers(request: HttpRequest, sides: list[Side]) -> dict[str, Any]:
    """Returns the context of the page: the sides' verdict, and a page of their problems."""
    before, after = sides[0], sides[-1]
    compared = Comparison(None)
    if len(sides) == 2:
        compared = compare_evaluations(before.run, before.step, after.run, after.step, after.set, before.set)
    verdict = compared.verdict
    causes = [
        {
            "name": cause,
            "label": label,
            "net": verdict["gain_by"][cause],
            "change": verdict["change_by"][cause],
        }
        for cause, label in _CAUSES.items()
        if verdict and verdict["gain_by"]
    ]
    return {
        "comparison": verdict,
        "no_verdict": compared.no_verdict,
        "graders_differ": compared.graders_differ,
        "cautions": _cautions(before, after) if before.run != after.run else [],
        "causes": causes,
    } | _listing(request, sides, verdict, compared.graders_differ)


def _listing(
    request: HttpRequest, sides: list[Side], verdict: dict[str, Any] | None, graders_differ: bool
) -> dict[str, Any]:
    shared = {p: rows[0]["task"] for p, rows in sides[-1].problems.items() if p in sides[0].problems}
    tasks = list(dict.fromkeys(shared.values()))
    task = request.GET["task"] if request.GET.get("task") in tasks else None
    noted = {
        problem
        for side in sides
        for problem in side.run.answer_notes.filter(set=side.set, step=side.step).values_list(
            "problem_id", flat=True
        )
    }
    by_score = sides[-1].summary.get("led_by") == "score"
    measures = recorded_measures(sides[-1].summary)
    wanted = request.GET.get("problem", "") if "page" not in request.GET else ""
    if wanted in shared and wanted not in noted:  # a filter gives way to the problem that was asked for
        pin(request, flagged=None)
    only_noted = request.GET.get("flagged") == "1"
    in_task = [problem for problem, own in shared.items() if task in (None, own)]
    query = EpisodeQuery(request.GET)
    episodes = query.wanted
    if any(episodes):
        answers = (
            side.run.answers.filter(episodes.condition, step=side.step, set=side.set) for side in sides
        )
        passing = {problem for own in answers for problem in own.values_list("problem_id", flat=True)}
        if wanted in shared and wanted not in passing:
            pin(request, **dict.fromkeys(episodes._fields))
            query, episodes = EpisodeQuery(request.GET), EpisodeFilter()
        else:
            in_task = [problem for problem in in_task if problem in passing]
    classes = {
        problem: ["apart"]
        if graders_differ
        else _classes([side.problems[problem] for side in sides], measures.get(shared[problem], Measure()))
        for problem in in_task
        if problem in noted or not only_noted
    }
    counts = Counter(name for own in classes.values() for name in own)

    filters = {} if graders_differ else _labels(sides)
    filters |= {"unscored": "Unscored"} if counts["unscored"] else {}
    if verdict and not by_score and any(own["score"] for own in verdict["tasks"].values()):
        filters |= {"score-up": "Score up", "score-down": "Score down"}
    show = request.GET.get("show", "")
    if verdict and not by_score and show in _CAUSES:
        filters[show] = f"Changed: {_CAUSES[show].lower()}"
    if show not in filters or show not in classes.get(wanted, [show]):
        show = ""
        pin(request, show=None)

    matching = [problem for problem, own in classes.items() if not show or show in own]
    samples = sum(side.summary["samples"] for side in sides)
    tokens = sum(side.summary["max_tokens"] or _USUAL_TOKENS for side in sides)
    size = max(1, min(_PROBLEMS_PER_PAGE, _SAMPLES_PER_PAGE // samples, _TOKENS_PER_PAGE // tokens))
    number = request.GET.get("page") or (matching.index(wanted) // size + 1 if wanted in matching else 1)
    page = Paginator(matching, size).get_page(number)
    diff = request.GET.get("diff") != "0"
    return {
        "tasks": tasks,
        "task": task,
        "noted": len(noted.intersection(in_task)),
        "only_noted": only_noted,
        "wanted": episodes,
        "episode_menus": query.menus(sides[-1].run) or query.menus(sides[0].run),
        "filters": [{"name": name, "label": label, "count": counts[name]} for name, label in filters.items()],
        "total": len(classes),
        "show": show,
        "diff": diff,
        "page": page,
        "texts": len(page) * (samples + 1),
        "problems": _cards(sides, {problem: classes[problem][0] for problem in page}, diff, episodes),
    }


def _labels(sides: Sequence[Side]) -> dict[str, str]:
    """The outcomes that the problems fall into, each in one."""
    if sides[-1].summary.get("led_by") == "score":
        return _BY_SCORE if len(sides) == 2 else {}
    sampled = any(side.summary["samples"] > 1 for side in sides)
    if len(sides) == 2:
        return _SAMPLED if sampled else _LABELS
    if sampled:
        return {"right": "All right", "mixed": "Some right", "wrong": "All wrong"}
    return {"right": "Right", "wrong": "Wrong"}


def _classes(samples: Sequence[Sequence[Any]], measure: Measure) -> list[str]:
    """The filters that a problem passes, given its rows on each side. The first is its outcome."""
    scored = [list(filter(measure.counts, map(measure.judged, rows))) for rows in samples]
    if not all(scored):
        return ["unscored"]
    if measure.by_score:
        old, new = (fmean(row["score"] for row in rows) for rows in (scored[0], scored[-1]))
        return ["same" if old == new else "fixed" if new > old else "broken"]
    shares = [fmean(row["correct"] for row in rows) for rows in scored]
    if len(shares) == 1:
        return ["mixed" if 0 < shares[0] < 1 else "right" if shares[0] else "wrong"]
    old, new = shares
    found = ["same" if 0 < old < 1 else "both-right" if old else "both-wrong"]
    if cause := main_cause((scored[0], scored[1])):
        found = ["fixed" if new > old else "broken", cause]
    if all(row["score"] is not None for rows in scored for row in rows):
        old, new = (fmean(row["score"] for row in rows) for rows in scored)
        found += [] if old == new else ["score-up" if new > old else "score-down"]
    return found


def _cards(
    sides: Sequence[Side], outcomes: dict[str, str], diff: bool, episodes: EpisodeFilter
) -> list[dict[str, Any]]:
    """For each problem and side, one answer leads and the other samples follow."""
    answers = [_answers(side, list(outcomes)) for side in sides]
    shown = []
    for problem, outcome in outcomes.items():
        telling = {"fixed": (False, True), "broken": (True, False)}.get(outcome, (None, None))
        columns = [
            _column(side, own[problem], wanted, episodes)
            for side, own, wanted in zip(sides, answers, telling, strict=False)
        ]
        card = {
            "id": problem,
            "outcome": outcome,
            "label": (_APART | _labels(sides)).get(outcome, "Unscored"),
        }
        old, new = columns[0]["lead"], columns[-1]["lead"]
        if diff and old is not new and old.transcript and new.transcript:
            old.rival, new.rival = (new.transcript, "del"), (old.transcript, "ins")
            card["remark"] = "The same episode." * (parting(old.transcript, new.transcript) is None)
        elif diff and old is not new and not (old.transcript or new.transcript):
            removed, added, card["remark"] = changes(old.text, new.text)
            for answer, spans, tag in ((old, removed, "del"), (new, added, "ins")):
                if answer.text and (removed or added):
                    answer.diff = {"html": marked(answer.text, spans, tag)}
        shown.append(card | {"columns": columns})
    return shown


def _answers(side: Side, problems: list[str]) -> dict[str, list[Any]]:
    place = {"step": side.step, "set": side.set, "problem_id__in": problems}
    notes = {(note.problem_id, note.sample): note for note in side.run.answer_notes.filter(**place)}
    begun = evaluation_prefills(side.run, side.set, side.step, side.steps[side.step].seq)
    found = defaultdict(list)
    answer: Any
    for answer in side.run.answers.filter(**place).order_by("problem_id", "sample"):
        answer.note = notes.get((answer.problem_id, answer.sample))
        answer.prefill = begun.get(answer.problem_id)
        found[answer.problem_id].append(answer)
    return found


def _column(side: Side, answers: list[Any], wanted: bool | None, episodes: EpisodeFilter) -> dict[str, Any]:
    """The lead is an answer that the filter finds, that was written about, or else that shows the change."""

    def rank(answer: Any) -> tuple[bool, ...]:
        passes = all(tag in (answer.tags or "") for tag in episodes.tags)
        return passes, bool(answer.note), wanted is not None and answer.correct is wanted

    lead = max(answers, key=rank)
    outcomes = [answer.correct for answer in answers]
    others = [answer for answer in answers if answer is not lead]
    return {
        "side": side,
        "lead": lead,
        "others": others,
        "outcomes": outcomes,
        "correct": outcomes.count(True),
    }


def _cautions(before: Side, after: Side) -> list[str]:
    """How two runs' evaluations differ, other than in the model."""
    found = []
    shared = len(before.problems.keys() & after.problems.keys())
    sizes = len(before.problems), len(after.problems)
    if shared < max(sizes):
        few = " So few can show only a large change." if shared < _FEW else ""
        found.append(
            f"The runs share {shared:,} of their {sizes[0]:,} and {sizes[1]:,} problems, and only those are "
            f"compared.{few}"
        )
    names = {"samples": "samples a problem", "temperature": "temperature", "max_tokens": "token limit"}
    names |= {"top_p": "top-p", "top_k": "top-k"}
    differences = [
        f"{label} {before.summary[key]:g} and {after.summary[key]:g}"
        for key, label in names.items()
        if before.summary[key] != after.summary[key] and None not in (before.summary[key], after.summary[key])
    ]
    if differences:
        found.append(f"The sampling differs, which can change a score by itself: {'; '.join(differences)}.")
    readies = ready_of(before.run), ready_of(after.run)
    old, new = (ready.get("tasks", {}) | ready.get("sets", {}) for ready in readies)
    tasks = {
        (before.problems[problem][0]["task"], rows[0]["task"])
        for problem, rows in after.problems.items()
        if problem in before.problems
    }
    if any(a in old and b in new and old[a]["template"] != new[b]["template"] for a, b in tasks):
        found.append("The runs did not use the same template, which can change a score by itself.")
    return found
