"""`rollscope rescore` and `rollscope survey`: look at a run's stored rollouts again."""

import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress as Bar

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.plugins.objects import is_object
from rlcore.rescoring.rescore import rescore
from rlcore.rescoring.settings import checked, with_overrides
from rlcore.rescoring.survey import survey
from rlcore.rundir import CONFIG, RunDir
from rlcore.rundir.events import json_line
from rlcore.types import Progress

_SHOWN, _CHARACTERS = 3, 300


def run_rescore(
    directory: Path, overrides: list[str], every: int, regrade: bool, out: Path | None, as_json: bool
) -> None:
    run = RunDir(directory)
    config = checked(run.config, with_overrides(run.config, overrides))
    with ExitStack() as stack:
        file = out and stack.enter_context(_created(out))

        def write(rows: Sequence[Mapping[str, Any]]) -> None:
            if file:
                file.writelines(map(json_line, rows))

        progress = stack.enter_context(_bar())
        result = rescore(run, config, every=every, regrade=regrade, progress=progress, on_rollouts=write)
    if as_json:
        sys.stdout.buffer.write(json_line(result))
        return
    print(result)
    title, rows = ("flips", result["flips"]) if result["flips"] else ("changes", result["changes"])
    if rows:
        print(f"\nThe largest {title}:", *map(_described, rows[:_SHOWN]), sep="\n")
    if result["changed"] and result["can_fork"]:
        fork = _fork(run, config, result)
        print(f"\nTo train on with this reward, from step {result['fork_step']}:\n  {fork}")


def run_survey(directory: Path, question: str, sample: int, as_json: bool) -> None:
    with _bar() as progress:
        result = survey(RunDir(directory), question, sample, progress)
    sys.stdout.buffer.write(json_line(result) if as_json else f"{result}\n".encode())


def _described(row: Mapping[str, Any]) -> str:
    text = row["text"] if len(row["text"]) <= _CHARACTERS else f"...{row['text'][-_CHARACTERS:]}"
    lines = [f"step {row['step']}, group {row['group']}, sample {row['sample']}: {text!r}"]
    for side in ("old", "new"):
        own = row[side]
        parts = own.get("scores") or []
        why = " ".join(dict.fromkeys(" ".join(part["explanation"].split()) for part in parts or [own]))
        terms = f" ({', '.join(map(_term, parts))})" if parts else ""
        reward = "none" if own["reward"] is None else f"{own['reward']:.3g}"
        figures = f"reward {reward}{terms}, advantage {own['advantage'] or 0:+.2f}"
        lines.append(f"  {side}: {figures}. {why.strip():.{_CHARACTERS}}".rstrip())
    return "\n".join(lines)


def _term(part: Mapping[str, Any]) -> str:
    if part["score"] is None:
        return f"{part['verifier']} {part['status']}"
    return f"{part['verifier']} {part['score']:.3g}" + f" x {part['weight']:g}" * (part["weight"] != 1)


def _fork(run: RunDir, config: RunConfig, result: Mapping[str, Any]) -> str:
    step = result["fork_step"]
    overrides = [*([f"model.name={run.snapshots()[step].resolve()}"] if step else []), *result["overrides"]]
    if any(is_object(each.name) for source in config.sources.values() for each in source.all_verifiers):
        model = run.snapshots()[step].resolve() if step else config.model.name
        return (
            "The reward has functions that only your Python code holds. Call rlcore.train there with this "
            f"reward, a new folder, and the model {model}"
        )
    flags = [word for each in overrides for word in ("--set", each)]
    return shlex.join(["rollscope", "train", str(run.path / CONFIG), "--out", "NEW_FOLDER", *flags])


@contextmanager
def _created(path: Path) -> Iterator[Any]:
    """A new file, which goes again unless it is written whole."""
    try:
        file = path.open("xb")
    except OSError as error:
        raise UserError(f"Cannot create {path}: {error.strerror}. Name a new file.", "--out") from None
    try:
        with file:
            yield file
    except BaseException:
        path.unlink()
        raise


@contextmanager
def _bar() -> Iterator[Progress]:
    console = Console(stderr=True)
    with Bar(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=None)

        def progress(
            activity: str, done: int | None = None, total: int | None = None, unit: str = ""
        ) -> None:
            bar.update(task, description=escape(activity), completed=done, total=total)

        yield progress
