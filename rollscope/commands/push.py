"""`rollscope push`: uploads one of a run's models to the Hugging Face hub."""

import json
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from rich.filesize import decimal

from rlcore import RunDir, UserError
from rlcore.kinds import kind_of, require_ours
from rlcore.kinds.card import CARD, HERE, model_card
from rlcore.models import upload
from rlcore.models.adapters import is_adapter
from rlcore.models.ancestry import portable_adapter
from rlcore.models.commits import commits_of, pinned
from rlcore.rundir import hold_snapshot
from rollscope.commands.merge import score_aloud
from rollscope.commands.progress import announcer


@dataclass(frozen=True, kw_only=True)
class Push:
    """The command's options."""

    step: int | None = None
    best: bool = False
    merge: bool = False
    dtype: str = "float32"
    public: bool = False
    yes: bool = False
    dry_run: bool = False
    no_eval: bool = False


def run_push(directory: Path, repo: str, asked: Push) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a merged copy goes
    run = RunDir(directory)
    require_ours(run.config, "Upload its model with the trainer, or with `hf upload`.")
    upload.check_name(repo)
    weights = hold_snapshot(run, step := _step(run, asked))
    _check_form(run, weights, asked)
    if not (asked.yes or asked.dry_run or sys.stdin.isatty()):
        raise UserError("There is no terminal to confirm on. See the files with --dry-run, then add --yes.")
    existing = _destination(repo, asked)  # before the work, which can be long
    with TemporaryDirectory(prefix="rollscope-push-") as scratch:
        as_found = _identity(weights)
        folder = _prepare(run, step, weights, Path(scratch), repo, asked)
        if asked.dry_run:
            print(f"\n{(folder / CARD).read_text(encoding='utf-8')}")
        _list(folder, step, repo, existing, asked.public)
        if asked.dry_run:
            print("This was a dry run, so nothing was uploaded.")
        elif asked.yes or typer.confirm("Upload them?"):
            if _identity(weights) != as_found:  # an extension has finished, and the links lead to its model
                raise UserError(f"The weights in {weights} have been replaced. Run the command again.")
            print("Uploading...", file=sys.stderr)
            address = upload.upload(
                folder, repo, existing, asked.public, f"Upload step {step} from Rollscope"
            )
            print(f"The model is at {address}")
        else:
            raise UserError("You did not confirm, so nothing was uploaded.")


def _step(run: RunDir, asked: Push) -> int:
    if not kind_of(run.config).trains:
        raise UserError("An evaluation has no model of its own. Push the run whose model it evaluates.")
    if asked.best and asked.step:
        raise UserError("--best and --step each pick a step. Give one of them.")
    if asked.best:
        best = run.best_step()
        if best is None:
            raise UserError("The run has no held-out score to find its best step by. Choose one with --step.")
        if not best:
            raise UserError(
                "No step has scored as well as the starting model. To push one anyway, use --step."
            )
        return best
    if not (asked.step or run.config.steps in run.snapshots()):
        kept = ", ".join(map(str, run.snapshots()))
        fix = f"Add --best, or --step with one of: {kept}." if kept else "It has saved no weights at all."
        raise UserError(f"The run has no final model. {fix}")
    return asked.step or run.config.steps


def _check_form(run: RunDir, weights: Path, asked: Push) -> None:
    if not is_adapter(weights):
        if asked.merge:
            raise UserError("The run saved a whole model, with no adapter to merge. Leave out --merge.")
        if asked.dtype != "float32" and not kind_of(run.config).writes:
            raise UserError(f"A {kind_of(run.config).noun} is pushed as it was saved. Leave out --dtype.")
    elif not asked.merge:
        if asked.dtype != "float32":
            raise UserError("An adapter is pushed as it was saved. Add --merge, or leave out --dtype.")
        if (base := portable_adapter(weights)["base_model_name_or_path"]).startswith(("/", ".")):
            raise UserError(
                f"The adapter's base, {base}, is a folder of this machine, so nobody could load the adapter "
                "from the hub. Add --merge to push a whole model."
            )


def _destination(repo: str, asked: Push) -> upload.Repository | None:
    try:
        existing = upload.look_up(repo)
    except UserError as error:
        if not asked.dry_run:
            raise
        print(f"Note: {repo} was not looked up, and is taken to be new. {error}")
        return None
    if existing and not existing.is_private and not asked.public:
        raise UserError(f"{repo} exists and is public. Name another repository, or add --public to publish.")
    if existing and existing.is_private and asked.public:
        raise UserError(f"{repo} is private. Leave out --public, or first make it public on the hub.")
    return existing


def _prepare(run: RunDir, step: int, weights: Path, scratch: Path, repo: str, asked: Push) -> Path:
    """Returns the folder to upload. It is also the one that is evaluated."""
    if asked.merge or asked.dtype != "float32":
        from rlcore.jobs.merge import merge  # seconds of imports, which a mistake need not wait for

        with pinned(commits_of(run)):
            merge(weights, scratch / "whole", asked.dtype, "", announcer())
        weights = scratch / "whole"
    upload.gather(weights, folder := scratch / "model")
    score = None if asked.no_eval else score_aloud(run, step, folder)
    card = model_card(run, step, repo.partition("/")[2], merged=asked.merge, exported=True, score=score)
    (folder / CARD).write_text(card.replace(HERE, f"folder = {json.dumps(repo)}"), encoding="utf-8")
    return folder


def _identity(weights: Path) -> dict[str, int]:
    return {path.name: path.stat().st_mtime_ns for path in weights.glob("*.safetensors")}


def _list(folder: Path, step: int, repo: str, existing: upload.Repository | None, public: bool) -> None:
    files = upload.files_in(folder)
    sizes = [(folder / name).stat().st_size for name in files]
    where = f"{'the existing' if existing else 'a new'} {'PUBLIC' if public else 'private'} repository"
    print(f"Step {step}, {decimal(sum(sizes))} in all, goes to {repo}, {where}:")
    for name, size in zip(files, sizes, strict=True):
        print(f"  {decimal(size):>10}  {name}{' (replaces one)' * bool(existing and name in existing.files)}")
    for name in existing.stale(files) if existing else ():
        print(f"  {'deleted':>10}  {name} (an earlier model's)")
