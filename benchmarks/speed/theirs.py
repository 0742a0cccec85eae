"""TRL's side, seen from outside: its environment, its copy of a workload, and its fastest settings."""

import json
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from watching import Failed, watch

from rlcore.config import RunConfig
from rlcore.models.hub import find_model
from rlcore.models.metadata import load_metadata
from rlcore.models.prompts import Prompter
from rlcore.tasks.assignment import open_assignments
from rlcore.tasks.mix import Mix, make_feeders
from rlcore.types import Prompt
from rlcore.verifiers.registry import Verifiers
from speed.trial import Evaluation, Step, Trial, in_groups
from speed.workloads import JITTER, change

_SCRIPT = Path(__file__).with_name("trl_process.py")


@dataclass(frozen=True)
class Settings:
    micro_batch: int
    continuous_batching: bool = False
    checkpointing: bool = False

    def __str__(self) -> str:
        generation = "continuous batching" if self.continuous_batching else "generate()"
        return f"micro-batches of {self.micro_batch}, {generation}" + ", checkpointing" * self.checkpointing


class Trl:
    def __init__(self, folder: Path) -> None:
        """The newest TRL, in a venv that sees this one's packages: both sides get the same torch."""
        venv.create(folder, with_pip=True, symlinks=True)
        own = sysconfig.get_path("purelib", vars={"base": str(folder)})
        Path(own, "shared.pth").write_text(sysconfig.get_path("purelib"))
        self._python = str(folder / "bin/python")
        subprocess.run([self._python, "-m", "pip", "install", "--quiet", "--upgrade", "trl"], check=True)
        self.version = next(Path(own).glob("trl-*.dist-info")).stem.removeprefix("trl-")

    def run(
        self, config: RunConfig, settings: Settings, goal: float | None = None, limit: float = 0
    ) -> Trial:
        """To the last step, or until an evaluation reaches the goal, or for `limit` seconds."""
        with tempfile.TemporaryDirectory() as folder:
            job, record = Path(folder, "job.json"), Path(folder, "record.jsonl")
            job.write_text(json.dumps(_job(config) | asdict(settings) | {"goal": goal}))
            record.touch()
            deadline = time.time() + limit
            command = [self._python, str(_SCRIPT), folder]
            watched = watch(command, lambda: limit > 0 and deadline < time.time(), config.device == "cuda")
            lines = [json.loads(line) for line in record.read_text().splitlines()]
        steps = [
            Step(**line["phases"], groups=in_groups(line["rollouts"], config.sampling.group_size))
            for line in lines
            if "phases" in line
        ]
        evaluations = [
            Evaluation(line["step"], line["accuracy"], line["time"] - watched.started)
            for line in lines
            if "accuracy" in line
        ]
        return Trial(steps, evaluations, watched.peak)

    def fastest(self, config: RunConfig) -> Settings:
        """Each micro-batch size on two groups, while larger is faster; then both generators on a step."""
        few = change(config, steps=1, sampling={"prompts_per_step": 2})
        group, rows = (
            config.sampling.group_size,
            config.sampling.group_size * config.sampling.prompts_per_step,
        )
        best, least = Settings(1, checkpointing=True), float("inf")  # if nothing else fits
        for size in (size for size in (1, 2, 4, 8, 16) if rows % size == 0 and 2 * group % size == 0):
            if (seconds := self._phase("updating", few, Settings(size))) >= least:
                break
            best, least = Settings(size), seconds
        generators = [best, replace(best, continuous_batching=True)]
        return min(generators, key=lambda each: self._phase("sampling", change(config, steps=1), each))

    def _phase(self, phase: str, config: RunConfig, settings: Settings) -> float:
        try:
            seconds = getattr(self.run(config, settings).steps[0], phase)
        except Failed as failure:
            print(f"TRL with {settings} fails: {str(failure).splitlines()[-1]}", file=sys.stderr)
            return float("inf")
        print(f"TRL with {settings}: {phase} takes {seconds:.1f} s", file=sys.stderr)
        return seconds


def _job(config: RunConfig) -> dict[str, Any]:
    """The prompts are those that Rollscope draws, in the same order."""
    folder, [task] = find_model(config.model.name), config.tasks
    prompter, unheard = Prompter(config, *load_metadata(folder)), list[str]().append
    with Verifiers() as verifiers:
        assignments = open_assignments(config, "problems", {}, unheard)
        mix = Mix(config, make_feeders(config, assignments, prompter, verifiers, unheard))
        prompts = mix.draw(config.steps * config.sampling.prompts_per_step)
    return {
        "model": str(folder),
        "cuda": config.device == "cuda",
        "seed": config.seed,
        "lora": config.lora.rank,
        "steps": config.steps,
        "learning_rate": config.optimizer.learning_rate,
        "jitter": any(each.name == JITTER for each in task.all_verifiers),
        "prompts": list(map(_row, prompts)),
        "held_out": list(map(_row, mix.held_out)),
        "every": config.eval.every,
        **config.sampling.model_dump(),
    }


def _row(prompt: Prompt) -> dict[str, Any]:
    return {"prompt": prompt.text, "prompt_ids": prompt.token_ids, "reference": prompt.problem.reference}
