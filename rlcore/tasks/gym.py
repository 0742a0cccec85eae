"""A generator of reasoning-gym as a task."""

import atexit
import hashlib
import threading
from collections.abc import Iterator
from importlib.metadata import version
from random import Random
from typing import Any

from rlcore.config.sources import GYM, ReasoningGym
from rlcore.errors import UserError, suggest
from rlcore.system.pool import Process
from rlcore.tasks.generated import distinct
from rlcore.types import Problem
from rlcore.verifiers import gym

_SECONDS = 120.0  # of CPU time for one problem
_BLOCK = 100  # problems from one seed. Some generators make all of theirs at once
_MOST_FAILURES = 50  # in a row
# Shared, as it takes seconds to start, and a source is opened several times.
_process, _in_use = Process(gym.CHILD, gym.MEMORY_BYTES, gym.ENVIRONMENT), threading.Lock()
atexit.register(_process.kill)


class BadOptions(UserError):
    """The generator does not take the source's options."""

    setting = "options"


class GymTask:
    """Its problems' columns hold all that scoring needs, so a stored one can be scored again."""

    size = None

    def __init__(self, config: ReasoningGym) -> None:
        self._name, self._options = config.source.removeprefix(GYM), dict(config.options or {})
        if missing := gym.missing_package():
            raise UserError(missing)
        if why := gym.REFUSED.get(self._name):
            raise UserError(f"The generator {self._name} is not available. {why}")
        if self._name not in (names := gym.generator_names()):
            raise UserError(
                f"reasoning-gym has no generator {self._name[:80]!r}. {suggest(self._name, names)}"
            )
        if objection := self._ask("check"):
            raise BadOptions(objection)
        # Another release may make other problems, which a resume must notice.
        self.sha256 = hashlib.sha256(version("reasoning-gym").encode()).hexdigest()

    def shuffled(self, seed: str) -> Iterator[Problem]:
        return distinct(self._problems(Random(seed)))

    def _problems(self, random: Random) -> Iterator[Problem]:
        failures = 0
        while True:
            block = random.getrandbits(31)
            for index in range(_BLOCK):
                entry = self._ask("generate", block, _BLOCK, index)
                failures = failures + 1 if "error" in entry else 0
                if failures == _MOST_FAILURES:
                    raise UserError(f"{self._name} makes no problems ({entry['error']}). Change its options.")
                if not failures:
                    columns = {"generator": self._name, "options": self._options}
                    columns |= {name: entry[name] for name in ("answer", "metadata", "metadata_repr")}
                    reference = "" if entry["answer"] is None else str(entry["answer"])
                    yield Problem(entry["question"], reference, columns=columns)

    def _ask(self, function: str, *arguments: int) -> Any:
        with _in_use:
            outcome = _process.call(function, (self._name, self._options, *arguments), _SECONDS, by_cpu=True)
        match outcome.status:
            case "ok":
                return outcome.value
            case "timeout" | "memory":  # skipping it would make the order depend on the machine
                lacked = "memory" if outcome.status == "memory" else f"its {_SECONDS:g} seconds"
                raise UserError(f"{self._name} ran out of {lacked} for one problem. Choose smaller options.")
        raise UserError(f"reasoning-gym failed: {outcome.value}. Check that `import reasoning_gym` works.")
