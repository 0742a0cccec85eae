"""What is timed. A workload is a run's config, from which TRL's settings and prompts are taken."""

import json
from pathlib import Path
from typing import Any

from rlcore.config import RunConfig, load_config, to_data, validate

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
JITTER = f"{Path(__file__).with_name('jitter.py')}:jitter"
_NO_EXTRAS = {"engine": {"kind": "native"}, "checkpoint": {"every": 0, "snapshots": 0}}


def short(folder: Path) -> RunConfig:
    """Not `sum_digits`, whose worked example is over the token limit: every group would be tied."""
    with (source := folder / "digits.jsonl").open("w") as file:
        for number in map(str, range(10, 1000)):
            total = sum(map(int, number))
            question = f"What is the sum of the digits of {number}?"
            answer = f"{' + '.join(number)} = {total}\n#### {total}"
            print(json.dumps({"question": question, "answer": answer}), file=file)
    return _steps(MODEL, {"source": str(source), "examples": 1}, prompts=5, max_tokens=24)


def long(gsm8k: str) -> RunConfig:
    task = {"source": gsm8k, "verifiers": [{"name": "math"}, {"name": JITTER}]}
    return _steps(MODEL, task, prompts=4, max_tokens=128)


def fixed(folder: Path, prompts: int, max_tokens: int) -> RunConfig:
    """For a folder that `random_model.write` has filled."""
    task = {"source": str(folder / "prompts.jsonl"), "template": "plain", "verifier": JITTER}
    return _steps(str(folder / "model"), task, prompts, max_tokens)


def to_ninety() -> RunConfig:
    """Quickstart at a constant rate, with more steps than it should need."""
    return change(load_config("quickstart"), steps=40, optimizer={"decay": "constant"}, **_NO_EXTRAS)


def change(config: RunConfig, **changes: Any) -> RunConfig:
    data = to_data(config)
    return validate(data | {k: data[k] | v if isinstance(v, dict) else v for k, v in changes.items()})


def _steps(model: str, task: dict[str, Any], prompts: int, max_tokens: int) -> RunConfig:
    sampling = {"prompts_per_step": prompts, "group_size": 8, "temperature": 0.8, "max_tokens": max_tokens}
    return validate(
        {
            "model": {"name": model},
            "tasks": [{"template": "answer_line", "examples": 0, **task}],
            "sampling": sampling,
            "optimizer": {"learning_rate": 3e-6},
            "eval": {"problems": 0},
            **_NO_EXTRAS,
        }
    )
