import datetime
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcore.formats.answers import last_box, lenient_answers
from rlcore.formats.templates import TEMPLATES
from rlcore.system.pool import Outcome, Pool
from rlcore.types import Problem, Submission
from rlcore.verifiers.math import MathVerifier
from rlcore.verifiers.math.moments import same_moment
from rlcore.verifiers.math.numbers import read_number


@pytest.fixture(scope="module")
def verifier():
    with closing(MathVerifier()) as verifier:
        yield verifier


def score(verifier, reference, answer, **problem):
    return verifier.score([Submission(Problem("", reference, **problem), answer)])[0]


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        ("12500", r"\$12,500"),
        ("12,500", "12{,}500"),
        ("18", "18.0"),
        ("18", "18 dollars"),
        ("18", r"18 \text{ dollars}"),
        ("18", "**$18**."),
        ("18", "She makes $18 a day."),
        ("18", r"$\boxed{18}$"),
        ("18", "I think there will be 18 of them."),
        ("18", "Mr. Smith goes to the farmers' market 18 times."),
        ("18", "The total is: *18*"),
        ("18", "$18/hour"),
        ("18", "18 km/h"),
        ("2000000", r"2 \text{ million}"),
        (r"\frac12", r"The answer is $\frac{2}{4}$."),
        ("120", "5!"),
        ("Yes", r"\text{yes}"),
        ("-3", "\u22123"),
        ("-3", "-$3"),
        ("1e3", "1000"),
        ("35%", "35"),
        ("12.5", r"12.5\%"),
        ("35%", "0.35"),
        (r"\frac{14}{3}", "14/3"),
        (r"\frac{1}{3}", "0.333333"),
        (r"\frac{1}{2^{81}}", "2^{-81}"),
        (r"2\sqrt{2}", r"$\sqrt{8}$"),
        (r"\left( 3, \frac{\pi}{2} \right)", r"(3, \pi/2)"),
        ("5", "x = 5"),
        ("1 < x < 2", "(1, 2)"),
    ],
)
def test_equal(verifier, reference, answer):
    assert score(verifier, reference, answer).value == 1


@pytest.mark.parametrize(
    ("reference", "answer"),
    [
        (r"\frac{1}{2^{81}}", r"\frac{1}{2^{80}}"),
        (r"\frac{1}{2^{81}}", "0.0"),
        ("0.0000001", "0.0000002"),
        ("5", "5 or 7"),
        ("7", "5, 7"),
        ("2", "2 million"),
        ("2", r"2 \text{ million}"),
        ("4", r"4 \text{ squared}"),
        ("4", "the square root of 4"),
        ("2", "2 and a half"),
        ("2", "2 xy"),
        ("5", "5!"),
        ("5", "0.5"),
        ("listen", "silent"),
        ("2", "2 pi"),
        ("2", "2x"),
        ("5", "not 5"),
        ("5", "more than 5"),
        ("3", "-3"),
        ("35%", "0.35%"),
        ("(1, 2)", "1 < x < 2"),  # the mirror of an equal pair: the order of arguments matters
        ("1", r"\frac{"),
    ],
)
def test_not_equal(verifier, reference, answer):
    assert score(verifier, reference, answer).value == 0


@pytest.mark.parametrize(
    ("answer", "value"),
    [(r"2 \times 3", 0), ("12/2", 0), ("6", 1), ("2 * 3 = 6", 1), ("6!", 1), ("6 \u2705", 1), ("*6*", 1)],
)
def test_the_question_is_not_an_answer_to_a_built_in_task(verifier, answer, value):
    assert score(verifier, "6", answer, plain_number=True).value == value


def assert_graded(verifier, reference, right, wrong, question=""):
    problem = Problem(question, reference)
    assert verifier.objection(problem) is None
    scores = verifier.score([Submission(problem, answer) for answer in (reference, *right, *wrong)])
    assert [score.extracted for score in scores if score.correct] == [reference, *right]


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        (
            "$25",
            ["25", "25 dollars", r"\$25", "$25 per hour", "$25$", "He has $25 in all."],
            ["25 cents", "€25"],
        ),
        (r"\$25", ["25 USD"], [r"25\text{ cents}", "He has 25 cents left.", "25%", "25¢"]),
        ("25 cents", ["25", "$25$", r"$25$ cents"], ["$25", r"\$25", "It costs $25."]),
        ("7 m", ["7", "7m", "7 metres", r"7\,\mathrm{m}", "7 Meters long"], ["7 km", "7km", "7 m^2", "7 s"]),
        ("7 kg", ["7 kilograms", "7 KG", "7 in total"], ["7 g", r"7\text{ mg}", "7 pounds", "7 in"]),
        ("2 kWh", ["2 kilowatt-hours"], ["2 kW"]),
        ("2 m/s", ["2 m s^{-1}"], ["2 N m"]),
        ("12 V", ["12", "12 volts"], ["12 mV", "12 A"]),
        ("3 hours", ["3 h", "3 hrs", "3 hours per week"], ["3 minutes", "3 days"]),
        (r"6\text{ cm}^2", ["6", "6 square centimeters", "6 cm²", "6 sq cm"], ["6 cm", r"6\text{ cm}^3"]),
        ("60 km/h", ["60", "60 kilometers per hour", r"60\ \mathrm{km\,h^{-1}}"], ["60 mph", "60 km"]),
        ("9.8 m/s^2", ["9.8", r"9.8 \mathrm{~m} / \mathrm{s}^{2}"], ["9.8 m/s", "9.8 ft/s^2"]),
        (r"\frac{1}{2}\text{ L}", ["0.5 liters", r"\frac12"], ["0.5 mL", r"\frac12\text{ gallon}"]),
        ("20°C", ["20", "20 degrees", r"20^\circ\text{C}", "20 degrees Celsius"], ["20°F", "20 K"]),
        (r"30^\circ", ["30 degrees"], ["30 radians"]),
        ("2 million dollars", [r"\$2,000,000"], ["2 million euros"]),
        (r"4 \mu\text{m}", ["4 micrometers"], ["4 mm"]),
        (r"\frac{1}{2} kA", [r"\frac{Ak}{2}"], [r"\frac12"]),
        ("2 A B", ["2 B A"], []),
    ],
)
def test_units_that_both_sides_state_must_agree(verifier, reference, right, wrong):
    assert_graded(verifier, reference, right, wrong)


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        (
            "2023-03-04",
            [
                "2023/3/4",
                "4 March 2023",
                "Mar. 4th, 2023",
                r"\text{March } 4^{\text{th}}, 2023",
                "04.03.2023",
            ],
            ["2016", "2023-04-03", "3/4/2023", "4/3/2023", "March 4", "March 2023", "2023", "3 April 2023"],
        ),
        (
            "2023-03-04T00:00:00",
            ["It was on Saturday, the 4th of March, 2023.", "2023年3月4日", "04-Mar-2023"],
            ["2023-03-04 or 2023-03-05", "before March 4, 2023", "2023-03-04 + 1"],
        ),
        ("March 14, 2023", ["2023-03-14", "3/14/2023", "14/03/2023"], ["2023-03-15", "14"]),
        ("3/4/2023", ["03/04/2023"], ["4/3/2023", r"\frac{3}{8092}"]),
        ("2023-03", ["March 2023"], ["2020"]),
        ("2016", [], ["2023-03-04"]),
        ("2023-03-04 16:20:00", ["March 4, 2023 at 4:20 pm"], ["2023-03-04", "2023-03-05 16:20"]),
        ("16:20", ["4:20 PM", "16:20:00", r"4{:}20\text{ p.m.}"], ["8:10", "4/5", "0.8", "4:20", "4:20 am"]),
        ("7:15", ["07:15", "7:15 am", "At 7:15."], ["14:30", "7:16", "7:15 or 8:15"]),
        (r"\text{4:30 p.m.}", ["16:30", "4:30"], ["4:30 a.m.", "2:15 pm"]),
        ("09:00:00", ["9 am", "9:00", "9 o'clock"], ["9 pm", "18:00"]),
        ("12:00", ["noon", "12 pm"], ["0:00"]),
        ("2:5", ["4:10", r"\frac{2}{5}"], ["5:2"]),
        ("12:16", ["3:4"], ["4:3"]),
        ("5:12", [r"\frac{5}{12}", "50:120"], ["12:5"]),
    ],
)
def test_dates_and_clock_times_are_not_arithmetic(verifier, reference, right, wrong):
    assert_graded(verifier, reference, right, wrong)


def test_the_question_tells_a_ratio_from_a_time(verifier):
    assert_graded(verifier, "5:12", ["10:24", "5/12"], ["5:13"], "What is the ratio of boys to girls?")
    assert_graded(verifier, "5:12", ["5:12 pm"], ["10:24", "5/12"], "When does the train leave?")


@given(st.dates(datetime.date(1000, 1, 1), datetime.date(2999, 1, 1)), st.integers(0, 400))
def test_a_date_matches_itself_alone(date, days):
    other = date + datetime.timedelta(days % 200 * (days % 2))
    for form in ("%Y-%m-%d", "%B %d, %Y", "%d %b %Y", "%d.%m.%Y"):
        assert same_moment(date.isoformat(), other.strftime(form), "") == (date == other)


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        (r"3\mathrm{e}", ["3e", r"\mathrm{e}\cdot 3"], ["3"]),
        (r"\frac{1}{\mathrm{e}}", ["e^{-1}", r"\frac1e", r"\mathrm{e}^{-1}"], ["1"]),
        (r"2\mathrm{e}-1", ["2e-1", "-1+2e"], ["0.2", "1"]),
        (r"\pi\mathrm{e}^{2}", [r"e^2\pi"], [r"\pi"]),
        (r"1+2\mathrm{i}", ["2i+1", r"1 + 2\text{i}"], ["3", "1-2i"]),
        ("2i", [r"2\mathrm{i}", r"(1+\mathrm{i})^2"], ["2"]),
        (
            "4.5e33",
            [r"4.5\times 10^{33}", r"45 \cdot 10^{32}", "4.5 x 10^33", "4.5E+33"],
            [r"4.5\times10^{32}"],
        ),
        ("4.5e33", [r"L = 4.5\times10^{33}", r"4.5 \times 10^{33} \text{ erg/s}", "x=4.5e33"], ["148.5e"]),
        ("1e-5", ["10^{-5}", r"\frac{1}{100000}", "1\u00d710\u207b\u2075"], ["10^{-6}", "0"]),
        (r"1.6\times10^{-19}", ["1.6e-19", "1.6e-19 C"], ["1.6e-20", "1.7e-19"]),
        ("(1e3, 2.5e-2)", ["(1000, 0.025)"], ["(1000, 0.25)"]),
        (r"x=1, x=2\pm\sqrt{3}", [r"x=2\pm\sqrt3 \text{ or } x=1", r"1, 2\pm\sqrt3"], [r"x=1, x=2+\sqrt3"]),
        ("B", ["B) 12", r"\textbf{(B)}\ 12", r"\text{B. heron}", "(B)"], ["C) 12", "B) 1 or C) 2", "2B"]),
        (r"\text{(E)}", ["E", "(E) 5"], ["(D) 5"]),
    ],
)
def test_constants_powers_of_ten_and_labels_are_read_in_any_spelling(verifier, reference, right, wrong):
    assert_graded(verifier, reference, right, wrong)


def test_grading_works_from_a_thread(verifier):
    with ThreadPoolExecutor() as threads:
        assert threads.submit(score, verifier, "5", r"\frac{10}{2}").result().correct


@pytest.mark.parametrize(
    ("reference", "accepted"),
    [
        ("???", 0),
        (r"\frac{", 0),
        ("We add 2 and 3 to get 5.", 0),
        (r"\frac12", 1),
        ("7", 1),
        ("2xy + abc", 1),
    ],
)
def test_only_a_reference_that_is_mathematics_is_accepted(verifier, reference, accepted):
    assert (verifier.objection(Problem("", reference)) is None) == accepted


def test_a_power_tower_is_killed_and_wrong_and_the_next_answer_is_graded():
    before = set(psutil.Process().children())
    with closing(MathVerifier(seconds=1)) as verifier:
        tower = score(verifier, "5", "9^{9^{9^{9}}}")
        assert (tower.value, tower.status) == (0, "timeout")
        assert score(verifier, "5", "10/2").correct
    assert set(psutil.Process().children()) == before


def test_the_pool_survives_a_memory_hog_a_crash_and_an_exception(tmp_path, monkeypatch):
    (tmp_path / "evaluator.py").write_text("import os\nhandle = lambda code: eval(code)\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with closing(Pool("evaluator", seconds=30, memory_bytes=200_000_000)) as pool:
        outcomes = pool.map([["len(b'x' * 2**30)"], ["os._exit(3)"], ["1 / 0"], ["print('noise') or 2"]])
    assert [outcome.status for outcome in outcomes[:3]] == ["memory", "error", "error"]
    assert outcomes[3] == Outcome("ok", 2)


@given(st.integers(-(10**12), 10**12), st.sampled_from(["{}", "{:,}", "{}.", "{}.00", "${:,}$", "{} apples"]))
def test_a_number_reads_back_however_it_is_written(number, form):
    assert read_number(form.format(number)).value == number


@pytest.mark.parametrize(
    ("template", "text", "answer", "formatted"),
    [
        ("boxed", r"\boxed{312} so \boxed{312}", "312", True),
        ("boxed", r"\boxed{5} or \boxed{7}", "7", True),
        ("boxed", r"\boxed{7} no, \boxed{", None, False),
        ("boxed", r"\boxed{\frac{1}{2}}.", r"\frac{1}{2}", True),
        ("boxed", r"\boxed{\left\{1\right.}", r"\left\{1\right.", True),
        ("boxed", r"\boxed{}", None, False),
        ("boxed", "Answer: 4", None, False),
        ("answer_line", "6 * 7\nAnswer: 42\n", "42", True),
        ("answer_line", "**Answer:** 42", "42", True),
        ("answer_line", "Answer: 41\nAnswer: 42\nHope that helps", "42", False),
        ("answer_line", "Answer:", None, False),
        ("answer_tag", "1 + 2\n[ANSWER] 3", "3", True),
        ("answer_line", "**Final Answer:**\n\n$$\n\\boxed{42}\n$$", r"\boxed{42}", False),
        ("answer_tag", "[ANSWER]3[/ANSWER]", "3", False),
        ("answer_tag", "[ANSWER]: 3", "3", False),
        ("answer_tag", "[ANSWER] 3\nDone", "3", False),
        ("answer_tag", "[ANSWER] 3 is the sum", "3 is the sum", False),
        ("answer_tag", "[ANSWER] 2 [ANSWER] 3", "3", False),
    ],
)
def test_extraction(template, text, answer, formatted):
    assert (TEMPLATES[template].extract(text), TEMPLATES[template].is_formatted(text)) == (answer, formatted)


@pytest.mark.parametrize("name", [name for name in TEMPLATES if TEMPLATES[name].asks == "answer"])
@pytest.mark.parametrize("reference", ["42", r"\frac{1}{2}", "35%"])
def test_a_worked_example_passes_its_own_template(name, reference):
    template = TEMPLATES[name]
    reply = template.reply(Problem("q", reference, "Some working."))
    assert (template.extract(reply), template.is_formatted(reply)) == (reference, True)


@given(
    st.lists(st.sampled_from(["\\boxed", "{", "}", "\\", "Answer:", "[ANSWER]", "\n", " ", "1", "*"])).map(
        "".join
    )
)
def test_any_text_gives_a_piece_of_itself_or_nothing(text):
    for template in TEMPLATES.values():
        answer = template.extract(text)
        assert answer is None or (answer and answer in text)
        assert answer or template.asks == "reply" or not template.is_formatted(text)
    assert last_box(text + "\\boxed{7}") == "7"


@pytest.mark.parametrize(
    ("text", "answers"),
    [("5 - 2 is 3.", ["3"]), ("so -1,200", ["-1,200"]), ("Answer: 9-4", ["9-4", "4"]), ("none", [])],
)
def test_lenient_answers_are_any_labelled_one_and_the_last_number(text, answers):
    assert lenient_answers(text) == answers


@pytest.mark.parametrize("sign", ["", "-"])
@pytest.mark.parametrize("reference", ["1 1/2", "1  1/2", "1½", "1 ½", "1 1/2 cups"])
def test_a_mixed_fraction_is_one_number(verifier, sign, reference):
    assert verifier.objection(Problem("", sign + reference)) is None
    for answer in ("1.5", "3/2", r"1\frac{1}{2}", "1 1/2", "1½"):
        assert score(verifier, sign + reference, sign + answer).correct, answer
    for answer in ("0.5", "-0.5", "5.5", "11/2", "1.5" if sign else "-1.5"):
        assert not score(verifier, sign + reference, answer).correct, answer


@pytest.mark.parametrize(
    ("question", "reference", "answer", "correct"),
    [
        ("", "-2 1/3", "-7/3", True),
        ("", "2.75", "2 3/4", True),
        ("", "¾", "0.75", True),
        ("", "7.5", "7,5", True),
        ("", "7.5", r"$\boxed{7{,}5}$", True),
        ("", "1250.75", "1.250,75 €", True),
        ("", "-0.125", "x = -0,125", True),
        ("", r"\frac{15}{2}", "7,5", True),
        ("", "7.5 m", "7,5 km", False),
        ("", "7.5", "7, 5", False),
        ("", "7.5", "(7,5)", False),
        ("", "7.5", "7.5,8", False),
        ("", "7.5", "7,5 or 8,5", False),
        ("", "7", "7,0", False),
        ("", "1.25", "1,250", False),
        ("", "5,7", "7,5", True),
        ("Ein Heft kostet 2,50 €.", "1.25", "1,250", True),
        ("Ein Heft kostet 2,50 €.", "7", "7,00", True),
        ("Ein Heft kostet 2,50 €.", "7", "7,5", False),
        ("Ein Heft kostet 2,50 €.", "5", "7,5", False),
        ("From (2,5), for n = 1,2 and 3,4,5, at $2,500.", "1250", "1,250", True),
        ("", "true", "Yes", True),
        ("", "No", r"\text{False}", True),
        ("", "false", "Yes", False),
    ],
)
def test_fractions_decimal_commas_and_truth_values(verifier, question, reference, answer, correct):
    [result] = verifier.score([Submission(Problem(question, reference), answer)])
    assert (result.correct, result.extracted) == (correct, answer)
