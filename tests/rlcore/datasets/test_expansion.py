"""Small files that stand for huge tables."""

import io
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from rlcore.datasets import read_rows
from rlcore.errors import UserError
from tests.support.tables import xlsx

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
STRINGS = (
    '<Override PartName="/xl/texts.xml" ContentType="application/vnd.openxmlformats-officedocument.'
    'spreadsheetml.sharedStrings+xml"/>'
)
LONG = "x" * 900_000


def row(*strings, rest=""):
    return "<row>" + "".join(f'<c t="s"><v>{index}</v></c>' for index in strings) + f"{rest}</row>"


def workbook(rows):
    texts = "".join(f"<si><t>{text}</t></si>" for text in ("question", "answer", LONG, "Why?"))
    with zipfile.ZipFile(io.BytesIO(xlsx(Sheet=[[1]]))) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    members["[Content_Types].xml"] = members["[Content_Types].xml"].replace("<Over", f"{STRINGS}<Over", 1)
    members["xl/texts.xml"] = f'<sst xmlns="{MAIN}">{texts}</sst>'
    members["xl/worksheets/sheet1.xml"] = (
        f'<worksheet xmlns="{MAIN}"><sheetData>{row(0, 1)}{rows}</sheetData></worksheet>'
    )
    members["xl/media/a.svg"], members["xl/media/b.png"] = '<!DOCTYPE svg [<!ENTITY a "b">]><svg/>', "\0PNG"
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def parquet(column, **options):
    pyarrow.parquet.write_table(pyarrow.table({"question": column}), file := io.BytesIO(), **options)
    return file.getvalue()


def repeated(count):
    return pyarrow.DictionaryArray.from_arrays(pyarrow.array([0] * count, "int32"), [LONG])


FILES = {
    "shared string": (lambda: workbook(row(2, 3) * 2600), "2 GB once decompressed"),
    "empty cells": (lambda: workbook(row(3, 3, rest="<c/>" * 2_000_000)), "row of over 16,384 cells"),
    "far cells": (lambda: workbook(row(3, 3, rest='<c r="XFD2"/>') * 7000), "too many cells"),
    "dictionary": (lambda: parquet(repeated(2600)), "2 GB once decompressed"),
    "encoded texts": (lambda: parquet(repeated(2600), store_schema=False), "2 GB once decompressed"),
    "one list": (
        lambda: parquet(pyarrow.ListArray.from_arrays([0, 100_000], repeated(100_000)), store_schema=False),
        "2 GB once decompressed",
    ),
    "struct": (
        lambda: parquet(pyarrow.StructArray.from_arrays([repeated(2600)], ["text"])),
        "2 GB once decompressed",
    ),
    "nulls": (
        lambda: parquet(pyarrow.ListArray.from_arrays([0, 2_000_000], pyarrow.nulls(2_000_000, "int8"))),
        "1 MB a row",
    ),
    "long row": (lambda: "question,answer\na,b" + "," * 2_000_000, "line 2: the row is over the limit"),
    "wide rows": (lambda: "question,answer\n" + ("a,b" + "," * 900_000 + "\n") * 5, "line 2: .* empty cells"),
    "wide header": (lambda: "question,answer" + "," * 900_000 + "\na,b\n", "line 1: .* empty cells"),
}


@pytest.mark.parametrize("kind", FILES)
def test_it_is_refused_before_the_first_row(write, kind):
    make, cause = FILES[kind]
    with pytest.raises(UserError, match=cause):
        next(read_rows(write(make(), "table")))


def test_the_same_files_are_read_when_they_are_within_the_limits(write):
    for content in (
        workbook(row(2, 3, rest='<c r="XFD2"/>') * 3),
        parquet(repeated(3)),
        parquet([LONG] * 3, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"),
        "question,answer\n" + f"{LONG},b{',' * 16_382}\n" * 3,
    ):
        assert [row["question"] == LONG for _, row in read_rows(write(content, "table"))] == [True] * 3


def test_parquet_keeps_its_nested_and_empty_values(write):
    rows = [{"turns": [{"role": "user", "tags": ["a", None], "n": 1}], "none": None}] * 300
    table = pyarrow.Table.from_pylist(rows).append_column(
        "map", pyarrow.array([[("k", "v")]] * 300, pyarrow.map_(pyarrow.string(), pyarrow.string()))
    )
    pyarrow.parquet.write_table(table, path := write(""), row_group_size=200)
    assert [row for _, row in read_rows(path)] == table.to_pylist()
