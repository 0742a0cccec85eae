"""The result that a run's header gives."""

from typing import Any

from webapp.runs.evaluations import Listed, best_step, evaluations_of, remembered_verdict
from webapp.runs.models import Run


def headline(run: Run) -> dict[str, Any]:
    """Led by the held-out problems or, without them, by the first set."""
    evaluations = evaluations_of(run)
    last = [steps[max(steps)].seq for steps in evaluations.values()]
    summaries = dict(run.events.filter(seq__in=last).values_list("seq", "data"))
    results = [
        _result(run, name, steps, summaries[seq])
        for (name, steps), seq in zip(evaluations.items(), last, strict=True)
        if seq in summaries  # a resumed run may have just dropped it
    ]
    if not results:
        return {}
    start = _start(run, evaluations[results[0]["set"]]) if run.config.ranks_pairs else {}
    return {"lead": results[0], "others": results[1:], **start}


def _start(run: Run, steps: dict[int, Listed]) -> dict[str, Any]:
    """A reward model's first evaluation."""
    first = run.events.filter(seq=steps[min(steps)].seq).values_list("data", flat=True).first()
    return {"start": first}


def _result(run: Run, name: str, steps: dict[int, Listed], summary: dict[str, Any]) -> dict[str, Any]:
    first, last, best = min(steps), max(steps), best_step(steps)
    verdict = summary.get("verdict")
    if first != last and "method" not in (verdict or {}):
        # An earlier release's event has no verdict, or only part of one.
        verdict = remembered_verdict(*((run, s, name, run.folder, steps[s].seq) for s in (first, last)))
    return summary | {
        "set": name,
        "step": last,
        "verdict": verdict,
        "best": None if best is None else {"step": best, **steps[best]._asdict()},
    }
