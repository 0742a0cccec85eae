"""Names what a run will not store of an environment that a reward function looks at."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rlcore.envs.opening import reads_environments
from rlcore.plugins.copies import NOT_KEPT, STATE_CHARACTERS
from rlcore.plugins.loading import find
from rlcore.preflight.findings import Finding
from rlcore.tasks.assignment import Assignment


def check_stored_state(assignment: Assignment, states: Iterable[Mapping[str, Any]]) -> Iterator[Finding]:
    """`states` are those of some of its episodes. It is a warning if a reward's file has such a name."""
    lacking = sorted({name for state in states for name in state.get(NOT_KEPT, ())})
    rewards = [each.name for each in assignment.verifiers if lacking and reads_environments(each.name)]
    if rewards:
        is_used = any(name.encode() in find(each, "reward").content for each in rewards for name in lacking)
        yield Finding(
            "warning" if is_used else "info",
            "state_not_kept",
            f"The run will not store these of the environment of {assignment.label}: {', '.join(lacking)}. "
            "Training is not affected, but a reward that uses one cannot rescore the run.",
            "To rescore with one, keep it in an attribute, as numbers, texts or containers of those, within "
            f"{STATE_CHARACTERS:,} characters in all.",
            f"{assignment.key}.environment",
        )
