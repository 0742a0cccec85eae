"""Opens a task's source: a built-in generator or a dataset."""

from functools import partial

from rlcore import datasets
from rlcore.config import sources
from rlcore.datasets.demonstrations import HasAnswers
from rlcore.datasets.source import RowProgress
from rlcore.plugins import is_python, keywords_taken, reset_keywords
from rlcore.tasks.functions import python_function
from rlcore.tasks.generated import Generated, arithmetic_chain, sum_digits
from rlcore.tasks.gym import GymTask
from rlcore.tasks.shopping import Shop
from rlcore.tasks.writing import constrained_writing, helpful_reply, open_question
from rlcore.types import Task

_READING = ("subset", "split", "sheet", "header_row", "encoding", "decimal", "prompt_column")
_WITHOUT_SETTINGS = {
    "python_functions": python_function,
    "constrained_writing": constrained_writing,
    "open_questions": open_question,
}


def open_pairs(config: sources.Source, progress: RowProgress | None = None) -> Task:
    if isinstance(config, sources.HelpfulReplies):
        return Generated(helpful_reply)
    if not isinstance(config, sources.DatasetSource):
        raise datasets.NotTaskData(
            f"{config.source} makes problems to solve, and this run learns from preference pairs. "
            "Name a dataset with chosen and rejected replies, or helpful_replies."
        )
    choices = config.model_dump(include={*_READING, "chosen_column", "rejected_column"})
    return datasets.open_dataset(datasets.Source(config.source, holds="pairs", **choices), progress)


def open_demonstrations(config: sources.Source, progress: RowProgress | None = None) -> Task | None:
    """None for problems, whose solutions a supervised run trains on and whose answers it checks."""
    if not isinstance(config, sources.DatasetSource) or (config.verifier, config.verifiers) != ("auto", ()):
        return None
    choices = config.model_dump(include={*_READING, "reference_column", "prompt_format"})
    try:
        return datasets.open_dataset(
            datasets.Source(config.source, holds="demonstrations", **choices), progress
        )
    except HasAnswers:
        return None


def open_task(config: sources.Source, progress: RowProgress | None = None, plain_only: bool = False) -> Task:
    if isinstance(config, sources.DatasetSource):
        functions = [each.name for each in config.all_verifiers if is_python(each.name)]
        named, is_all = reset_keywords(config.environment or "")
        source = datasets.Source(
            config.source,
            reference_optional=all(each.is_free for each in config.all_verifiers),
            reference_unread=all(each.is_reward for each in config.all_verifiers),
            plain_only=plain_only,
            for_environment=bool(config.environment or config.agent),
            reset_keywords=named if is_all else None,
            reward_keywords=tuple(sorted({name for each in functions for name in keywords_taken(each)})),
            **config.model_dump(include={*_READING, "reference_column", "prompt_format", "first_option"}),
        )
        dataset = datasets.open_dataset(source, progress)
        if dataset.summary.unasked and not source.for_environment:
            raise datasets.NotTaskData(
                f"The rows of {config.source} have no prompt. Name the prompt column, or give the task an "
                "environment or an agent that supplies one."
            )
        return dataset
    if isinstance(config, sources.HelpfulReplies):
        raise datasets.NotTaskData(
            'helpful_replies makes preference pairs, for a run with kind = "dpo" or "reward_model". '
            "Its questions alone are the task open_questions."
        )
    if isinstance(config, sources.ReasoningGym):
        return GymTask(config)
    if isinstance(config, sources.SumDigits):
        return Generated(partial(sum_digits, config))
    if isinstance(config, sources.ArithmeticChain):
        return Generated(partial(arithmetic_chain, config))
    if isinstance(config, sources.Shopping):
        return Shop(config)
    return Generated(_WITHOUT_SETTINGS[config.source])
