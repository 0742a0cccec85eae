import csv
import datetime
import gzip
import io
import json
import zipfile

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcore.datasets import formats, read_rows
from rlcore.datasets.formats import parquet, workbook
from rlcore.errors import UserError
from rlcore.formats.cells import cell_text, plain
from tests.support.tables import pairs, reusing_files, skipped, xlsx

ROWS = [{"question": "Two, or so?", "answer": "2"}, {"question": 'Café "x"\nor tea?', "answer": "007"}]
PAIRS = [tuple(row.values()) for row in ROWS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
CSV = 'question,answer\n"Two, or so?",2\n"Café ""x""\nor tea?",007\n'
SEMICOLONS = 'question;answer\nTwo, or so?;2\n"Café ""x""\nor tea?";007\n'


def parquet_of(table):
    pyarrow.parquet.write_table(table, file := io.BytesIO())
    return file.getvalue()


def zipped(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return file.getvalue()


TABLE = [["question", "answer"], *PAIRS]
SAVED = {
    "bom.jsonl": "\ufeff" + LINES,
    "crlf.jsonl": LINES.replace("}\n", "}\r\n"),
    "cr.jsonl": LINES.replace("}\n", "}\r"),
    "blank.jsonl": "\n" + LINES.replace("}\n", "}\n  \n"),
    "unended.jsonl": LINES.rstrip(),
    "case.jsonl": LINES.replace('"question"', '"Question "').replace('"answer"', '"ANSWER"'),
    "aliases.jsonl": LINES.replace('"question"', '"problem"', 1).replace('"answer": "2"', '"solution": 2'),
    "lines.txt": LINES,
    "lines.json": LINES,
    "lines.csv": LINES,
    "comment.txt": "# exported today\n" + LINES,
    "cut-first-line.json": '{"question": "a", "answer":\n' + LINES,
    "packed.jsonl.gz": gzip.compress(LINES.encode()),
    "array.json": json.dumps(ROWS),
    "indented.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 2, "tags": ["a"], "data": ROWS, "end": {}}),
    "wrapped-indented.json": json.dumps({"data": ROWS}, indent=1),
    "jq.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "clean.csv": CSV,
    "wide.jsonl": LINES.encode("utf-16"),
    "unmarked.csv": CSV.encode("utf-16-le"),
    "windows.csv.gz": gzip.compress(CSV.encode("cp1252")),
    "total.csv": CSV + "Total,9\n",
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "excel.csv": "\ufeff" + SEMICOLONS.replace("r\n", "r\r\n").replace("2\n", "2\r\n"),
    "hint.csv": "sep=;\n" + SEMICOLONS,
    "title.csv": "Sums, week 3\nBy,Ann\n\n" + CSV,
    "padded-title.csv": "Sums;\n;\n" + SEMICOLONS + ";\n",
    "case.csv": CSV.replace("question,answer", " Question , ANSWER"),
    "empty-columns.csv": CSV.replace("answer\n", "answer,,\n").replace("2\n", "2,,\n"),
    "index.csv": ",question,answer\n" + '0,"Two, or so?",2\n1,"Café ""x""\nor tea?",007\n',
    "joined.csv": CSV.replace("2\n", "2\nquestion,answer\n"),
    "tabs.tsv": SEMICOLONS.replace(";", "\t"),
    "clean.parquet": parquet_of(pyarrow.Table.from_pylist(ROWS)),
    "clean.xlsx": xlsx(Sheet=TABLE),
    "title.xlsx": xlsx(Notes=[["Read me"]], Data=[["Sums"], [], *([None, *row] for row in TABLE)]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(name, read):
    assert pairs(read(SAVED[name], name)) == PAIRS


REFUSED = {
    "empty.jsonl": (b"", "it is empty"),
    "header.csv": ("question,answer\n", "it has no rows"),
    "fenced.json": (f"```json\n{json.dumps(ROWS)}\n```", "line 1: found '`' outside the rows"),
    "picture.csv": (bytes(range(256)) * 4, "is not text.*Set encoding"),
    "cut-letter.csv": ("question,answer\né,é".encode()[:-1], "not utf-8 text.*Set encoding"),
    "table.jsonl": (CSV, "not a JSON"),
    "cut.json": (json.dumps(ROWS, indent=1)[:-2], "not valid JSON at line 9: the file ends too soon"),
    "two.json": (json.dumps({"train": ROWS, "test": ROWS}), "train, test. Name one as the split"),
    "long.json": (json.dumps([{"question": "x" * 4_000_000}]), "line 1: the row is over the limit of 1 MB"),
    "cut.gz": (gzip.compress(LINES.encode())[:-9], "damaged or unfinished"),
    "unclosed.csv": ('question,answer\na,1\n"b,2\nc,3\n', "line 3: a quote opens"),
    "closed-later.csv": ('question,answer\n"b,2\n"c",3\n', "line 2: a quote opens"),
    "unclosed-last.tsv": ('question\tanswer\na\t"1', "line 2: a quote opens"),
    "twice.csv": ("question,answer,Answer\na,1,2\n", '2 columns named "answer"'),
    "headless.csv": ("a,1\nb,2\n", "Its columns are: a, 1"),
    "cut.parquet": (SAVED["clean.parquet"][:-20], "cannot be read as Parquet"),
    "cut.xlsx": (SAVED["clean.xlsx"][:-200], "cannot be read as an xlsx"),
    "sheets.xlsx": (xlsx(Train=TABLE, Test=TABLE), "Train, Test. Set sheet"),
    "archive.zip": (zipped("a.csv", CSV), "Unzip it"),
    "old.xls": (b"\xd0\xcf\x11\xe0 and so on", "old or password-protected"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_unreadable_file_is_refused_with_the_cause(name, read):
    content, message = REFUSED[name]
    with pytest.raises(UserError, match=message):
        read(content, name)


def test_a_sheet_or_a_list_can_be_named(read):
    assert pairs(read(xlsx(Train=TABLE, Test=TABLE[:2]), "a.xlsx", subset="test")) == PAIRS[:1]
    assert pairs(read(json.dumps({"train": ROWS, "test": ROWS[1:]}), "a.json", split="test")) == PAIRS[1:]
    with pytest.raises(UserError, match="has no splits"):
        read(LINES, split="test")


def test_cells_stay_as_typed(read):
    typed = ["007", "1.50", "null", "NA", "1e3", "TRUE"]
    table = "question,answer\n" + "".join(f"q{cell},{cell}\n" for cell in typed)
    assert [problem.reference for problem in read(table, "a.csv")] == typed
    numbers = ["4", "1.50", "1E3", "-0", "9" * 5000, "[1.50, 2]"]
    array = ", ".join(f'{{"question": "q{cell[:5]}", "answer": {cell}, "p": 0.10}}' for cell in numbers)
    dataset = read(f"[{array}]", "a.json")
    assert [problem.reference for problem in dataset] == numbers
    assert b'"extra": {"p": 0.10}' in next(dataset.canonical())
    assert dataset[0].columns == {"question": "q4", "answer": 4, "p": 0.1}
    narrow = pyarrow.table({"question": ["a"], "answer": pyarrow.array([0.1], "float32")})
    assert read(parquet_of(narrow), "a.parquet")[0].reference == "0.1"


@pytest.mark.parametrize(
    ("value", "pattern", "shown"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (1.5, "0.00", "1.50"),
        (7, "000", "007"),
        (0.355, "0.0%", "35.5%"),
        (-12500, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "-$12,500.00"),
        (-5, "0;(0)", "-5"),
        (1125, "#,##0", "1,125"),
        (0.125, "0%", "12.5%"),
        (0.07, "0%", "7%"),
        (2.6, "0", "2.6"),
        (1234.567, '#,##0.0" kg"', "1,234.567 kg"),
        (1.1 * 3 - 3.2, "0.00", "0.10"),
        (0.3, "# ?/?", "0.3"),
        (1 / 3, "# ?/?", "1/3"),
        (1 / 3, "0.00", 'the "answer" is shown rounded, and either value could be meant'),
        (1 / 3, "0%", 'the "answer" is shown rounded, and either value could be meant'),
        (1.5, "# ?/?", "1 1/2"),
        (datetime.datetime(2024, 2, 1), "mm-dd-yy", "2024-02-01"),
        (datetime.datetime(2024, 2, 1, 15, 4), "d-mmm-yyyy h:mm AM/PM", "1-Feb-2024 3:04 PM"),
        (1500, "0.0E+00", 'the "answer" has the number format 0.0E+00'),
        ("#DIV/0!", "General", 'the "answer" is the spreadsheet error #DIV/0!'),
    ],
)
def test_a_workbooks_cell_is_read_as_displayed_or_skipped(value, pattern, shown, read):
    dataset = read(xlsx(pattern, Sheet=[TABLE[0], ["a", value], ["b", 1]]), "a.xlsx")
    assert (skipped(dataset)[0][1] if dataset.summary.skipped else dataset[0].reference) == shown


def test_ragged_rows_are_reported_by_the_line_they_start_on(read):
    dataset = read('question,answer\n"a\nb",1\nc,1,000\nd\n"e" f,2\ng,3,,\n', "a.csv")
    assert pairs(dataset) == [("a\nb", "1"), ("g", "3")]
    assert skipped(dataset) == [
        (4, "has more cells than the header"),
        (5, "has fewer cells than the header"),
        (6, "has text after a closing quote"),
    ]
    assert pairs(read('question\tanswer\n"e" f\t2\n', "a.tsv")) == [('"e" f', "2")]


@pytest.mark.parametrize("place", [0, 1])
def test_an_over_long_line_is_skipped(place, read):
    dataset = read([*ROWS[:place], {"question": "x" * 2_500_000, "answer": 1}, *ROWS[place:]])
    assert (pairs(dataset), skipped(dataset)) == (PAIRS, [(place + 1, "over the limit of 1 MB a row")])


def test_a_document_larger_than_the_buffer_keeps_its_rows_and_lines(read):
    rows = [{"question": f"{i} " + "é" * 9_000, "answer": i} for i in range(100)]
    for indent, last_line in ((None, 1), (1, 399)):
        dataset = read(json.dumps({"rows": rows}, indent=indent), "a.json")
        assert [problem.columns for problem in dataset] == rows
        assert dataset.numbered(-1)[0] == last_line


def test_a_file_past_a_limit_is_refused_before_it_is_parsed(read, write, monkeypatch):
    with write("").open("wb") as file:
        file.truncate(2_000_000_001)
    with pytest.raises(UserError, match=r"limit of 2 GB\."):
        list(read_rows(file.name))
    with pytest.raises(UserError, match="limit of 5,000,000 rows"):
        read(b"{}\n" * 5_000_001)
    for module in (formats, parquet, workbook):
        monkeypatch.setattr(module, "MAX_FILE_BYTES", 50_000)
    rows = [{"question": "x" * 1000, "answer": "1"}] * 100
    small = {
        "a.gz": gzip.compress(json.dumps(rows).encode()),
        "a.parquet": parquet_of(pyarrow.Table.from_pylist(rows)),
        "a.xlsx": xlsx(Sheet=[[f"{i}" + "x" * 1000] for i in range(100)]),
    }
    for name, content in small.items():
        with pytest.raises(UserError, match="once decompressed"):
            read(content, name)


def test_raw_rows_come_with_their_lines_and_a_bad_one_stops_them(write):
    rows = read_rows(write('\n{"response": "a", "reference": [1.50]}\nnonsense\n'))
    line, row = next(rows)
    assert (line, cell_text(row["reference"]), plain(row)["reference"]) == (2, "[1.50]", [1.5])
    with pytest.raises(UserError, match="line 3: not a JSON object"):
        next(rows)
    with pytest.raises(UserError, match="no file at"):
        next(read_rows("/no/such.jsonl"))


@reusing_files
@given(
    st.lists(st.tuples(*[st.text('ab ,;\t|"\n\r\\é', min_size=1).filter(str.strip)] * 2), min_size=1),
    st.sampled_from(",;\t"),
)
def test_whatever_a_csv_writer_writes_is_read_back(write, rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("question", "answer"), *rows])
    assert [tuple(row.values()) for _, row in read_rows(write(text.getvalue(), "a.csv"))] == rows


@reusing_files
@given(st.sampled_from(sorted(SAVED)), st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(read, name, data):
    content = SAVED[name] if isinstance(SAVED[name], bytes) else SAVED[name].encode()
    at = data.draw(st.integers(0, len(content)))
    damaged = content[:at] + data.draw(st.binary(max_size=3)) + content[at + data.draw(st.integers(0, 3)) :]
    try:
        outcome = pairs(read(damaged, name))
    except UserError as error:
        outcome = name in str(error)
    assert outcome
