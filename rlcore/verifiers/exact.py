"""The `exact` verifier: the answer is one of the accepted texts, apart from how it is typeset."""

import json
import re
import unicodedata

from rlcore.types import Problem, Score
from rlcore.verifiers.base import MISSING_REFERENCE, NO_ANSWER, Verifier, failure

# Full-width ASCII, curly quotes, the Unicode hyphens and minus, and invisible spaces.
# NFKC would do more, and too much: it turns two squared into 22.
_LOOKALIKES = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2011\u2212\u3002", "''\"\"---.", "\u200b\ufeff"
)
_WRAPPER = re.compile(
    r"""\"([^"]+)"|'([^']+)'|`([^`]+)`|\*\*((?:(?!\*\*).)+)\*\*|\$([^$]+)\$"""
    r"|\\(?:text|textbf|textit|mathrm|boxed)\{((?:[^{}]|\{[^{}]*\})+)\}"
)
_TRUTHS = {"yes": "true", "no": "false"}
_LAYERS = 6
_SHOWN = 5


class ExactVerifier(Verifier):
    """Scores 1 if the answer is the reference, or one of the texts that it lists."""

    def objection(self, problem: Problem) -> str | None:
        if accepted_texts(problem.reference):
            return None
        if problem.reference.strip():
            return "the list of accepted answers is empty (put at least one text in it)"
        return MISSING_REFERENCE

    def score_one(self, problem: Problem, answer: str | None) -> Score:
        accepted = accepted_texts(problem.reference)
        if not accepted:
            return failure(self.objection(problem), answer)
        if not answer or not (given := normalised(answer)):
            return NO_ANSWER
        for text in accepted:
            if same_text(normalised(text), given):
                return Score(1.0, "ok", answer, f'The same as the reference, "{text}".')
        shown = " or ".join(f'"{text}"' for text in accepted[:_SHOWN])
        more = f" or {len(accepted) - _SHOWN} more" if len(accepted) > _SHOWN else ""
        return Score(0.0, "ok", answer, f"Not the same as the reference, {shown}{more}.")


def same_text(one: str, other: str) -> bool:
    """Of two texts in lower case. Datasets such as BoolQ store the answer yes as true, and no as false."""
    return _TRUTHS.get(one, one) == _TRUTHS.get(other, other)


def normalised(text: str) -> str:
    # Not casefold, which would make one word of the German for "measures" and "mass".
    text = " ".join(unicodedata.normalize("NFC", text.translate(_LOOKALIKES).lower()).split())
    for _ in range(_LAYERS):
        if len(text) > 1 and not text.endswith(".."):
            text = text.removesuffix(".").rstrip()
        wrapped = _WRAPPER.fullmatch(text)
        if not wrapped or not (inner := wrapped[wrapped.lastindex or 0].strip()):
            break
        text = inner
    return text


def accepted_texts(reference: str) -> list[str]:
    try:
        items = json.loads(reference)
    except (ValueError, RecursionError):
        items = None
    # A list with no text in it, such as [1, 2], is itself the answer.
    is_choice = isinstance(items, list) and (not items or any(isinstance(item, str) for item in items))
    texts = json.loads(reference, parse_int=str, parse_float=str) if is_choice else [reference]
    texts = [text if isinstance(text, str) else json.dumps(text) for text in texts if text is not None]
    return [text for text in texts if normalised(text)]
