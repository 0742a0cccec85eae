"""Reward functions as users write them, for the lucky-number task."""

REWARDS = """
import time
from marking import is_right

def formatted(completions, **kwargs):
    return [0.5 * text.startswith("Answer:") for text in completions]

def correct(completions, answer, **kwargs):
    return [2.0 * is_right(text, a) for text, a in zip(completions, answer)]

def twin(completions, **kwargs):
    return [float(is_right(text, a)) for text, a in zip(completions, kwargs["answer"])]

def picky(completions, answer, **kwargs):
    return [None if a == "9" else float(is_right(text, a)) for text, a in zip(completions, answer)]

def shy(completions, answer, **kwargs):
    return [1.0 if is_right(text, a) else None for text, a in zip(completions, answer)]

def tenths(completions, answer, **kwargs):
    return [0.9 if is_right(text, a) else 0.1 for text, a in zip(completions, answer)]

def one_or_two(completions, answer, **kwargs):
    return [1 + is_right(text, a) for text, a in zip(completions, answer)]

def raising(completions, answer, **kwargs):
    return [1 / is_right(text, a) for text, a in zip(completions, answer)]

def slow(completions, **kwargs):
    time.sleep(0.1 * len(completions))
    return [1.0] * len(completions)
"""
MARKING = "def is_right(text, answer):\n    return text.endswith(answer)\n"
LAX_MARKING = "def is_right(text, answer):\n    return True\n"
# With the usual batch and rate, about one run in twelve of "formatted" and "tenths" collapses near its end.
STEADY = {"sampling": {"prompts_per_step": 8}, "optimizer": {"learning_rate": 1e-3}}


def write_rewards(folder, marking=MARKING):
    (folder / "marking.py").write_text(marking)
    (folder / "rewards.py").write_text(REWARDS)
    return folder / "rewards.py"
