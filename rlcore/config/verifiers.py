"""The registry of built-in verifiers. It names their classes without importing them."""

from dataclasses import dataclass

from rlcore.formats.templates import Asks

REWARD_MODEL, TEACHER, ENVIRONMENT = "reward_model", "teacher", "environment"
REASONING_GYM = "reasoning_gym"


@dataclass(frozen=True)
class BuiltIn:
    """What the settings, the pages and the grader need to know of a built-in verifier."""

    path: str  # of its subclass of `Verifier`, as "module:Class" under rlcore.verifiers
    reads: Asks = "reply"  # what it is given of a completion
    template: str = "plain"  # the one that asks for that, when the task's is left on auto
    settings: tuple[str, ...] = ()  # the fields of `VerifierConfig` that its constructor takes
    threshold: float = 1.0  # the lowest score that counts as correct, unless the task sets one
    needs_reference: bool = True
    probe: str = ""  # a function of its module that says why it cannot run on this machine, or returns None


VERIFIERS = {
    "math": BuiltIn("math:MathVerifier", "answer", "boxed", ("seconds",)),
    "exact": BuiltIn("exact:ExactVerifier", "answer", "answer_line"),
    "choice": BuiltIn("choice:ChoiceVerifier", "answer", "choice"),
    "code": BuiltIn("code.verifier:CodeVerifier", "program", "code", ("seconds",), probe="sandbox_problem"),
    "instructions": BuiltIn("instructions:InstructionsVerifier"),
    REASONING_GYM: BuiltIn(
        "gym:GymVerifier", "answer", "answer_element", ("seconds",), probe="missing_package"
    ),
    "judge": BuiltIn(
        "judge:JudgeVerifier",
        settings=("seconds", "rubric"),
        threshold=0.7,
        needs_reference=False,
        probe="judge_problem",
    ),
    REWARD_MODEL: BuiltIn("reward_model:RewardModelVerifier", threshold=0.0, needs_reference=False),
    TEACHER: BuiltIn("teacher:TeacherVerifier", needs_reference=False),
    ENVIRONMENT: BuiltIn("environment:EnvironmentVerifier", needs_reference=False),
}
READS_ANSWER = tuple(name for name, each in VERIFIERS.items() if each.reads == "answer")


def default_template(verifier: str) -> str:
    """The name of the template that suits a verifier. A user's function gets `plain`."""
    return VERIFIERS[verifier].template if verifier in VERIFIERS else "plain"
