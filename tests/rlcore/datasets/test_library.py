import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from rlcore.datasets import Source, library, open_dataset, pinned
from rlcore.errors import UserError
from tests.support.tables import xlsx

ROWS = [{"question": "a", "answer": 1, "other": "x"}, {"question": "a", "answer": 1, "other": "y"}]


def save(source, name="sums", **choices):
    return library.save(name, library.origin_of(Source(str(source), **choices)))


def test_a_version_never_changes_and_the_same_rows_make_no_new_one(write):
    first, _ = save(write(ROWS))
    second, new = save(write([{"question": "b", "answer": 2}]))
    assert (first.source, second.source, new) == ("library:sums@1", "library:sums@2", True)
    assert save(write(json.dumps(ROWS), "b.json")) == (first, False)
    assert library.versions() == [second, first]
    assert (pinned("library:sums"), pinned("sum_digits")) == (second.source, "sum_digits")
    dataset = open_dataset(Source(first.source))
    assert ([problem.columns for problem in dataset], dataset.summary) == (ROWS[:1], first.summary)
    assert [row.line for row in dataset.skipped()] == [2]
    assert open_dataset(Source("library:sums"))[0].question == "b"


def test_the_original_is_kept_for_another_mapping(write):
    save(path := write(ROWS))
    path.unlink()
    assert open_dataset(Source("library:sums@1", prompt_column="other")).size == 2
    version, _ = save("library:sums@1", prompt_column="other")
    assert (version.version, [problem.question for problem in version.open()]) == (2, ["x", "y"])


def test_a_version_is_read_again_from_its_own_sheet_unless_another_is_named(write):
    first = [["Sums"], ["question", "answer", "other"], ["a", 1, "x"]]
    path = write(xlsx(First=first, Second=[["question", "answer"], ["b", 2]]), "a.xlsx")
    save(path, subset="first", header_row=2)
    assert open_dataset(Source("library:sums", reference_column="answer"))[0].question == "a"
    for setting in ("sheet", "subset"):
        assert open_dataset(Source("library:sums", **{setting: "Second"}))[0].question == "b"
    assert library.find("sums").origin(Source("", first_option=0)).source.first_option == 0


def test_a_version_that_was_stored_without_its_sheets_name_finds_it_again(write):
    path = write(xlsx(Key=[["x", "y"], ["c", 3]], Data=[["question", "answer"], ["a", 1]]), "a.xlsx")
    stored = save(path, sheet="Data")[0].folder / "version.json"
    facts = json.loads(stored.read_text())
    del facts["read_as"]["sheet"], facts["summary"]["reading"]
    stored.write_text(json.dumps(facts))
    assert open_dataset(Source("library:sums", reference_column="none"))[0].question == "a"


def test_a_failed_import_leaves_nothing_and_simultaneous_ones_each_get_a_number(write):
    with pytest.raises(UserError, match="no problems"):
        save(write("oops"))
    assert list(library.root().iterdir()) == []
    paths = [write([{"question": "a", "answer": i}], f"{i}.jsonl") for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert sorted(version.version for version, _ in pool.map(save, paths)) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("library:sum", "Did you mean sums"),
        ("library:sums@3", "Use one of: 1"),
        ("library:../*", "no dataset"),
    ],
)
def test_an_unknown_version_is_explained(name, message, write):
    save(write(ROWS))
    with pytest.raises(UserError, match=message):
        open_dataset(Source(name))


def test_a_name_is_never_a_path(write):
    with pytest.raises(UserError, match="cannot name a dataset"):
        save(write(ROWS), "../up")


@pytest.mark.parametrize(("facts", "message"), [('{"format": 99}', "later release"), ("{", "damaged")])
def test_an_unreadable_version_spoils_no_other(facts, message, write):
    (broken, _), (whole, _) = save(write(ROWS)), save(write(ROWS), "other")
    (broken.folder / "version.json").write_text(facts)
    assert library.versions() == [whole]
    with pytest.raises(UserError, match=message):
        library.find(broken.source)


def test_a_python_task_is_a_source(write):
    path = write("def sums():\n    return [{'prompt': 'Q', 'answer': 4}]\n", "tasks.py")
    dataset = open_dataset(Source(f"{path}:sums"))
    assert (dataset[0].columns, dataset.summary.file_sha256) == ({"prompt": "Q", "answer": 4}, None)
    assert save(f"{path}:sums")[0].summary.sha256 == dataset.summary.sha256
