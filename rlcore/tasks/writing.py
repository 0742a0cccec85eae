"""Built-in tasks with no single right answer: constrained writing, open questions and replies to them."""

import json
from random import Random
from typing import Any

from rlcore.types import Preference, Problem

Rule = tuple[str, dict[str, Any], str]  # an IFEval id, its kwargs, and the sentence that asks for it
_OPENINGS = {
    "thing": [
        "The idea behind {} is simpler than it looks.",
        "To understand {}, start with what it is for.",
        "Think of {} as a few small steps.",
        "Here is how {} works.",
    ],
    "aim": [
        "To {}, begin with one small habit.",
        "A good way to {} is to make a plan.",
        "You can {} with a little practice.",
        "It gets easier to {} once you start.",
    ],
    "pair": [
        "People often mix up {}.",
        "One thing sets {} apart.",
        "Compare {} by what each one does.",
    ],
}
_HELPFUL = [
    "Take it one step at a time.",
    "An everyday example makes it clear.",
    "Write down the main point first.",
    "I am glad to go into more detail.",
    "Try it once and see what happens.",
    "Ask me if anything is unclear.",
]
_DISMISSIVE = [
    "Go and look it up yourself.",
    "I cannot be bothered to say more.",
    "You would not follow it anyway.",
    "What a dull thing to ask.",
    "Do not waste my time with this.",
    "Everyone else knows that already.",
]


def _listed(items: str) -> list[str]:
    return [item.strip() for item in items.split(";")]


_FORMS = _listed("""
    a short note; a few lines; a brief description; a short advertisement; a postcard message; a tiny story;
    a short diary entry; a brief announcement
""")
_SUBJECTS = _listed("""
    a rainy morning; a lost umbrella; a night train; a new bakery; an old lighthouse; a school concert;
    a vegetable garden; the first snow; a busy harbour; a stray cat; a mountain hut; a village market;
    a broken clock; a public library; a summer storm; a long bicycle ride; a family dinner; a quiet museum;
    moving house; a chess club; a camping trip; a street musician; a power cut; a ferry crossing
""")
_WORDS = _listed(
    "window; silver; friend; morning; yellow; river; gentle; paper; music; bridge; honey; journey"
)
_COMMON_WORDS = _listed("very; and; was; with; that; like; but; just")
_ENDINGS = _listed("All for now.; See you soon.; What a day.; Thanks for reading.; More to come.")

_THINGS = _listed("""
    a rainbow; a fridge; a bicycle gear; a vaccine; compound interest; the tide; a compass; a battery;
    a microwave oven; yeast; soap; a thermos flask; a solar panel; a credit card; a search engine;
    an eclipse; a magnet; insurance; a parachute; a zip; a wind turbine; satellite navigation; a camera;
    a canal lock; sunscreen; an echo; a pulley; composting; an auction; a barcode
""")
_AIMS = _listed("""
    sleep better; save a little money each month; learn a new language; keep houseplants alive;
    start running; cook more at home; read more books; waste less food; remember people's names;
    prepare for a job interview; make friends in a new town; spend less time on my phone; stop being late;
    keep my home tidy; speak in public; pack light for a trip; write clearer emails; learn to draw;
    study for an exam; use less electricity; apologise well; plan a birthday party; learn the guitar;
    be a better listener
""")
_PAIRS = _listed("""
    weather and climate; a virus and a bacterium; renting and buying; speed and acceleration;
    a frog and a toad; baking and roasting; a debit card and a credit card; mass and weight;
    a comet and a meteor; a fact and an opinion; a bee and a wasp; heat and temperature;
    a lake and a reservoir; income and wealth
""")
TOPICS = {"thing": _THINGS, "aim": _AIMS, "pair": _PAIRS}
_EXPLAIN = _listed("""
    How does {} work?; Can you explain how {} works?; What is the idea behind {}?;
    What do people often get wrong about {}?
""")
_ADVISE = _listed("""
    How can I {}?; I want to {}. Where should I start?; What is a simple way to {}?;
    I am trying to {}. What mistakes should I avoid?
""")
_COMPARE = _listed("What is the difference between {}?; How can I remember the difference between {}?")
_READERS = _listed("""
    ; I am new to this.; Imagine that I am ten years old.; I only have a minute.;
    I want to pass this on to a friend.; English is my second language.
""")
_MANNERS = _listed("""
    Keep it short.; Answer in two or three sentences.; Use plain words.; Give one example.;
    Start with the most important point.
""")


def constrained_writing(random: Random) -> Problem:
    kinds = random.sample([_length, _wording, _layout, _style], random.randint(1, 3))
    rules = [random.choice(kind(random)) for kind in kinds]  # rules of different kinds never conflict
    ids, kwargs, sentences = zip(*rules, strict=True)
    request = f"Write {random.choice(_FORMS)} about {random.choice(_SUBJECTS)}."
    reference = json.dumps({"instruction_id_list": ids, "kwargs": kwargs})
    return Problem(" ".join([request, *sentences]), reference)


def open_question(random: Random) -> Problem:
    return Problem(draw_question(random)[0], "")


def draw_question(random: Random) -> tuple[str, str, str]:
    """With its kind, a key of `TOPICS`, and its topic."""
    [(kind, frames)] = random.choices([("thing", _EXPLAIN), ("aim", _ADVISE), ("pair", _COMPARE)], [4, 4, 1])
    frame, topic = random.choice(frames), random.choice(TOPICS[kind])
    parts = [frame.format(topic), random.choice(_READERS), random.choice(_MANNERS)]
    return " ".join(filter(None, parts)), kind, topic


def _length(random: Random) -> list[Rule]:
    most, least, sentences = (
        random.choice([25, 30, 40, 50]),
        random.choice([10, 15, 20]),
        random.randint(2, 3),
    )
    by_words, by_sentences = "length_constraints:number_words", "length_constraints:number_sentences"
    return [
        (by_words, {"num_words": most, "relation": "less than"}, f"Use fewer than {most} words."),
        (by_words, {"num_words": least, "relation": "at least"}, f"Use at least {least} words."),
        (
            by_sentences,
            {"num_sentences": sentences, "relation": "at least"},
            f"Write {sentences} sentences or more.",
        ),
        (by_sentences, {"num_sentences": 4, "relation": "less than"}, "Write no more than 3 sentences."),
    ]


def _wording(random: Random) -> list[Rule]:
    (word, other), common = random.sample(_WORDS, 2), random.choice(_COMMON_WORDS)
    twice = {"keyword": word, "frequency": 2, "relation": "at least"}
    return [
        ("keywords:existence", {"keywords": [word]}, f'Include the word "{word}".'),
        ("keywords:existence", {"keywords": [word, other]}, f'Include the words "{word}" and "{other}".'),
        ("keywords:frequency", twice, f'Use the word "{word}" at least twice.'),
        ("keywords:forbidden_words", {"forbidden_words": [common]}, f'Do not use the word "{common}".'),
    ]


def _layout(random: Random) -> list[Rule]:
    bullets, ending = random.randint(2, 3), random.choice(_ENDINGS)
    return [
        ("detectable_format:title", {}, "Give it a title between << and >>."),
        (
            "detectable_format:number_bullet_lists",
            {"num_bullets": bullets},
            f'Include exactly {bullets} bullet points, each on a line that starts with "-".',
        ),
        (
            "detectable_format:number_highlighted_sections",
            {"num_highlights": 1},
            "Highlight at least one phrase by putting an asterisk on each side of it.",
        ),
        (
            "detectable_content:number_placeholders",
            {"num_placeholders": 1},
            "Leave at least one placeholder in square brackets, such as [date].",
        ),
        (
            "detectable_content:postscript",
            {"postscript_marker": "P.S."},
            'Add a line that starts with "P.S."',
        ),
        (
            "length_constraints:number_paragraphs",
            {"num_paragraphs": 2},
            "Write two paragraphs with *** between them.",
        ),
        ("startend:end_checker", {"end_phrase": ending}, f'Make these your last words: "{ending}"'),
        ("startend:quotation", {}, "Put your whole reply inside double quotes."),
    ]


def _style(random: Random) -> list[Rule]:
    capitals = {"capital_frequency": 1, "capital_relation": "at least"}
    return [
        ("punctuation:no_comma", {}, "Do not use any commas."),
        ("change_case:english_lowercase", {}, "Write in English, in lower case only."),
        ("change_case:english_capital", {}, "Write in English, in capital letters only."),
        ("change_case:capital_word_frequency", capitals, "Put at least one word in capital letters."),
    ]


def helpful_reply(random: Random) -> Problem:
    """The rejected reply is about another topic, is dismissive, or says one thing twice."""
    question, kind, topic = draw_question(random)
    flaw, chosen_is_longer = random.choice(["topic", "tone", "repeat"]), random.random() < 0.5
    while True:  # a coin decides which reply is longer, so length says nothing
        chosen, rejected = _reply(random, kind, topic), _reply(random, kind, topic, flaw)
        if len(chosen) != len(rejected) and (len(chosen) > len(rejected)) == chosen_is_longer:
            return Problem(question, "", preference=Preference(chosen, rejected))


def _reply(random: Random, kind: str, topic: str, flaw: str | None = None) -> str:
    if flaw == "topic":
        topic = random.choice([other for other in TOPICS[kind] if other != topic])
    rest = random.sample(_DISMISSIVE if flaw == "tone" else _HELPFUL, 2)
    rest = rest[:1] * 2 if flaw == "repeat" else rest[: random.randint(1, 2)]
    return " ".join([random.choice(_OPENINGS[kind]).format(topic), *rest])
