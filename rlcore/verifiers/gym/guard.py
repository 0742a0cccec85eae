"""Keeps reasoning-gym from running a model's answer as a program.

Nine of its scorers hand the answer to `eval`, themselves or through sympy's parser. Python announces every
text that it is about to compile, so each one from those two packages is checked first, whichever scorer it
comes from. It may hold only literals and arithmetic, and for sympy also names and mathematical functions.
"""

import ast
import re
import sys
from typing import Any

_DATA = (ast.Expression, ast.Constant, ast.List, ast.Tuple, ast.Load)
_ARITHMETIC = (ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)
_FUNCTIONS = re.compile(
    r"Symbol|Integer|Float|Rational|sqrt|cbrt|exp|log|ln|Abs|abs|factorial|a?(sin|cos|tan|cot|sec|csc)h?"
)
_SYMPYS_OWN = "from sympy import *"


class Guard:
    """Once made, it stays for the life of the process."""

    def __init__(self) -> None:
        self.has_refused = False  # the scorers swallow the error
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "compile":
            return
        caller, source = sys._getframe(1).f_globals.get("__name__", ""), arguments[0]
        is_sympy = caller.startswith("sympy.parsing")
        if not (is_sympy or caller.startswith("reasoning_gym")):
            return
        text = source.decode() if isinstance(source, bytes) else source
        if not (is_sympy and text == _SYMPYS_OWN) and not is_inert(text, is_sympy):
            self.has_refused = True
            raise SyntaxError("this is not a plain expression")


def is_inert(source: str | ast.AST, has_names: bool) -> bool:
    """Whether evaluating it can only compute. It raises SyntaxError if it is no expression at all."""
    tree = ast.parse(source, mode="eval") if isinstance(source, str) else source
    return all(
        isinstance(node, _DATA + _ARITHMETIC) or (has_names and _is_math(node)) for node in ast.walk(tree)
    )


def _is_math(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id=name)):
            return bool(_FUNCTIONS.fullmatch(name))
        case ast.Name(id=name):
            return not name.startswith("_")
    return False
