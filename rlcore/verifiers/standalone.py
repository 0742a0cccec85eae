"""Grading outside a run, where no template says how the answer was asked for."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from rlcore.config.sources import REWARD_MODEL, VerifierConfig
from rlcore.config.verifiers import READS_ANSWER
from rlcore.errors import UserError
from rlcore.formats.answers import labelled_or_bare, last_block, reply_of
from rlcore.formats.templates import TEMPLATES, Template
from rlcore.plugins import is_python
from rlcore.types import Problem, Score
from rlcore.verifiers.grader import Grader
from rlcore.verifiers.registry import Verifiers

_BATCH = 256
_STATEMENT = re.compile(r"\b(?:answer|result) is\b:?\s*", re.IGNORECASE)
_SENTENCE_END = re.compile(r"\.(?:\s|\Z)|\n")
_LABELS = "a \\boxed{}, an Answer: line, an [ANSWER] tag, an <answer> element, a #### line"


def grade_responses(
    config: VerifierConfig, responses: Iterable[tuple[Problem, str]], template: str | None = None
) -> Iterator[dict[str, Any]]:
    """With no template, the answer may be in any format or stand alone, and a program need not be fenced."""
    remaining = iter(responses)

    def form(problem: Problem) -> Template:
        # The choice verifier reads sentences itself, and a reference may be such a sentence as a whole.
        if template or config.name == "choice" or _STATEMENT.search(problem.reference):
            return TEMPLATES[template or "plain"]
        return replace(TEMPLATES["plain"], extract=_in_any_format)

    with Verifiers() as verifiers:
        threshold = 1.0 if config.threshold is None and is_python(config.name) else config.threshold
        grader = Grader([config.model_copy(update={"threshold": threshold})], form, verifiers)
        verifiers.get(config)
        while batch := list(islice(remaining, _BATCH)):
            objections = [grader.objection(problem) for problem, _ in batch]
            usable = [pair for pair, objection in zip(batch, objections, strict=True) if not objection]
            if config.name == "code" and not template:
                usable = [(problem, _fenced(text)) for problem, text in usable]
            grades = iter(grader.grade([(problem, text, ()) for problem, text in usable]))
            for (problem, text), objection in zip(batch, objections, strict=True):
                unusable = Score(None, "error", None, f"Not graded: {objection}.")
                score = unusable if objection else next(grades).score
                # The choice verifier says what it looked for in an answer that names no option.
                is_explained = config.name == "choice" and form(problem).extract(reply_of(text))
                if score.status == "no_answer" and config.name in READS_ANSWER and not is_explained:
                    score = replace(score, explanation=_looked_for(text, template))
                yield _row(config, score)


def run_trial(request: dict[str, Any], progress: Callable[[str], None]) -> dict[str, Any]:
    """A worker's short job: one pasted answer."""
    name, model = request["verifier"], request.get("model", "").strip()
    if name == REWARD_MODEL and not model:
        raise UserError(
            "No reward model is named. Give a reward-model run's directory, a hub id or a folder."
        )
    progress("Loading the reward model" if name == REWARD_MODEL else "Grading")
    problem = Problem(request["prompt"], request["reference"].strip())
    config = VerifierConfig(name=name, model=model, label=request.get("label", "").strip() or None)
    [row] = grade_responses(config, [(problem, request["response"])], request["template"])
    return row


def _in_any_format(reply: str) -> str | None:
    """A labelled answer, or the rest of the last sentence that says "the answer is", or the whole reply."""
    answer, (*before, after) = labelled_or_bare(reply), _STATEMENT.split(reply)
    if answer != reply.strip() or not before:
        return answer
    return _SENTENCE_END.split(after, maxsplit=1)[0].strip() or None


def _looked_for(text: str, template: str | None) -> str:
    if not reply_of(text).strip():
        return "No answer found: " + (
            "nothing follows the thinking." if text.strip() else "the response is empty."
        )
    if template and TEMPLATES[template].extract is not labelled_or_bare:
        example = " ".join(TEMPLATES[template].state("…").split())
        return f'No answer found: looked for "{example}", as the template {template} asks.'
    return f'No answer found: looked for {_LABELS}, "the answer is …", or the answer alone.'


def _fenced(text: str) -> str:
    reply = reply_of(text)
    is_bare = reply.strip() and "```" not in reply and last_block(reply) is None
    return TEMPLATES["code"].state(reply) if is_bare else text


def _row(config: VerifierConfig, score: Score) -> dict[str, Any]:
    undecided = score.value is None or (config.name in ("judge", REWARD_MODEL) and config.threshold is None)
    return {
        "score": score.value,
        "correct": None if undecided else score.correct,
        "extracted": score.extracted,
        "status": score.status,
        "explanation": score.explanation,
    }
