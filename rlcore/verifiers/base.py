"""The class that every verifier extends."""

from collections.abc import Sequence

from rlcore.types import Problem, Score, Submission

MISSING_REFERENCE = "there is no reference (name its column)"
NO_ANSWER = Score(0.0, "no_answer", None, "No answer in the format that the prompt asks for.")


class Verifier:
    """Scores submissions. A subclass defines `score_one`, or `score` if it works on a whole batch."""

    def objection(self, problem: Problem) -> str | None:
        """Why the reference cannot be graded against, with the fix in brackets; None when it can."""
        return None

    def score(self, submissions: Sequence[Submission]) -> list[Score]:
        """The scores, in order. A failure of the verifier is a score with no value, not an exception."""
        return [self.score_one(submission.problem, submission.answer) for submission in submissions]

    def score_one(self, problem: Problem, answer: str | None) -> Score:
        raise NotImplementedError

    def close(self) -> None:
        """Ends the processes and connections that it started."""


def failure(cause: object, answer: str | None = None) -> Score:
    """The score of a submission that the verifier could not grade."""
    return Score(None, "error", answer, f"The verifier failed: {cause}.")
