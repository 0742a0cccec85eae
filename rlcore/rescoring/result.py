"""What a rescore found, as a dict that reads as a few lines of text. docs/rescoring.md has its fields."""

from collections.abc import Iterator, Mapping
from typing import Any

from rlcore.stats.verdict import conclusion_of, describe
from rlcore.units import counted, percent


class Rescore(dict[str, Any]):
    """Printed, or shown in a notebook, it gives its summary and not its hundreds of rollouts."""

    def __repr__(self) -> str:
        return "\n".join(summary(self))


def summary(result: Mapping[str, Any]) -> Iterator[str]:
    yield from result["notices"]
    yield describe_work(result)
    if result["rollouts"]:
        yield (
            f"Of {counted(result['rollouts'], 'rollout')}, {result['changed']:,} get another reward, and the "
            f"advantage of {result['flipped']:,} changes sign."
        )
        share, groups = percent(result["reranked"] / result["groups"]), counted(result["groups"], "group")
        yield f"The ranking changes in {result['reranked']:,} of {groups} ({share})."
    if result["unscored"]:
        yield f"{counted(result['unscored'], 'rollout')} no longer got a score. {result['first_failure']}"
    for name, own in {"": result, **result["sets"]}.items():
        yield from _evaluations(f"{name}, " if name else "", own)
    if marks := describe_marks(result["marks"]):
        yield marks
    if result["trouble"]:
        yield f"From step {result['trouble']:,}, the run climbed the old reward and left the new one behind."


def describe_work(result: Mapping[str, Any]) -> str:
    """Which verifiers ran, and which did not have to."""
    done = {"Graded with": result["graded"], "Took the recorded scores of": result["reused"]}
    sentences = [f"{what} {', '.join(names)}." for what, names in done.items() if names]
    return " ".join([*sentences, *[f"One step in {result['every']:,} was read."] * (result["every"] > 1)])


def describe_marks(marks: Mapping[str, Any]) -> str:
    if not marks["marked"]:
        return ""
    if marks["undecided"] == marks["marked"]:
        return "Nothing in this reward says what is right, so it takes marks of both kinds to test it."
    undecided = f", and says nothing of {marks['undecided']:,}" * bool(marks["undecided"])
    has_old = marks["recorded_undecided"] < marks["marked"]
    old = f" The old one agrees with {marks['recorded_agreed']:,}." * has_old
    agreed = f"{marks['agreed']:,} of {counted(marks['marked'], 'mark')}"
    return f"The new reward agrees with {agreed}{undecided}.{old}"


def _evaluations(name: str, own: Mapping[str, Any]) -> Iterator[str]:
    if len(own["evaluations"]) == 1:
        old, new = (_level(own["evaluations"][0][side]) for side in ("old", "new"))
        yield f"{name or 'Held out, '}as recorded: {old}. Rescored: {new}."
    elif own["evaluations"]:
        for title, verdict in (("as recorded", own["recorded_verdict"]), ("rescored", own["verdict"])):
            said = f"{conclusion_of(verdict)}. {describe(verdict)}" if verdict else "none."
            why = own["no_verdict"] if title == "rescored" else None
            yield " ".join(
                filter(None, [f"{name}verdict {title}:" if name else f"Verdict {title}:", said, why])
            )


def _level(level: Mapping[str, Any]) -> str:
    if level["value"] is None:
        return "no score"
    return (
        f"mean score {level['value']:.3g}" if level["led_by"] == "score" else f"accuracy {level['value']:.1%}"
    )
