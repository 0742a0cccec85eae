"""The `instructions` verifier: the share of a prompt's IFEval constraints that a reply meets."""

from collections.abc import Sequence

from rlcore.types import Problem, Score, Submission
from rlcore.verifiers.instructions.reference import read_constraints


class InstructionsVerifier:
    def objection(self, problem: Problem) -> str | None:
        try:
            read_constraints(problem.reference)
        except ValueError as error:
            return str(error)
        return None

    def score(self, submissions: Sequence[Submission]) -> list[Score]:
        return [_score(submission.problem.reference, submission.answer or "") for submission in submissions]

    def close(self) -> None:
        pass


def _score(reference: str, reply: str) -> Score:
    try:
        constraints = read_constraints(reference)
    except ValueError as error:
        return Score(None, "error", None, f"The verifier failed: {error}.")
    if not reply.strip():
        return Score(0.0, "no_answer", None, "The reply is empty.")
    unmet = [f"{each.id}: {fault}." for each in constraints if (fault := each.fault(reply))]
    met = len(constraints) - len(unmet)
    summary = f"Constraints met: {met} of {len(constraints)}."
    return Score(met / len(constraints), "ok", None, " ".join([summary, *unmet]))
