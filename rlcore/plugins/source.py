"""What can be learnt of users' Python by reading it, without running any of it."""

import ast
import re
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Literal

from rlcore.errors import UserError

Kind = Literal["reward", "task", "tool", "environment", "agent"]
HOOKS = ("reset", "get_reward", "on_reply", "close")  # an environment's other public methods are tools
Function = ast.FunctionDef | ast.AsyncFunctionDef
_REEXPORTS = 8
_NOT_ROWS = re.compile(r"(str|int|float|bool|dict|None)\b|list\[(str|int|float)\]")


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def parse(path: Path) -> ast.Module:
    try:
        return ast.parse(read(path), str(path))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UserError(f"{path} is not valid Python: {error}. Correct the file.") from None


def import_roots(path: Path) -> list[Path]:
    """Where a user's file finds its own modules: above its outermost package, and beside itself."""
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    return list(dict.fromkeys([root, path.parent]))


def functions(module: ast.Module) -> dict[str, Function]:
    return {node.name: node for node in module.body if isinstance(node, Function)}


def assigned(module: ast.Module) -> list[str]:
    """The names given a value at the top level, as a callable object's is."""
    statements = [node for node in module.body if isinstance(node, ast.Assign | ast.AnnAssign)]
    names = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def imported(module: ast.Module) -> list[str]:
    """The names that `from ... import` brings in at the top level."""
    statements = [node for node in module.body if isinstance(node, ast.ImportFrom)]
    return [each.asname or each.name for statement in statements for each in statement.names]


def may_define(module: ast.Module, name: str) -> bool:
    """Errs towards yes: only running the module can tell for sure."""
    for node in ast.walk(module):
        match node:
            case ast.alias() if (node.asname or node.name) in (name, "*"):
                return True
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() if node.name == name:
                return True
            case ast.Name(ctx=ast.Store()) if node.id == name:
                return True
    return False


def classes(module: ast.Module) -> dict[str, ast.ClassDef]:
    return {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}


def kinds(module: ast.Module) -> dict[str, Kind]:
    """What each public name can serve as. A helper, such as one that a reward function uses, is left out."""
    found: dict[str, Kind] = {}
    for name in [*functions(module), *classes(module), *assigned(module)]:
        if name.startswith("_"):
            continue
        if reset_of(module, name):
            found[name] = "environment"
        elif name in functions(module) and (kind := _kind_of(functions(module)[name])):
            found[name] = kind
    return found


def _kind_of(function: Function) -> Kind | None:
    arguments = function.args
    parameters = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
    names = {each.arg for each in parameters}
    takes_a_batch = names & {"completions", "completion_ids", "environments"}
    if {"base_url", "api_key"} <= names and not takes_a_batch:
        return "agent"
    if arguments.kwarg or takes_a_batch:
        return "reward"
    is_described = ast.get_docstring(function) and all(each.annotation for each in parameters)
    if not _needs_no_arguments(function):
        return "tool" if is_described else None
    gives_no_rows = function.returns and _NOT_ROWS.match(ast.unparse(function.returns))
    return "tool" if is_described and gives_no_rows else "task"


def _needs_no_arguments(function: Function) -> bool:
    arguments = function.args
    return len(arguments.defaults) == len(arguments.posonlyargs + arguments.args) and all(
        arguments.kw_defaults
    )


def reset_of(module: ast.Module, name: str, depth: int = _REEXPORTS) -> Function | None:
    """The `reset` of the environment that a class, a factory or a partial makes, where this file shows it."""
    made: list[ast.expr | None] = []
    if kind := classes(module).get(name):
        if own := functions(ast.Module(kind.body, [])).get("reset"):
            return own
        made = [*kind.bases]
    elif (function := functions(module).get(name)) and _needs_no_arguments(function):
        calls = [node.value for node in ast.walk(function) if isinstance(node, ast.Return)]
        made = [*(each.func for each in calls if isinstance(each, ast.Call)), function.returns]
    for statement in module.body:
        match statement:
            case ast.Assign(
                [ast.Name(target)],
                ast.Call(ast.Name("partial") | ast.Attribute(attr="partial"), [maker, *_])
                | ast.Lambda(body=ast.Call(maker)),
            ) if target == name:
                made = [maker]
    resets = (reset_of(module, each.id, depth - 1) for each in made if depth and isinstance(each, ast.Name))
    return next(filter(None, resets), None)


def summary(module: ast.Module, name: str) -> str:
    node = functions(module).get(name) or classes(module).get(name)
    return ((node and ast.get_docstring(node)) or "").partition("\n")[0]


def defining_file(module: str, name: str) -> tuple[Path, str]:
    """An installed function's file and its name there, following `from ... import` to its origin."""
    path = _module_file(module)
    for _ in range(_REEXPORTS):
        imports = [node for node in parse(path).body if isinstance(node, ast.ImportFrom)]
        found = [
            (node, each) for node in imports for each in node.names if (each.asname or each.name) == name
        ]
        if not found:
            break
        node, alias = found[-1]
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        try:
            module = resolve_name("." * node.level + (node.module or ""), package)
            path, name = _module_file(module), alias.name
        except (ImportError, UserError):  # compiled code: this is the last source there is
            break
    return path, name


def _module_file(module: str) -> Path:
    # One part at a time, because find_spec("a.b") would import a.
    top, *parts = module.split(".")
    spec = find_spec(top)
    for part in parts:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or []))
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        raise UserError(f"The source of the module {module} was not found. Install its package again.")
    return Path(spec.origin)
