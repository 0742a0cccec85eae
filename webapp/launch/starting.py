"""Queues what the form describes: one run or a grid, from a named model or another run's snapshot."""

import secrets
from dataclasses import dataclass
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction

from rlcore.config import RunConfig, to_data, to_toml
from rlcore.config.fields import flatten
from rlcore.kinds.stages import after_start, has_start, start_of
from rlcore.preflight.findings import Finding
from webapp.accounts.access import require
from webapp.accounts.confinement import confine
from webapp.launch.grid import Variant
from webapp.launch.preflight import preflight
from webapp.runs.lineage import keep, origin_of
from webapp.runs.models import Run
from webapp.scheduler.queue import enqueue

LONGEST_NAME = 120
# What the static preflight does not go by. Of the algorithm it reads only whether there is a KL term.
_UNCHECKED = (
    "seed",
    "optimizer.",
    "algorithm.",
    "groups.",
    "alerts.",
    "sampling.temperature",
    "sampling.top_",
    "sampling.group_size",
)


@dataclass(frozen=True)
class Objection:
    """The findings that keep one run of a grid from starting."""

    variant: Variant
    findings: list[Finding]


def stands_in_the_way(finding: Finding) -> bool:
    # A model that cannot be fetched would fail the run within seconds, unless its worker has it.
    return finding.severity == "error" or finding.code == "model_unchecked"


def objections(variants: list[Variant]) -> list[Objection]:
    """What preflight has against the variants. Of those that it cannot tell apart, it checks the first."""
    distinct: dict[str, Variant] = {}
    for variant in variants:
        distinct.setdefault(_as_checked(variant.config), variant)
    found = []
    for variant in distinct.values():
        findings = preflight(variant.config)["findings"]
        if against := list(filter(stands_in_the_way, findings)):
            found.append(Objection(variant, against))
    return found


@transaction.atomic
def start(name: str, variants: list[Variant], owner: User) -> list[Run]:
    """Queues all of the variants or, if a snapshot has gone meanwhile, none.

    A supervised start is queued ahead of its run, and is not among those returned.
    """
    require(owner, "create")
    for each in variants:  # again, so that no caller can forget
        confine(each.config, owner)
    grid = secrets.token_hex(8) if len(variants) > 1 else ""
    starts: dict[str, Run] = {}  # by their configs: the runs of a grid that differ only in GRPO share one
    runs = []
    for each in variants:
        config, title = each.config, _name(name, each)
        if has_start(config):
            first = start_of(config)
            if (key := to_toml(first)) not in starts:
                starts[key] = enqueue(start_name(title), first, owner, **_pin_parent(first))
            config = after_start(config, starts[key].path)
            origin = {"parent": starts[key], "parent_step": first.steps}
        else:
            origin = _pin_parent(config)
        runs.append(enqueue(title, config, owner, grid=grid, **origin))
    return runs


def start_name(name: str) -> str:
    suffix = " (supervised start)"
    return f"{name[: LONGEST_NAME - len(suffix)]}{suffix}".strip()


def _as_checked(config: RunConfig) -> str:
    checked = {
        key: value for key, value in flatten(to_data(config)).items() if not key.startswith(_UNCHECKED)
    }
    return repr([checked, config.algorithm.kl_weight > 0])


def _name(name: str, variant: Variant) -> str:
    name = name or ", ".join(variant.config.task_labels or variant.config.set_labels)
    label = f" · {variant.label[-100:]}" if variant.label else ""
    return name[: LONGEST_NAME - len(label)] + label


def _pin_parent(config: RunConfig) -> dict[str, Any]:
    if config.has_teacher and (teacher := origin_of(str(config.teacher.name))):
        keep(teacher.run, teacher.step)
    if not (origin := origin_of(config.model.name)):
        return {}
    keep(origin.run, origin.step)
    return {"parent": origin.run, "parent_step": origin.step}
