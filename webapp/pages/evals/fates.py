"""What became of a problem over many evaluations, and whether its reference is in doubt."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

from rlcore.verifiers.exact import normalised
from rlcore.verifiers.math.numbers import read_number

FATES = ("learned", "forgotten", "unsteady", "never-solved", "always-solved", "unscored")
_SOLVED = 0.5  # of a problem's samples
_FEWEST, _AGREEING = 3, 2 / 3  # samples, and their share of all that gave an answer


@dataclass(frozen=True)
class Consensus:
    answer: str
    count: int
    answered: int


def fate(shares: Sequence[float | None]) -> str:
    """From the share of its samples that were right at each evaluation, None where none was scored."""
    scored = [share for share in shares if share is not None]
    if not any(scored):
        return "never-solved" if scored else "unscored"
    solved = [share >= _SOLVED for share in scored]
    if all(solved):
        return "always-solved"
    # One lucky or unlucky answer at the end of a long run is neither learning nor forgetting.
    lately = ceil(len(solved) / 4)
    held = sum(solved[-lately:])
    if not solved[0] and lately - held <= lately // 10:
        return "learned"
    if held <= lately // 10 and (solved[0] or sum(solved) >= max(2, lately)):
        return "forgotten"
    return "unsteady"


def consensus(wrong: Mapping[str, int], right: int) -> Consensus | None:
    """The wrong answer that a problem's samples agree on, given how often each was extracted."""
    answered = right + sum(wrong.values())
    needed = max(_FEWEST, _AGREEING * answered)
    if answered - right < needed:
        return None
    counts: Counter[object] = Counter()
    for answer, count in wrong.items():
        counts[_meaning(answer)] += count
    [(meaning, count)] = counts.most_common(1)
    if count < needed:
        return None
    spellings = (answer for answer in wrong if _meaning(answer) == meaning)
    return Consensus(max(spellings, key=wrong.__getitem__), count, answered)


@lru_cache(maxsize=4096)
def _meaning(answer: str) -> object:
    number = read_number(answer)
    return number.value if number else normalised(answer)
