"""Has real TRL write the logs beside this file: `python -m tests.logs.write_trl NAME...`."""

import shutil
import sys
import tempfile
from pathlib import Path

import trl
from datasets import Dataset

from tests import tiny


def _text(completion):
    return completion if isinstance(completion, str) else completion[-1]["content"]


def vowels(completions, **kwargs):
    return [sum(letter in "aeiou" for letter in _text(each)) / 10 for each in completions]


def correct(completions, answer, log_extra, log_metric, **kwargs):
    log_extra("answer", answer)
    log_extra("characters", [float(len(_text(each))) for each in completions])
    log_metric("longest", max(len(_text(each)) for each in completions))
    return [float(right in _text(each)) for each, right in zip(completions, answer, strict=True)]


def short(completions, answer, **kwargs):
    """It passes over some problems, and some single replies."""
    lengths = map(len, map(_text, completions))
    return [None if right == "3" or n % 7 == 0 else -n / 20 for n, right in zip(lengths, answer, strict=True)]


def _rows(numbers, chat):
    system = {"role": "system", "content": "Be brief."}
    questions = {n: f"What is {n - 1} + 1?" for n in numbers}
    prompts = {n: [system, {"role": "user", "content": q}] if chat else q for n, q in questions.items()}
    return Dataset.from_list([{"prompt": prompts[n], "answer": str(n)} for n in numbers])


_WEIGHTED = {"reward_weights": [2.0, 0.5, 0.25]}
_SEVERAL = [correct, vowels, short]
# Whether its prompts are conversations, its rewards, and its settings.
RUNS = {
    "text": (False, [vowels], {"shuffle_dataset": False}),
    "chat": (True, _SEVERAL, _WEIGHTED | {"save_strategy": "steps", "save_steps": 4, "beta": 0.1}),
    "evaluated": (
        True,
        _SEVERAL,
        _WEIGHTED
        | {"max_steps": 8, "logging_steps": 2, "save_strategy": "steps", "save_steps": 8}
        | {"eval_strategy": "steps", "eval_steps": 4, "eval_on_start": True, "per_device_eval_batch_size": 4},
    ),
    "reused": (False, _SEVERAL, _WEIGHTED | {"num_iterations": 2, "scale_rewards": "none"}),
    "batch": (False, _SEVERAL, _WEIGHTED | {"max_steps": 2, "scale_rewards": "batch"}),
    "normalized": (False, _SEVERAL, {"max_steps": 2, "multi_objective_aggregation": "normalize_then_sum"}),
    "abstaining": (False, [short], {"max_steps": 3}),
    "old": (True, [vowels, short], {"max_steps": 2, "reward_weights": [1.0, 3.0]}),
}


def write(name):
    chat, rewards, settings = RUNS[name]
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, name)
        tiny.save(Path(scratch, "tiny"), tiny.model())
        usual = {"max_steps": 6, "logging_steps": 1, "save_strategy": "no", "learning_rate": 1e-3}
        sizes = {"per_device_train_batch_size": 12, "num_generations": 4, "max_completion_length": 10}
        plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"}
        trl.GRPOTrainer(
            model=str(Path(scratch, "tiny")),
            reward_funcs=rewards,
            train_dataset=_rows([1, 1, 2, 3, 4, 5, 6, 7, 8], chat),  # the first is there twice
            eval_dataset=_rows([20, 21], chat),
            args=trl.GRPOConfig(str(out), log_completions=True, **(usual | sizes | plain | settings)),
        ).train()
        kept = Path(__file__).with_name(f"trl-{name}")
        shutil.rmtree(kept, ignore_errors=True)
        for file in [*out.glob("completions/*"), *out.glob("*/trainer_state.json"), *out.glob("README.md")]:
            (kept / file.relative_to(out)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, kept / file.relative_to(out))


if __name__ == "__main__":
    for each in sys.argv[1:]:
        write(each)
