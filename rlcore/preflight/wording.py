"""Checks that what a prompt asks for, what stops a completion and what grades it agree."""

import re
from collections.abc import Iterator, Sequence

from rlcore.config import RunConfig
from rlcore.config.verifiers import VERIFIERS, default_template
from rlcore.formats.chat import is_templated
from rlcore.formats.templates import Template
from rlcore.formats.thinking import ends_thinking
from rlcore.preflight.findings import Finding, Sampled
from rlcore.tasks.answer_format import asks_readably, own_format
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.following import suited_verifier
from rlcore.types import Problem

_CLOSING_TAG = re.compile(r"\s*(?:</([\w-]+)>|\[/([\w-]+)\])\s*")
_NEXT_TURN = re.compile(r"\s*(?:[\w #*]+:|<\|.+\|>|</s>)?\s*")  # blank lines, "Question:" and end tokens
_FITS = {name: (each.reads, "reply") for name, each in VERIFIERS.items() if each.needs_reference}
_WANTS = {"answer": "a final answer", "program": "a program", "reply": "a plain reply"}


def check_stops(config: RunConfig, sampled: Sampled) -> Iterator[Finding]:
    asked = "\n".join(
        text
        for a, problems in sampled
        for p in problems
        for text in (*(turn["content"] for turn in a.template(p).messages(p)), p.prefill)
    )
    templates = {(a.template_name, a.template(p)) for a, problems in sampled for p in problems}
    for stop in config.sampling.stop:
        cut = [name for name, template in templates if _cuts(stop, template)]
        tag = _CLOSING_TAG.fullmatch(stop)
        if cut or ends_thinking(stop):
            what = (
                f"the answer that the template {min(cut)} asks for" if cut else "the reply after the thinking"
            )
            message = f"The stop string {stop!r} cuts off {what}, so no completion could be right."
            yield Finding(
                "error", "stop_cuts_answer", message, "Remove it from sampling.stop.", "sampling.stop"
            )
        elif _NEXT_TURN.fullmatch(stop) or stop.strip() in asked:
            continue
        elif not tag or stop.strip().replace("/", "") not in asked:
            yield Finding(
                "error" if tag else "warning",
                "stop_never_asked",
                f"No template or prompt asks for the stop string {stop!r}, so the model has no reason to "
                "write it.",
                "Remove it from sampling.stop, or ask for it in the task's instruction.",
                "sampling.stop",
            )


def check_template(assignment: Assignment, problems: Sequence[Problem]) -> Iterator[Finding]:
    label, name, key = assignment.label, assignment.template_name, f"{assignment.key}.template"
    template = assignment.template(problems[0])
    # The one that the template must suit: the others take any format, or come after it.
    first = next((each.name for each in assignment.verifiers if not each.is_free), "")
    suits = suited_verifier(assignment.config, assignment.task)
    if name == "auto":
        return
    # As a second verifier, `instructions` may well check the style of an answer in any format.
    names = assignment.verifier_names
    for verifier in [
        each for each in names if each != "instructions" or first in ("instructions", "per_row")
    ]:
        if template.asks not in _FITS.get(verifier, _WANTS):
            base = {"code": " or rlzero_code", "math": " or rlzero_math"}.get(verifier, "")
            yield Finding(
                "error",
                "template_mismatch",
                f"{label} is graded by the {verifier} verifier, but its template {name} asks for "
                f"{_WANTS[template.asks]}.",
                f"Use the template {'auto' if first == 'per_row' else default_template(verifier) + base}.",
                key,
            )
            return
    if suits in ("code", "instructions") and first in _FITS and suits not in names:
        yield Finding(
            "error",
            "template_mismatch",
            f"{label} holds {suits} problems, but has the {first} verifier and the template {name}.",
            f"Use the verifier {suits} and the template {default_template(suits)}.",
            key,
        )
    words = f"{template.system} {template.instruction} {template.reminder}"
    if not all(re.search(template.marker, f"{words} {p.asks}", re.IGNORECASE) for p in problems):
        yield Finding(
            "warning" if getattr(assignment.config, "examples", 0) and problems[0].solution else "error",
            "instruction_omits_format",
            f"The instruction of {label} does not ask for the format that the template {name} reads, "
            f"`{template.state('...')}`.",
            "Ask for that format in the instruction, or choose the template that it describes.",
            f"{assignment.key}.instruction",
        )
    theirs = own_format(assignment.config, problems[0], template.asks == "program")
    prompt = f"{template.system} {assignment.config.instruction or ''} {problems[0].asks}"
    # Templated text is sent without the template's instruction.
    if (
        theirs
        and not is_templated(problems[0].question)
        and not re.search(template.marker, prompt, re.IGNORECASE)
    ):
        yield Finding(
            "warning",
            "formats_disagree",
            f"The prompts of {label} set an answer format ({theirs!r}), and the template {name} asks for "
            f"another, `{template.state('...')}`.",
            "Use the template plain, which adds no instruction and no worked examples.",
            key,
        )
    particular = next((each for each in names if each in ("math", "code")), None)
    if template.asks == "reply" and particular and not _asks_for_a_format(words, problems):
        fix = f"Use the template {default_template(particular)}, or add an instruction."
        if assignment.config.template == "auto":  # ours was left out for the user's own format
            form = "a ```python block" if particular == "code" else "<answer> tags, \\boxed{} or after ####"
            fix = f"Ask for the answer in {form}, in the prompts or in the task's system prompt."
        yield Finding(
            "warning",
            "no_format_asked",
            f"Neither the template plain nor the prompts of {label} ask for the answer in a format that the "
            f"{particular} verifier reads, so it will often not find it.",
            fix,
            key,
        )


def _cuts(stop: str, template: Template) -> bool:
    answer = "def f(x):\n    return x" if template.asks == "program" else "7"
    written = f"{template.state(answer)}\n".partition(stop)[0]
    return template.asks != "reply" and template.extract(written) != answer


def _asks_for_a_format(words: str, problems: Sequence[Problem]) -> bool:
    texts = [words, *(f"{problem.asks} {problem.prefill}" for problem in problems)]
    mention = re.compile(r"boxed|answer:|```|code block", re.IGNORECASE)
    return any(mention.search(text) or asks_readably(text) for text in texts)
