"""Time and peak memory of `rollscope rescore` on a long run: with a trivial function, and with a new weight.

The run is made up, but written by the real recorder, with every token and log-prob of each rollout.
"""

import tempfile
from argparse import ArgumentParser
from pathlib import Path
from random import Random
from typing import Any

from watching import rollscope, watch

from rlcore.algo.advantages import compute_advantages
from rlcore.config import validate
from rlcore.rollouts.records import Update, rollout_rows, step_metrics
from rlcore.rundir.recorder import Recorder, claim_directory
from rlcore.tasks.assignment import open_assignments
from rlcore.training.inputs import describe_inputs
from rlcore.types import Completion, Group, Problem, Prompt, Rollout, Score, Segment

GROUPS, GROUP_SIZE, PROMPT_TOKENS = 8, 8, 100
WORDS = ["we", "add", "the", "apples", "then", "halve", "each", "crate", "so", "twice", "left", "total"]
REWARD = """
def hinted(completions, hint):
    return [text.count(word) / 10 for text, word in zip(completions, hint)]
"""


def group_of(number: int, tokens: int, random: Random) -> Group:
    question = f"{' '.join(random.choices(WORDS, k=50))} {number}?"
    problem = Problem(
        question, "7", columns={"question": question, "answer": 7, "hint": random.choice(WORDS)}
    )
    rollouts = []
    for _ in range(GROUP_SIZE):
        ids = tuple(random.choices(range(50_000), k=tokens))
        segment = Segment(ids, tuple(-random.random() for _ in ids))
        completion = Completion((segment,), " ".join(random.choices(WORDS, k=tokens * 3 // 4)), "stop")
        rollouts.append(Rollout(completion, Score(random.randrange(2), "ok", "7", "Made up."), True))
    return Group(Prompt(problem, 0, question, tuple(range(PROMPT_TOKENS))), tuple(rollouts))


def write_run(path: Path, steps: int, tokens: int) -> None:
    config = validate(
        {"steps": steps, "model": {"name": "made-up/model"}, "tasks": [{"source": "sum_digits"}]}
    )
    random, [label] = Random(0), config.task_labels
    with claim_directory(path, config):
        recorder = Recorder(path)
        ready: Any = describe_inputs(config, open_assignments(config, "problems", {}, print))
        recorder.record("ready", ready | {"commits": {}}, None)
        for step in range(1, steps + 1):
            drawn = (group_of(step * GROUPS + index, tokens, random) for index in range(GROUPS))
            groups, update = [compute_advantages(group, config) for group in drawn], Update(0.0)
            for place, group in enumerate(groups):
                for index, rollout in enumerate(group.rollouts):
                    update.logprobs[place, index, 0] = list(rollout.completion.logprobs)
            update.entropies = update.logprobs
            recorder.store_problems((label, each.prompt.problem.id, each.prompt.problem) for each in groups)
            metrics: Any = step_metrics(groups, Update(0.0), 1, 1)
            recorder.record("step", metrics, step, rollout_rows(step, [label], groups, update))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=100_000)
    parser.add_argument("--tokens", type=int, default=256, help="in each completion")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run, steps = Path(scratch, "run"), -(-given.rollouts // (GROUPS * GROUP_SIZE))
        write_run(run, steps, given.tokens)
        Path(scratch, "rewards.py").write_text(REWARD)
        size = (run / "attempts/1/rows.jsonl").stat().st_size
        print(f"{steps * GROUPS * GROUP_SIZE:,} rollouts in {size / 1e6:.0f} MB")
        changes = {"function": f"verifier={scratch}/rewards.py:hinted", "weight": "verifiers.0.weight=2"}
        for name, change in changes.items():
            _, seconds, peak = watch(rollscope("rescore", run, "--set", f"tasks.0.{change}", "--json"))
            print(f"A new {name}: {seconds:.1f} s, {peak / 1e6:.0f} MB")
