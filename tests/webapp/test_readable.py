import re

import pytest

from webapp.pages.run.readable import Typesetter
from webapp.runs.search import Search


def show(text, typed=""):
    return Typesetter(Search.typed(typed), 1).show(text)


@pytest.mark.parametrize(
    "text", [r"$\frac{1}{2}$", r"\(\frac12\)", "\\[\n\\frac12\n\\]", r"$$\frac12$$", r"\boxed{\frac{1}{2}}"]
)
def test_math_is_set_and_its_source_kept(text):
    shown = show(f"So {text}.")
    assert ("<mfrac>" in shown.rich, shown.raw) == (True, f"So {text}.")


@pytest.mark.parametrize(
    "text",
    [
        "$5 and $6",
        "$5-$6, or US$7 and 8$",
        "It is $5 or 6$.",
        r"$\nosuchcommand x$",
        r"$x^$",
        r"$\def\a{\a\a}\a$",
        "$" + "{" * 200 + "x" + "}" * 200 + "$",
    ],
)
def test_money_and_bad_math_stay_as_written(text):
    assert (show(text).rich, show(text).raw) == (None, text)


@pytest.mark.parametrize(
    "text",
    [
        r"$\text{<img src=x onerror=f()>}$",
        r"$\text{&#x3C;b&#x3E;}$",
        r"$\href{page}{x}$",
        r'$\color{red" onclick="f()}{x} \style{position:fixed}{x} \hspace{9999em}$',
        "```html\n<script>f()</script>\n```\n`<b>`",
    ],
)
def test_text_never_becomes_markup_or_a_link(text):
    shown = show(text)
    tags = re.findall("</?([^>]*)>", shown.rich or shown.raw)
    assert [tag for tag in tags if not re.fullmatch(r'm[a-z]+|code( class="(fence|code)")?', tag)] == []


def test_a_match_is_marked_in_code_and_in_math():
    rich = show("$x + 12$ and $y$\n```py\nprint(12, 123)\n```", "12").rich
    assert rich.startswith("$x + <mark>12</mark>$ and <math>")
    assert rich.endswith('<code class="fence">print(<mark>12</mark>, 123)\n</code>')
