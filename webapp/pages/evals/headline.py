"""The result that a run's header gives."""

from typing import Any

from webapp.runs.evaluations import Listed, best_step, evaluations_of, remembered_verdict
from webapp.runs.models import Run


def headline(run: Run) -> dict[str, Any]:
    """Led by the held-out problems or, without them, by the first set."""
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
    if first != last and "method" not in (verdict or {}):
        # An earlier release's event has no verdict, or only part of one.
        verdict = remembered_verdict(*((run, s, name, run.folder, steps[s].seq) for s in (first, last)))
    return summary | {
        "set": name,
        "step": last,
        "verdict": verdict,
        "best": None if best is None else {"step": best, **steps[best]._asdict()},
    }
