"""LaTeX as MathML. The converter's output is not trusted: it is written anew from what is allowed."""

import re
from functools import lru_cache
from html import escape, unescape
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

_LONGEST, _MOST_BRACES = 1000, 80
# Macros can grow without end, and a count can ask for any number of columns.
_UNBOUNDED = re.compile(r"\\(?:(?:re)?new|provide|Declare|[gex]?def|let\b|multi|hdotsfor)|alignat|alignedat")
_ELEMENTS = re.compile(
    "math|m(?:row|i|n|o|text|space|frac|sqrt|root|style|padded|phantom|enclose|table|tr|td"
    "|sub|sup|subsup|under|over|underover)"
)
_FLAG = "true|false"
_ATTRIBUTES = {
    **dict.fromkeys(("stretchy", "fence", "accent", "displaystyle", "movablelimits", "largeop"), _FLAG),
    **dict.fromkeys(("width", "lspace", "rspace", "minsize", "maxsize"), r"[0-3](\.\d{1,4})?em"),
    "display": "block",
    "form": "prefix|infix|postfix",
    "linethickness": "0",
    "mathvariant": "normal",
    "notation": "box",
}


@lru_cache(maxsize=2000)
def mathml(latex: str, block: bool) -> str | None:
    """Returns the formula as MathML, or None where the source would read better."""
    if len(latex) > _LONGEST or latex.count("{") > _MOST_BRACES or _UNBOUNDED.search(latex):
        return None
    try:
        return _rebuilt(convert_to_element(latex, display="block" if block else "inline"))
    except Exception:  # on bad LaTeX it raises anything from StopIteration to RecursionError
        return None


def _rebuilt(element: Element) -> str:
    text = unescape(element.text or "")  # the converter writes its symbols as entities
    if not _ELEMENTS.fullmatch(element.tag) or re.match(r"\\[a-zA-Z]", text):
        raise ValueError("an element that is not allowed, or a command that is not known")
    attributes = "".join(
        f' {name}="{value}"'
        for name, value in element.attrib.items()
        if name in _ATTRIBUTES and re.fullmatch(_ATTRIBUTES[name], value)
    )
    return f"<{element.tag}{attributes}>{escape(text)}{''.join(map(_rebuilt, element))}</{element.tag}>"
