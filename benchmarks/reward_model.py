"""The reward-model recipe, then a GRPO run that it rewards: python benchmarks/reward_model.py NEW_FOLDER."""

import sys
from pathlib import Path

from timing import HEADER, measure

from rlcore.rundir import current_events
from rlcore.stats.length_baselines import describe_baselines

if __name__ == "__main__":
    ranker, policy = (Path(sys.argv[1], name) for name in ("reward-model", "grpo"))
    print(HEADER)
    print(measure("reward model", "reward-model", [], ranker), flush=True)
    task = ["source=open_questions", "verifier=reward_model", f"reward_model={ranker}"]
    overrides = [
        *(f"tasks.0.{setting}" for setting in task),
        "steps=20",
        "optimizer.learning_rate=1.5e-5",
        "sampling.max_tokens=24",
        "sampling.prompts_per_step=4",
        "eval.problems=100",
        "eval.every=0",
    ]
    print(measure("GRPO", "quickstart", overrides, policy))
    print(describe_baselines(current_events(ranker, "eval")[-1].data["length"]))
