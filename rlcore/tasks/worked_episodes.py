"""Turns a worked solution into an episode: each of its notes becomes a call and its result.

`<<48/2=24>>`, as GSM8K writes it, calls the calculator. `<<price("red lamp")=347>>` calls any tool, with its
arguments as JSON, in the order of its parameters.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rlcore.envs import calculator
from rlcore.envs.base import Schema
from rlcore.formats.templates import Template
from rlcore.types import Message, Problem

# No note reaches over the start of another, so a search takes linear time.
_NOTE = re.compile(r"<<((?:(?!<<|>>).)*)>>", re.DOTALL)
_NAMED = re.compile(r"\s*([A-Za-z_][\w.-]*)\(")
_CALCULATOR = calculator.Calculator.name


class NoEpisode(Exception):
    """Why a problem's solution cannot be trained on with these tools. It follows "left out when"."""


def worked_episode(problem: Problem, template: Template, tools: Sequence[Schema]) -> list[Message]:
    """The messages that follow the prompt. Raises `NoEpisode` unless at least one of them is a call."""
    parameters = {
        each["function"]["name"]: list(each["function"].get("parameters", {}).get("properties", ()))
        for each in tools
    }
    said, *rest = _NOTE.split(_annotated(problem))
    messages: list[Message] = []
    for note, after in zip(rest[::2], rest[1::2], strict=True):
        if called := _call(note, parameters):
            function, result = called
            call = {"id": f"call_{len(messages) // 2 + 1}", "type": "function", "function": function}
            messages += [
                {"role": "assistant", "content": said.strip(), "tool_calls": [call]},
                {"role": "tool", "name": function["name"], "tool_call_id": call["id"], "content": result},
            ]
            said = ""
        said += after
    if not messages:
        raise NoEpisode("their solution shows no call, and would teach the model to skip its tools")
    last = said.strip()
    if not template.is_formatted(last) or (template.asks == "answer" and not template.extract(last)):
        last = f"{last}\n{template.state(problem.reference)}".strip()
    return [*messages, {"role": "assistant", "content": last}]


def _annotated(problem: Problem) -> str:
    """The solution with its notes, which `problem.solution` may have lost, and without a last #### line."""
    texts = (each for each in (problem.solution, *problem.columns.values()) if isinstance(each, str))
    for text in texts:
        if text.strip() not in problem.question and any("=" in note for note in _NOTE.findall(text)):
            working, mark, final = text.rpartition("####")
            return working if mark and "\n" not in final.strip() else text
    return ""


def _call(note: str, parameters: Mapping[str, Sequence[str]]) -> tuple[dict[str, Any], str] | None:
    """The function that a note calls, and its result. None if there is nothing to call for."""
    if (named := _NAMED.match(note)) and named[1] in parameters:
        values, result = _arguments(note[named.end() :])
        if len(values) > len(names := parameters[named[1]]):
            raise NoEpisode(f"their solution gives {named[1]} more arguments than it takes")
        return {"name": named[1], "arguments": dict(zip(names, values, strict=False))}, result
    expression, _, given = (part.strip() for part in note.rpartition("="))
    worked = calculator.calculate(expression)
    if named and worked.error:
        raise NoEpisode(f"their solution calls {named[1][:80]}, which is not among the task's tools")
    if _CALCULATOR not in parameters or worked.error or expression == given:
        return None
    # The calculator's own words, as an episode will get them: 24 where the note has 24.00.
    return {"name": _CALCULATOR, "arguments": {"expression": expression}}, worked.text


def _arguments(text: str) -> tuple[list[Any], str]:
    """Reads `"red lamp", 2)=694`. A string or the result may hold a bracket and an equals sign too."""
    for end in re.finditer(r"\)\s*=", text[:100_000]):
        try:
            return json.loads(f"[{text[: end.start()]}]"), text[end.end() :].strip()
        except (ValueError, RecursionError):
            continue
    raise NoEpisode('a call in their solution is not written as <<tool("argument", 2)=result>>')
