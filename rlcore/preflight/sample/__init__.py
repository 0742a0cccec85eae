"""The checks that need the model: a trial of a step, and what the whole run would cost."""

from pkgutil import resolve_name
from typing import Any

from rlcore.config import RunConfig, validate
from rlcore.errors import UserError
from rlcore.kinds import kind_of
from rlcore.models.loading import for_short_job
from rlcore.system.memory import lack_of_room
from rlcore.types import Progress


def run_sample(request: dict[str, Any], progress: Progress) -> dict[str, Any]:
    """A worker's short job."""
    return sample(validate(request["config"]), progress)


def sample(config: RunConfig, progress: Progress) -> dict[str, Any]:
    """The findings, each task's rates, the groups and the estimate, ready to be written as JSON."""
    try:
        return resolve_name(kind_of(config).sample)(for_short_job(config), progress)
    except UserError:
        raise
    except Exception as error:
        if known := lack_of_room(error):
            raise UserError(known) from error
        raise
