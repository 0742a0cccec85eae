"""The verifier `teacher`, whose score comes from sampled tokens and so cannot be had from a text."""

from rlcore.types import Problem, Score
from rlcore.verifiers.base import Verifier, failure


class TeacherVerifier(Verifier):
    """Leaves a completion unscored. In a run, `Teacher.score` then gives it minus its KL to the teacher."""

    def score_one(self, problem: Problem, answer: str | None) -> Score:
        return failure("a teacher scores only the tokens that a run has just sampled")
