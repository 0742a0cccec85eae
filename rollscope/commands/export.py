"""`rollscope export`: prints one of a run's tables."""

import signal
import sys
from pathlib import Path
from typing import Any

from rlcore.errors import UserError
from rlcore.kinds import kind_of
from rlcore.rundir import RunDir
from rlcore.rundir.exports import table_lines
from rlcore.rundir.soundness import missing_steps


def run_export(directory: Path, what: str, format: str = "jsonl") -> None:  # noqa: A002
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly under `| head`
    run = RunDir(directory)
    if missing := missing_steps(run.path):
        print(f"Warning: {missing}", file=sys.stderr)
    if what == "preferences":
        _preferences(run, format)
        return
    read = [_verdict(run)].copy if what == "verdict" else getattr(run, what)
    sys.stdout.buffer.writelines(table_lines(read, what, format))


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
