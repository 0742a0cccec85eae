"""What a dataset's page says of how its prompts are built."""

import json

import pytest

from tests.support.uploads import finish, upload


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("ROLLSCOPE_HOME", str(tmp_path))


def test_the_page_shows_the_format_that_was_typed(owner):
    finish(owner, upload(owner, "a.jsonl", json.dumps({"question": "Q", "topic": "Sums", "answer": 3})))
    page = finish(owner, owner.post("/datasets/a@1/columns/", {"prompt_format": "<{topic}>\r\n{question}"}))
    assert "<code>&lt;{topic}&gt;<br>{question}</code>" in page.text
    assert "With this template" in page.text
    assert page.text.index('id="first_option"') < page.text.index('id="prompt_format"')
