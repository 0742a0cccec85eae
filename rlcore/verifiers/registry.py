"""Starts verifiers by name, and says which of them cannot run on this machine."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self, cast

from rlcore.config import RunConfig
from rlcore.config.sources import LOGGED, REWARD_MODEL, Scorer, VerifierConfig
from rlcore.config.verifiers import VERIFIERS
from rlcore.errors import UserError
from rlcore.plugins import is_python
from rlcore.verifiers.base import Verifier

if TYPE_CHECKING:
    from rlcore.verifiers.reward_model import Loaded, RewardModelVerifier

PER_ROW = "per_row"  # stands for the verifiers that each row of a dataset names


def unavailable(name: str) -> str | None:
    """Why the verifier cannot run on this machine, and the fix."""
    if not (entry := VERIFIERS.get(name)) or not entry.probe:
        return None
    return _load(f"{entry.path.partition(':')[0]}:{entry.probe}")()


def unavailable_verifiers() -> dict[str, str]:
    """Why each verifier that cannot run on this machine cannot, by its name."""
    return {name: reason for name in VERIFIERS if (reason := unavailable(name))}


class Verifiers:
    """Starts each verifier when it is first needed, shares it between tasks, and closes them all."""

    def __init__(self, run: RunConfig | None = None) -> None:
        self._started: dict[Scorer, Verifier] = {}
        self._run = run
        self._reward_models: Loaded = {}
        self.step = 0  # steps done, which a user's function may ask for
        self.paid: dict[str, tuple[float, ...]] = {}  # by a deciding function's name: see Decider.paid

    def get(self, config: VerifierConfig) -> Verifier:
        if (key := config.scorer) not in self._started:
            self._started[key] = self._start(config)
        verifier: Any = self._started[key]
        if is_python(config.name):
            verifier.step, verifier.max_steps = self.step, self._run.steps if self._run else 0
        return verifier

    def take_logged(self) -> dict[str, float]:
        """The mean of what users' functions gave `log_metric` under each name, since this was last called."""
        values: dict[str, list[float]] = {}
        for verifier in self._started.values():
            logged: Any = getattr(verifier, "logged", None)
            while logged:
                name, value = logged.popleft()
                values.setdefault(name, []).append(value)
        return {name: sum(each) / len(each) for name, each in values.items() if name}

    def reward_model(self, config: VerifierConfig) -> "RewardModelVerifier":
        return cast("RewardModelVerifier", self.get(config))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for verifier in self._started.values():
            verifier.close()

    def _start(self, config: VerifierConfig) -> Verifier:
        if is_python(config.name):
            run = self._run
            step_size = run.sampling.prompts_per_step * run.sampling.group_size if run else None
            return _load("function:FunctionVerifier")(config.name, config.seconds, step_size)
        if config.name.startswith(LOGGED):
            raise UserError(
                f"{config.name} is not among the run's logged rewards. Name a verifier that can run."
            )
        entry = VERIFIERS[config.name]
        if config.name == REWARD_MODEL:
            return _load(entry.path)(config, self._run, self._reward_models)
        return _load(entry.path)(**config.model_dump(include=set(entry.settings), exclude_none=True))


def _load(path: str) -> Any:
    return resolve_name(f"rlcore.verifiers.{path}")
