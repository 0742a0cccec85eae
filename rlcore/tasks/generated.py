"""Tasks that generate their own problems, and the two built-in ones of arithmetic."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat
from random import Random

from rlcore.config.sources import ArithmeticChain, SumDigits
from rlcore.types import Problem

# This many repeats in a row mean that the settings allow next to no other problems.
_EXHAUSTED_AFTER = 1000


@dataclass(frozen=True)
class Generated:
    """A task that draws problems from a function until it makes no new ones."""

    make: Callable[[Random], Problem]
    size: None = None

    def shuffled(self, seed: str) -> Iterator[Problem]:
        return distinct(map(self.make, repeat(Random(seed))))


def distinct(problems: Iterator[Problem]) -> Iterator[Problem]:
    """Each question of an endless stream once, until it has no new ones."""
    seen: set[str] = set()
    repeats = 0
    while repeats < _EXHAUSTED_AFTER:
        problem = next(problems)
        if problem.question in seen:
            repeats += 1
        else:
            repeats = 0
            seen.add(problem.question)
            yield problem


def sum_digits(config: SumDigits, random: Random) -> Problem:
    numbers = [str(random.randint(*config.values)) for _ in range(random.randint(*config.numbers))]
    digits = "".join(numbers)
    total = sum(map(int, digits))
    return Problem(
        question=f"What is the sum of all the digits in {', '.join(numbers)}?",
        reference=str(total),
        solution=f"The digits are {', '.join(digits)}.\n{' + '.join(digits)} = {total}",
        plain_number=True,
    )


def arithmetic_chain(config: ArithmeticChain, random: Random) -> Problem:
    value = random.randint(*config.start)
    sentences, working = [f"Start with {value}."], []
    for _ in range(random.randint(*config.operations)):
        can_subtract = value > max(2, config.subtract[0])
        sign = random.choice("+-*" if can_subtract else "+*")
        if sign == "+":
            operand = random.randint(*config.add)
            sentence, result = f"Add {operand}.", value + operand
        elif sign == "-":
            operand = random.randint(config.subtract[0], min(config.subtract[1], value - 1))
            sentence, result = f"Subtract {operand}.", value - operand
        else:
            operand = random.randint(*config.multiply)
            sentence, result = f"Multiply by {operand}.", value * operand
        sentences.append(sentence)
        working.append(f"{value} {sign} {operand} = {result}")
        value = result
        if value > config.stop_above:
            break
    return Problem(
        question=" ".join([*sentences, "What is the result?"]),
        reference=str(value),
        solution="\n".join(working),
        plain_number=True,
    )
