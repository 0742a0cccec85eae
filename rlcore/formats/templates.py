"""Answer formats. A template owns its instruction, extractor, format check and stops, so they agree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rlcore.formats import answers
from rlcore.formats.answers import last_block
from rlcore.types import Problem

Asks = Literal["answer", "program", "reply"]
Messages = list[dict[str, str]]


@dataclass(frozen=True)
class Template:
    """How a prompt asks for an answer, and how that answer is found in the reply."""

    asks: Asks
    instruction: str
    answer_form: str  # with % where the answer goes
    extract: Callable[[str], str | None]
    is_formatted: Callable[[str], bool]
    marker: str = ""  # a pattern for what any instruction must mention to ask for this format
    system: str = ""
    # A template with a reminder is for base models: plain text, with the instruction once at the top.
    reminder: str = ""
    labels: tuple[str, str] = ("Problem:", "Solution:")  # of the turns, in plain text
    stop: tuple[str, ...] = ("\nProblem:",)  # in plain text, where nothing else ends a turn
    last_line: str | None = None  # a pattern for a line that ends the completion

    def worded(self, instruction: str | None, system: str | None) -> "Template":
        return replace(self, instruction=instruction or self.instruction, system=system or self.system)

    def messages(self, problem: Problem, examples: Sequence[Problem] = ()) -> Messages:
        """Worked examples are chat turns: small models ignore one that sits in a system prompt."""
        opening = [self.system, *(content for role, content in problem.history if role == "system")]
        system = _paragraphs(*opening, self.instruction if self.reminder else "")
        # A row's empty system turn stays: it keeps a chat template from writing its default one.
        turns = [("system", system)] if system or len(opening) > 1 else []
        for example in examples:
            turns += [self._ask(example), ("assistant", self.reply(example))]
        turns += [*(turn for turn in problem.history if turn[0] != "system"), self._ask(problem)]
        return [{"role": role, "content": content} for role, content in turns]

    def reply(self, example: Problem) -> str:
        if self.asks == "program":
            return self.state(str(example.solution).strip())
        return f"{example.solution}\n{self.state(example.reference)}"

    def state(self, answer: str) -> str:
        return self.answer_form.replace("%", answer)

    def _ask(self, problem: Problem) -> tuple[str, str]:
        if self.reminder:
            return "user", _paragraphs(problem.question, self.reminder)
        return "user", _paragraphs(self.instruction, problem.question)


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


_NEXT_PROBLEM = ("\nProblem:", "\nQuestion:", "\nExercise:", "\nQ:")
_ANSWER_LINE = Template(
    "answer",
    'Work step by step, then give the result on a last line that starts with "Answer:".',
    "Answer: %",
    answers.last_answer_line,
    answers.ends_with_answer_line,
    marker=r"answer\W{0,2}:",
)
_CODE = Template(
    "program",
    "Solve this in Python. Give the whole program in one ```python block at the end of your reply.",
    "```python\n%\n```",
    last_block,
    lambda text: last_block(text) is not None,
    marker="```|block|fence",
)
TEMPLATES = {
    "answer_tag": Template(
        "answer",
        "Work step by step, then write [ANSWER] and the result, with nothing after it.",
        "[ANSWER] %",
        answers.last_tag,
        answers.one_tag_ends,
        marker=r"\[ANSWER\]",
    ),
    "boxed": Template(
        "answer",
        "Work step by step, then put the result in \\boxed{}.",
        "\\boxed{%}",
        answers.last_box,
        lambda text: answers.last_box(text) is not None,
        marker="boxed",
    ),
    "answer_line": _ANSWER_LINE,
    "answer_element": Template(
        "answer",
        "Work step by step, then give only the result between <answer> and </answer>.",
        "<answer>%</answer>",
        answers.last_element,
        answers.ends_with_element,
        marker="<answer>",
    ),
    "choice": replace(
        _ANSWER_LINE,
        instruction='Choose one option, and give its letter on a last line that starts with "Answer:".',
        extract=answers.labelled_or_bare,
        is_formatted=lambda text: (
            answers.ends_with_answer_line(text) and bool(answers.labelled_or_bare(text))
        ),
        marker="",  # it reads any format
    ),
    "code": _CODE,
    "plain": Template(
        "reply",
        "",
        "%",
        answers.labelled_or_bare,
        lambda text: bool(text.strip()),
        labels=("User:", "Assistant:"),
        stop=("\nUser:",),
    ),
    "rlzero_math": replace(
        _ANSWER_LINE,
        instruction="Each math problem below is solved step by step.",
        reminder='Show the steps, then give the result on a last line that starts with "Answer:".',
        stop=_NEXT_PROBLEM,
        last_line=r"^[*_# \t]*Answer[*_]{0,2}:[*_]{0,2}[ \t]*(?!\$\$\s*$|\\\[\s*$)[^\s*_].*\n",
    ),
    "rlzero_code": replace(
        _CODE,
        instruction="Each programming problem below is solved in Python.",
        reminder="End the solution with the whole program in one ```python block.",
        stop=_NEXT_PROBLEM,
    ),
}
