"""Sample and score: the one path that training, evaluation and preflight share."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from rlcore.system.stopping import interruptible
from rlcore.types import Completion, Engine, Group, Prompt, Request, Rollout
from rlcore.verifiers.grader import Grader

PhaseProgress = Callable[[str, int], None]  # "sampling" or "grading", and the prompts that it has finished


@dataclass
class Collector:
    """Samples a group of completions for each prompt, and has its task's grader score them."""

    engine: Engine
    graders: Mapping[int, Grader]  # by the prompts' task
    grading_seconds: float = 0.0  # so far

    @interruptible()
    def collect(
        self,
        prompts: Sequence[Prompt],
        samples: int,
        temperature: float,
        max_tokens: int,
        seed: str,
        progress: PhaseProgress,
    ) -> list[Group]:
        random = Random(seed)
        requests = [
            Request(
                p.token_ids, samples, temperature, max_tokens, p.stop, random.getrandbits(31), p.last_line
            )
            for p in prompts
        ]
        sampled: dict[int, list[Completion]] = {}
        progress("sampling", 0)
        for index, completions in self.engine.generate(requests):
            sampled[index] = completions
            progress("sampling", len(sampled))

        started = time.perf_counter()
        groups: dict[int, Group] = {}
        for task, grader in self.graders.items():
            if not (own := [index for index, prompt in enumerate(prompts) if prompt.task == task]):
                continue
            progress("grading", len(groups))
            written = [
                (prompts[i].problem, prompts[i].prefill + c.text, c.token_ids)
                for i in own
                for c in sampled[i]
            ]
            grades = iter(grader.grade(written))
            for i in own:
                graded = zip(sampled[i], grades, strict=False)  # takes the next group's worth
                groups[i] = Group(
                    prompts[i], tuple(Rollout(c, g.score, g.formatted, g.verifier_scores) for c, g in graded)
                )
        self.grading_seconds += time.perf_counter() - started
        return [groups[index] for index in range(len(prompts))]
