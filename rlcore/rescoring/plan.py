"""Which verifiers each task had and is to have, and which of their recorded scores still stand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlcore.config import RunConfig
from rlcore.config.sources import LOGGED, MOST_VERIFIERS, Scorer, Source, VerifierConfig, short_name
from rlcore.config.verifiers import ENVIRONMENT, TEACHER
from rlcore.envs.opening import reads_environments
from rlcore.errors import UserError
from rlcore.formats.cells import keyword_of
from rlcore.kinds import kind_of
from rlcore.plugins import keywords_taken
from rlcore.rescoring.problems import is_file
from rlcore.rundir import RunDir, last_ready
from rlcore.rundir.records import Used
from rlcore.tasks.episodes import with_own_reward
from rlcore.types import Problem
from rlcore.verifiers.grader import with_deciders
from rlcore.verifiers.identity import identity

Sample = Callable[[str], Sequence[Problem]]  # some problems of a task or a set, by its label
_NO_COLUMNS = {"prompt"}
_ALWAYS_OFFERED = {"answer", "reference", "question"}


@dataclass(frozen=True)
class Plan:
    """How one task or evaluation set is rescored."""

    index: int  # among the config's tasks, followed by its evaluation sets
    key: str
    label: str
    source: Source  # as the run had it
    template: str  # that the model was asked with
    old: tuple[VerifierConfig, ...]
    new: tuple[VerifierConfig, ...]
    standing: frozenset[Scorer]  # the old verifiers whose scores are taken as recorded
    follows: str | None = None  # for a set: the label of the task whose verifiers it has

    @property
    def to_run(self) -> list[VerifierConfig]:
        return [each for each in self.new if each.scorer not in self.standing]


def make_plans(
    run: RunDir, config: RunConfig, sample: Sample, regrade: bool = False, plugins_only: bool = False
) -> dict[str, Plan]:
    """By label. A recorded score stands unless its verifier has changed, or all are to be `regrade`d."""
    recorded, ready = run.config, last_ready(run)
    sources = [*ready.get("tasks", {}).values(), *ready.get("sets", {}).values()]
    is_ungraded = kind_of(recorded).is_ours and sources and not any(each["verifiers"] for each in sources)
    if is_ungraded or not kind_of(recorded).samples:
        raise UserError("This run has no rollouts and no verifiers, so there is nothing to rescore.")
    used = {**ready.get("tasks", {}), **ready.get("sets", {})}
    if not kind_of(recorded).is_ours:
        used = {recorded.task_labels[0]: _logged(recorded.tasks[0])}
    plans: dict[str, Plan] = {}
    labels = [*recorded.task_labels, *recorded.set_labels]
    for index, (label, (key, source)) in enumerate(zip(labels, recorded.sources.items(), strict=True)):
        if label not in used:  # an optional task that was left out
            continue
        records = _records(used[label])
        old = tuple(VerifierConfig.model_construct(**_settings(each)) for each in records)
        standing = frozenset(
            each.scorer
            for each, record in zip(old, records, strict=True)
            if _stands(each, record, regrade, plugins_only)
        )
        plan = Plan(index, key, label, source, used[label]["template"], old, old, standing)
        wanted = config.sources[key]
        tasks = [each for each in plans.values() if each.index < len(recorded.tasks) <= index]
        if followed := next((each for each in tasks if _follows(plan, wanted, each)), None):
            plans[label] = replace(plan, new=followed.new, follows=followed.label)
        else:
            plans[label] = replace(plan, new=_verifiers(plan, wanted, sample))
    return plans


def _logged(task: Source) -> Any:
    """What another trainer's run used, as far as its logs tell."""
    if not task.verifiers:
        raise UserError(f"A rescore takes 1 to {MOST_VERIFIERS} logged rewards. Check the trainer's logs.")
    return {"template": task.template, "graders": [each.model_dump() for each in task.verifiers]}


def _records(used: Used) -> list[dict[str, Any]]:
    return used["graders"] or [{"name": name, "decides": True} for name in used["verifiers"]]


def _settings(record: Mapping[str, Any]) -> dict[str, Any]:
    return {name: record[name] for name in VerifierConfig.model_fields if name in record}


def _stands(verifier: VerifierConfig, record: Mapping[str, Any], regrade: bool, plugins_only: bool) -> bool:
    """One that cannot be run here can still be weighed by what it paid."""
    if (
        verifier.name in (TEACHER, ENVIRONMENT)
        or verifier.name.startswith(LOGGED)
        or (plugins_only and is_file(verifier.name))
    ):
        return True
    try:
        now = identity(verifier)
    except UserError:
        return True
    facts = [name for name in ("sha256", "modules", "judge") if name in record and name in now]
    return not regrade and all(record[name] == now[name] for name in facts)


def _follows(own: Plan, wanted: Source, task: Plan) -> bool:
    has_none = (wanted.verifier, wanted.verifiers, wanted.threshold) == ("auto", (), None)
    return has_none and [each.scorer for each in own.old] == [each.scorer for each in task.old]


def _verifiers(plan: Plan, wanted: Source, sample: Sample) -> tuple[VerifierConfig, ...]:
    """The wanted verifiers, with auto as the run resolved it, and with their deciders."""
    if any(each.name == ENVIRONMENT for each in plan.old):
        plan, wanted = replace(plan, source=with_own_reward(plan.source)), with_own_reward(wanted)
    had = plan.source.all_verifiers
    suited = next((old.name for own, old in zip(had, plan.old, strict=False) if own.name == "auto"), None)
    if not suited and any(each.name == "auto" for each in wanted.all_verifiers):
        raise UserError(
            "The run did not find out which verifier suits this data. Name one, such as math or exact.",
            f"{plan.key}.verifier",
        )
    if (_unweighted(had), plan.source.threshold) == (_unweighted(wanted.all_verifiers), wanted.threshold):
        if len(had) != len(plan.old):  # a set that borrowed the verifiers of a task
            return plan.old
        if all(each.scorer in plan.standing for each in plan.old):
            weights = (each.weight for each in wanted.all_verifiers)
            return tuple(old.model_copy(update={"weight": next(weights)}) for old in plan.old)
    named = [v.model_copy(update={"name": suited}) if v.name == "auto" else v for v in wanted.all_verifiers]

    def takes_a_column(name: str) -> bool:
        if wanted.environment and reads_environments(name):
            return True
        if not (taken := keywords_taken(name) - _NO_COLUMNS):  # also when its code is no longer at hand
            return any(old.name == name and old.decides and old.scorer in plan.standing for old in plan.old)
        if taken & _ALWAYS_OFFERED:
            return True
        columns = {column for problem in sample(plan.label) for column in problem.columns}
        return bool(taken & {*columns, *map(keyword_of, columns)})

    return with_deciders(named, wanted.threshold, takes_a_column)


def _unweighted(verifiers: Sequence[VerifierConfig]) -> list[VerifierConfig]:
    return [each.model_copy(update={"weight": 1.0}) for each in verifiers]


def names_of(verifiers: Sequence[VerifierConfig]) -> list[str]:
    return list(dict.fromkeys(short_name(each.name) for each in verifiers))
