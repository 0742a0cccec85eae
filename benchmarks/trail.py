"""The environment of episodes.py: a trail of places, each of which names the next. TRL takes it as it is."""

import random
import time
from typing import Any

_WORDS = "river stone light paper green forest garden bridge window market winter tower castle island"
PLACES = _WORDS.split()
PROMPT = "Follow the trail to its end, and say where that is. It begins at the {}."


def sign(draw: random.Random, place: str, is_last: bool) -> str:
    """What a place says."""
    return (
        f"You pass {' '.join(draw.choices(PLACES, k=8))}. {'It ends at' if is_last else 'Go to'} the {place}."
    )


class Trail:
    def reset(self, trail: int, wait: float, is_shared: bool, **_: Any) -> None:
        """With `is_shared`, a result follows from its call, as a search's does. Otherwise all differ."""
        self._trail, self._wait, self._calls = f"{trail} {is_shared or random.random()}", wait, 0

    def visit(self, place: str) -> str:
        """Go to a place, and read its sign.

        Args:
            place: Its name.
        """
        time.sleep(random.uniform(0, self._wait))
        self._calls += 1
        draw = random.Random(f"{self._trail} {self._calls} {place}")
        return sign(draw, draw.choice(PLACES), self._calls >= 3)

    def get_reward(self) -> float:
        return random.random()  # so that no group is tied, and every episode is trained on
