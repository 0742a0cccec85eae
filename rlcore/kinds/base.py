"""What a kind of run says about itself. Reading it needs no torch, so pages and preflight can ask."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from rlcore.config import RunConfig
from rlcore.config.base import Section
from rlcore.config.fields import Setting, settings_of
from rlcore.kinds.display import Display
from rlcore.rundir import RunDir
from rlcore.rundir.records import Ready
from rlcore.types import Reads

_SOURCE = re.compile(r"^(tasks|eval\.sets)\.\d+")


@dataclass(frozen=True)
class Ignored:
    """Settings that do nothing in a kind of run. The form hides them, and preflight warns of changed ones."""

    keys: tuple[str, ...]  # of tables or settings, where * stands for any task or evaluation set
    why: str = ""  # how the warning begins; without it there is none


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What the new-run form and `rollscope check` offer for a kind of run, and in which words."""

    recipe: str  # that a fresh form holds
    given: str  # what a user who wants this kind has, as in "Demonstrations". The form starts from that
    does: str  # what the kind makes of it, in a short sentence
    source: str  # the built-in one that a new task has
    task_noun: str  # as in "Add a task"
    sample_does: str  # completes "Loads the model on a worker, and"
    sample_purpose: str  # completes "Add --sample to"
    # A title and help in place of the schema's, by keys like those of `Ignored`.
    labels: Mapping[str, tuple[str, str]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Card:
    """What a kind of run puts into its model's card."""

    method: str  # as in "100 steps of GRPO"
    pipeline_tag: str  # the hub's
    tag: str
    score: Callable[[dict[str, Any]], str]  # an evaluation's figures as a paragraph
    # The section on using the model, from the run, its "ready" event's data and whether it is an adapter.
    usage: Callable[[RunDir, Ready, bool], Iterator[str]]


@dataclass(frozen=True, kw_only=True)
class Training:
    """What only a kind of run that takes steps has to say."""

    batch_key: str  # the setting for how many rows a step draws
    batch_unit: str  # what that setting counts
    saves_adapters: bool  # otherwise a LoRA adapter is merged into every model that is saved
    step_line: Callable[[dict[str, Any]], str]  # a step's metrics, for the terminal
    card: Card
    on_policy: bool = (
        True  # whether a kind that samples trains on its samples, and not only evaluates by them
    )
    needs_reference: bool = False  # whether its loss always needs the model as the run began with it
    # Where its scores are relative to the starting model: a function, as "module:name". Given the config,
    # the rows of step 0 and those of other weights, it returns the latter scored anew, with their figures.
    against_start: str = ""

    def batch_size(self, config: RunConfig) -> int:
        return attrgetter(self.batch_key)(config)


@dataclass(frozen=True, kw_only=True)
class RunKind:
    """One kind of run: all that preflight, the form, the pages and the command line need to know of it."""

    name: str  # as a config's `kind` has it
    # Two functions, as "module:name", since their modules need torch.
    run: str  # carries out an `Attempt`
    sample: str  # tries the config on the real model, for `rollscope check --sample`
    reads: Reads  # what the rows of its tasks and evaluation sets are
    samples: bool  # whether it has its model write completions, if only to evaluate it
    noun: str  # one such run, as in "New evaluation"
    unit: str  # what its evaluations count, as in "200 held-out problems"
    display: Display
    ignores: tuple[Ignored, ...]
    setup: Setup
    training: Training | None
    evaluation_line: Callable[[dict[str, Any]], str]  # an evaluation's figures, for the terminal
    cannot_answer: str = ""  # why `rollscope eval` refuses its config, if its model writes no answers
    is_ours: bool = True  # otherwise another trainer logged it, and it has no settings, weights or tokens

    @property
    def trains(self) -> bool:
        """Whether it takes steps, and so has weights, checkpoints and a verdict."""
        return self.training is not None

    @property
    def has_rollouts(self) -> bool:
        """Whether its steps record groups of graded completions."""
        return bool(self.samples and self.training and self.training.on_policy)

    @property
    def writes(self) -> bool:
        """Whether its model is a language model, which can answer problems whatever it was trained on."""
        return not self.cannot_answer

    def uses(self, key: str) -> bool:
        """Whether a table or a setting, such as tasks.0.verifier, does anything in this kind of run."""
        return not any(covers(each, key) for ignored in self.ignores for each in ignored.keys)

    def settings(self, section: type[Section], prefix: str) -> Iterator[Setting]:
        """The section's settings that this kind uses, under the titles that it gives them."""
        for setting in settings_of(section, prefix):
            if setting.key != "kind" and self.uses(setting.key):
                label = self.setup.labels.get(_SOURCE.sub("*", setting.key))
                yield replace(setting, title=label[0], help=label[1]) if label else setting


def covers(pattern: str, key: str) -> bool:
    """Whether `pattern`, one of the keys of an `Ignored`, names this setting or its table."""
    return pattern in (_SOURCE.sub("*", key), key.partition(".")[0])
