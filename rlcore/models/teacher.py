"""Finds a run's teacher, and checks that it can score its student's tokens. It needs no weights or torch."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.config.schema import ModelConfig
from rlcore.errors import UserError
from rlcore.models.metadata import load_metadata
from rlcore.models.prompts import Prompter


def teacher_config(config: RunConfig) -> RunConfig:
    """The config with the teacher for its model, which is only evaluated and computes as the student does."""
    shared = config.model.model_dump(include={"device", "dtype", "thinking"})
    model = ModelConfig(name=str(config.teacher.name), revision=config.teacher.revision, **shared)
    hardware = config.hardware
    if hardware.fast_paths != "off":  # one pass a step, with no backward, would not repay compiling
        hardware = hardware.model_copy(update={"fast_paths": "uncompiled"})
    return config.model_copy(update={"model": model, "hardware": hardware, "steps": 0})


@contextmanager
def about_the_teacher() -> Iterator[None]:
    """Within it, an error about `model.name` or `model.revision` is about the teacher's."""
    try:
        yield
    except UserError as error:
        if not (error.key or "").startswith("model."):
            raise
        key = "teacher.revision" if error.key == "model.revision" else "teacher.name"
        raise type(error)(error.message, key) from None


def teacher_prompter(config: RunConfig, folder: Path, student: Prompter) -> Prompter:
    """What writes the teacher's prompts. Refuses a teacher that cannot read what the student writes."""
    teacher = Prompter(config, *load_metadata(folder))
    theirs, ours = teacher.tokenizer.get_vocab(), student.tokenizer.get_vocab()
    # The teacher may have more tokens, as Qwen3 has beyond Qwen2.5's: the student never writes those.
    if differing := [token for token, number in ours.items() if theirs.get(token) != number]:
        example = min(differing, key=ours.__getitem__)
        there = f"is {theirs[example]:,} to the teacher" if example in theirs else "the teacher lacks it"
        raise UserError(
            f"The teacher has another vocabulary, so it cannot score the model's tokens: {len(differing):,} "
            f"of {len(ours):,} differ. For example, {example!r} is token {ours[example]:,} to the model, and "
            f"{there}. Name a teacher of the model's family, or train on this one's answers with kind = "
            '"sft".',
            "teacher.name",
        )
    longest = min(
        config.sampling.max_prompt_tokens + student.longest_completion, student.context or sys.maxsize
    )
    if teacher.context and teacher.context < longest:
        raise UserError(
            f"The teacher's context is {teacher.context:,} tokens, and a prompt with its completion may have "
            f"{longest:,}. Lower sampling.max_prompt_tokens or sampling.max_tokens.",
            "teacher.name",
        )
    return teacher
