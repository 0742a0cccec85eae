"""What a run reads: recorded when it starts, and required again when it resumes."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.models.commits import pins
from rlcore.models.hashes import changes, model_hashes, weight_files
from rlcore.models.hub import find_base
from rlcore.rundir import (
    CONFIG,
    RunDir,
    began_with,
    upgrade,
)
from rlcore.rundir.records import Ready, Used
from rlcore.tasks.assignment import Assignment


def describe_inputs(config: RunConfig, assignments: Sequence[Assignment]) -> Ready:
    return {
        "files": {
            each.config.source: each.summary.file_sha256
            for each in assignments
            if each.summary and each.summary.file_sha256
        },
        "tasks": {each.label: each.record() for each in assignments if each.index < len(config.tasks)},
        "sets": {each.label: each.record() for each in assignments if each.index >= len(config.tasks)},
    }


def require_same_inputs(run: RunDir, began: Ready, inputs: Ready) -> None:
    for kind in ("tasks", "sets"):
        for label in began[kind].keys() ^ inputs[kind].keys():
            raise UserError(
                f"The optional task {label} was {'in' if label in began[kind] else 'not in'} this run when "
                "it began. Resume with the judge and the sandbox as they were, or start a new run."
            )
        for label, then in began[kind].items():
            now = inputs[kind][label]
            same_file = began["files"].get(now["source"]) == inputs["files"].get(now["source"])
            _require_same_source(run, label, then, now, same_file and now["source"] in began["files"])
            if not (same_file or then["sha256"]):  # its file is all that is known of its rows
                raise _changed(now["source"])


def _require_same_source(run: RunDir, label: str, then: Used, now: Used, has_same_file: bool) -> None:
    for name, digest in then["python"].items():
        if now["python"].get(name) != digest:
            raise _changed(name)
        for module, digest in then["modules"].get(name, {}).items():
            if now["modules"][name].get(module) != digest:
                raise _changed(f"{module}, which {name} imports,")
    if then["sha256"] not in (None, now["sha256"]):
        if has_same_file:
            raise _needs_a_fork(run, f"{now['source']} is unchanged, but now reads differently")
        raise _changed(now["source"])
    if (then["template"], then["verifiers"]) != (now["template"], now["verifiers"]):
        old, new = (f"the template {e['template']} and {' and '.join(e['verifiers'])}" for e in (then, now))
        raise _needs_a_fork(run, f"{label} began with {old}, but now gets {new}")
    if then.get("episodes") != now.get("episodes"):
        raise _changed(f"The list of tools that {label} offers the model")
    for old_one, new_one in zip(then["graders"], now["graders"], strict=False):
        if old_one.get("judge") != new_one.get("judge"):
            raise _changed("The judge's model, ROLLSCOPE_JUDGE_MODEL,")


def _needs_a_fork(run: RunDir, cause: str) -> UserError:
    kept = run.snapshots()
    command = ["rollscope", "train", str(run.path / CONFIG), "--out", "NEW_FOLDER"]
    way = "It has saved no weights to fork, so clone it"
    if kept:
        command += ["--set", f"model.name={kept[max(kept)].resolve()}"]
        way = f"Fork it, to train on from step {max(kept)}"
    return UserError(
        f"{cause}, so the rest of this run could not be compared with its start. "
        f"{way}, from its page or with `{shlex.join(command)}`."
    )


def describe_model(folder: Path) -> Ready:
    base = find_base(folder)
    return {
        "model_folder": str(folder.resolve()),
        "model_hashes": model_hashes(folder),
        "base_hashes": {} if base == folder else model_hashes(base),
        "commits": dict(pins()),
    }


def require_same_model(run: RunDir, folder: Path) -> None:
    """Refuse another starting model. The prompts, an adapter and a KL reference rest on it."""
    began = began_with(run)
    if upgrade.has_other_weights(began, weight_files(folder)):
        raise _other_model("model's weights", began["model_folder"])
    if "model_hashes" in began and (changed := changes(began["model_hashes"], folder)):
        raise _other_model(f"model's {changed}", folder)
    if began.get("base_hashes") and (changed := changes(began["base_hashes"], base := find_base(folder))):
        raise _other_model(f"base model's {changed}", base)


def _other_model(what: str, folder: Path | str) -> UserError:
    return UserError(
        f"The {what} changed since this run began from {folder}. "
        "Restore that to resume, or start a new run from one of its snapshots.",
        "model.name",
    )


def _changed(source: str) -> UserError:
    fix = "Resume with the version that it used" if source.startswith("library:") else "Restore it to resume"
    return UserError(f"{source} has changed since this run began. {fix}, or start a new run.")
