"""A function's schema as a tool is the one that transformers gives, wherever that gives one."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Optional

from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.utils import DocstringParsingException, TypeHintParsingException, get_json_schema

from rlcore.envs.hosted.schemas import tool_schema

SIMPLE = [
    int,
    float,
    str,
    bool,
    Any,
    list,
    dict,
    tuple,
    list,
    Path,
    Literal["a", 1],
    Literal["x", None],
    "int",
]
HINTS = st.recursive(
    st.sampled_from(SIMPLE),
    lambda inner: st.one_of(
        inner.map(lambda hint: list[hint]),
        inner.map(lambda hint: dict[str, hint]),
        inner.map(lambda hint: Optional[hint]),  # noqa: UP045
        inner.map(lambda hint: Annotated[hint, "more"]),
        st.tuples(inner, inner).map(lambda pair: tuple[pair]),
        st.tuples(inner, inner).map(lambda pair: Optional[pair[0]] | Optional[pair[1]]),  # noqa: UP045
        inner.map(lambda hint: Annotated[hint, "more"] | int),
    ),
    max_leaves=4,
)
PIECES = [
    "Some  words.",
    " ",
    "\n        ",
    "\n\n        ",
    "Note: so",
    "f (x): y",
    '(choices: ["a ", 2])',
    "Returns:",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.tuples(HINTS, HINTS, st.none() | HINTS), st.tuples(*[TEXTS] * 4), st.booleans())
def test_it_is_what_transformers_gives(hints, texts, says_what_it_returns):
    def tool(first, second=None): ...

    tool.__annotations__ = dict(zip(["first", "second", "return"], hints, strict=True))
    tool.__doc__ = "Does it. {}\n\n    Args:\n        first: {}\n        second: {}\n".format(*texts)
    tool.__doc__ += f"\n    Returns:\n        {texts[3]}\n    Raises:\n        E: x" * says_what_it_returns
    ours = json.dumps(tool_schema("tool", tool))
    try:
        theirs = json.dumps(get_json_schema(tool))
    except (DocstringParsingException, TypeHintParsingException, json.JSONDecodeError):
        assert list(json.loads(ours)["function"]["parameters"]["properties"]) == ["first", "second"]
    else:
        assert ours == theirs  # in the same order too, since a template writes it into the prompt


def test_a_method_is_described_as_transformers_does():
    class Counter:
        async def read(self) -> int:
            """Read it."""

    assert tool_schema("read", Counter().read) == get_json_schema(Counter().read)


def test_what_transformers_refuses_is_described_as_far_as_it_can_be():
    def tool(bare, tags: Sequence[str], sizes: tuple[int, ...], gone: "Gone", *more, key="", **rest):  # noqa: F821
        """Finds.

        Args:
            tags (list): Which,
                if any.
        """

    assert tool_schema("find", partial(tool, key="fixed"))["function"] == {
        "name": "find",
        "description": "Finds.",
        "parameters": {
            "type": "object",
            "properties": {
                "bare": {},
                "tags": {"type": "array", "items": {"type": "string"}, "description": "Which, if any."},
                "sizes": {"type": "array", "items": {"type": "integer"}},
                "gone": {},
            },
            "required": ["bare", "tags", "sizes", "gone"],
        },
    }
