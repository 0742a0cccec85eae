"""Rows that share a prompt: which are kept, how they are held out, and what preflight says of them."""

import json
from contextlib import closing
from dataclasses import asdict, replace

import pytest

from rlcore.datasets import Source, library, open_dataset, upgrade
from rlcore.datasets.build import build
from rlcore.datasets.store import Files
from rlcore.models.prompts import Prompter
from rlcore.preflight.rows import check_rows
from rlcore.tasks.assignment import open_assignments
from rlcore.tasks.mix import Copies, Mix, make_feeders
from rlcore.types import Problem
from rlcore.verifiers.registry import Verifiers
from tests import tiny

GAME = [{"id": i, "prompt": f"Guess {i % 2}.", "My Secret": i // 2} for i in range(40)]
BY_ANSWER = [{"prompt": row["prompt"], "answer": row["My Secret"]} for row in GAME]
CODE = """
def secret(completions, my_secret, **kwargs): return [0.0] * len(completions)
def answer(completions, **kwargs): return [0.0 for _ in kwargs["answer"]]
def neither(completions, **kwargs): return [0.0] * len(completions)
def game(): return [{"prompt": "Guess.", "my_secret": i} for i in range(9)]
"""


@pytest.fixture
def opened(write):
    """The config and the assignment of one task, graded by a function of CODE if one is named."""
    code = write(CODE, "own.py")

    def open_(source, reward=None, **settings):
        name = str(write(source)) if isinstance(source, list) else source.replace("own.py", str(code))
        task = {"source": name, "examples": 0, "verifier": f"{code}:{reward}" if reward else "auto"}
        config = tiny.config(tasks=[task | settings], eval={"problems": 10})
        return config, open_assignments(config, "problems", {}, print)[0]

    return open_


@pytest.fixture
def problems(opened):
    return lambda *given: list(opened(*given)[1].task)


@pytest.fixture
def findings(opened):
    return lambda *given, **settings: list(check_rows(opened(*given, **settings)[1]))


@pytest.fixture
def sides(opened, tokenizer):
    def held_out_and_trained(*given):
        config, assignment = opened(*given)
        with Verifiers() as verifiers:
            mix = Mix(
                config,
                make_feeders(config, [assignment], Prompter(config, tokenizer, None), verifiers, print),
            )
            return [{prompt.problem for prompt in side} for side in (mix.held_out, mix.draw(200))]

    return held_out_and_trained


@pytest.fixture
def imported(write):
    return lambda rows: library.save("set", library.origin_of(Source(str(write(rows)), holds="any")))[0]


@pytest.fixture
def stored_earlier(imported):
    """A version as it was written under the first rules: one column asks, and a prompt is kept once."""

    def store(rows, prompt, reference, layout):
        version = imported(rows)
        then = replace(version.summary, layout=layout, prompt_column=prompt, reference_column=reference)
        origin = version.origin(Source("", holds="problems"))
        with closing(Files.inside(version.folder, "wb")) as files:
            summary = build(
                origin.rows(), origin.source, files, None, None, upgrade.reader_for(then, origin.source)
            )
        facts = json.loads((path := version.folder / "version.json").read_text())
        fields = list(asdict(summary).items())
        facts["summary"] = dict(fields[: [name for name, _ in fields].index("reading")])
        path.write_text(json.dumps(facts))
        return library.find(version.source)

    return store


def test_a_row_repeats_another_only_in_what_its_rewards_take(problems):
    again = [row | {"id": "other"} for row in GAME]
    assert len({each.id for each in problems(GAME + again, "secret")}) == 40
    assert len(problems(GAME, "neither")) == len(problems(BY_ANSWER, "neither")) == 2
    assert len(problems(BY_ANSWER, "answer")) == len(problems(BY_ANSWER * 2)) == 40
    assert len({each.id for each in problems("own.py:game", "secret")}) == 9


def test_a_games_ids_depend_on_neither_the_order_nor_the_file(problems, read):
    converted = [json.loads(line) for line in b"".join(read(GAME, holds="any").canonical()).splitlines()]
    ids = [{each.id for each in problems(rows, "secret")} for rows in (GAME, GAME[::-1], converted)]
    assert ids[0] == ids[1] == ids[2]


def test_an_ordinary_tasks_ids_are_those_of_its_prompts(problems):
    rows = [{"prompt": f"Q{i}", "my_secret": i} for i in range(20)] + [{"prompt": "Q0", "my_secret": 7}]
    *ordinary, second = problems(rows, "secret")
    assert [each.id for each in ordinary] == [Problem(f"Q{i}", "").id for i in range(20)]
    assert second.id != ordinary[0].id


@pytest.mark.parametrize(("rows", "reward"), [(GAME, "secret"), (BY_ANSWER, "answer")])
def test_a_game_is_held_out_row_by_row(rows, reward, sides):
    held_out, trained = sides(rows, reward)
    assert (len(held_out), len(trained), held_out & trained) == (10, 30, set())


@pytest.mark.parametrize(("twice", "reward"), [(20, None), (5, "answer")])
def test_another_reference_never_puts_a_prompt_on_both_sides(twice, reward, sides):
    rows = [{"question": f"Q{i % 20}", "answer": i} for i in range(20 + twice)]
    held_out, trained = ({each.question for each in side} for side in sides(rows, reward))
    assert (len(held_out), len(trained), held_out & trained) == (10, 10, set())


@pytest.mark.parametrize(("rows", "reward"), [(GAME, "secret"), (BY_ANSWER, "answer")])
@pytest.mark.parametrize("size", [1, 10])
def test_an_evaluation_set_takes_only_its_own_rows_from_a_game(rows, reward, size, problems):
    copies = Copies(problems(rows[:size], reward))
    assert [len(copies.of(each)) for each in problems(rows, reward)] == [1] * size + [0] * (40 - size)


def test_an_upload_keeps_a_game_whose_reward_comes_later(imported, problems):
    version = imported(GAME + [row | {"id": "other"} for row in GAME[:3]])
    assert (version.summary.rows, version.summary.duplicates) == (40, 3)
    assert version.summary.describe_shared().startswith("38 rows have the prompt of an earlier row")
    assert problems(version.source, "secret") == problems(GAME, "secret")
    assert len(problems(version.source, "neither")) == 2


@pytest.mark.parametrize(
    ("rows", "reward", "reference", "layout"),
    [(GAME, "secret", None, "TRL prompt-only"), (BY_ANSWER, "answer", "answer", "question and answer")],
)
def test_a_game_in_an_older_version_gets_its_rows_back(
    rows, reward, reference, layout, stored_earlier, problems
):
    version = stored_earlier(rows, "prompt", reference, layout)
    assert version.summary.rows == 2
    assert problems(version.source, reward) == problems(rows, reward)


def test_an_older_version_keeps_its_rows_and_preflight_says_what_they_lack(
    stored_earlier, problems, findings
):
    rows = [
        {"question": f"Q{i % 19}", "choices": ["oak", "elm"], "answer": i % 2, "my_secret": 0}
        for i in range(20)
    ]
    version = stored_earlier(rows, "question", "answer", "question and answer")
    for reward in (None, "answer", "secret"):
        assert problems(version.source, reward) == [Problem(f"Q{i}", str(i % 2)) for i in range(19)]
    [finding] = findings(version.source)
    assert (finding.severity, finding.code) == ("error", "outdated_version")
    assert 'lack what is in the column "choices"' in finding.message
    again, _ = library.save("set", library.origin_of(Source(version.source, holds="any")))
    assert open_dataset(Source(again.source)).summary.suits == "choice"
    assert "error" not in [each.severity for each in findings(again.source)]


def test_many_rows_with_one_prompt_and_other_references_are_an_error(findings, stored_earlier):
    rows = [
        {"ID": i, "question": "How many?", "Scene": f"{i} cats", "solution": i, "answer": i} for i in range(9)
    ]
    older = stored_earlier(rows, "question", "answer", "question and answer")
    for [finding] in (findings(rows), findings(older.source)):
        assert (finding.severity, finding.code) == ("error", "shared_prompts")
        assert finding.message.endswith('The model does not see the column "Scene".')
        assert 'prompt_format, as in "{Scene}\\n\\n{question}"' in finding.fix
    assert findings(rows, prompt_format="{Scene}\\n\\n{question}") == findings(BY_ANSWER, "answer") == []
    assert [each.severity for each in findings(rows, "answer")] == ["warning"]
    [few] = findings([{"question": f"Q{i % 98}", "answer": i} for i in range(100)])
    assert few.severity == "warning"


def test_a_prompt_that_leaves_out_its_options_is_an_error(findings):
    rows = [{"question": "Q", "choices": ["oak", "elm"], "answer": 0}]
    [finding] = findings(rows, prompt_format="{question}")
    assert (finding.severity, finding.code) == ("error", "options_not_shown")


@pytest.mark.parametrize(
    ("cells", "is_media"),
    [
        ({"images": [{"bytes": "iVBO", "path": None}]}, True),
        ({"Figure": "figures/7.PNG"}, True),
        ({"speech": {"array": [0.1], "sampling_rate": 16000}}, True),
        ({"prompt": [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Q"}]}]}, True),
        ({"prompt": [{"role": "user", "content": [{"type": "audio_url", "value": "a.wav"}]}]}, True),
        ({"image": None, "images": [], "has_image": False}, False),
        ({"image": "python:3.12", "answer": "cat.png"}, False),
    ],
)
def test_images_and_audio_are_an_error_even_in_one_row(cells, is_media, findings):
    rows = [{"prompt": f"Q{i}", "answer": i} for i in range(700)]
    rows[500] |= cells
    assert [(each.severity, each.code) for each in findings(rows)] == [("error", "media_in_rows")] * is_media


def test_a_format_that_names_the_reference_is_an_error_under_a_built_in_verifier(findings):
    rows = [{"question": f"Q{i}", "answer": i} for i in range(9)]
    [finding] = findings(rows, prompt_format="{question} {Answer}")
    assert (finding.severity, finding.code) == ("error", "reference_in_prompt")
    assert findings(rows, "answer", prompt_format="{question} {answer}") == []
    assert findings([{"question": "Q", "correct_answer": "oak", "distractor1": "elm"}]) == []


@pytest.mark.parametrize(
    "cells",
    [{"evidence": [{"title": "Oaks", "text": "Oaks shed their leaves."}]}, {"candidates": ["a", "b"]}],
)
def test_a_column_that_the_import_leaves_out_is_reported(cells, findings):
    assert [each.code for each in findings([{"question": "Q", "answer": 1} | cells])] == ["column_not_shown"]
