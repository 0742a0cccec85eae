"""Checks a run's teacher from its small files: that it exists, suits the student, and how large it is."""

from contextlib import suppress

from rlcore.config import RunConfig
from rlcore.errors import UserError
from rlcore.models.hub import HubUnavailable, find_base, find_model
from rlcore.models.prompts import Prompter
from rlcore.preflight.findings import Finding, from_error
from rlcore.preflight.footprint import Placement, compute_bytes
from rlcore.preflight.shape import read_shape


def check_teacher(config: RunConfig, student: Prompter, placement: Placement) -> tuple[list[Finding], int]:
    """The findings, and the bytes that the teacher takes: of each GPU, or else of the machine."""
    from rlcore.models.teacher import about_the_teacher, teacher_prompter  # transformers takes seconds

    teacher, size = config.teacher, 0
    try:
        with about_the_teacher():
            folder = find_model(str(teacher.name), teacher.revision, weights=False)
            base, prompter = find_base(folder, weights=False), teacher_prompter(config, folder, student)
    except HubUnavailable as error:
        unchecked = UserError(f"The teacher could not be checked. {error.message}", error.key)
        return [from_error(unchecked, "model_unchecked", "warning")], 0
    except UserError as error:
        return [from_error(error, "unusable_model")], 0
    with suppress(OSError, ValueError, TypeError):  # loading it says what is wrong with its config
        size = read_shape(base).parameters * compute_bytes(config, placement.on_gpu)
    findings = []
    if config.steps and (teacher.name, teacher.revision) == (config.model.name, config.model.revision):
        if not teacher.reward_weight:
            message = "The teacher is the starting model itself, so it has nothing to teach."
            findings.append(Finding("error", "own_teacher", message, "Name a better model.", "teacher.name"))
    elif prompter.is_chat != student.is_chat:
        message = (
            f"Only the {'teacher' if prompter.is_chat else 'model'} has a chat template, so the teacher "
            "reads each prompt as the model does, in a form that it may not know well."
        )
        fix = "Take two chat models or two base models, or check the teacher's shading on a few rollouts."
        findings.append(Finding("warning", "teacher_template", message, fix, "teacher.name"))
    return findings, size // placement.ranks if placement.on_gpu else size
