"""Tries a fork's rewards on the rollouts that were marked right or wrong in the runs that it comes from."""

from collections.abc import Iterator

from rlcore.config import RunConfig, to_data
from rlcore.errors import UserError
from rlcore.kinds import kind_of
from rlcore.models.ancestry import makers_of
from rlcore.preflight.findings import Finding
from rlcore.rescoring.agreement import agreements, regrade_marked
from rlcore.rescoring.regrader import regrader_for
from rlcore.rescoring.settings import checked, copy_rewards
from rlcore.rundir import RunDir
from rlcore.rundir.marks import read_marks
from rlcore.units import counted

_ON_A_WORKER = ("judge", "reward_model")  # each try would cost money, or load a model


def check_marks(config: RunConfig) -> Iterator[Finding]:
    for run in makers_of(config.model.name) if kind_of(config).has_rollouts else ():
        if read_marks(run.path):
            try:
                yield from _agreement(run, config)
            except UserError as error:
                yield _untried(run, error.message)


def _agreement(run: RunDir, fork: RunConfig) -> Iterator[Finding]:
    data = to_data(run.config)
    if not (shared := copy_rewards(to_data(fork), data)):
        return
    with regrader_for(run, checked(run.config, data)) as regrader:
        plans = [plan for plan in regrader.plans.values() if plan.key in shared]
        if slow := [each.name for plan in plans for each in plan.to_run if each.name in _ON_A_WORKER]:
            yield _untried(run, f"Preflight does not run the verifier {slow[0]}.")
            return
        rows, rights = regrade_marked(run, regrader, [plan.label for plan in plans])
        outcomes = agreements(rows, rights, regrader.measures)
    if outcomes.count(None) == len(outcomes):
        return
    marks = f"{outcomes.count(True):,} of the {counted(len(outcomes), 'mark')} in {run.path.name}"
    if False not in outcomes:
        yield Finding(
            "info", "marks_agreed", f"The reward agrees with {marks}.", "There is nothing to change."
        )
        return
    row, right = next((r, m) for r, m, agrees in zip(rows, rights, outcomes, strict=True) if agrees is False)
    pay = "no score" if row["reward"] is None else f"a reward of {row['reward']:.3g}"
    yield Finding(
        "warning",
        "marks_disagreed",
        f"The reward agrees with {marks}. It gives {pay} to {row['text'][:120]!r} of step {row['step']:,}, "
        f"which is marked {'right' if right else 'wrong'}.",
        "Rescore that run with this reward to see each disagreement, and repair the reward or the mark.",
    )


def _untried(run: RunDir, cause: str) -> Finding:
    message = f"The reward has not been tried on the marks in {run.path.name}. {cause}"
    return Finding("info", "marks_untried", message, "Rescore that run with this reward to try it.")
