"""`rollscope merge`: makes a whole model of a LoRA adapter and its base."""

import os
import signal
from pathlib import Path

from rich.filesize import decimal

from rlcore import RunDir, UserError
from rlcore.kinds import kind_of
from rlcore.kinds.card import model_card
from rlcore.models.adapters import is_adapter
from rlcore.models.hub import find_model
from rlcore.rundir import MANIFEST, find_snapshot
from rollscope.commands.progress import announcer


def run_merge(given: str, out: Path, step: int | None, dtype: str) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the draft goes
    try:
        if os.path.lexists(out) and (out.is_symlink() or not out.is_dir() or any(out.iterdir())):
            raise UserError(f"{out} exists, and nothing is overwritten. Name a new folder.")
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another folder.") from None
    adapter, card = _adapter_of(given, step)
    from rlcore.jobs.merge import merge  # seconds of imports, which a mistake need not wait for

    size = merge(adapter, out.absolute(), dtype, card, announcer())
    print(f"The merged model is in {out}: {decimal(size)} in {dtype}.")
    if dtype != "float32":
        print(
            f"Rounding may have undone part of the update. Check with: rollscope eval RUN_DIR --model {out}"
        )


def _adapter_of(given: str, step: int | None) -> tuple[Path, str]:
    """Its folder, and the merged model's card if it is a run's."""
    if not os.path.exists(Path(given, MANIFEST)):  # noqa: PTH110 - never raises
        if step is not None:
            raise UserError("--step picks one of a run's adapters. Give a run directory, or leave it out.")
        try:
            folder = find_model(given)
        except UserError as error:
            raise UserError(error.message) from None
        if not is_adapter(folder):
            raise UserError(f"{given} is a whole model, with no adapter to merge. Use it as it is.")
        return folder, ""
    run = RunDir(given)
    if not (kind_of(run.config).trains and run.config.lora.rank):
        raise UserError(f"The run in {given} trained no adapter, so there is nothing to merge.")
    if not (step := step or max(run.snapshots(), default=0)):
        raise UserError(f"{given} has saved no weights yet. Wait for its next evaluation or checkpoint.")
    return find_snapshot(run, step), model_card(run, step, merged=True)
