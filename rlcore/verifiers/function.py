"""Scores with a user's reward function, called as TRL calls it, in a child process."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rlcore.errors import UserError
from rlcore.plugins import keywords_taken, objects
from rlcore.plugins.batch import Batch
from rlcore.plugins.loading import find
from rlcore.plugins.rows import IMPORT_SECONDS
from rlcore.system.pool import Process
from rlcore.types import Score, Submission
from rlcore.verifiers.base import Verifier

SECONDS, SECONDS_EACH = 30.0, 3.0  # for a call, and more for each of its completions
_MOST_LOGGED = 200_000  # only training takes them, and other callers may grade without end
_MOST_TRIED = 32
Result = dict[str, Any]  # of plugins.child.score_batch


class _Lost(Exception):
    """The process gave no result, so the whole batch gets this score."""

    def __init__(self, score: Score) -> None:
        self.score = score


class FunctionVerifier(Verifier):
    """Calls a user's reward function on each batch, and restarts its process when that dies."""

    def __init__(self, name: str, seconds: float | None = None, step_size: int | None = None) -> None:
        """`seconds` is the limit for up to `step_size` completions. A larger batch gets more."""
        self.step = 0  # the function sees these as trainer_state.global_step and .max_steps
        self.max_steps = 0
        self.logged: deque[tuple[str, float]] = deque(maxlen=_MOST_LOGGED)  # not by trial calls
        self._code = find(name, "reward")
        self._takes_environments = "environments" in keywords_taken(name, offered=True)
        self._seconds, self._step_size = seconds, step_size
        self._name = self._code.attribute
        self._process = Process("rlcore.plugins.child")
        self._lock = threading.Lock()
        self._columns: dict[str, None] = {}  # all seen so far: in some batch no row may have one
        self._wants_messages: bool | None = None
        self._wants_transcripts: bool | None = None  # the same of episodes
        self._start()

    def score(self, submissions: Sequence[Submission]) -> list[Score]:
        """Single answers go in one call and episodes in another, since their shapes may differ."""
        with self._lock:
            self._columns |= {name: None for submission in submissions for name in submission.problem.columns}
            answers = iter(self._score([each for each in submissions if not each.episode]))
            episodes = iter(self._score([self._light(each) for each in submissions if each.episode]))
        return [next(episodes if each.episode else answers) for each in submissions]

    def close(self) -> None:
        self._process.kill()

    def _score(self, submissions: Sequence[Submission]) -> list[Score]:
        if not submissions:
            return []
        batch = Batch(
            tuple(submissions), tuple(self._columns), self.step, self.max_steps, self._takes_environments
        )
        try:
            result = self._in_episodes_shape(batch) if batch.has_episodes else self._in_its_shape(batch)
        except _Lost as lost:
            return [lost.score] * len(submissions)
        if result["raised"] and len(submissions) > 1:
            return self._without_culprits(batch) or self._counted(result)
        return self._counted(result)

    def _light(self, submission: Submission) -> Submission:
        """Without what the function cannot use. Loading an environment's copy may import its file."""
        assert submission.episode
        pickled = submission.episode.pickled if self._takes_environments else b""
        return replace(submission, episode=replace(submission.episode, branches=(), pickled=pickled))

    def _counted(self, result: Result) -> list[Score]:
        self.logged += result["logged"]
        return _scores(result)

    def _limit(self, batch: Batch) -> float:
        size = len(batch.submissions)
        if self._seconds is None:
            return SECONDS + SECONDS_EACH * size
        return self._seconds * max(1, size / (self._step_size or size))

    def _in_its_shape(self, batch: Batch) -> Result:
        """Finds out whether the function wants text or messages, where the rows do not say.

        The wrong shape need not raise: len() of a conversation is 1, and a try block hides anything.
        But a function that was written for messages reads a message's content, which we can see.
        """
        if self._wants_messages or not batch.shape_is_open:
            return self._call(batch, bool(self._wants_messages))
        as_text = None
        if self._wants_messages is False:
            as_text = self._call(batch, False)
            if not as_text["mistyped"]:
                return as_text
        as_messages = self._call(batch, True)
        if "completions" not in as_messages["read"]:
            as_text = as_text or self._call(batch, False)
            if not (as_text["mistyped"] and "prompts" in as_messages["read"] and not as_messages["raised"]):
                # A function that passed on every row has not shown what it wants.
                if any(status != "abstained" for _, status, _ in as_text["scores"]):
                    self._wants_messages = False
                return as_text
        self._wants_messages = True
        return as_messages

    def _in_episodes_shape(self, batch: Batch) -> Result:
        """Gives messages, as TRL does. A function that treats them as text gets the last turn's."""
        if self._wants_transcripts is not None:
            return self._call(batch, self._wants_transcripts)
        as_messages = self._call(batch, True)
        if "completions" in as_messages["read"]:
            self._wants_transcripts = True
        elif as_messages["mistyped"] or "text" in as_messages["read"]:
            as_text = self._call(batch, False)
            # One answer may trip it up as text too, as when a pattern finds no match.
            if not as_text["mistyped"] or self._takes_text(batch):
                self._wants_transcripts = False
                return as_text
        return as_messages

    def _takes_text(self, batch: Batch) -> bool:
        """Whether it can score some episode's text."""
        alone = (replace(batch, submissions=(each,)) for each in batch.submissions[:_MOST_TRIED])
        return any(not self._call(each, False)["mistyped"] for each in alone)

    def _without_culprits(self, batch: Batch) -> list[Score] | None:
        """Finds the completions that raise, within one more time limit, and scores the others.

        The others go in one call, since a reward may depend on the rest of its group.
        """
        deadline, messages = time.monotonic() + self._limit(batch), bool(self._wants_messages)
        if batch.has_episodes:
            messages = self._wants_transcripts is not False
        culprits = {}
        try:
            for index, submission in enumerate(batch.submissions):
                if time.monotonic() > deadline:
                    return None
                if (alone := self._call(replace(batch, submissions=(submission,)), messages))["raised"]:
                    [culprits[index]] = _scores(alone)
            rest = tuple(each for index, each in enumerate(batch.submissions) if index not in culprits)
            scores = iter(
                self._counted(self._call(replace(batch, submissions=rest), messages)) if rest else []
            )
        except _Lost:
            return None
        return [culprits.get(index) or next(scores) for index in range(len(batch.submissions))]

    def _call(self, batch: Batch, messages: bool) -> Result:
        try:
            if not self._process.running:
                self._start()
        except UserError as error:
            raise _Lost(Score(None, "error", None, str(error))) from None
        outcome = self._process.call("score_batch", [batch, messages], seconds := self._limit(batch))
        if outcome.status == "ok":
            return dict(outcome.value)
        if outcome.status == "timeout":
            explanation = f"{self._name} did not score the batch within {seconds:g} seconds."
            raise _Lost(Score(None, "timeout", None, explanation))
        raise _Lost(Score(None, "error", None, f"{self._name} failed: {outcome.value or 'out of memory'}."))

    def _start(self) -> None:
        outcome = self._process.call("start_reward", [self._code], IMPORT_SECONDS)
        if outcome.status == "refused":
            raise UserError(outcome.value)
        if outcome.status != "ok":
            causes = {"timeout": f"it took over {IMPORT_SECONDS:g} seconds", "memory": "out of memory"}
            cause = causes.get(outcome.status, outcome.value)
            what = self._name if isinstance(self._code, objects.PythonObject) else self._code.path
            raise UserError(f"Importing {what} failed: {cause}. Run it with Python to find the cause.")


def _scores(result: Result) -> list[Score]:
    return [Score(value, status, None, explanation) for value, status, explanation in result["scores"]]
