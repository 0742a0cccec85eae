"""What one process of either trainer did."""

from dataclasses import dataclass
from typing import NamedTuple

from rlcore.types import Tokens


class Sampled(NamedTuple):
    prompt: Tokens
    completion: Tokens
    reward: float


@dataclass(frozen=True)
class Step:
    seconds: float  # from the end of the step before
    sampling: float
    grading: float
    updating: float
    groups: list[list[Sampled]]

    @property
    def tokens(self) -> int:
        return sum(len(each.completion) for group in self.groups for each in group)

    @property
    def untied(self) -> list[list[Sampled]]:
        return [group for group in self.groups if len({each.reward for each in group}) > 1]


class Evaluation(NamedTuple):
    step: int
    accuracy: float
    seconds: float  # since the process started


@dataclass(frozen=True)
class Trial:
    steps: list[Step]
    evaluations: list[Evaluation]
    peak: int  # bytes


def in_groups(rows: list[dict], size: int) -> list[list[Sampled]]:
    sampled = [Sampled(tuple(row["prompt_ids"]), tuple(row["token_ids"]), row["reward"]) for row in rows]
    return [sampled[start : start + size] for start in range(0, len(sampled), size)]
