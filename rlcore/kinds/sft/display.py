"""How the dashboard shows a supervised run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlcore.config import RunConfig
from rlcore.kinds.display import (
    GRADIENT_NORM,
    LEARNING_RATE,
    Chart,
    Display,
    Sections,
    answer_sets,
    by_task,
    held_out_answers,
    of_set,
)

_LOSS = Chart(
    "loss", "Loss", "Of the trained tokens of each step's rows. Should fall, noisily.", id="sft-loss"
)
_HELD_OUT = Chart(
    "loss",
    "Held-out loss",
    "Should fall too. If it rises while the training loss falls, the model is learning its rows by heart.",
    kind="eval",
    empty="This run holds out no rows.",
    id="held-out-sft-loss",
)
_ENTROPY = Chart(
    "entropy",
    "Entropy",
    "Usually falls with the loss. Near 0, the model has little variety left for GRPO to choose from.",
    id="sft-entropy",
)
_STABILITY = [
    GRADIENT_NORM,
    Chart("tokens_per_second", "Speed", "Tokens of the step's rows a second.", id="sft-speed"),
    LEARNING_RATE,
    Chart("passes", "Passes", "How many times it has been through its rows. 1 to 3 is usual.", extra=True),
]


def _charts(config: RunConfig, ready: Mapping[str, Any], scored: frozenset[str]) -> Sections:
    tasks, sets = (
        {label for label, used in ready.get(name, {}).items() if used["verifiers"]}
        for name in ("tasks", "sets")
    )
    answers = [held_out_answers(config, scored)] if tasks else []
    set_charts = [
        answered
        if label in sets
        else of_set(replace(_HELD_OUT, healthy="The loss on this set."), label, index)
        for index, (label, answered) in enumerate(
            zip(config.set_labels, answer_sets(config, scored), strict=True)
        )
    ]
    return {
        "Learning": [_LOSS, _HELD_OUT, *answers, _ENTROPY],
        "Tasks": by_task(config, answers[0] if answers else _HELD_OUT),
        "Evaluation sets": set_charts,
        "Stability and speed": _STABILITY,
    }


DISPLAY = Display(
    template="kinds/sft.html",
    tabs={"run": "Overview", "evaluation": "Evaluation", "run-model": "Model", "run-settings": "Settings"},
    exports={"metrics": "Metrics", "evals": "Evaluated rows and notes"},
    charts=_charts,
    compared=("sft-loss", "held-out-sft-loss", "accuracy", "grad_norm"),
    compared_by_score=("sft-loss", "held-out-sft-loss", "sft-entropy", "grad_norm"),
)
