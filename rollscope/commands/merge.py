"""`rollscope merge`: makes a whole model of a LoRA adapter and its base."""

import os
import shlex
import signal
from pathlib import Path

from rich.filesize import decimal

from rlcore import RunDir, UserError
from rlcore.kinds import kind_of, require_ours
from rlcore.kinds.card import CARD, model_card
from rlcore.models.adapters import is_adapter
from rlcore.models.ancestry import makers_of
from rlcore.models.hub import find_model
from rlcore.rundir import MANIFEST, find_snapshot
from rlcore.stats.saved_score import SavedScore, loss_warning
from rlcore.stats.verdict import conclusion_of, describe
from rollscope.commands.progress import announcer


def run_merge(given: str, out: Path, step: int | None, dtype: str, evaluate: bool = True) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the draft goes
    try:
        if os.path.lexists(out) and (out.is_symlink() or not out.is_dir() or any(out.iterdir())):
            raise UserError(f"{out} exists, and nothing is overwritten. Name a new folder.")
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another folder.") from None
    adapter, run, step = _adapter_of(given, step)
    from rlcore.jobs.merge import merge  # seconds of imports, which a mistake need not wait for

    # Its first card claims no score, and stays if the evaluation is interrupted.
    size = merge(
        adapter, out.absolute(), dtype, model_card(run, step, merged=True) if run else "", announcer()
    )
    print(f"The merged model is in {out}: {decimal(size)} in {dtype}.", flush=True)
    if run and evaluate:
        if score := score_aloud(run, step, out):
            (out / CARD).write_text(model_card(run, step, merged=True, score=score), encoding="utf-8")
    elif dtype != "float32":
        print(
            "Rounding may have undone part of the update. Check with: rollscope eval RUN_DIR --model "
            + shlex.quote(str(out))
        )


def score_aloud(run: RunDir, step: int, folder: Path) -> SavedScore | None:
    """Evaluates weights that are from the run's step, and prints their score beside the run's own."""
    from rlcore.jobs.saved_weights import try_to_score

    score, why_not = try_to_score(run, step, folder, announcer())
    if not score:
        print(f"Warning: These weights were not evaluated, so their card claims no score for them. {why_not}")
        return None
    figures = kind_of(run.config).evaluation_line
    if own := score["own_evaluation"]:
        print(f"The run's own score at step {step}: {figures(own)}")
    print(f"These weights, as saved in {score['saved_in']}: {figures(score['evaluation'])}")
    if verdict := score["verdict"]:
        print(f"Against the starting model: {conclusion_of(verdict)}. {describe(verdict)}.")
    if warning := loss_warning(score):
        print(f"Warning: {warning}")
    return score


def _adapter_of(given: str, step: int | None) -> tuple[Path, RunDir | None, int]:
    """Its folder, and the run and the step that it is from, if it is a run's."""
    if not os.path.exists(Path(given, MANIFEST)):  # noqa: PTH110 - never raises
        if step is not None:
            raise UserError("--step picks one of a run's adapters. Give a run directory, or leave it out.")
        try:
            folder = find_model(given)
        except UserError as error:
            raise UserError(error.message) from None
        if not is_adapter(folder):
            raise UserError(f"{given} is a whole model, with no adapter to merge. Use it as it is.")
        if run := next(makers_of(str(folder.resolve())), None):
            for kept, path in run.snapshots().items():
                if path.samefile(folder):
                    return folder, run, kept
        return folder, None, 0
    run = RunDir(given)
    require_ours(run.config, "Merge its adapter with PEFT's merge_and_unload.")
    if not (kind_of(run.config).trains and run.config.lora.rank):
        raise UserError(f"The run in {given} trained no adapter, so there is nothing to merge.")
    if not (step := step or max(run.snapshots(), default=0)):
        raise UserError(f"{given} has saved no weights yet. Wait for its next evaluation or checkpoint.")
    return find_snapshot(run, step), run, step
