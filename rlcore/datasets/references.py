"""Which verifier a reference is for, and whether that verifier can read it."""

import re
from typing import Any

from rlcore.formats.cells import cell_text, unpacked

Checks = tuple[tuple[str, str], ...]
_VERIFIERS = {
    "math": re.compile("math|gsm8k|strict_math"),
    "instructions": re.compile("instructions|ifeval.*"),
    "code": re.compile("code|code_stdio"),
    "exact": re.compile("exact|string_matcher|string_f1|flan|puzzle|re_search"),
    "judge": re.compile("judge|general-quality.*"),
}
_CONSTRAINTS = re.compile(r"""[\[{].*["']instruction_id(_list)?\\?["']""", re.DOTALL)
_TESTS = re.compile(
    r"""\[\s*["']\s*assert\b|\[\s*\{\s*["'](input|output)["']|\{.*["'](entry_point|tests)["']\s*:"""
    r"""|\{\s*["'](fn_name["']\s*:.*["'])?inputs["']\s*:.*["']outputs["']\s*:"""
    r"|(?:eJ|eN|gA[JMNSW])[A-Za-z0-9+/]{30,}={0,2}$",  # a pickle in base64, compressed or not
    re.DOTALL,
)


def named_verifiers(cell: Any) -> list[str]:
    """Those that an open-instruct `dataset` cell names. Where it names none, it is an ordinary column."""
    names = cell if isinstance(cell := unpacked(cell), list) else [cell]
    found = [
        next((ours for ours, theirs in _VERIFIERS.items() if theirs.fullmatch(str(name).strip().lower())), "")
        for name in names
    ]
    if any(found) and not all(found):
        raise ValueError(f"no verifier is called {cell_text(names[found.index('')])[:40]}")
    return list(filter(None, found))


def pair_up(verifiers: list[str], reference: Any) -> Checks:
    if len(verifiers) < 2:
        return tuple((verifier, cell_text(reference)) for verifier in verifiers)
    if not isinstance(references := unpacked(reference), list) or len(references) != len(verifiers):
        raise ValueError('the "dataset" and the "ground_truth" are lists of different lengths')
    return tuple(zip(verifiers, (cell_text(item).strip() for item in references), strict=True))


def looks_like(reference: str) -> str | None:
    """`code` or `instructions`, when it has the shape of their references."""
    if _TESTS.match(reference):
        return "code"
    return "instructions" if _CONSTRAINTS.match(reference) else None


def require_readable(verifier: str, reference: str) -> None:
    """Raises ValueError with the reason. Mathematics is slow to parse, and is checked when it is drawn."""
    if verifier == "code":
        from rlcore.verifiers.code.reference import read_tests

        read_tests(reference)
    elif verifier == "instructions":
        from rlcore.verifiers.instructions.reference import read_constraints

        read_constraints(reference)
