"""Reads tool calls from a model's text, in the format of each family of models."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from rlcore.formats.thinking import thinking_span

Function = dict[str, Any]  # a call's `name` and `arguments`
Parameters = Mapping[str, Mapping[str, Any]]  # by tool, the JSON schema of each of its parameters
# Given the text and where a call opens, returns the calls there and where they end, or raises ValueError.
Reader = Callable[[str, re.Match[str], Parameters], tuple[list[Function], int]]

_JSON = json.JSONDecoder(strict=False)  # models put real line breaks in strings
_SPACE = re.compile(r"\s*")
_WORDS = {"true": True, "false": False, "null": None, "True": True, "False": False, "None": None}


@dataclass(frozen=True)
class Parsed:
    text: str  # without the calls; or if one is malformed, all that comes before the first
    calls: tuple[Function, ...] = ()
    attempt: str = ""  # if one is malformed, the rest of the text
    problem: str | None = None


@dataclass(frozen=True)
class CallFormat:
    opening: str  # a pattern for the start of a call
    read: Reader
    hands_over: tuple[str, ...] = ()  # what the model writes when it is the tool's turn
    in_channels: bool = False  # a call is a message of its own, which ends any thinking

    def parse(self, text: str, tools: Sequence[Any] = ()) -> Parsed:
        """Finds the calls that are outside thinking. If one of them is malformed, none counts."""
        opening, calls, kept = re.compile(self.opening), list[Function](), list[str]()
        first, done, at = None, 0, 0
        while found := opening.search(text, at):
            thinking = None if self.in_channels else thinking_span(text, at, found.start())
            if thinking:
                at = thinking[1]
                continue
            first = found.start() if first is None else first
            try:
                read, at = self.read(text, found, _parameters(tools))
                calls += _checked(read)
            except ValueError as error:
                return Parsed(text[:first], (), text[first:], str(error))
            except (RecursionError, MemoryError):
                return Parsed(text[:first], (), text[first:], "it is nested too deeply")
            kept.append(text[done : found.start()])
            done = at
        return Parsed("".join([*kept, text[done:]]), tuple(calls))


def _parameters(tools: Sequence[Any]) -> Parameters:
    functions = (tool.get("function", tool) for tool in tools)
    return {each.get("name"): (each.get("parameters") or {}).get("properties") or {} for each in functions}


def _checked(calls: Sequence[Any]) -> list[Function]:
    if not calls:
        raise ValueError("it is empty")
    checked = []
    for call in calls:
        if not isinstance(call, dict) or not isinstance(call.get("name"), str) or not call["name"].strip():
            raise ValueError("it names no tool")
        key = next((key for key in ("arguments", "parameters", "args") if key in call), None)
        if key is None and call.keys() - {"name", "type", "id"}:
            raise ValueError('its arguments are not under "arguments"')
        arguments = call.get(key)
        if isinstance(arguments, str):
            with suppress(ValueError):
                arguments = _JSON.decode(arguments)
        if not isinstance(arguments, dict | None):
            raise ValueError("its arguments are not an object")
        function = {"name": call["name"].strip(), "arguments": arguments or {}}
        try:  # it is stored, sent and tokenised, which NaN or half a surrogate pair would break
            checked.append(json.loads(json.dumps(function, ensure_ascii=False, allow_nan=False).encode()))
        except (TypeError, ValueError):
            raise ValueError("an argument is not a JSON value") from None
    return checked


def _past_space(text: str, at: int) -> int:
    return space.end() if (space := _SPACE.match(text, at)) else at


def _closed(text: str, at: int, closing: str) -> int:
    """Where the call ends. The end of the turn closes it too, as it does in servers' parsers."""
    if not closing:
        return at
    at = _past_space(text, at)
    if at < len(text) and not text.startswith(closing, at):
        raise ValueError(f"it does not end with {closing}")
    return min(at + len(closing), len(text))


def _read_json(closing: str, text: str, found: re.Match[str], _: Parameters) -> tuple[list[Function], int]:
    """A call or a list of calls; or only the arguments, where the opening has the name."""
    try:
        value, at = _JSON.raw_decode(text, _past_space(text, found.end()))
    except ValueError as error:
        reason = getattr(error, "msg", "a number is too long").removesuffix(" at").removesuffix(" starting")
        raise ValueError(f"its JSON is not valid ({reason})") from None
    if "name" in found.re.groupindex:
        value = {"name": found["name"], "arguments": value}
    return value if isinstance(value, list) else [value], _closed(text, at, closing)


@dataclass(frozen=True)
class _Tags:
    """Reads calls whose arguments are bare text in tags, so that only the tool's schema tells their types."""

    head: str  # patterns, with the groups `name`, and `key` and `value`
    argument: str
    tail: str
    closing: str = ""

    def __call__(self, text: str, found: re.Match[str], tools: Parameters) -> tuple[list[Function], int]:
        head, argument, tail = (
            re.compile(rf"\s*(?:{each})", re.DOTALL) for each in (self.head, self.argument, self.tail)
        )
        calls, at = [], found.end()
        while named := head.match(text, at):
            schemas, arguments, at = tools.get(named["name"], {}), {}, named.end()
            while given := argument.match(text, at):
                arguments[given["key"]], at = _typed(given["value"], schemas.get(given["key"])), given.end()
            if not (end := tail.match(text, at)):
                raise ValueError("a tag is missing or out of place")
            calls.append({"name": named["name"], "arguments": arguments})
            at = end.end()
            if not self.closing:
                break
        if not calls:
            raise ValueError("it names no tool")
        return calls, _closed(text, at, self.closing)


def _typed(text: str, schema: Any) -> Any:
    """The value that bare text stands for. If it fits none of its types, the tool will refuse it."""
    types = _types(schema)
    if types == {"string"}:
        return text
    try:
        value = _JSON.decode(text)
    except ValueError:
        try:
            value = _literal(_python(text.strip()).body)
        except ValueError:
            return text
    kinds = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
    kind = "null" if value is None else kinds.get(type(value))
    fits = kind in types or (kind == "integer" and "number" in types) or "string" not in types
    return value if kind and fits else text


def _types(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    stated = schema.get("type") or []
    types = {stated} if isinstance(stated, str) else set(stated)
    if any(isinstance(choice, str) for choice in schema.get("enum") or ()):
        types.add("string")
    if schema.get("nullable"):
        types.add("null")
    return types.union(*map(_types, [*schema.get("anyOf", ()), *schema.get("oneOf", ())]))


def _python(source: str) -> ast.Expression:
    try:
        with warnings.catch_warnings(action="ignore"):  # about unknown escapes
            return ast.parse(source, mode="eval")
    except SyntaxError as error:
        raise ValueError(f"its syntax is not valid ({error.msg})") from None


def _literal(node: ast.expr | None) -> Any:
    """A Python literal, in which templates also write JSON's true, false and null."""
    match node:
        case ast.Name(id=word) if word in _WORDS:
            return _WORDS[word]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_literal(key)): _literal(value) for key, value in zip(keys, values, strict=True)}
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
    raise ValueError("an argument is not a plain value")


_PYTHON_NAME = re.compile(r"[\s,\[]*([\w.-]+)\(")
_PYTHON_PART = re.compile(  # a string, a bracket, or an argument's name
    r"""("{3}|'{3}|["'])(?:\\.|(?!\1)[^\\])*+\1|[()]|(?<=[(,])\s*+(?P<key>[\w.$-]++)\s*=(?!=)""", re.DOTALL
)


def _read_python(closing: str, text: str, found: re.Match[str], _: Parameters) -> tuple[list[Function], int]:
    """Calls such as `add(a=1)`, in a list or on lines of their own. No name need be one of Python's."""
    calls, at = [], found.end()
    while named := _PYTHON_NAME.match(text, at):
        depth, source, at, keys = 1, "f(", named.end(), dict[str | None, str]()
        while depth and (part := _PYTHON_PART.search(text, at)):
            depth += {"(": 1, ")": -1}.get(part[0], 0)
            source += text[at : part.start()]
            if part["key"]:  # such as `from` or `max-rows`
                keys[stand_in := f"_{len(keys)}"] = part["key"]
                source += f"{stand_in}="
            else:
                source += part[0].replace("\n", "\\n").replace("\r", "\\r")
            at = part.end()
        call = _python(source).body
        if not isinstance(call, ast.Call) or call.args or not all(each.arg for each in call.keywords):
            raise ValueError("an argument has no name")
        arguments = {keys.get(each.arg, each.arg): _literal(each.value) for each in call.keywords}
        calls.append({"name": named[1], "arguments": arguments})
    at = _past_space(text, at)
    return calls, _closed(text, at + text.startswith("]", at), closing)


_GEMMA_NAME = re.compile(r"\s*call:([^\s{]+)\s*(?=\{)")
_GEMMA_STRING = re.compile(r'<\|"\|>(.*?)<\|"\|>', re.DOTALL)
_GEMMA_KEY = re.compile(r'<\|"\|>(.*?)<\|"\|>\s*:|"?([^:{}\[\],<"]+)"?:', re.DOTALL)
_GEMMA_WORD = re.compile("|".join(_WORDS))


def _read_gemma(text: str, found: re.Match[str], _: Parameters) -> tuple[list[Function], int]:
    if not (named := _GEMMA_NAME.match(text, found.end())):
        raise ValueError("it names no tool")
    arguments, at = _gemma_value(text, named.end())
    return [{"name": named[1], "arguments": arguments}], _closed(text, at, "<tool_call|>")


def _gemma_value(text: str, at: int) -> tuple[Any, int]:
    """JSON, but with bare keys, and with a token for a quote, inside which nothing is escaped."""
    at = _past_space(text, at)
    if string := _GEMMA_STRING.match(text, at):
        return string[1], string.end()
    if word := _GEMMA_WORD.match(text, at):
        return _WORDS[word[0]], word.end()
    if not (closing := {"{": "}", "[": "]"}.get(text[at : at + 1])):
        try:
            return _JSON.raw_decode(text, at)
        except ValueError:
            raise ValueError("a value is missing, or a string is not quoted") from None
    items: dict[Any, Any] = {}
    at = _past_space(text, at + 1)
    while not text.startswith(closing, at):
        key: Any = len(items)
        if closing == "}":
            if not (named := _GEMMA_KEY.match(text, at)):
                raise ValueError("an argument has no name")
            key, at = named[2].strip() if named[1] is None else named[1], named.end()
        items[key], at = _gemma_value(text, at)
        at = _past_space(text, at)
        if not text.startswith((",", closing), at):
            raise ValueError(f"a comma or {closing} is missing")
        at = _past_space(text, at + text.startswith(",", at))
    return items if closing == "}" else list(items.values()), at + 1


HERMES = CallFormat("<tool_call>", partial(_read_json, "</tool_call>"))
LFM2 = CallFormat(r"<\|tool_call_start\|>", partial(_read_python, "<|tool_call_end|>"))
_HEADER = r"(?:\A|<\|start\|>assistant)"
FORMATS = {
    "hermes": HERMES,  # Qwen2.5, Qwen3, SmolLM3
    "qwen_xml": CallFormat(  # Qwen3.5, Qwen3-Coder, Nemotron 3
        "<tool_call>",
        _Tags(
            r"<function=(?P<name>[^<>\n]+)>",
            r"<parameter=(?P<key>[^<>\n]+)>\n?(?P<value>.*?)\n?</parameter>",
            "</function>",
            "</tool_call>",
        ),
    ),
    "glm": CallFormat(
        "<tool_call>",
        _Tags(
            r"(?P<name>[\w.:/-]+)",
            r"<arg_key>(?P<key>[^<>]+)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>",
            "</tool_call>",
        ),
        ("<|observation|>",),
    ),
    "llama": CallFormat(  # its calls are bare JSON, which only the keys tell from an answer in JSON
        r'<\|python_tag\|>|(?:(?m:^)|(?<=\});|(?<=</think>))[ \t]*(?=\{\s*(?:"type":\s*"function",\s*)?'
        r'"name":\s*"[^"]*",\s*"(?:parameters|arguments)")',
        partial(_read_json, ""),
        ("<|eom_id|>",),
    ),
    "gemma": CallFormat(r"<\|tool_call>", _read_gemma, ("<|tool_response>",)),
    "harmony": CallFormat(  # gpt-oss, which names the tool before or after the channel
        _HEADER + r"(?:<\|channel\|>\w+)? ?to=(?:functions\.)?(?P<name>[^\s<]*)"
        r"(?:[^<{]|<\|(?:channel|constrain)\|>)*(?:<\|message\|>)?",
        partial(_read_json, ""),
        ("<|call|>",),
        in_channels=True,
    ),
    "mistral_list": CallFormat(r"\[TOOL_CALLS\]", partial(_read_json, ""), ("[TOOL_RESULTS]",)),
    "mistral": CallFormat(
        r"\[TOOL_CALLS\](?P<name>[^\[{]*)(?:\[CALL_ID\]\w*)?(?:\[ARGS\])?",
        partial(_read_json, ""),
        ("[TOOL_RESULTS]",),
    ),
    "lfm2": LFM2,
    "olmo": CallFormat("<function_calls>", partial(_read_python, "</function_calls>")),
    "minicpm": CallFormat(
        r"<function(?= name=)",
        _Tags(
            r'name="(?P<name>[^"]+)">',
            r'<param name="(?P<key>[^"]+)">(<!\[CDATA\[)?(?P<value>.*?)(?(2)\]\]>)</param>',
            "</function>",
        ),
    ),
    "deepseek": CallFormat(
        "<\uff5cDSML\uff5c calls>",
        _Tags(
            '<.DSML. invoke name="(?P<name>[^"]+)">',
            r'<.DSML. parameter name="(?P<key>[^"]+)"[^>]*>(?P<value>.*?)</.DSML. parameter>',
            "</.DSML. invoke>",
            "</\uff5cDSML\uff5c calls>",
        ),
    ),
    "muse": CallFormat(
        _HEADER + r" ?to=(?!(?:self|user|commentary)<)[^\s<]*<\|message\|>(?:\s*<atem:function_calls>)?",
        _Tags(
            r'<atem:invoke name="(?P<name>[^"]+)">',
            r'<atem:parameter name="(?P<key>[^"]+)">(?P<value>.*?)</atem:parameter>',
            "</atem:invoke>",
            "</atem:function_calls>",
        ),
        in_channels=True,
    ),
}
