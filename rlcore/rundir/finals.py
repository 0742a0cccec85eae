"""A run's final models. It has one for each time that it finished, since it can be extended.

`model/` is the latest. Before an extension begins, that becomes a snapshot too, so that whatever was made
from it can still find those very weights. All but `keep_final` works on what is left of a deleted run.

Other programs follow only a path, so an adapter names its base by a link, such as finals/step-100. That
leads to `model/` until the run is extended, and to the snapshot from then on.
"""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from rlcore.errors import UserError
from rlcore.rundir import SUPERSEDED, RunDir, current_snapshots, snapshot_path
from rlcore.system.disk import publish, sync

LINKS = "finals"
_LINK = re.compile(rf"(/.*)/{LINKS}/(step-\d+)")


def run_of_final(name: str | Path) -> Path | None:
    """The directory of the run whose `model/` this is, if it is one."""
    if not os.path.isabs(name) or "\0" in str(name):  # noqa: PTH117
        return None
    folders = (Path(name), Path(os.path.realpath(name)))
    runs = (folder.parent for folder in folders if folder.name == "model")
    return next((run for run in runs if os.path.isdir(run / "attempts")), None)  # noqa: PTH112 - never raises


def final_notes(run: Path) -> dict[int, Path]:
    """By step, the file beside each snapshot that was once the final model. It says until when."""
    notes = {path.stem.removeprefix("snapshot-"): path for path in run.glob("attempts/*/snapshot-*.final")}
    return dict(sorted((int(step), path) for step, path in notes.items() if step.isdecimal()))


def earlier_finals(run: Path) -> dict[int, Path]:
    """The folders of the final models from which the run was extended, by step. One may have been deleted."""
    return {step: note.with_suffix("") for step, note in final_notes(run).items()}


def step_in_model(run: Path) -> int:
    """The step of the weights in `model/`. Of a deleted run, it is only known to be past the earlier ones."""
    with suppress(OSError, ValueError):
        return int((run / "model" / SUPERSEDED).read_text())
    with suppress(UserError):
        return RunDir(run).config.steps
    return max(final_notes(run), default=0) + 1


def final_at(name: str | Path, step: int) -> Path:
    """Where the weights are now that a run's `model/` had at the step. For step 0, the first that it had."""
    run = run_of_final(name)
    earlier = earlier_finals(run) if run else {}
    return next((folder for own, folder in earlier.items() if own >= step), Path(name))


def final_before(name: str | Path, moment: float) -> Path:
    """Where the weights are now that a run's `model/` had at that time, if it had finished by then."""
    run = run_of_final(name)
    notes = final_notes(run).values() if run else ()
    return next((note.with_suffix("") for note in notes if float(note.read_text()) > moment), Path(name))


def lasting_path(name: str | Path) -> Path:
    """A path to the weights in this folder that never leads to others. Only a run's `model/` needs a new one.

    Where the link cannot be made, the path leads nowhere, so that loading it fails.
    """
    if not (run := run_of_final(name)):
        return Path(name)
    link = _link_path(run, step := step_in_model(run))
    with suppress(OSError):  # or it is there already
        link.parent.mkdir(exist_ok=True)
        link.symlink_to("../model")
        sync(link.parent)
    # Looked for afterwards: an extension that began meanwhile may have missed the link.
    return earlier_finals(run).get(step, link)


def linked_final(name: str) -> tuple[str, str] | None:
    """The `model/` and the step, as in "step-100", that such a path stands for. The link may be gone."""
    found = _LINK.fullmatch(name)
    return (f"{found[1]}/model", found[2]) if found and run_of_final(f"{found[1]}/model") else None


def latest_final(run: RunDir) -> tuple[int, Path] | None:
    """The step and the folder of the last final model that is still there."""
    finals = earlier_finals(run.path)
    if run.model_path.is_dir():
        finals[step_in_model(run.path)] = run.model_path
    return max(((step, folder) for step, folder in finals.items() if folder.is_dir()), default=None)


def keep_final(run: RunDir, attempt: int, drafts: Path) -> None:
    """Make `model/` a snapshot for good, if there is one. It can be cut short anywhere, and done again."""
    if not run.model_path.is_dir():
        return
    if (step := step_in_model(run.path)) not in final_notes(run.path):
        _save_as_snapshot(run, step, attempt, drafts)
    if (link := _link_path(run.path, step)).is_symlink():
        (draft := drafts / link.name).symlink_to(".." / earlier_finals(run.path)[step].relative_to(run.path))
        draft.replace(link)
        sync(link.parent)


def _link_path(run: Path, step: int) -> Path:
    return run / LINKS / f"step-{step}"


def _save_as_snapshot(run: RunDir, step: int, attempt: int, drafts: Path) -> None:
    """The other snapshots are pinned as well: whatever uses a finished run's has had no reason to."""
    kept = snapshot_path(run.path, attempt, step)
    for path in (*current_snapshots(run.path).values(), kept):
        path.with_suffix(".pin").touch()
    ignored = shutil.ignore_patterns(SUPERSEDED)
    publish(shutil.copytree(run.model_path, drafts / kept.name, ignore=ignored, copy_function=_share), kept)
    for path, text in ((run.model_path / SUPERSEDED, step), (kept.with_suffix(".final"), time.time())):
        (draft := drafts / path.name).write_text(f"{text}\n")
        publish(draft, path)


def _share(source: str, destination: str) -> None:
    """A hard link takes no room, but not every file system has them."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)
