"""Trains with TRL, in its venv: trl_process.py FOLDER reads job.json and writes record.jsonl."""

import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL reports each trainer that is made

import torch
from datasets import Dataset
from transformers import TrainerCallback

_EVALUATION_ROWS = 50


def is_right(text: str, reference: str) -> bool:
    """Far cheaper than Rollscope's grading, which favours TRL."""
    answers = re.findall(r"Answer:\s*\$?(-?[\d,]+)\.?\s*$", text, re.MULTILINE)
    return bool(answers) and answers[-1].replace(",", "") == reference


class Job(TrainerCallback):
    def __init__(self, folder: Path) -> None:
        self._folder, self._job = folder, json.loads((folder / "job.json").read_text())
        self._seconds: dict[str, float] = Counter()  # type: ignore[assignment]
        self._rollouts: list[dict[str, Any]] = []
        self._jitter = import_module("jitter").jitter

    def train(self) -> None:
        trl, job = import_module("trl"), self._job
        settings = trl.GRPOConfig(
            str(self._folder),
            seed=job["seed"],
            max_steps=job["steps"],
            learning_rate=job["learning_rate"],
            lr_scheduler_type="constant",
            epsilon_high=0.28,
            num_generations=job["group_size"],
            temperature=job["temperature"],
            max_completion_length=job["max_tokens"],
            per_device_train_batch_size=job["micro_batch"],
            gradient_accumulation_steps=job["prompts_per_step"] * job["group_size"] // job["micro_batch"],
            use_transformers_continuous_batching=job["continuous_batching"],
            gradient_checkpointing=job["checkpointing"],
            use_cpu=not job["cuda"],
            bf16=job["cuda"],
            model_init_kwargs={"dtype": "bfloat16" if job["cuda"] and job["lora"] else "float32"},
            shuffle_dataset=False,
            save_strategy="no",
            report_to=[],
        )
        self._trainer = trainer = trl.GRPOTrainer(
            job["model"],
            reward_funcs=self.reward,
            args=settings,
            train_dataset=Dataset.from_list(job["prompts"]),
            callbacks=[self],
            peft_config=self._adapter(job["lora"]) if job["lora"] else None,
        )
        if any(
            trainer.processing_class(row["prompt"]).input_ids != row["prompt_ids"] for row in job["prompts"]
        ):
            sys.exit("TRL would give the model other tokens than Rollscope does.")
        trainer._generate = self._timed("sampling", trainer._generate)
        trainer._calculate_rewards = self._timed("grading", trainer._calculate_rewards)
        trainer.train()

    def _adapter(self, rank: int) -> Any:
        settings = {"r": rank, "lora_alpha": 32, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
        return import_module("peft").LoraConfig(**settings)

    def reward(self, completions: list[str], reference: list[str], **columns: Any) -> list[float]:
        rewards = list(map(float, map(is_right, completions, reference)))
        if self._job["jitter"]:
            rewards = [sum(pair) for pair in zip(rewards, self._jitter(completions), strict=True)]
        rows = zip(columns["prompt_ids"], columns["completion_ids"], rewards, strict=True)
        self._rollouts = [dict(zip(("prompt_ids", "token_ids", "reward"), row, strict=True)) for row in rows]
        return rewards

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._began = self._now()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        seconds = self._now() - self._began
        phases = {**self._seconds, "seconds": seconds, "updating": seconds - sum(self._seconds.values())}
        self._record(phases=phases, rollouts=self._rollouts)
        self._seconds.clear()
        if self._job["goal"] and state.global_step % self._job["every"] == 0:
            accuracy = self._accuracy()
            self._record(step=state.global_step, accuracy=accuracy, time=time.time())
            control.should_training_stop |= accuracy >= self._job["goal"]
        self._began = self._now()

    @torch.no_grad()
    def _accuracy(self) -> float:
        model, tokenizer, rows = self._trainer.model, self._trainer.processing_class, self._job["held_out"]
        right = 0
        for start in range(0, len(rows), _EVALUATION_ROWS):
            batch = rows[start : start + _EVALUATION_ROWS]
            prompts = tokenizer(
                [row["prompt"] for row in batch], padding=True, padding_side="left", return_tensors="pt"
            ).to(model.device)
            written = model.generate(
                **prompts, do_sample=False, use_cache=True, max_new_tokens=self._job["max_tokens"]
            )
            texts = tokenizer.batch_decode(written[:, prompts.input_ids.shape[1] :], skip_special_tokens=True)
            right += sum(map(is_right, texts, [row["reference"] for row in batch]))
        return right / len(rows)

    def _timed(self, phase: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            began = self._now()
            result = method(*arguments, **options)
            self._seconds[phase] += self._now() - began
            return result

        return timed

    def _now(self) -> float:
        if self._job["cuda"]:
            torch.cuda.synchronize()
        return time.perf_counter()

    def _record(self, **line: Any) -> None:
        with (self._folder / "record.jsonl").open("a") as file:
            print(json.dumps(line), file=file)


if __name__ == "__main__":
    Job(Path(sys.argv[1])).train()
