"""What makes two graders the same: their settings, their files and the local modules that those import.

An environment or an agent is part of each grader that takes a reward or a state from it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlcore.config.sources import VerifierConfig, short_name
from rlcore.config.verifiers import TEACHER
from rlcore.plugins import is_object, is_python, module_hashes, source_hash
from rlcore.plugins.names import Kind, locate
from rlcore.stats.measures import Measure, Measures
from rlcore.stats.paired import Answer
from rlcore.verifiers.judge import judge_problem
from rlcore.verifiers.judge.settings import read_settings

Identity = Mapping[str, Any]  # of one verifier
_SETTINGS = ("threshold", "seconds", "rubric", "label", "reads", "judge")


def identity(config: VerifierConfig) -> dict[str, Any]:
    facts = config.model_dump()
    facts |= code_identity(config.name, "reward")
    if config.name == "judge" and not judge_problem():
        facts["judge"] = read_settings().model
    return facts


def code_identity(name: str, kind: Kind) -> dict[str, Any]:
    """A server's is only its name."""
    if not is_python(name):
        return {"name": name}
    file = None if is_object(name) else locate(name, kind).path.name
    return {"name": name, "file": file, "sha256": source_hash(name), "modules": module_hashes(name)}


def recorded_graders(ready: Mapping[str, Any], set_name: str) -> dict[str, list[Identity]]:
    """The verifiers that a run used for each of its tasks, or for one set, given its `ready` event's data."""
    models = ready.get("reward_models", {})
    return {
        label: [
            each
            | {"model": ready.get("teacher_hashes") if each["name"] == TEACHER else models.get(each["model"])}
            for each in used["graders"]
        ]
        for label, used in ready.get("sets" if set_name else "tasks", {}).items()
        if used["graders"] and set_name in ("", label)
    }


def grading_difference(
    before: Sequence[Answer],
    old: Mapping[str, Sequence[Identity]],
    after: Sequence[Answer],
    new: Mapping[str, Sequence[Identity]],
    measures: Measures,
) -> str | None:
    """What keeps two evaluations' figures from being compared, given each one's rows and graders by task."""
    earlier = {row["problem_id"]: row["task"] for row in before}
    tasks = dict.fromkeys((earlier[r["problem_id"]], r["task"]) for r in after if r["problem_id"] in earlier)
    differences = (
        _difference(old[was], new[task], _is_by_score(measures, task, before, was))
        for was, task in tasks
        if was in old and task in new
    )
    return "; ".join(dict.fromkeys(filter(None, differences))) or None


def _is_by_score(measures: Measures, task: str, before: Sequence[Answer], was: str) -> bool:
    return measures.get(task, Measure()).seeing([row for row in before if row["task"] == was]).by_score


def _difference(before: Sequence[Identity], after: Sequence[Identity], by_score: bool) -> str | None:
    """For an accuracy, only the verifiers that decide count."""
    old, new = (
        sorted((each for each in side if by_score or each["decides"]), key=_name) for side in (before, after)
    )
    if list(map(_name, old)) != list(map(_name, new)):
        one, other = (" and ".join(map(_name, side)) or "no verifier" for side in (old, new))
        return f"{one} {'scored' if by_score else 'judged'} one side, and {other} the other"
    differences = (each for pair in zip(old, new, strict=True) for each in _differences(*pair, by_score))
    return "; ".join(dict.fromkeys(differences)) or None


def are_played_alike(old: Mapping[str, Sequence[Identity]], new: Mapping[str, Sequence[Identity]]) -> bool:
    """Whether the same environments and agents gave the rewards. If not, no answer can be graded again."""
    earlier, later = (
        [each["played_by"] for own in side.values() for each in own if "played_by" in each]
        for side in (old, new)
    )
    return all(any(not any(_player_differences(one, other)) for one in earlier) for other in later)


def _player_differences(old: Identity, new: Identity) -> Iterator[str]:
    one, other = (_name(each) if is_python(each["name"]) else each["name"] for each in (old, new))
    if one != other:
        yield f"{one} gave the rewards on one side, and {other} on the other"
    else:
        yield from _code_differences(old, new)


def _code_differences(old: Identity, new: Identity) -> Iterator[str]:
    name = _name(new)
    if is_object(old["name"]) or is_object(new["name"]):
        if old["name"] != new["name"]:
            yield f"the two sides have different functions called {name}"
    elif old.get("sha256") != new.get("sha256"):
        yield f"{new.get('file') or old.get('file') or 'the file'}, which defines {name}, has changed"
    if not is_object(new["name"]) and "modules" in old and "modules" in new:
        for module in sorted(old["modules"].keys() & new["modules"].keys()):
            if old["modules"][module] != new["modules"][module]:
                yield f"{module}, which {name} imports, has changed"


def _differences(old: Identity, new: Identity, by_score: bool) -> Iterator[str]:
    name = _name(new)
    yield from _code_differences(old, new)
    if "played_by" in old and "played_by" in new:
        yield from _player_differences(old["played_by"], new["played_by"])
    if old["model"] != new["model"]:
        models = "teachers" if name == TEACHER else "reward models"
        yield f"the {models} differ, and each has a scale of its own"
    for key in (*_SETTINGS, *["weight"] * by_score):
        if key in old and key in new and old[key] != new[key]:
            one, other = ("not set" if side[key] is None else f"{side[key]!r:.60}" for side in (old, new))
            what = "model" if key == "judge" else key
            yield f"the {what} of {name} is {one} on one side and {other} on the other"


def _name(each: Identity) -> str:
    return short_name(each["name"]).rpartition(".")[2]  # a plugin's name starts with its file's
