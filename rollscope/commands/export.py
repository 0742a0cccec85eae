"""`rollscope export`: prints one of a run's tables."""

import os
import signal
import sys
from pathlib import Path
from typing import Any

from rlcore.errors import UserError
from rlcore.kinds import kind_of
from rlcore.rundir import RunDir
from rlcore.rundir.exports import table_lines
from rlcore.rundir.soundness import missing_steps


def run_export(directory: Path, what: str, format: str = "jsonl", follow: bool = False) -> None:  # noqa: A002
    # Not by the signals' own ways, which would leave the converted copy of another trainer's logs behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        (_follow if follow else _export)(directory, what, format)
        sys.stdout.flush()
    except BrokenPipeError:  # end quietly under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)


def _follow(directory: Path, what: str, form: str) -> None:
    from rlcore.imported.following import FOLLOWED, followed

    if what not in FOLLOWED:
        raise UserError(f"Only {', '.join(FOLLOWED)} can be followed. Leave out --follow.")
    if form == "csv" and what not in ("rollouts", "evals"):
        raise UserError(f"The columns of {what} are known only at the end. Leave out --format or --follow.")
    rows = followed(directory, what, lambda news: print(news, file=sys.stderr))
    for line in table_lines(lambda: rows, what, form, directory):
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()


def _export(directory: Path, what: str, form: str) -> None:
    run = RunDir(directory)
    if missing := missing_steps(run.path):
        print(f"Warning: {missing}", file=sys.stderr)
    if what == "preferences":
        _preferences(run, form)
        return
    read = [_verdict(run)].copy if what == "verdict" else getattr(run, what)
    sys.stdout.buffer.writelines(table_lines(read, what, form, run.path))


def _preferences(run: RunDir, form: str) -> None:
    from rlcore.datasets.run_pairs import RunPairs

    if form != "jsonl":  # a CSV export guards cells against spreadsheets, which would change the replies
        raise UserError("Preferences are exported as JSON Lines only. Leave out --format.")
    pairs = RunPairs(run, kind_of(run.config).has_rollouts)
    sys.stdout.buffer.writelines(pairs)
    sys.stdout.buffer.flush()
    print(*pairs.account(), sep="\n", file=sys.stderr)


def _verdict(run: RunDir) -> dict[str, Any]:
    verdict = run.verdict()
    if verdict is None:
        if not kind_of(run.config).trains:
            raise UserError("An evaluation has scores, but no verdict of its own. Export its evals or sets.")
        if reason := run.why_no_verdict():
            raise UserError(f"There is no verdict. {reason}")
        if not kind_of(run.config).is_ours:
            raise UserError(
                "There is no verdict, as these logs hold fewer than two evaluations. Have TRL evaluate, or "
                "give the folder that holds verl's validation_data_dir."
            )
        if run.finished or not run.config.eval.problems:
            raise UserError(
                "This run has no verdict, as it held out no problems. Train with eval.problems above 0."
            )
        raise UserError(
            "There is no verdict yet. Export it once the run has been evaluated after some steps."
        )
    if not verdict["final"]:
        print(f"The run is not finished: this is its verdict at step {verdict['step']}.", file=sys.stderr)
    return verdict
