"""A teacher's log-probs of the tokens that its student sampled."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, takewhile
from pathlib import Path
from statistics import fmean

import numpy as np

from rlcore.algo.objective import Logprobs, Report, TokenScores
from rlcore.config.verifiers import TEACHER
from rlcore.distributed.loading import LoadedModel
from rlcore.errors import UserError
from rlcore.models.hashes import changes, model_hashes
from rlcore.models.hub import find_base
from rlcore.models.loading import eos_ids
from rlcore.models.policy import Policy
from rlcore.models.prompts import Prompter, RefusedPrompt
from rlcore.rundir import RunDir, began_with
from rlcore.rundir.records import Ready
from rlcore.tasks.mix import Feeder
from rlcore.types import Completion, Example, Group, Prompt, Request, Rollout, Score, Tokens, VerifierScore

_LOWEST = -50.0  # the log-prob of a token that the teacher rules out: an advantage has to be finite


@dataclass(frozen=True)
class Teacher:
    """A frozen model with the student's vocabulary. The student's trainer runs it, on every rank."""

    folder: Path
    network: Policy
    prompter: Prompter
    student: LoadedModel[Policy]
    evaluate: Callable[[Policy, Sequence[Example], Logprobs], Report[TokenScores]]  # the trainer's
    feeders: Mapping[int, Feeder]  # the student's, by task

    def grades(self, prompt: Prompt) -> bool:
        """Whether it is the verifier of the prompt's task."""
        return self.feeders[prompt.task].assignment.is_graded_by_teacher

    def score(self, groups: Sequence[Group], sampled: Request) -> list[Group]:
        """The groups with the teacher's log-probs in each rollout.

        They are of the teacher's logits, cooled and cut as the `sampled` request had the student's. So a
        student that equals its teacher has nothing left to learn, however it is sampled.
        """
        asked = [
            [self._examples(prompt, rollout.completion) for rollout in group.rollouts]
            for group, prompt in ((group, self._prompt(group.prompt)) for group in groups)
        ]
        examples = [example for group in asked for own in group for example in own]
        distribution = Logprobs(sampled.temperature, nucleus=sampled.nucleus)
        outputs = self.evaluate(self.network, examples, distribution).outputs if examples else []
        found = (each.logprobs for each in outputs)
        return [
            replace(
                group,
                rollouts=tuple(
                    self._scored(group.prompt, rollout, list(islice(found, len(own))))
                    for rollout, own in zip(group.rollouts, per_rollout, strict=True)
                ),
            )
            for group, per_rollout in zip(groups, asked, strict=True)
        ]

    def facts(self, run: RunDir) -> Ready:
        """What to record of it. Refuses a teacher other than the one that the run began with."""
        began, base = began_with(run), find_base(self.folder)
        for hashes, folder in (
            (began.get("teacher_hashes"), self.folder),
            (began.get("teacher_base_hashes"), base),
        ):
            if hashes and (changed := changes(hashes, folder)):
                raise UserError(
                    f"The teacher's {changed} changed since this run began, in {folder}. Restore that to "
                    "resume, or start a new run from one of this one's snapshots.",
                    "teacher.name",
                )
        return {
            "teacher_hashes": model_hashes(self.folder),
            "teacher_base_hashes": {} if base == self.folder else model_hashes(base),
        }

    def _prompt(self, prompt: Prompt) -> Tokens:
        """The prompt in the teacher's own chat template, where a reply to that would be the same text."""
        feeder = self.feeders[prompt.task]
        if self.prompter.is_chat and self.student.tokenizer.chat_template:
            with suppress(RefusedPrompt):
                own = feeder.prompt_by(self.prompter, prompt.problem)
                # A longer wording must not push the completion out of the teacher's context.
                spare = (self.prompter.context or np.inf) - self.prompter.longest_completion
                if own.prefill == prompt.prefill and len(own.token_ids) <= spare:
                    return own.token_ids
        return prompt.token_ids

    def _examples(self, prompt: Tokens, completion: Completion) -> list[Example]:
        """The completion, and then the same with each other token that the teacher might end it with."""
        # A padded embedding has rows that stand for no text, and the student's may have more of them.
        rows = self.network.model.config.get_text_config().vocab_size
        tokens = tuple(takewhile(lambda token: token < rows, completion.token_ids))
        if not tokens:
            return []
        ours, theirs = self._ends
        others = sorted(theirs - {tokens[-1]}) if tokens[-1] in ours and ours != theirs else []
        unscored = (False,) * (len(prompt) + len(tokens) - 1)
        endings = (Example((*prompt, *tokens[:-1], end), (*unscored, True)) for end in others)
        return [Example.completing(prompt, tokens), *endings]

    def _scored(self, prompt: Prompt, rollout: Rollout, found: list[list[float]]) -> Rollout:
        tokens, sampler = rollout.completion.token_ids, rollout.completion.logprobs
        own, *endings = found or [[]]
        if endings:  # to end is to end, with whichever token
            own[-1] = min(0.0, float(np.logaddexp.reduce([own[-1], *(each[0] for each in endings)])))
        if len(own) < len(tokens):  # it has no such token, and no view of what follows one
            own += [_LOWEST, *sampler[len(own) + 1 :]]
        ours, theirs = self._ends
        # The teacher's end token does not stop the student, so it must not be taught to write that.
        logprobs = tuple(
            max(_LOWEST, min(value, sampled) if token in theirs and token not in ours else value)
            for token, value, sampled in zip(tokens, own, sampler, strict=True)
        )
        kl = fmean(sampled - value for sampled, value in zip(sampler, logprobs, strict=True))
        rollout = replace(rollout, teacher_logprobs=logprobs, teacher_kl=kl)
        if not self.grades(prompt):
            return rollout
        words = f"The teacher's log-prob minus the sampler's is {-kl:.3g} a token."
        score = Score(-kl, "ok", None, words, threshold=None)
        return replace(rollout, score=score, verifier_scores=(VerifierScore(TEACHER, score, is_reward=True),))

    @cached_property
    def _ends(self) -> tuple[frozenset[int], frozenset[int]]:
        """The student's end tokens, and the teacher's."""
        student = self.student
        theirs = eos_ids(self.network.model, self.prompter.tokenizer)
        return eos_ids(student.network.model, student.tokenizer), theirs
