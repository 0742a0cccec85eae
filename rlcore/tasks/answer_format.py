"""Which template a source gets when its own is left on auto.

It is the one that suits the verifier, unless the user's prompt or reward sets an answer format. Then it is
`plain`, which adds no instruction and no worked example.
"""

import re
from collections.abc import Sequence
from itertools import islice

from rlcore.config.sources import Source, VerifierConfig
from rlcore.config.verifiers import REASONING_GYM, default_template
from rlcore.formats.chat import is_templated
from rlcore.formats.templates import TEMPLATES
from rlcore.plugins import is_python
from rlcore.plugins.analysis import strings_used
from rlcore.types import Problem, Task
from rlcore.verifiers.registry import PER_ROW

_SAMPLE = 100  # rows
_PUT_IN = r"\b(?:in|into|inside|within|between|with|using|use|after|as|by|format)\b(?: (?:an?|the|one))?"
# Asks for a label that the template `plain` reads.
_LABELLED = re.compile(
    r"<(?:answer|final[_ ]?answer)>|\[ANSWER\]"
    rf"|{_PUT_IN}[\s:`'\"]*(?:<(?:solution|result)>|####(?!#)|\$?\\*boxed\b(?!\{{(?:\\|\d)))"
    r"|####\s*[<\[{(]|[`'\"]####|\\boxed\{+\s*(?:\.{3}|<?(?:your |final )*answer>?)?\s*\}"
    r"|\bbox (?:your|the) (?:final )?answer"
    r"|[`'\"](?:final )?answer:|\banswer:[ \t]*(?:[<\[{]|\$answer|\.{3})|\b(?:with|form|line)\W+answer:"
    r"|\"(?:final_)?answer\"\s*:|[`'\"](?:\w+,? ){0,3}answer is\b",
    re.IGNORECASE,
)
_TAGGED = re.compile(
    rf"<(?:think|thinking|reasoning)>|{_PUT_IN}[\s:`'\"]*<\w+>(?:[^\n]{{0,30}}?\btags?\b|[ .]*</\w+>)",
    re.IGNORECASE,
)
_FENCED = re.compile(rf"{_PUT_IN}(?: [a-z]+){{0,3}} (?:```|code ?block|fenced)", re.IGNORECASE)
# In one question such words may be part of the problem. They count in a system prompt, or in most rows.
_BARE = re.compile(
    r"\b(?:answer|reply|respond|output|give|return|write)\b(?: with)? "
    r"(?:only|just|(?:a|one|a single) (?:word|number|letter))\b|\bnothing (?:else|but)\b"
    r"|\bonly (?:answer|reply|respond|output|give|return|write)\b"
    r"|\b(?:answer|reply|respond)\b[^.\n]{0,30}\b(?:letter|yes\W+(?:or\W+)?no|true\W+(?:or\W+)?false)\b",
    re.IGNORECASE,
)
_DESCRIBED = re.compile(
    r"\b(?:answers?|reply|replies|respond|responses?)\b[^.\n]{0,40}\b(?:format|json|xml|yaml)\b"
    r"|\b(?:format|structure) (?:your|the|each|every) (?:final )?(?:answer|reply|response)"
    r"|\b(?:end|finish|conclude|begin|start)\b(?: (?:your|the|each|every) \w+)? with\W*(?:[`'\"]|a line)"
    r"|\buse (?:this|the following) format",
    re.IGNORECASE,
)
# What a reward looks for: the format of one of our templates, or another.
_OURS = {"boxed": "boxed", "answer_tag": r"\[ANSWER\\?\]", "answer_line": r"\bAnswer:", "code": "```"}
_OTHER = re.compile(r"(?<!\?P)<\\?/?[A-Za-z_]{2,}>|####|\b(?!ANSWER)[A-Z]{3,}:|[Aa]nswer is\b")


def suited_template(source: Source, task: Task, verifiers: Sequence[VerifierConfig]) -> str:
    """The template's name. It stays "auto" where rows differ, and `row_template` then decides."""
    verifier = _particular(verifiers)
    usual = "auto" if verifier == PER_ROW else default_template(verifier)
    if usual == "plain":
        return usual
    if verifier == REASONING_GYM and not (source.system or source.instruction):
        return _rewarded_template(verifiers, usual) or usual  # its questions describe what goes in the tags
    problems = list(islice(task.shuffled("format"), _SAMPLE))
    names = {row_template(source, verifiers, problem) for problem in problems}
    if names == {"plain"} and verifier != PER_ROW:
        return "plain"
    if not _instructs(source, usual):
        # A programming problem's statement describes the format of the program's output.
        if verifier != "code" and 2 * sum(_in_words(p.question) for p in problems) > len(problems):
            return "plain"
        if rewarded := _rewarded_template(verifiers, usual):
            return "plain" if "plain" in names else rewarded
    return "auto" if "plain" in names else usual


def is_overruled(source: Source, task: Task, verifiers: Sequence[VerifierConfig]) -> bool:
    """Whether the user's system prompt or reward contradicts the template that a built-in task comes with."""
    marker = TEMPLATES[source.template].marker
    if not marker or source.template != type(source).model_fields["template"].default:
        return False
    functions = (each.name for each in verifiers if is_python(each.name))
    words = [
        source.system or "",
        source.instruction or "",
        *(text for f in functions for text in strings_used(f)),
    ]
    agrees = any(re.search(marker, text.replace("\\", ""), re.IGNORECASE) for text in words)
    return not agrees and suited_template(source, task, verifiers) == "plain"


def row_template(source: Source, verifiers: Sequence[VerifierConfig], problem: Problem) -> str:
    """The name of the template for one row."""
    verifier = _particular(verifiers)
    if verifier == PER_ROW:
        verifier = problem.checks[0][0] if problem.checks else ""
    usual = default_template(verifier)
    if is_templated(problem.question):
        return "plain"
    if _instructs(source, usual):
        return usual
    return "plain" if problem.prefill or own_format(source, problem, verifier == "code") else usual


def own_format(source: Source, problem: Problem, is_code: bool) -> str | None:
    """The words with which the user's prompt sets an answer format, if it does."""
    systems = [content for role, content in problem.history if role == "system"]
    standing = "\n".join([source.system or "", source.instruction or "", *systems])
    asked = "\n".join(
        [standing, *(text for role, text in problem.history if role == "user"), problem.question]
    )
    searches = [(_TAGGED, asked), (_FENCED if is_code else _LABELLED, asked)]
    searches += [(_LABELLED, standing), (_BARE, standing), (_DESCRIBED, standing)]
    return next((found[0] for pattern, text in searches if (found := pattern.search(text))), None)


def asks_readably(text: str) -> bool:
    """Whether the text asks for an answer that the built-in verifiers find under the template `plain`."""
    return bool(_LABELLED.search(text) or _BARE.search(text) or _FENCED.search(text))


def _in_words(question: str) -> bool:
    return bool(_BARE.search(question) or _DESCRIBED.search(question))


def _particular(verifiers: Sequence[VerifierConfig]) -> str:
    """The first verifier that needs a format. Some take any."""
    return next((each.name for each in verifiers if not each.is_free), "judge")


def _instructs(source: Source, template: str) -> bool:
    """Whether the task's instruction is the user's own wording of that template's."""
    marker = TEMPLATES[template].marker if template in TEMPLATES else ""
    instruction = source.instruction or ""
    return bool(marker and re.search(marker, instruction, re.IGNORECASE) and not _TAGGED.search(instruction))


def _rewarded_template(verifiers: Sequence[VerifierConfig], usual: str) -> str | None:
    """The template that agrees with what the user's rewards look for, if the usual one does not."""
    ours: set[str] = set()
    for name in (each.name for each in verifiers if is_python(each.name)):
        strings = "\n".join(strings_used(name))
        found = {template for template, pattern in _OURS.items() if re.search(pattern, strings)}
        is_about_format = re.search("format|xml", re.split("[:.]", name)[-1], re.IGNORECASE)
        if _OTHER.search(strings) or (is_about_format and not found):
            return "plain"
        ours |= found
    if not ours or usual in ours or (usual, ours) == ("choice", {"answer_line"}):
        return None
    return min(ours) if usual not in ("auto", "code") and "code" not in ours else "plain"
