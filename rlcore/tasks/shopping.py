"""The built-in task `shopping`: look up a price, and work something out from it.

Only the tool `price` knows what an item costs, so the sum cannot be written until that call has answered.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from operator import add, mul, sub
from random import Random
from typing import TypeVar

from rlcore.config.sources import Shopping
from rlcore.envs.price import ITEMS, PRICES
from rlcore.tasks.generated import Generated
from rlcore.types import Problem

T = TypeVar("T")

_GIVEN = "A {item} costs ${price}. "
_OPERATIONS = {"*": mul, "+": add, "-": sub}
_SUMS = (
    ("*", "What do {n} {item}s cost?"),
    ("*", "I order {n} {item}s. What do I pay?"),
    ("+", "What does a {item} cost with ${n} added for delivery?"),
    ("+", "I buy a {item} and add a ${n} tip. What do I pay?"),
    ("-", "What does a {item} cost with ${n} off?"),
    ("-", "I buy a {item} with a ${n} coupon. What do I pay?"),
)
# Each has a number too, so that only the words tell whether there is a sum to do.
_PRICES_ONLY = (
    "What does a {item} cost in aisle {n}?",
    "What does a {item} cost with {n} left in stock?",
    "I buy a {item} at till {n}. What do I pay?",
    "I order a {item} for room {n}. What do I pay?",
)


@dataclass(frozen=True)
class Shop:
    """Deals its kinds of problem out evenly, so that even a small batch has each in its due share.

    Left to chance, the last few batches of a short supervised run decide whether the model makes a second
    call always or never.
    """

    config: Shopping
    size: None = None

    def shuffled(self, seed: str) -> Iterator[Problem]:
        problems = self._dealt(Random(seed))
        return Generated(lambda _: next(problems)).shuffled(seed)

    def _dealt(self, random: Random) -> Iterator[Problem]:
        sums, given, prices = _deck(_SUMS, random), _deck(_SUMS, random), _deck(_PRICES_ONLY, random)
        gives_price, due = cycle((True, False)), random.random()
        while True:
            has_two, due = divmod(due + self.config.two_calls, 1)
            if has_two:
                yield _problem(random, *next(sums))
            elif next(gives_price):
                sign, question = next(given)
                yield _problem(random, sign, _GIVEN + question)
            else:
                yield _problem(random, None, next(prices))


def _deck(cards: Sequence[T], random: Random) -> Iterator[T]:
    while True:
        yield from random.sample(cards, len(cards))


def _problem(random: Random, sign: str | None, question: str) -> Problem:
    item, n = random.choice(ITEMS), random.randint(12, 98)
    total = price = PRICES[item]
    steps = []  # each in words, and as a call
    if not question.startswith(_GIVEN):
        steps.append((f"A {item} costs {price}.", f"<<price({json.dumps(item)})={price}>>"))
    if sign:
        total = _OPERATIONS[sign](price, n)
        steps.append((f"{price} {sign} {n} = {total}", f"<<{price} {sign} {n}={total}>>"))
    return Problem(
        question=question.format(n=n, item=item, price=price),
        reference=str(total),
        solution="\n".join(words for words, _ in steps),
        plain_number=True,
        columns={"calls": "".join(call for _, call in steps)},
    )
