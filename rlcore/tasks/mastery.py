"""Which problems the policy has mastered, so that a run can draw them less often."""

from collections.abc import Container, Iterable
from random import Random

from rlcore.rundir.records import MasteryRecord
from rlcore.tasks.mix import Mix
from rlcore.types import Group, Prompt


class Mastery:
    """Draws from a mix, and skips each turn of a mastered problem with some probability.

    A problem is mastered while its latest group was all right. Whether a turn is skipped depends only on the
    seed and on its place in the mix's order, so the records of the steps so far restore everything.
    """

    def __init__(self, mix: Mix, share: float, seed: int) -> None:
        self._mix, self._share, self._seed = mix, share, seed
        self._mastered: set[str] = set()
        self._skipped = 0  # in this step

    def draw(self, count: int) -> list[Prompt]:
        """Always as many as asked for: the share is under 1, so even a mastered problem gets its turn."""
        prompts: list[Prompt] = []
        while len(prompts) < count:
            [prompt] = self._mix.draw(1)
            is_mastered = _key(prompt) in self._mastered
            if is_mastered and Random(f"skip {self._seed} {self._mix.drawn}").random() < self._share:
                self._skipped += 1
            else:
                prompts.append(prompt)
        return prompts

    def end_step(self, groups: Iterable[Group], scored_tasks: Container[int]) -> MasteryRecord:
        """Take in the step's groups. `scored_tasks` have no right answers, and so nothing to master."""
        right, failed = set(), set()
        for group in groups:
            scores = [rollout.score for rollout in group.rollouts]
            # A verifier's own failure says nothing of the problem either way.
            if group.prompt.task in scored_tasks or any(
                s.value is not None and not s.correct for s in scores
            ):
                failed.add(_key(group.prompt))
            elif all(score.correct for score in scores):
                right.add(_key(group.prompt))
        gained, lost = right - failed - self._mastered, failed & self._mastered
        record: MasteryRecord = {
            "skipped": self._skipped,
            "mastered": len(self._mastered) + len(gained) - len(lost),
            "mastery_gained": sorted(gained),
            "mastery_lost": sorted(lost),
        }
        self.apply(record)
        self._skipped = 0
        return record

    def apply(self, record: MasteryRecord) -> None:
        """Follow one step's changes. A resume does so for every step up to its checkpoint."""
        self._mastered.update(record["mastery_gained"])
        self._mastered.difference_update(record["mastery_lost"])


def _key(prompt: Prompt) -> str:
    return f"{prompt.task}:{prompt.problem.id}"  # two tasks may ask and grade one problem differently
