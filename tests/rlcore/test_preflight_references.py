"""What preflight says of questions that show all their tests, or none of their options."""

import pytest

from tests import tiny
from tests.support.findings import found
from tests.support.system import require


@pytest.mark.parametrize(
    ("tests", "expected"),
    [(["assert f(1) == 2"], {"tests_in_prompt": "warning"}), (["assert f(1) == 2", "assert f(2) == 3"], {})],
)
def test_tests_that_are_all_in_the_prompt_can_be_hard_coded(tests, expected, vary, tmp_path):
    require("bubblewrap", "bwrap")
    rows = [{"text": f"Add one. {i}", "test_list": tests} for i in range(12)]
    assert found(vary(tasks=[{"source": tiny.write_rows(tmp_path / "a.jsonl", rows)}])) == expected


@pytest.mark.parametrize(
    ("options", "answer", "expected"),
    [
        ("\nA) neon\nB) tin", "B", {}),
        ("", "B", {"options_not_found": "warning"}),
        ("\nA) neon\nB) tin", "C", {"unreadable_references": "error"}),
        ("\nA) neon\nB) tin", "1", {"unreadable_references": "error"}),
    ],
)
def test_a_choice_needs_its_options_and_one_of_their_letters(options, answer, expected, vary, tmp_path):
    rows = [{"question": f"Which is metal {i}?{options}", "answer": answer} for i in range(12)]
    task = {"source": tiny.write_rows(tmp_path / "a.jsonl", rows), "verifier": "choice"}
    assert found(vary(tasks=[task])) == expected
