"""Built-in preference pairs: a helpful reply to an open question, against one with a flaw."""

from random import Random

from rlcore.tasks.writing import TOPICS, draw_question
from rlcore.types import Preference, Problem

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
