"""Finds the answer, or the program, in what a model wrote."""

import re

from rlcore.formats.thinking import split_thinking

_TAG, _ELEMENT = "[ANSWER]", "<answer>"
_BOX = re.compile(r"\\boxed(?![a-zA-Z])\s*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_ANSWER_LABEL = re.compile(r"\banswer[*_]{0,2}[ \t]*:[*_]{0,2}", re.IGNORECASE)
_ANSWER_LINE = re.compile(rf"^[*_# \t]*(?:final )?{_ANSWER_LABEL.pattern}", re.IGNORECASE | re.MULTILINE)
_NUMBER = re.compile(r"(?:(?<![\w)])[-\u2212])?\d+(?:,\d{3})*(?:\.\d+)?(?:/\d+)?")
_HASHES = re.compile(r"(?<!#)####(?![#\"'`])\s*+(?=\S)")
_RESULT = re.compile(r"\W{0,3}\d++(?![.):] +[^\W\d])")  # and not a heading's "1. Setup"
_OTHER_LABEL = re.compile(
    r"<(answer|final[_ ]?answer|solution|result)>(?P<element>(?:(?!<\1>).)*?)(?:</\1>|\Z)"
    r'|"(?:final_)?answer"\s*:\s*(?:"(?P<string>[^"\n]*)"|(?P<number>-?[\d.]+))',
    re.IGNORECASE | re.DOTALL,
)
# It ends the text, and holds one word, formula or quantity, so that it cannot hedge.
_STATED = re.compile(r"\banswer is:? +(\$[^$\n]+\$|\$?\d\S* [a-z]+|\S+?)\.?\s*\Z", re.IGNORECASE)
# The opening fence may follow words on its line, as in "Here it is: ```python".
_OPENING = re.compile(r"([ \t]*+)[^`]*+(`{3,}+)[ \t]*+([\w+#.-]*+)[^`]*+")
_PYTHON = re.compile(r"py(?:thon)?3?", re.IGNORECASE)
_PROGRAM = re.compile(r"^[ \t]*(?:def|class|import|from|return) |\b(?:print|input)\(", re.MULTILINE)


def reply_of(text: str) -> str:
    """What follows the thinking. Thinking that never ends has no reply."""
    return split_thinking(text)[1]


def last_box(text: str) -> str | None:
    """What the last box holds. An unfinished last box withdraws the earlier ones."""
    boxes = list(_BOX.finditer(text))
    if not boxes or not text.startswith("{", start := boxes[-1].end()):
        return None
    depth = 0
    for brace in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[start + 1 : brace.start()].strip() or None
    return None


def _first_line(text: str) -> str | None:
    """The first line with more on it than the opening of a displayed formula."""
    lines = (line.strip() for line in text.split("\n"))
    return next((line for line in lines if line not in ("", "$$", "\\[")), None)


def last_tag(text: str) -> str | None:
    _, tag, after = text.rpartition(_TAG)
    return _first_line(after.partition("[/ANSWER]")[0].removeprefix(":")) if tag else None


def last_answer_line(text: str) -> str | None:
    parts = _ANSWER_LABEL.split(text)
    return _first_line(parts[-1]) if len(parts) > 1 else None


def one_tag_ends(text: str) -> bool:
    after = text.partition(_TAG)[2].strip()
    # Words after the answer break the format; the spaces inside a LaTeX answer do not.
    return text.count(_TAG) == 1 and after == last_tag(text) and not re.search(r"\s[A-Za-z]{2}|\.$", after)


def ends_with_answer_line(text: str) -> bool:
    line = text.rstrip().rpartition("\n")[2].lstrip("*_# \t")
    return bool(_ANSWER_LABEL.match(line) and last_answer_line(line))


def last_element(text: str) -> str | None:
    """What the last <answer> holds. A stop string may have taken its closing tag."""
    _, tag, after = text.rpartition(_ELEMENT)
    return after.partition("</answer>")[0].strip() or None if tag else None


def ends_with_element(text: str) -> bool:
    return text.count(_ELEMENT) == 1 and text.rstrip().endswith("</answer>") and bool(last_element(text))


def _hashes_at(text: str) -> int:
    """Where the last "####" is that gives a result, as in GSM8K, and is not a Markdown heading; or -1."""
    last_line = text.rstrip().rfind("\n")
    found = _HASHES.finditer(text)
    return max((m.start() for m in found if m.end() > last_line or _RESULT.match(text, m.end())), default=-1)


def _after_hashes(text: str) -> str | None:
    return _first_line(text[_hashes_at(text) :].removeprefix("####").partition("####")[0])


def _otherwise_labelled(text: str) -> str | None:
    """The last answer in a tag such as <solution>, in JSON or after "the answer is", or else the text."""
    if labels := list(_OTHER_LABEL.finditer(text)):
        return labels[-1][str(labels[-1].lastgroup)].strip() or None
    stated = _STATED.search(text) if text.lower().count("answer is") == 1 else None
    return (stated[1] if stated else text).strip() or None


def labelled_or_bare(text: str) -> str | None:
    """The last answer in any template's format or in one that users' prompts ask for, or the whole text."""
    box = text.rfind("\\boxed")
    # After a box, "we can check the answer:" in the middle of a line is not a new one.
    lines = [line.start() for line in (_ANSWER_LINE if box >= 0 else _ANSWER_LABEL).finditer(text)]
    places = {
        last_box: box,
        last_tag: text.rfind(_TAG),
        last_element: text.rfind(_ELEMENT),
        last_answer_line: max(lines, default=-1),
        _after_hashes: _hashes_at(text),
    }
    last = max(places, key=places.__getitem__)
    return last(text) if places[last] >= 0 else _otherwise_labelled(text)


def lenient_answers(text: str) -> list[str]:
    """An answer in any template's format, and the last number, in the reply.

    They never earn a reward. They tell a right answer in the wrong format from a wrong answer.
    """
    reply = reply_of(text)
    labelled = last_box(reply) or last_tag(reply) or last_answer_line(reply)
    return ([labelled] if labelled else []) + _NUMBER.findall(reply)[-1:]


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
