"""The built-in task `shopping`: look up a price, and work something out from it.

Only the tool `price` knows what an item costs, so the sum cannot be written until that call has answered.
"""

import json
from operator import add, mul, sub
from random import Random

from rlcore.config.sources import Shopping
from rlcore.envs.price import ITEMS, PRICES
from rlcore.types import Problem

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


def shopping(config: Shopping, random: Random) -> Problem:
    """A problem with one call either asks only for the price, or gives it."""
    item, n = random.choice(ITEMS), random.randint(12, 98)
    price, (sign, question) = PRICES[item], random.choice(_SUMS)
    total = _OPERATIONS[sign](price, n)
    look_up = (f"A {item} costs {price}.", f"<<price({json.dumps(item)})={price}>>")
    work_out = (f"{price} {sign} {n} = {total}", f"<<{price} {sign} {n}={total}>>")
    if random.random() < config.two_calls:
        steps = [look_up, work_out]
    elif random.random() < 0.5:
        steps, question = [work_out], f"A {item} costs ${price}. {question}"
    else:
        steps, question, total = [look_up], random.choice(_PRICES_ONLY), price
    return Problem(
        question=question.format(n=n, item=item),
        reference=str(total),
        solution="\n".join(words for words, _ in steps),
        plain_number=True,
        columns={"calls": "".join(call for _, call in steps)},
    )
