"""Finds the source of a function that is in memory, and reads from it which variables are only its state."""

import ast
import dis
import linecache
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Place = tuple[str, ...]  # a variable's name, and perhaps one of its attributes or keys
SELF = "self"
_PADDING = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
_ADDING = ("append", "appendleft", "extend", "add", "update", "clear")


def definition(code: CodeType) -> Definition | None:
    """None where there is no source, as under `python -c`, or its file has been edited since it ran."""
    tree, compiled = _parsed("".join(linecache.getlines(code.co_filename)))
    same = (each for each in compiled if each.co_firstlineno == code.co_firstlineno)
    if instructions(code) not in map(instructions, same):
        return None
    found = None
    for node in ast.walk(tree):  # outermost first, and the innermost is wanted
        if isinstance(node, ast.Lambda):
            is_it = code.co_name == "<lambda>" and node.lineno == code.co_firstlineno and _spans(node, code)
            found = node if is_it else found
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first_line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            if (node.name, first_line) == (code.co_name, code.co_firstlineno):
                return node
    return found


def normal_source(node: Definition) -> str:
    """Its parameters and body, without comments, layout or docstring."""
    if isinstance(node, ast.Lambda):
        return ast.unparse(node)
    body = node.body[1:] if ast.get_docstring(node) is not None else node.body
    return "\n".join([type(node).__name__, ast.unparse(node.args), *map(ast.unparse, body)])


def instructions(code: CodeType) -> list[Any]:
    """What the code does, without what depends on the file or the cell around it."""
    kept = [each for each in dis.get_instructions(code) if each.opname not in _PADDING]
    offsets = [each.offset for each in kept]
    listed: list[Any] = [code.co_varnames, code.co_argcount, code.co_kwonlyargcount]
    for each in kept:
        argument = each.argval
        if each.opcode in dis.hasjrel:
            argument = bisect_left(offsets, argument)
        elif isinstance(argument, CodeType):
            argument = instructions(argument)
        elif isinstance(argument, frozenset):
            argument = sorted(map(repr, argument))
        listed.append((each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), repr(argument)))
    return listed


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


@lru_cache(maxsize=16)
def _parsed(text: str) -> tuple[ast.Module, list[CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # the user saw them when it ran
            tree = ast.parse(text)
            code = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return ast.Module([], []), []
    return tree, list(nested(code))


def _spans(node: ast.Lambda, code: CodeType) -> bool:
    """Whether the code is within this lambda's body, as a line may hold several."""
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [
        ((line, column), (last, last_column))
        for line, last, column, last_column in code.co_positions()
        if line and last and column is not None and last_column
    ]
    inside = [start <= first and last <= end for first, last in spans]
    return any(inside) and all(is_in or last >= end for is_in, (_, last) in zip(inside, spans, strict=True))


@dataclass
class State:
    """The caches and tallies of some functions: what calling them changes, but no score depends on.

    A cache is looked in and filled by one function, or loaded where it is None. A tally is written and never
    read. Anything else that they change, such as a bonus that decays, does decide scores.
    """

    _caches: set[Place] = field(default_factory=set)
    _written: set[Place] = field(default_factory=set)
    _read: set[Place] = field(default_factory=set)

    @property
    def places(self) -> frozenset[Place]:
        tallies = (
            place
            for place in self._written
            if not any(place[: len(read)] == read[: len(place)] for read in self._read)
        )
        return frozenset({*self._caches, *tallies})

    def note(self, function: Definition, outer: set[str]) -> None:
        """`outer` are the names of the globals and the enclosing variables that the function uses."""
        written: list[ast.AST] = []
        filled, tested = set(), set()
        for node in ast.walk(function):
            match node:
                case ast.Subscript(target, key, ast.Store()) if not isinstance(key, ast.Constant):
                    filled.add(("key", _place(target)))
                    written.append(target)
                case (
                    ast.Name(ctx=ast.Store())
                    | ast.Attribute(ctx=ast.Store())
                    | ast.Subscript(ctx=ast.Store())
                ):
                    written.append(node)
                case ast.Assign([target], ast.Call()):
                    filled.add(("none", _place(target)))
                case ast.Expr(ast.Call(ast.Attribute(target, method))) if method in _ADDING:
                    written.append(target)
                case ast.Compare(_, [ast.In() | ast.NotIn()], [target]) | ast.Call(
                    ast.Attribute(target, "get")
                ):
                    tested.add(("key", _place(target)))
                case ast.Compare(target, [ast.Is()], [ast.Constant(None)]):
                    tested.add(("none", _place(target)))

        def shared(places: Iterator[Place]) -> set[Place]:
            return {place for place in places if place and place[0] in {*outer, SELF}}

        self._read |= shared(_reads(function, written))
        if getattr(function, "name", "") not in ("__init__", "__post_init__"):
            self._written |= shared(map(_place, written))
            self._caches |= shared(place for _, place in filled & tested)

    def note_unknown(self, outer: set[str]) -> None:
        """For a function with no source, which may read all that it can reach."""
        self._read |= {(name,) for name in (*outer, SELF)}


def _place(node: ast.AST) -> Place:
    """Empty for an expression that is no variable, nor a variable's own attribute or key."""
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(ast.Name(name), key) | ast.Subscript(ast.Name(name), ast.Constant(str(key))):
            return (name, key)
    return ()


def _reads(node: ast.AST, written: list[ast.AST]) -> Iterator[Place]:
    match node:
        case ast.Expr(ast.Call(ast.Name("print" | "log_metric"))):
            return
        case _ if node in written:
            return
        case ast.Call(ast.Attribute(target), arguments) if target in written:
            yield from (place for each in arguments for place in _reads(each, written))
            return
        case ast.Call(ast.Attribute(ast.Name(name))) if name != SELF:  # a method may read any of it
            yield (name,)
        case _ if place := _place(node):
            yield place
            return
    for child in ast.iter_child_nodes(node):
        yield from _reads(child, written)
