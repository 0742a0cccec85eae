"""Finds, by reading a user's function, the modules that it imports and the keywords and texts it uses."""

import ast
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rlcore.errors import UserError
from rlcore.plugins import objects, source
from rlcore.plugins.names import Code, is_python, locate

# What every reward function is offered, whatever the columns of its rows.
NOT_COLUMNS = {
    "prompts",
    "completions",
    "completion_ids",
    "trainer_state",
    "log_extra",
    "log_metric",
    "environments",
}


def local_modules(code: Code) -> dict[str, Path]:
    """The user's own files that the function's file imports, directly or not, by their relative paths."""
    roots = source.import_roots(code.path)
    found, waiting = {code.path: None}, [code.path]
    while waiting:
        path = waiting.pop()
        with suppress(UserError):  # a file that Python cannot parse imports nothing
            for imported in _imported(path, roots):
                if imported not in found:
                    found[imported] = None
                    waiting.append(imported)
    del found[code.path]
    inside = (path for path in sorted(found) if path.is_relative_to(roots[0]))
    return {path.relative_to(roots[0]).as_posix(): path for path in inside}


def module_hashes(name: str, kind: source.Kind | None = None) -> dict[str, str]:
    if objects.is_object(name):
        return dict(objects.find(name).parts)
    modules = local_modules(locate(name, kind))
    return {file: hashlib.sha256(source.read(path)).hexdigest() for file, path in modules.items()}


def keywords_taken(name: str, offered: bool = False) -> frozenset[str]:
    """The keywords that a reward function may read, with those that all are offered only if `offered`.

    They are its parameters, and what it looks up in **kwargs. Where its definition does not show that, as
    for a wrapped function, they are every parameter and lookup in the code that it can reach.
    """
    left_out = set() if offered else NOT_COLUMNS
    if objects.is_object(name):
        return objects.find(name).keywords - left_out
    attribute, modules = _reward_source(name)
    definitions: dict[str, list[ast.AST]] = {}
    for module in modules:
        for defined, node in _definitions(module):
            definitions.setdefault(defined, []).append(node)
    match definitions.get(attribute):
        case [ast.FunctionDef() | ast.AsyncFunctionDef() as function] if not function.decorator_list:
            taken = keywords_shown(function)
        case _:
            taken = None
    if taken is None:
        taken = set(_mentioned(attribute.partition(".")[0], definitions))
    return frozenset(taken - left_out)


def reset_keywords(name: str) -> tuple[tuple[str, ...], bool]:
    """The columns that an environment's `reset` names, and whether its file shows that it gets no others."""
    if objects.is_object(name) or not is_python(name):
        return (), False
    try:
        code = locate(name, "environment")
        module = source.parse(code.path)
    except UserError:  # starting the environment says so
        return (), False
    if not (found := source.reset_of(module, code.attribute)):
        return (), False
    resets, own = [found], source.classes(module).get(code.attribute)
    if not (own and found in own.body):  # it is inherited, or a function chooses the class
        resets = [
            each for each in ast.walk(module) if isinstance(each, source.Function) and each.name == "reset"
        ]
    bases = (base for each in source.classes(module).values() for base in each.bases)
    is_shown = (own and found in own.body) or all(
        ast.unparse(base) in source.classes(module) for base in bases
    )
    names = {name for each in resets for name in _parameters(each)[1:]}
    return tuple(sorted(names)), bool(is_shown) and not any(
        each.args.kwarg or each.decorator_list for each in resets
    )


def _reward_source(name: str) -> tuple[str, list[ast.Module]]:
    """A reward function's name in its file, and that file and its local modules, parsed."""
    try:
        code = locate(name, "reward")
        modules = [source.parse(code.path)]
    except UserError:  # starting the verifier says so
        return "", []
    for path in local_modules(code).values():
        with suppress(UserError):
            modules.append(source.parse(path))
    return code.attribute, modules


def _imported(path: Path, roots: list[Path]) -> Iterator[Path]:
    for node in ast.walk(source.parse(path)):
        if isinstance(node, ast.Import):
            folders, modules = roots, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            folders = list(path.parents)[node.level - 1 : node.level] if node.level else roots
            modules = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
        else:
            continue
        for folder in folders:
            for parts in (module.split(".") for module in modules):
                stems = [folder.joinpath(*parts[:end]) for end in range(len(parts) + 1)]
                files = [*(stem / "__init__.py" for stem in stems), *(Path(f"{s}.py") for s in stems[1:])]
                yield from (file for file in files if file.is_file())


def _definitions(module: ast.Module) -> Iterator[tuple[str, ast.AST]]:
    for node in ast.walk(module):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name, node
            case ast.alias(asname=str(alias)):
                yield alias, ast.Name(node.name)
    for statement in module.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            yield from ((name, statement) for name in source.assigned(ast.Module([statement], [])))


def _parameters(function: source.Function | ast.Lambda) -> list[str]:
    return [each.arg for each in [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]]


def _lookups(function: source.Function | ast.Lambda) -> list[str]:
    """The constant keys of kwargs["key"], kwargs.get("key") and kwargs.pop("key")."""
    kwargs, keys = function.args.kwarg and function.args.kwarg.arg, []
    for node in ast.walk(function):
        match node:
            case ast.Subscript(ast.Name(name), ast.Constant(str(key))) | ast.Call(
                ast.Attribute(ast.Name(name), "get" | "pop"), [ast.Constant(str(key)), *_]
            ) if name == kwargs:
                keys.append(key)
    return keys


def keywords_shown(function: source.Function | ast.Lambda) -> set[str] | None:
    """Its parameters and lookups. None if it does more with **kwargs than look up constant keys."""
    kwargs = function.args.kwarg and function.args.kwarg.arg
    uses = sum(isinstance(node, ast.Name) and node.id == kwargs for node in ast.walk(function))
    return {*_parameters(function), *_lookups(function)} if uses == len(_lookups(function)) else None


def _mentioned(start: str, definitions: dict[str, list[ast.AST]]) -> Iterator[str]:
    """The parameters and string constants of a definition, and of those that it names in turn."""
    seen, waiting = {start}, [start]
    while waiting:
        for node in (inner for each in definitions.get(waiting.pop(), []) for inner in ast.walk(each)):
            match node:
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                    yield from _parameters(node)
                case ast.Constant(str(text)) if len(text) < 80:
                    yield text
                case ast.Name(name) | ast.Attribute(attr=name) if name not in seen:
                    seen.add(name)
                    waiting.append(name)


def strings_used(name: str) -> list[str]:
    """The string constants of the function and of the user's definitions that it names, less docstrings."""
    if objects.is_object(name):
        return list(objects.find(name).strings)
    definitions: dict[str, list[ast.AST]] = {}
    attribute, modules = _reward_source(name)
    for statement in (each for module in modules for each in module.body):
        for defined in _defined(statement):
            definitions.setdefault(defined, []).append(statement)
    waiting = [attribute.partition(".")[0]]
    strings = []
    while waiting:
        for node in (inner for each in definitions.pop(waiting.pop(), []) for inner in _executed_nodes(each)):
            match node:
                case ast.Constant(str(text)):
                    strings.append(text)
                case ast.Name(used) | ast.Attribute(attr=used) | ast.alias(name=used):
                    waiting.append(used)
    return strings


def strings_in(node: ast.AST) -> list[str]:
    constants = (each.value for each in _executed_nodes(node) if isinstance(each, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def _defined(statement: ast.stmt) -> list[str]:
    if isinstance(statement, source.Function | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.ImportFrom):
        return [alias.asname for alias in statement.names if alias.asname]
    return source.assigned(ast.Module([statement], []))


def _executed_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """All its nodes, but for docstrings and what is only printed."""
    match node:
        case ast.Expr(ast.Constant() | ast.Call(ast.Name("print"))):
            return
    yield node
    for child in ast.iter_child_nodes(node):
        yield from _executed_nodes(child)
