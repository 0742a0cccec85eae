"""How an attempt ended, and what an error comes to."""

import traceback
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from rlcore.config import RunConfig
from rlcore.errors import MicroBatchTooLarge, StoppedByAlert, UserError
from rlcore.rundir import upgrade
from rlcore.system.memory import lack_of_room
from rlcore.system.secrets import redact
from rlcore.system.stopping import is_interruption

Status = Literal["finished", "stopped", "failed"]
Code = Literal["finished", "interrupted", "alert", "user_error", "micro_batch", "lost_rank", "crash"]
_STATUSES: dict[Code, Status] = {"finished": "finished", "interrupted": "stopped", "alert": "stopped"}


@dataclass(frozen=True)
class Ending:
    """The data of an `end` event. Programs go by its `code`; `reason` is for people."""

    code: Code
    reason: str | None = None
    traceback: str | None = None  # of a crash
    micro_batch_tokens: int | None = None  # for the next attempt to try

    @classmethod
    def recorded(cls, data: Mapping[str, Any]) -> Self:
        code = upgrade.end(data)["code"]
        return cls(code, data["reason"], data.get("traceback"), data.get("micro_batch_tokens"))

    @property
    def status(self) -> Status:
        return _STATUSES.get(self.code, "failed")

    @property
    def data(self) -> dict[str, Any]:
        fields = {key: value for key, value in asdict(self).items() if value is not None or key == "reason"}
        safe = {key: redact(value) if isinstance(value, str) else value for key, value in fields.items()}
        return {"status": self.status, **safe}

    def raise_unless_finished(self) -> None:
        if self.code == "interrupted":
            raise KeyboardInterrupt
        if self.code != "finished":
            raise (StoppedByAlert if self.code == "alert" else UserError)(str(self.reason))


FINISHED, STOPPED = Ending("finished"), Ending("interrupted")
LOST_RANK = Ending(
    "lost_rank",
    "One of the run's processes died or stopped answering, so the others were ended. "
    "The system may have killed it for lack of memory. Resume the run to carry on from its last checkpoint.",
)


def ending_of(error: BaseException, config: RunConfig) -> Ending:
    if is_interruption(error):
        return STOPPED
    if isinstance(error, MicroBatchTooLarge):
        return Ending("micro_batch", str(error), micro_batch_tokens=error.smaller)
    if isinstance(error, UserError):
        return Ending("alert" if isinstance(error, StoppedByAlert) else "user_error", str(error))
    what = "Training" if config.steps else "The evaluation"
    reason = lack_of_room(error) or f"{what} crashed with {type(error).__name__}: {error}"
    return Ending("crash", reason, "".join(traceback.format_exception(error)))
