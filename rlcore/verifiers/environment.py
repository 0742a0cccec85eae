"""Passes on the reward that an episode's environment or agent gave it."""

from collections.abc import Sequence

from rlcore.types import Episode, Score, Submission
from rlcore.verifiers.base import Verifier


class EnvironmentVerifier(Verifier):
    def score(self, submissions: Sequence[Submission]) -> list[Score]:
        return [_score(each.episode) for each in submissions]


def _score(episode: Episode | None) -> Score:
    if not episode or episode.reward is None:
        return Score(None, "abstained", None, "The environment or agent gave no reward.")
    if episode.forfeit:
        paid = f"the episode gets the lowest reward, {episode.reward:g}"
        return Score(episode.reward, "ok", None, f"The agent failed at a limit, so {paid}. {episode.forfeit}")
    return Score(episode.reward, "ok", None, f"The environment or agent gave {episode.reward:g}.")
