"""What the kinds of run that read preference pairs say alike: their settings' titles, and their figures."""

from typing import Any

from rlcore.config.episodes import EPISODE_SETTINGS
from rlcore.stats.length_baselines import describe_baselines
from rlcore.units import describe_rate

SAMPLING_AND_GRADING = (
    *("sampling", "groups", "algorithm", "engine", "teacher", "sft", "eval.samples", "eval.temperature"),
    *("*.template", "*.verifier", "*.threshold", "*.verifiers", "*.reward_model", "*.reference_column"),
    *("*.prompt_format", "*.first_option", "*.examples", "*.reward_correct", "*.reward_wrong"),
    *("*.format_bonus", "*.optional", "*.samples", "*.temperature", "*.max_tokens"),
    *("eval.top_p", "eval.top_k", "*.top_p", "*.top_k", "supervised_start"),
    *(f"*.{name}" for name in EPISODE_SETTINGS),
)
LABELS = {
    "steps": ("Steps", "Updates, each on a fresh batch of pairs."),
    "eval.problems": (
        "Held-out pairs",
        "Ranked before and after training, and never trained on. Fewer than 200 can only show large "
        "changes; 0 turns evaluation off.",
    ),
    "eval.seed": ("Evaluation seed", "Picks the held-out pairs, so that runs can be compared."),
    "*.source": ("Source", "Preference pairs: built in, from the library, a file or a hub id."),
    "*.instruction": ("Instruction", "Added to every prompt."),
    "*.system": ("System prompt", "Comes before every prompt."),
    "*.count": ("Count", "Train on this many pairs, instead of a fraction."),
    "*.problems": (
        "Pairs",
        "A seeded subset of this size. When empty, all of a dataset, or 200 built-in pairs.",
    ),
}


def evaluation_line(data: dict[str, Any]) -> str:
    return f"accuracy {describe_rate(data['accuracy'], data['accuracy_interval'])}  on {data['n']} pairs"


def card_score(data: dict[str, Any]) -> str:
    low, high = data["accuracy_interval"]
    return (
        f"It ranks {data['accuracy']:.1%} of {data['n']:,} pairs right (95% interval {low:.1%} to "
        f"{high:.1%}). {describe_baselines(data['length'])}"
    )
