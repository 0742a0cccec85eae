"""Code as a notebook holds it."""

import itertools
import linecache
import textwrap

CELLS = itertools.count()


def cell(source, names=None, has_source=True):
    """Runs code as a notebook does, and returns its variables."""
    source, file = textwrap.dedent(source), f"<cell {next(CELLS)}>"
    if has_source:
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = {"__name__": "__main__"} if names is None else names
    exec(compile(source, file, "exec"), names)
    return names
