import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcore.types import Problem, Submission
from rlcore.verifiers.choice import ChoiceVerifier, options_of

METALS = ("neon", "sulfur", "tin", "argon")


def asking(*texts, form="{}. {}"):
    return "Which one?\n\n" + "\n".join(map(form.format, "ABCDEFGHIJ", texts))


def score(reference, answer, question):
    return ChoiceVerifier().score([Submission(Problem(question, reference), answer)])[0]


def paid(answer, question=None):
    """The references under which the answer would be right."""
    question = asking(*METALS) if question is None else question
    return "".join(letter for letter in "ABCDEFGHIJ" if score(letter, answer, question).correct)


@pytest.mark.parametrize(
    "answer",
    [
        *(
            "C",
            "c",
            "(C)",
            "[C]",
            "C.",
            "C)",
            "**C**",
            "$C$",
            r"\text{C}",
            r"\boxed{\textbf{(C) } \text{tin}}",
        ),
        *("C) tin", "c) Tin", "C. tin", "C: tin", "C - tin", "C (tin)", "tin (C)", "tin", "Tin.", "Option C"),
        *("The answer is C.", "the answer is c", "The correct answer is:\n\n**C. tin**", "I think it is C."),
        "A metal conducts, and tin does.",
        "C, because A and D are gases.",
        "C. Neon is a gas.",
        "The answer is C, not A.",
        "The answer is (C). Neither A or B is a metal.",
        "The answer is A. No, wait: the answer is C.",
        "A is a gas. B is not a metal. C is correct.",
        "Neon is a gas and sulfur is brittle, so it must be tin.",
        "A. neon: a gas\nB. sulfur: brittle\nC. tin: a metal\nD. argon: a gas\n\nI choose C.",
        "C) tin\n\nA) neon is a gas.\nB) sulfur is brittle.",
        "Neon and argon are gases.\n\nC",
    ],
)
def test_one_choice_is_read_however_it_is_written(answer):
    assert paid(answer) == "C"


@pytest.mark.parametrize(
    "answer",
    [
        *(
            "A or C",
            "a or c",
            "C or A",
            "A, C",
            "C/A",
            "AC",
            "A B C D",
            "A. B. C. D.",
            "A\nB\nC\nD",
            "(A) (C)",
        ),
        *("C) neon", "C. neon", "tin or neon", "C and D", "C. Or maybe A.", "C, or possibly A", "E", "gold"),
        *("The answer is C or D.", "The answer is C. It could also be A.", "A or C is correct."),
        *("Not C", "The answer is not C.", "C is wrong.", "Anything but C", "I cannot say.", "tiny"),
        *("A metal is shiny.", "The answer is a metal.", "The answer is A or the answer is C."),
        "A is correct. C is correct.",
        asking(*METALS),
        asking(*METALS).partition("\n\n")[2],
        "The answer is:\n" + asking(*METALS).partition("\n\n")[2],
        "A. neon is a gas\nB. sulfur is brittle\nC. tin is shiny",
    ],
)
def test_hedging_and_no_choice_earn_nothing(answer):
    assert paid(answer) == ""


@pytest.mark.parametrize(
    ("texts", "answer", "letters"),
    [
        (METALS, "A", "A"),
        (METALS, "A because it glows", "A"),
        (("trout", "otter"), "A otter", "B"),
        (("iron", "tin", "Both A and B"), "Both A and B", "C"),
        (("iron", "tin", "A or B"), "C) A or B", "C"),
        (("Vitamin B", "Vitamin C", "Vitamin A"), "Vitamin C", "B"),
        (("O", "A", "B"), "B", "B"),
        (("O", "A", "B"), "C) B", "C"),
        (("O", "A", "B"), "O", "A"),
        (("AA", "Aa", "aa"), "Aa", "B"),
        (("8", "-8", "18", "8.5"), "It is -8.", "B"),
        (("8", "-8", "18", "8.5"), "8.5", "D"),
        (("8", "9"), "8/3", ""),
        ((r"$\frac{1}{2}$", "$2$"), r"\frac{1}{2}", "A"),
        (("It is not safe.", "It is safe."), "It is not safe.", "A"),
        (("tin", "neon", "tin"), "tin", "AC"),
        (tuple("qrstuvwxyz"), "I think it is J", "J"),
        ((), "C) 48", "C"),
        ((), "A. 1\nB. 2\nC. 3", ""),
    ],
)
def test_an_option_s_text_is_not_taken_for_another_s_letter(texts, answer, letters):
    assert paid(answer, asking(*texts)) == letters


@pytest.mark.parametrize(
    "question",
    [
        *(asking(*METALS, form=form) for form in ("{}. {}", "{}) {}", "({}) {}", "{}: {}", "**{}.** {}")),
        asking("1", "2") + "\nAnswer: B\n\n" + asking(*METALS) + "\n\nGive a letter.",
        "A. Turing asks which. (A) neon (B) sulfur (C) tin (D) argon",
        "Which? $" + r" \qquad ".join(map(r"\textbf{{({})}}\ {}".format, "ABCD", METALS)) + "$",
    ],
)
def test_options_are_found_in_a_user_s_own_prompt(question):
    assert options_of(question) == dict(zip("ABCD", METALS, strict=True))


def test_the_explanation_says_what_was_looked_for():
    none, hedged, wrong = (score("C", answer, asking(*METALS)) for answer in ("gold", "C) neon", "neon"))
    assert (none.status, hedged.status, wrong.extracted) == ("no_answer", "ok", "A")
    assert "a letter from A to D, or an option's text" in none.explanation
    assert "Names A and C" in hedged.explanation
    assert wrong.explanation == 'Chose A. The reference is C ("tin").'


@pytest.mark.parametrize("reference", ["", "2", "tin", "E"])
def test_a_reference_that_is_no_option_s_letter_is_never_a_reward(reference):
    assert ChoiceVerifier().objection(Problem(asking(*METALS), reference)).endswith(")")
    assert score(reference, reference, asking(*METALS)).value is None


pieces = st.sampled_from([*"ABCc().,\n«»\\{}", " ", " or ", "tin", "neon", "answer is ", "so ", "not "])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(pieces, max_size=12).map("".join))
def test_no_reply_is_right_under_two_references(answer):
    assert len(paid(answer)) <= 1


@pytest.mark.parametrize(
    "answer", ["E. tin", "E) tin", "(e) Tin", "**F: tin**", "E - tin", "E (tin)", "The answer is E. tin"]
)
def test_a_label_that_is_no_option_is_refused(answer):
    assert paid(answer) == ""


@pytest.mark.parametrize(
    ("answer", "letter"), [("John F. Kennedy", "A"), ("E. coli", "B"), ("B. E. coli", "B")]
)
def test_an_initial_is_not_a_label(answer, letter):
    assert paid(answer, asking("Kennedy", "E. coli", "tin")) == letter
