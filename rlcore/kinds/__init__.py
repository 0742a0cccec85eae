"""The kinds of run. Each is a package here, and the rest of Rollscope asks its `RunKind`."""

from rlcore.config import RunConfig
from rlcore.kinds.base import RunKind
from rlcore.kinds.eval import EVAL
from rlcore.kinds.grpo import GRPO
from rlcore.kinds.reward_model import REWARD_MODEL

KINDS = {kind.name: kind for kind in (GRPO, EVAL, REWARD_MODEL)}


def kind_of(config: RunConfig) -> RunKind:
    """The kind of run that a config describes."""
    return KINDS[config.kind]


def kind_named(name: object) -> RunKind:
    """The kind that unchecked config data names. It is the default one if the name is missing or wrong."""
    return KINDS.get(str(name), GRPO)
