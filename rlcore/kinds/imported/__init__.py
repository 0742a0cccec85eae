"""A run of another trainer, converted from its logs by rlcore/imported. It can only be read."""

from dataclasses import replace

from rlcore.config.imported import IMPORTED as NAME
from rlcore.kinds.grpo import GRPO
from rlcore.kinds.imported.display import DISPLAY

IMPORTED = replace(GRPO, name=NAME, display=DISPLAY, is_ours=False)
