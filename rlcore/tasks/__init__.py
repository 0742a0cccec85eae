"""Where problems come from."""

from functools import partial
from pathlib import Path

from rlcore.config.tasks import ArithmeticChainConfig, SumDigitsConfig, TaskConfig
from rlcore.tasks.generated import Generated, arithmetic_chain, sum_digits
from rlcore.tasks.jsonl import read_problems
from rlcore.types import Task


def open_task(config: TaskConfig) -> Task:
    if isinstance(config, SumDigitsConfig):
        return Generated(partial(sum_digits, config))
    if isinstance(config, ArithmeticChainConfig):
        return Generated(partial(arithmetic_chain, config))
    return read_problems(Path(config.source))
