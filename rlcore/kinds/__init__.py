"""The kinds of run. Each is a package here, and the rest of Rollscope asks its `RunKind`."""

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.kinds.base import RunKind
from rlcore.kinds.distill import DISTILL
from rlcore.kinds.dpo import DPO
from rlcore.kinds.eval import EVAL
from rlcore.kinds.grpo import GRPO
from rlcore.kinds.imported import IMPORTED
from rlcore.kinds.reward_model import REWARD_MODEL
from rlcore.kinds.sft import SFT

KINDS = {kind.name: kind for kind in (GRPO, SFT, DPO, DISTILL, REWARD_MODEL, EVAL)}  # that can be launched


def kind_of(config: RunConfig) -> RunKind:
    """The kind of run that a config describes."""
    return IMPORTED if config.kind == IMPORTED.name else KINDS[config.kind]


def require_ours(config: RunConfig, instead: str) -> None:
    """Refuses a run that another trainer logged, for what needs its settings or weights."""
    if not kind_of(config).is_ours:
        raise UserError(
            f"These are {config.task_labels[0]}'s logs, which hold no settings or weights. {instead}"
        )


def kind_named(name: object) -> RunKind:
    """The kind that unchecked config data names. It is the default one if the name is missing or wrong."""
    return KINDS.get(str(name), GRPO)
