"""The `reward_model` verifier: a sequence classifier scores the reply, on a scale of its own."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from rlcore.config import RunConfig
from rlcore.config.sources import VerifierConfig
from rlcore.errors import UserError
from rlcore.models.hub import DownloadProgress
from rlcore.models.prompts import RefusedPrompt
from rlcore.models.reward.source import find_reward_model
from rlcore.types import Score, Submission
from rlcore.verifiers.base import Verifier

if TYPE_CHECKING:  # static preflight has no torch, and imports transformers in the background
    from rlcore.models.reward.frozen import FrozenScorer
    from rlcore.models.reward.reading import Reader, Reading

Loaded = dict[str, "FrozenScorer"]  # by the model's name


class RewardModelVerifier(Verifier):
    """Scores replies with a reward model, which it loads on first use and shares through `loaded`."""

    def __init__(self, config: VerifierConfig, run: RunConfig | None, loaded: Loaded) -> None:
        self._config, self._name, self._run, self._loaded = config, str(config.model), run, loaded

    @cached_property
    def reader(self) -> "Reader":
        from rlcore.models.reward.reading import Reader

        return Reader(find_reward_model(self._name, weights=False), self._config)

    def load(self, progress: DownloadProgress | None = None) -> "FrozenScorer":
        try:
            encoder = self.reader.encoder  # first, since it can refuse the model before a long download
            if self._name not in self._loaded:
                from rlcore.models.reward.frozen import FrozenScorer

                folder = find_reward_model(self._name, progress=progress)
                self._loaded[self._name] = FrozenScorer(folder, encoder, self._run)
        except UserError as error:  # its key would be the policy's
            raise UserError(error.message) from None
        return self._loaded[self._name]

    def score(self, submissions: Sequence[Submission]) -> list[Score]:
        scorer, readings = self.load(), [self._read(submission) for submission in submissions]
        # Equal replies are computed once, and so tie exactly: rounding would otherwise earn an advantage.
        texts = list(dict.fromkeys(each.text for each in readings if not isinstance(each, str)))
        values = scorer.scores(texts, self.reader.label, self.reader.labels_compete)
        found = dict(zip(texts, values, strict=True))
        return [
            Score(None, "error", None, each) if isinstance(each, str) else self._score(found[each.text], each)
            for each in readings
        ]

    def close(self) -> None:
        self._loaded.pop(self._name, None)

    def _read(self, submission: Submission) -> "Reading | str":
        """Or why it cannot be read."""
        try:
            reading = self.reader.read(submission.problem, submission.answer or "")
        except RefusedPrompt as error:
            return f"The reward model's chat template refuses the conversation: {error}."
        if len(reading.text.tokens) > self.reader.encoder.context:
            return "The reward model's chat template alone is longer than its context."
        return reading

    def _score(self, value: float, reading: "Reading") -> Score:
        if not math.isfinite(value):
            return Score(None, "error", None, "The reward model's score is not finite.")
        reader, label = self.reader, self.reader.labels[self.reader.label]
        said = f"The reward model scores it {value:.3g}"
        if reader.labels_compete:
            said += f", the log-odds of {label} ({0.5 + 0.5 * math.tanh(value / 2):.1%})"
        elif reader.labels[1:]:
            said += f" for {label}"
        unread = ["the start of the prompt"] * reading.prompt_cut + [
            "the end of the reply"
        ] * reading.reply_cut
        if unread:
            said += f". It takes {reader.encoder.context:,} tokens, so it did not read {' or '.join(unread)}"
        return Score(value, "ok", None, f"{said}.")
