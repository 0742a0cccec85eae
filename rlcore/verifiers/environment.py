"""Passes on the reward that an episode's environment or agent gave it."""

from collections.abc import Sequence

from rlcore.types import Score, Submission
from rlcore.verifiers.base import Verifier


class EnvironmentVerifier(Verifier):
    def score(self, submissions: Sequence[Submission]) -> list[Score]:
        rewards = (each.episode.reward if each.episode else None for each in submissions)
        return [
            Score(None, "abstained", None, "The environment or agent gave no reward.")
            if reward is None
            else Score(reward, "ok", None, f"The environment or agent gave {reward:g}.")
            for reward in rewards
        ]
