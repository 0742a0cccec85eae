"""Runs one piece of a model's code after another in the same namespace, as a notebook does."""

import ast
import io
import json
import linecache
import os
import random
import signal
import sys
import textwrap
import traceback
from contextlib import suppress
from itertools import count
from types import ModuleType
from typing import Any

_PREFIX = "<call "
_FRAMES = 6  # the innermost
_ERROR_CHARACTERS = 1000


def serve_session(channel: int, output: int) -> None:
    """Reads a seed, and then code, as lines of JSON. It answers each piece with its traceback, or with ""."""
    os.dup2(output, 1)
    os.dup2(output, 2)
    stream = open(channel, "rb")  # noqa: SIM115
    random.seed(json.loads(stream.readline()))
    module = sys.modules["__main__"] = ModuleType("__main__")
    # Unbuffered, so that what was printed before a crash is not lost.
    sys.stdout = sys.stderr = printed = io.TextIOWrapper(
        io.FileIO(output, "w"), "utf-8", "backslashreplace", write_through=True
    )
    for number in count(1):
        if not (line := stream.readline()):
            os._exit(0)
        failure = ""
        try:
            try:
                signal.signal(signal.SIGINT, signal.default_int_handler)
                _run(json.loads(line), f"{_PREFIX}{number}>", vars(module))
            finally:
                signal.signal(signal.SIGINT, signal.SIG_IGN)  # one that comes late must not end the session
        except BaseException as error:
            failure = _explained(error)
        with suppress(ValueError, OSError):
            printed.flush()
        os.write(channel, json.dumps(failure).encode() + b"\n")


def _run(code: str, file: str, namespace: dict[str, Any]) -> None:
    code = textwrap.dedent(code) if code.lstrip("\n")[:1].isspace() else code
    linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
    tree = ast.parse(code, file)
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr):
        tree.body.pop()
    exec(compile(tree, file, "exec"), namespace)
    if isinstance(last, ast.Expr):
        sys.displayhook(eval(compile(ast.Expression(last.value), file, "eval"), namespace))


def _explained(error: BaseException) -> str:
    """The traceback through the model's own code. Other frames would show the machine's paths."""
    traceback.clear_frames(error.__traceback__)  # after a MemoryError, they hold the memory
    frames = [
        (frame.filename, frame.lineno or 0, frame.name, frame.line)
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename.startswith(_PREFIX)
    ]
    lines = [line[:200].rstrip() + "\n" for line in traceback.format_list(frames[-_FRAMES:])]
    cause = "".join(traceback.format_exception_only(error))[:_ERROR_CHARACTERS].rstrip()
    return "".join(["Traceback (most recent call last):\n" * bool(lines), *lines, cause])
