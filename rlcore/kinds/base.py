"""What a kind of run says about itself. Reading it needs no torch, so pages and preflight can ask."""

from dataclasses import dataclass
from typing import Literal

from rlcore.kinds.display import Display


@dataclass(frozen=True, kw_only=True)
class RunKind:
    name: str  # as a config's `kind` has it
    # The function that builds its model, evaluation and step, as "module:name". Only that module needs torch.
    build: str
    reads: Literal["problems", "pairs"]  # what the rows of its tasks and evaluation sets are
    trains: bool  # whether it takes steps, and so has weights, checkpoints and a verdict
    samples: bool  # whether its model writes completions, and so needs an engine and verifiers
    noun: str  # one such run, as in "New evaluation"
    unit: str  # what its evaluations count, as in "200 held-out problems"
    display: Display

    @property
    def has_rollouts(self) -> bool:
        """Whether its steps record groups of graded completions."""
        return self.trains and self.samples
