"""Verifiers by name."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self, cast

from rlcore.config import RunConfig
from rlcore.config.sources import REWARD_MODEL, VerifierConfig
from rlcore.plugins import is_python
from rlcore.types import Verifier

if TYPE_CHECKING:
    from rlcore.verifiers.reward_model import Loaded, RewardModelVerifier

PER_ROW = "per_row"  # stands for the verifiers that each row of a dataset names
_CLASSES = {
    "math": "rlcore.verifiers.math:MathVerifier",
    "exact": "rlcore.verifiers.exact:ExactVerifier",
    "choice": "rlcore.verifiers.choice:ChoiceVerifier",
    "code": "rlcore.verifiers.code.verifier:CodeVerifier",
    "instructions": "rlcore.verifiers.instructions:InstructionsVerifier",
    "judge": "rlcore.verifiers.judge:JudgeVerifier",
    REWARD_MODEL: "rlcore.verifiers.reward_model:RewardModelVerifier",
}
_PROBLEMS = {
    "code": "rlcore.verifiers.code.verifier:sandbox_problem",
    "judge": "rlcore.verifiers.judge:judge_problem",
}


def unavailable(name: str) -> str | None:
    """Why the verifier cannot run on this machine, and the fix."""
    return resolve_name(_PROBLEMS[name])() if name in _PROBLEMS else None


def unavailable_verifiers() -> dict[str, str]:
    """Why each verifier that cannot run on this machine cannot, by its name."""
    return {name: reason for name in _PROBLEMS if (reason := unavailable(name))}


class Verifiers:
    """Starts each verifier when it is first needed, shares it between tasks, and closes them all."""

    def __init__(self, run: RunConfig | None = None) -> None:
        self._started: dict[tuple[object, ...], Verifier] = {}
        self._run, self._steps = run, run.steps if run else 0
        self._reward_models: Loaded = {}
        self.step = 0  # steps done, which a user's function may ask for
        self.paid: dict[str, tuple[float, ...]] = {}  # by a deciding function's name: see Decider.paid

    def get(self, config: VerifierConfig) -> Verifier:
        key = (config.name, config.seconds, config.rubric, config.model, config.label, config.reads)
        if key not in self._started:
            self._started[key] = self._start(config)
        verifier: Any = self._started[key]
        if is_python(config.name):
            verifier.step, verifier.max_steps = self.step, self._steps
        return verifier

    def reward_model(self, config: VerifierConfig) -> "RewardModelVerifier":
        return cast("RewardModelVerifier", self.get(config))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for verifier in self._started.values():
            verifier.close()

    def _start(self, config: VerifierConfig) -> Verifier:
        if config.name == REWARD_MODEL:
            return resolve_name(_CLASSES[config.name])(config, self._run, self._reward_models)
        options: dict[str, Any] = {}
        if config.seconds and config.name not in ("exact", "choice", "instructions"):
            options["seconds"] = config.seconds
        if is_python(config.name):
            if self._run:
                options["step_size"] = self._run.sampling.prompts_per_step * self._run.sampling.group_size
            return resolve_name("rlcore.verifiers.function:FunctionVerifier")(config.name, **options)
        if config.name == "judge":
            options["rubric"] = config.rubric
        return resolve_name(_CLASSES[config.name])(**options)
