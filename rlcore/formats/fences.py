"""Finds the program in a Markdown reply."""

import re

# The opening fence may follow words on its line, as in "Here it is: ```python".
_OPENING = re.compile(r"([ \t]*+)[^`]*+(`{3,}+)[ \t]*+([\w+#.-]*+)[^`]*+")
_PYTHON = re.compile(r"py(?:thon)?3?", re.IGNORECASE)
_PROGRAM = re.compile(r"^[ \t]*(?:def|class|import|from|return) |\b(?:print|input)\(", re.MULTILINE)


def last_block(text: str) -> str | None:
    """The last fenced block of Python. None when there is none, or when the last one is never closed."""
    program: str | None = None
    lines = iter(text.replace("\r\n", "\n").split("\n"))
    for line in lines:
        if not (opening := _OPENING.fullmatch(line)):
            continue
        indent, fence, language = opening.groups()
        body, closed = [], False
        for inner in lines:
            last, found, rest = inner.partition(fence)
            # After code on its line, a fence closes the block unless a comment or a string holds it.
            if closed := bool(found) and not rest.strip("` \t") and not last.lstrip().startswith("#"):
                body += [last.removeprefix(indent)] if last.strip() else []
                break
            body.append(inner.removeprefix(indent))
        if not language and body and _PYTHON.fullmatch(body[0].strip()):
            language = body.pop(0).strip()
        if language and not _PYTHON.fullmatch(language):
            continue
        if not closed:
            return None
        code = "\n".join(body).strip("\n")
        # A block with no language after the program is most often what the program prints.
        if language or program is None or _PROGRAM.search(code):
            program = code
    return program if program and program.strip() else None
