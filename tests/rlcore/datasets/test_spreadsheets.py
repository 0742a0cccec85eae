"""Encodings, headers, sheets and numbers, as people save them."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcore.config import validate
from rlcore.datasets import read_rows
from rlcore.datasets.source import NeedsChoice, NeedsMapping
from rlcore.errors import UserError
from rlcore.preflight.rows import check_reading
from rlcore.tasks.assignment import open_assignment
from tests.support.tables import pairs, reusing_files, skipped, xlsx

HEADER = ["question", "answer"]


def table(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue()


def answers(cells, delimiter, question="Sum"):
    return table([HEADER, *([f"{question} no. {i}?", cell] for i, cell in enumerate(cells))], delimiter)


@pytest.mark.parametrize("plain_rows", [0, 1200])
@pytest.mark.parametrize(
    ("encoding", "question"),
    [
        ("utf-8", "A café?"),
        ("utf-16", "A café?"),
        ("cp1252", "A café?"),
        ("cp1252", "What is 6 \u00d7 7?"),
        ("cp1252", "What is £5 more?"),
        ("cp1252", "What is ½ of 8?"),
        ("cp1252", "Wie groß ist die Fläche?"),
        ("cp1251", "Сколько будет два плюс два?"),
        ("cp932", "太郎君は何個のみかんを持っていますか"),
        ("gb18030", "小明一共有多少个苹果"),
    ],
)
def test_the_encoding_is_found_however_late_it_shows(encoding, question, plain_rows, read):
    rows = [HEADER, *([f"{i} " + "x" * 1000, 1] for i in range(plain_rows)), [question, 2]]
    dataset = read(table(rows).encode(encoding), "a.csv")
    assert (dataset[-1].question, dataset.summary.reading.encoding) == (question, encoding)


@reusing_files
@given(st.sampled_from(["", "MZ", "\0\1\2" * 9, "\x1b$B", '<meta charset="windows-1252">']), st.text())
def test_whatever_is_utf_8_is_read_as_that(write, start, text):
    text = f"{start}{text}{start}."
    assert [row for _, row in read_rows(write(table([HEADER, [text, "1"]]), "a.csv"))] == [
        {"question": text, "answer": "1"}
    ]


def test_a_named_encoding_wins_and_must_exist(read):
    polish = table([HEADER, ["Ile to pół złotego?", 50]]).encode("cp1250")
    dataset = read(polish, "a.csv", encoding="Windows-1250")
    assert pairs(dataset) == [("Ile to pół złotego?", "50")]
    assert dataset.summary.reading.describe()[0] == ("Encoding", 'cp1250, as in "pół złotego?"')
    assert read("\ufeffquestion,answer\na,1".encode("utf-16-le"), "a.csv", encoding="utf-16-le").size == 1
    for name in ("ansi1250", "hex"):
        with pytest.raises(UserError, match=f'no encoding "{name}"'):
            read(polish, "a.csv", encoding=name)
    with pytest.raises(UserError, match="xlsx, which has no encoding"):
        read(xlsx(Sheet=[HEADER]), "a.xlsx", encoding="cp1250")


def test_preflight_says_what_was_chosen_for_the_user(write):
    def findings(saved_in, **settings):
        path = write(table([HEADER, ["What is £5 more?", 7]]).encode(saved_in), "a.csv")
        config = validate({"model": {"name": "some/model"}, "tasks": [{"source": str(path), **settings}]})
        return list(check_reading(open_assignment(config, "problems", 0)))

    [finding] = findings("cp1252")
    assert (finding.key, 'cp1252, as in "£5 more?"' in finding.message) == ("tasks.0.encoding", True)
    assert findings("utf-8") == findings("cp1252", encoding="cp1252") == []


SUMS = [[f"Wie viel ist {i},5 mal 2?", str(2 * i + 1)] for i in range(4)]


@pytest.mark.parametrize("save", [lambda rows: table(rows, ";"), lambda rows: xlsx(Sheet=rows)])
@pytest.mark.parametrize(
    ("title", "rows"),
    [
        ([], SUMS),
        ([], [SUMS[0], ["Hauptstadt Frankreichs", "Paris"], *SUMS[1:]]),
        ([["Übungen", "vom 03.05.2025"]], SUMS),
        ([["Übungen", "Klasse 5"], ["Erstellt von", "Anna"]], SUMS),
        ([["Vokabeln", "2025"]], [["Hund", "dog"], ["Katze", "cat"]]),
    ],
)
def test_the_header_is_found_under_a_title_of_several_cells(save, title, rows, read):
    content = save([*title, ["Aufgabe", "Lösung"], *rows])
    with pytest.raises(NeedsMapping, match="columns are: Aufgabe, Lösung") as asked:
        read(content, "a.csv")
    assert asked.value.reading.header_row == len(title) + 1
    assert read(content, "a.csv", prompt_column="aufgabe", reference_column="none").size == len(rows)


@pytest.mark.parametrize("save", [table, lambda rows: xlsx(Sheet=rows)])
def test_a_named_header_row_wins_and_must_hold_names(save, read):
    content = save([HEADER, *(["example", i] for i in range(60)), [], HEADER, ["a", 1]])
    assert pairs(read(content, "a.csv", header_row=63)) == [("a", "1")]
    for row in (62, 99):
        with pytest.raises(UserError, match=f"no column names in row {row}"):
            read(content, "a.csv", header_row=row)


def test_the_user_chooses_among_the_sheets_that_hold_rows(read):
    notes, data = [["Read me"], ["Fill in the data."]], [["Task", "Result"], ["b", 2], ["c", 3]]
    book = xlsx(Notes=notes, Samples=[HEADER, ["a", 1]], Blank=[HEADER], Data=data)
    with pytest.raises(NeedsChoice, match="several sheets: Samples, Data") as asked:
        read(book, "a.xlsx")
    assert (asked.value.setting, asked.value.options) == ("sheet", ["Samples", "Data"])
    assert pairs(read(book, "a.xlsx", sheet="samples")) == [("a", "1")]
    dataset = read(book, "a.xlsx", prompt_column="task", reference_column="result")
    assert (dataset.size, dataset.summary.reading.sheet) == (2, "Data")
    with pytest.raises(NeedsChoice, match="no sheet Date"):
        read(book, "a.xlsx", sheet="Date")


@pytest.mark.parametrize(
    ("delimiter", "typed", "meant"),
    [
        (";", "3,5|1,375|2.400,25|-0,5|7|1.250", "3.5|1.375|2400.25|-0.5|7|1250"),
        (";", "12,5 %|3,20 €|1\u00a0200,5|4,5 kg|1,5E-03", "12.5 %|3.20 €|1200.5|4.5 kg|1.5E-03"),
        (";", "3.5|1,375|1.375", None),
        (";", "3,5|2.5|Bonn", "3.5|2.5|Bonn"),
        ("\t", "0,375|1,375", "0.375|1.375"),
        ("\t", "12,000|1,375", None),
        (",", "18|1,375|1,450,000|3.142", None),
        (",", "18|1,375", None),
        (",", "3,50|2,05|1,375", "3.50|2.05|1.375"),
        (",", "1,2|1,2,3|7", None),
        (",", r"-2,1|\frac{1}{2}|10,080", None),
        (",", "(5)|12|(1,200)|(0.5)|($3.50)|$(4)|(2%)", "-5|12|-1,200|-0.5|-$3.50|-$4|-2%"),
        (";", "(2,5)|3,5|(1.200,50)", "-2.5|3.5|-1200.50"),
        (",", "(1,2)|(3,4)|5|(-1)", None),
        (";", "(1,2)|(3,4)|(0,5)|7", None),
        (",", "|".join(f"({i % 4 + 1})" for i in range(12)), None),
        (",", "5-|12|0.25-", "-5|12|-0.25"),
        (",", "2-|2+|3+", None),
        (",", "Paris|Rome|(1984)", None),
    ],
)
def test_a_reference_is_the_number_that_its_column_means(delimiter, typed, meant, read):
    dataset = read(answers(typed.split("|"), delimiter), "a.csv")
    assert "|".join(problem.reference for problem in dataset) == (meant or typed)


@pytest.mark.parametrize(
    ("delimiter", "typed", "with_comma"),
    [(";", "1,375", "1.375"), (";", "1.375", "1375"), ("\t", "1,375", "1.375"), (",", "3,5", "3.5")],
)
def test_a_column_that_could_mean_two_things_asks(delimiter, typed, with_comma, read):
    content = answers(["7", typed], delimiter)
    with pytest.raises(NeedsChoice, match=f'line 3: {typed} in the column "answer" could be {with_comma} or'):
        read(content, "a.csv")
    assert read(content, "a.csv", decimal="comma")[1].reference == with_comma
    assert read(content, "a.csv", decimal="point")[1].reference == typed
    assert read(content, "a.csv", reference_column="none")[1].columns["answer"] == typed


def test_the_rest_of_the_file_settles_a_column(read):
    assert read(answers(["7", "1,375"], ";", "Add 0,5 to"), "a.csv")[1].reference == "1.375"
    assert read(answers(["7", "1,375"], ";", "Add 0.5 to"), "a.csv")[1].reference == "1,375"
    assert read(answers(["3,5", *["7"] * 30], ",", "Add 0.5 to"), "a.csv")[0].reference == "3,5"
    with pytest.raises(NeedsChoice):
        read(answers(["1,375", "3,5", "2,25"], ",", "Add 0.5 to"), "a.csv")
    assert read(answers(["1,375", *["7"] * 3000, "3,5"], ";"), "a.csv")[0].reference == "1.375"


def test_brackets_beside_minus_signs_are_reported(read):
    dataset = read(answers(["-3", "4", "(5)"], ","), "a.csv")
    assert skipped(dataset) == [(4, 'the "answer" is in brackets, which may or may not make it negative')]


@reusing_files
@given(st.lists(st.decimals(-(10**7), 10**7, places=3), min_size=1), st.booleans())
def test_numbers_come_back_from_a_german_spreadsheet(read, numbers, grouped):
    german = [format(each, ",f" if grouped else "f").translate({44: ".", 46: ","}) for each in numbers]
    dataset = read(answers([*german, "0,5"], ";"), "a.csv")
    assert [problem.reference for problem in dataset] == [*(format(each, "f") for each in numbers), "0.5"]


def test_a_reward_gets_what_a_cell_means_and_the_prompt_what_it_shows(read):
    problem = read("question;answer;target;nums\n2,5;(3,5);1,5;1,2,3\nb;4,5;2;4,5\n", "a.csv")[0]
    assert (problem.question, problem.reference) == ("2,5", "-3.5")
    assert [problem.columns[name] for name in ("answer", "target", "nums")] == ["-3.5", "1.5", "1,2,3"]
    spare = xlsx("0.00", Sheet=[["question", "share", "answer"], ["a", 1 / 3, 1]])
    assert read(spare, "a.xlsx")[0].columns["share"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("save", [table, lambda rows: xlsx(Sheet=rows)])
def test_rows_of_totals_are_skipped_and_questions_about_totals_are_not(save, read):
    kept = [["Total of 2 and 3?", 5], ["total", "gesamt"], ["Sum", 3]]
    dataset = read(save([HEADER, *kept, ["Subtotal", 8], ["Grand Total:", "$8"], ["Summe", 8]]), "a.csv")
    assert pairs(dataset) == [(question, str(answer)) for question, answer in kept]
    assert skipped(dataset) == [(line, "a row of totals") for line in (5, 6, 7)]


@pytest.mark.parametrize("question", ["What is 8 ÷ 2 \u00d7 3?", "Café à 2 € \u00d7 3, Größe?"])
def test_western_signs_are_not_taken_for_cyrillic(question, read):
    dataset = read(answers(range(12), ",", question).encode("cp1252"), "a.csv")
    assert dataset[0].question == f"{question} no. 0?"


def test_an_accountants_dash_is_zero(read):
    cells = [" $-   ", " -   € ", " -   ", " $5.00 ", "7", "8", "-"]
    references = [each.reference for each in read(answers(cells, ","), "a.csv")]
    assert (references[:3], references[-1]) == (["0", "0", "0"], "-")
