"""Could a reward model's accuracy be had by looking at length alone? Lengths are in characters."""

from typing import Any

import numpy as np

from rlcore.stats.intervals import wilson
from rlcore.stats.measures import TIE
from rlcore.stats.paired import Answer, accuracy_change
from rlcore.stats.scores import Rows


def length_baselines(rows: Rows) -> dict[str, Any]:
    """Of one evaluation's pairs. Replies of equal length count as half right."""
    longer = [0.5 + 0.5 * float(np.sign(len(row["chosen"]) - len(row["rejected"]))) for row in rows]
    rules = {"longer": longer, "shorter": [1 - right for right in longer]}
    best = max(rules, key=lambda rule: sum(rules[rule]))
    model = [TIE if row.get("score") == TIE else row["correct"] for row in rows]
    pairs: list[tuple[list[Answer], list[Answer]]] = [
        ([{"correct": right}], [{"correct": own}]) for right, own in zip(rules[best], model, strict=True)
    ]
    return {
        **{
            rule: {"accuracy": sum(right) / len(rows), "interval": wilson(sum(right), len(rows))}
            for rule, right in rules.items()
        },
        "best": best,
        "versus": accuracy_change(pairs, lambda row: row["correct"], sampled=TIE in longer + model),
        "correlation": _correlation(rows),
    }


def describe_baselines(length: dict[str, Any]) -> str:
    versus = length["versus"]
    low, high = (round(100 * bound) for bound in versus["interval"])
    standing = {"better": "better than", "worse": "worse than"}.get(
        versus["conclusion"], "not clearly better than"
    )
    return (
        f"Picking the longer reply is right on {length['longer']['accuracy']:.0%} of the pairs, and the "
        f"shorter on {length['shorter']['accuracy']:.0%}. The model is {standing} picking the "
        f"{length['best']} one: {round(100 * (versus['after'] - versus['before'])):+d} points (95% interval "
        f"{low} to {high})."
    )


def _correlation(rows: Rows) -> float | None:
    """Between a pair's difference in score and its difference in length, whichever reply comes first."""
    scores = np.array([row["chosen_score"] - row["rejected_score"] for row in rows])
    lengths = np.array([len(row["chosen"]) - len(row["rejected"]) for row in rows], dtype=float)
    size = np.linalg.norm(scores) * np.linalg.norm(lengths)
    return float(scores @ lengths / size) if size else None
