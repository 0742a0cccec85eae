"""The `choice` verifier: the answer chooses the option whose letter is the reference, and no other."""

from collections.abc import Sequence

from rlcore.types import Problem, Score, Submission
from rlcore.verifiers.options import bare_letter, chosen, options_of


class ChoiceVerifier:
    def objection(self, problem: Problem) -> str | None:
        if not problem.reference.strip():
            return "there is no reference (name its column)"
        if not (letter := bare_letter(problem.reference)):
            return (
                "the reference is not an option's letter (give a letter such as C, or use the exact verifier)"
            )
        if (options := options_of(problem.question)) and letter not in options:
            return "the reference is the letter of no option in the prompt (correct it, or add the option)"
        return None

    def score(self, submissions: Sequence[Submission]) -> list[Score]:
        return [self._score(submission.problem, submission.answer) for submission in submissions]

    def close(self) -> None:
        pass

    def _score(self, problem: Problem, answer: str | None) -> Score:
        if objection := self.objection(problem):
            return Score(None, "error", answer, f"The verifier failed: {objection}.")
        if not answer:
            return Score(0.0, "no_answer", None, "No answer in the format that the prompt asks for.")
        options, right = options_of(problem.question), str(bare_letter(problem.reference))
        reference = f"The reference is {right}" + (f' ("{options[right][:80]}").' if options else ".")
        match chosen(answer, options):
            case []:
                sought = f"a letter from A to {max(options)}, or an option's text" if options else "a letter"
                return Score(0.0, "no_answer", None, f"No choice found: looked for {sought}. {reference}")
            case [letter]:
                # Datasets do repeat an option, and then either letter is right.
                is_right = letter == right or bool(options.get(letter) and options[letter] == options[right])
                return Score(float(is_right), "ok", letter, f"Chose {letter}. {reference}")
            case letters:
                named = f"{', '.join(letters[:-1])} and {letters[-1]}"
                return Score(0.0, "ok", answer, f"Names {named}, by letter or text, and not one. {reference}")
