"""Opens a config's tasks and sets for a trial."""

from collections.abc import Iterator
from contextlib import contextmanager

from rlcore.config import RunConfig
from rlcore.rollouts.reward_models import load_reward_models
from rlcore.tasks.assignment import Assignment, open_assignments
from rlcore.types import Progress, Reads
from rlcore.verifiers.registry import Verifiers, unavailable_verifiers


@contextmanager
def open_graded(
    config: RunConfig, reads: Reads, progress: Progress
) -> Iterator[tuple[list[Assignment], Verifiers]]:
    """The tasks and sets, and their verifiers with any reward models loaded."""
    assignments = open_assignments(config, reads, unavailable_verifiers(), unheard, progress)
    with Verifiers(config) as verifiers:
        load_reward_models(assignments, verifiers, progress)
        yield assignments, verifiers


def unheard(notice: str) -> None:
    """The static checks have said these in full."""
