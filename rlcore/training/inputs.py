"""What a run reads: recorded when it starts, and required again when it resumes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.models.hub import weights_digest
from rlcore.rundir import Cursor, RunDir, current_events, has_results, read_events
from rlcore.tasks.assignment import Assignment


def describe_inputs(config: RunConfig, assignments: Sequence[Assignment]) -> dict[str, Any]:
    return {
        "files": {
            each.config.source: each.summary.file_sha256
            for each in assignments
            if each.summary and each.summary.file_sha256
        },
        "tasks": {each.label: each.record() for each in assignments if each.index < len(config.tasks)},
        "sets": {each.label: each.record() for each in assignments if each.index >= len(config.tasks)},
    }


def began_plain(run: RunDir) -> bool:
    """Whether it began when only plain questions and answers were read. Its order rests on those rows."""
    readies = (event for event, _ in read_events(run.path, Cursor()) if event.kind == "ready")
    return has_results(run.path) and any("tasks" not in ready.data for ready in readies)


def require_same_inputs(run: RunDir, inputs: dict[str, Any]) -> None:
    began = current_events(run.path, "ready")[-1].data
    if "tasks" not in began:  # such a run recorded only its files, and its config has nothing on auto
        config = run.config
        began = {"sets": {}, "tasks": {}} | began
        for label, task in zip(config.task_labels, config.tasks, strict=True):
            if began["files"].get(task.source) != inputs["files"].get(task.source):
                raise _changed(task.source)
            began["tasks"][label] = {"template": task.template, "verifiers": [task.verifier]}
    for kind in ("tasks", "sets"):
        for label in began[kind].keys() ^ inputs[kind].keys():
            raise UserError(
                f"The optional task {label} was {'in' if label in began[kind] else 'not in'} this run when "
                "it began. Resume with the judge and the sandbox as they were, or start a new run."
            )
        for label, then in began[kind].items():
            now = inputs[kind][label]
            for name, digest in then.get("python", {}).items():
                if now["python"].get(name) != digest:
                    raise _changed(name)
            if then.get("sha256", now["sha256"]) != now["sha256"]:
                raise _changed(now["source"])
            if (then["template"], then["verifiers"]) != (now["template"], now["verifiers"]):
                raise UserError(
                    f"{label} began with the template {then['template']} and the verifier "
                    f"{then['verifiers'][0]}. Resume with {run.path / 'config.toml'} as the config."
                )


def require_same_model(run: Path, folder: Path) -> None:
    """An adapter and a KL reference rest on the starting weights, which no checkpoint holds."""
    began = current_events(run, "ready")[-1].data if has_results(run) else {}
    if "model_digest" in began and began["model_digest"] != weights_digest(folder):
        raise UserError(
            f"The model's weights have changed since this run began from {began['model_folder']}. "
            "Restore them to resume, or start a new run from one of its snapshots.",
            "model.name",
        )


def _changed(source: str) -> UserError:
    fix = "Resume with the version that it used" if source.startswith("library:") else "Restore it to resume"
    return UserError(f"{source} has changed since this run began. {fix}, or start a new run.")
