"""Sample and score: the one path that training, evaluation and preflight share."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from random import Random
from typing import TYPE_CHECKING

from rlcore.engines.base import Engine
from rlcore.system.stopping import interruptible, raise_if_cancelled
from rlcore.types import ALL_TOKENS, Completion, Group, Nucleus, Prompt, Request, Rollout
from rlcore.verifiers.grader import Grader

if TYPE_CHECKING:
    from rlcore.rollouts.player import Player
    from rlcore.rollouts.teacher import Teacher

PhaseProgress = Callable[
    [str, int], None
]  # "sampling", "grading" or this, and the prompts that it has finished
WAITING = "waiting for the tools' server"
OUTAGE_WAITS = (5.0, 10.0, 20.0, 40.0)  # seconds, before a batch that a server's outage took is played again
_MOST_EARLY_GROUPS = 8  # graded at once while sampling goes on, and so what a stop may have to wait for


@dataclass
class Collector:
    """Samples a group of completions for each prompt, and has its task's grader score them."""

    engine: Engine
    graders: Mapping[int, Grader]  # by the prompts' task
    teacher: "Teacher | None" = None
    player: "Player | None" = None  # for the tasks that have episodes
    waits_out_outages: bool = False
    grading_seconds: float = 0.0  # spent waiting for graders once sampling had ended, so far

    @interruptible()
    def collect(
        self,
        prompts: Sequence[Prompt],
        samples: int,
        temperature: float,
        max_tokens: int,
        seed: str,
        progress: PhaseProgress,
        nucleus: Nucleus = ALL_TOKENS,
        evaluating: bool = False,
    ) -> list[Group]:
        """Unless `evaluating`, a teacher scores every group, and leaves the engine asleep for the update."""
        random = Random(seed)
        requests = [
            Request(
                p.token_ids,
                samples,
                temperature,
                max_tokens,
                p.stop,
                random.getrandbits(31),
                p.last_line,
                nucleus=nucleus,
            )
            for p in prompts
        ]
        for seconds in (*OUTAGE_WAITS * self.waits_out_outages, 0):
            grading = self._sample(prompts, requests, progress)
            started = time.perf_counter()
            groups = grading.finish(lambda done: progress("grading", done))
            if not (seconds and self.player and self.player.is_outage(groups)):
                break
            until = time.monotonic() + seconds
            while time.monotonic() < until:
                progress(WAITING, 0)
                raise_if_cancelled()  # no signal reaches a thread that samples ahead
                time.sleep(0.1)
        if self.teacher:
            if not evaluating:
                self.engine.sleep()  # which gives the teacher's pass the room
            wanted = [i for i, p in enumerate(prompts) if not evaluating or self.teacher.grades(p)]
            taught = self.teacher.score([groups[index] for index in wanted], requests[0])
            for index, group in zip(wanted, taught, strict=True):
                groups[index] = group
        self.grading_seconds += time.perf_counter() - started
        return groups

    def _sample(
        self, prompts: Sequence[Prompt], requests: Sequence[Request], progress: PhaseProgress
    ) -> "_Grading":
        grading, sampled = _Grading(self.graders, prompts), 0
        progress("sampling", 0)
        if self.player and any(map(self.player.plays, prompts)):
            generating = self.player.generate(self.engine, prompts, requests)
        else:
            generating = self.engine.generate(requests)
        with closing(generating) as finished:
            for index, completions in finished:
                sampled += 1
                grading.add(index, completions, more_to_come=sampled < len(prompts))
                progress("sampling", sampled)
        return grading


class _Grading:
    """Grades groups in the background as they come, where the grader allows, and the rest at the end.

    Only one thread is ever in the graders.
    """

    def __init__(self, graders: Mapping[int, Grader], prompts: Sequence[Prompt]) -> None:
        self._graders, self._prompts = graders, prompts
        self._waiting: dict[int, list[Completion]] = {}  # by the prompt's index
        self._groups: dict[int, Group] = {}
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None

    def add(self, index: int, completions: list[Completion], more_to_come: bool) -> None:
        self._waiting[index] = completions
        task = self._prompts[index].task
        if self._error:
            raise self._error
        if more_to_come and self._graders[task].takes_groups_singly and not self._is_busy:
            sampled = self._take(task, _MOST_EARLY_GROUPS)
            # A daemon, so that a judge that does not answer cannot hold up the end of a stopped run.
            self._thread = threading.Thread(target=self._grade_aside, args=(task, sampled), daemon=True)
            self._thread.start()

    def finish(self, progress: Callable[[int], None]) -> list[Group]:
        progress(len(self._groups))
        if self._thread:
            self._thread.join()
        if self._error:
            raise self._error
        for task in self._graders:
            if sampled := self._take(task):
                progress(len(self._groups))
                self._grade(task, sampled)
        return [self._groups[index] for index in range(len(self._prompts))]

    @property
    def _is_busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def _take(self, task: int, most: int | None = None) -> dict[int, list[Completion]]:
        own = [index for index in sorted(self._waiting) if self._prompts[index].task == task]
        return {index: self._waiting.pop(index) for index in own[:most]}

    def _grade_aside(self, task: int, sampled: dict[int, list[Completion]]) -> None:
        try:
            self._grade(task, sampled)
        except BaseException as error:
            self._error = error

    def _grade(self, task: int, sampled: dict[int, list[Completion]]) -> None:
        prompts = self._prompts
        written = [
            (prompts[i].problem, prompts[i].prefill + c.text, c.all_token_ids)
            for i in sampled
            for c in sampled[i]
        ]
        episodes = [completion.episode for index in sampled for completion in sampled[index]]
        grades = iter(self._graders[task].grade(written, episodes=episodes))
        for index, completions in sampled.items():
            graded = zip(completions, grades, strict=False)  # takes the next group's worth
            rollouts = tuple(Rollout(c, g.score, g.formatted, g.verifier_scores) for c, g in graded)
            self._groups[index] = Group(prompts[index], rollouts)
