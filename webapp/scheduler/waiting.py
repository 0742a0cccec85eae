"""A run that is queued with its supervised start waits for its model, and halts and resumes with it."""

from pathlib import Path

from webapp.runs.models import Run


def awaited_by(run: Run) -> Run | None:
    """The run whose final model it starts from, for as long as there has been none."""
    parent = run.parent
    if not parent or parent.status == Run.Status.FINISHED or run.external_path:
        return None
    if Path(run.config.model.name) != (parent.path / "model").resolve():
        return None
    return None if parent.events.filter(kind="end", data__status="finished").exists() else parent


def waiting_for(run: Run) -> list[Run]:
    return [child for child in run.children.order_by("pk") if awaited_by(child)]


def start_of_only(run: Run) -> Run | None:
    """The run that it waits for, unless another in the queue does so too, as the runs of a grid may."""
    start = awaited_by(run)
    return start if start and not any(e.active and e != run for e in waiting_for(start)) else None


def why_waiting(start: Run) -> str:
    """Empty once the start has stopped or failed, so that a worker ends the run too."""
    if start.status == Run.Status.PAUSED:
        return f"Its supervised start, run #{start.pk}, is paused. Resume that, and this run follows."
    if not start.active:
        return ""
    done = f", which has taken {start.step:,} of {start.config.steps:,} steps" * bool(start.step)
    return f"It begins after its supervised start, run #{start.pk}{done}."


def why_ended(start: Run) -> str:
    return " ".join(
        filter(
            None,
            [
                f"Its supervised start, run #{start.pk}, has {start.status}.",
                start.reason,
                "Resuming either run resumes both.",
            ],
        )
    )
