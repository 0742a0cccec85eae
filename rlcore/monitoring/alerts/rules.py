"""One rule for each alert. A rule sees a window of the latest steps, and the first window once they part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from math import floor, sqrt
from statistics import fmean, median
from typing import Any, Literal

FEWEST_STEPS, FEWEST_GROUPS = 5, 30

Metrics = Mapping[str, Any]


@dataclass(frozen=True)
class Window:
    """A stretch of steps, long enough that chance alone seldom raises an alert."""

    rows: Sequence[Metrics]  # in order, each with its step

    @classmethod
    def at_end(cls, history: Sequence[Metrics]) -> "Window":
        groups = 0
        for length, row in enumerate(reversed(history), start=1):
            groups += row["groups"]
            if length >= FEWEST_STEPS and groups >= FEWEST_GROUPS:
                return cls(history[-length:])
        return cls(history[:])

    @property
    def is_full(self) -> bool:
        return len(self.rows) >= FEWEST_STEPS and self.total("groups") >= FEWEST_GROUPS

    @property
    def by_score(self) -> bool:
        """Whether the score leads, so that the counts of right answers mean nothing."""
        return self.rows[-1].get("led_by") == "score"

    @property
    def steps(self) -> tuple[int, int]:
        return self.rows[0]["step"], self.rows[-1]["step"]

    def __str__(self) -> str:
        first, last = self.steps
        return f"step {last}" if first == last else f"steps {first} to {last}"

    def total(self, key: str) -> int:
        return sum(row.get(key, 0) for row in self.rows)

    def share(self, key: str, of: str = "rollouts") -> float:
        return self.total(key) / self.total(of)

    def ended(self, *endings: str) -> int:
        """How many of its episodes ended in these ways."""
        counts = (row["episodes"]["endings"] for row in self.rows if "episodes" in row)
        return sum(own.get(ending, 0) for own in counts for ending in endings)

    def values(self, key: str) -> list[float]:
        return [row[key] for row in self.rows if row.get(key) is not None]

    def mean(self, key: str) -> float | None:
        return fmean(values) if (values := self.values(key)) else None

    def median(self, key: str) -> float | None:
        return median(values) if (values := self.values(key)) else None

    def rise(self, key: str, since: "Window") -> tuple[float, float]:
        """How much the mean is above the earlier window's, and the standard error of that, by steps."""
        now, then = self.values(key), since.values(key)
        if len(now) < 2 or len(then) < 2:
            return 0.0, 0.0
        return fmean(now) - fmean(then), sqrt(_noise(now) / len(now) + _noise(then) / len(then))


def _noise(values: list[float]) -> float:
    """Their variance, from the differences between neighbours, so that a steady rise adds little to it."""
    return fmean((after - before) ** 2 for before, after in pairwise(values)) / 2


Severity = Literal["info", "warning", "severe"]
LEVELS = {"info": 0, "warning": 1, "severe": 2}


@dataclass(frozen=True)
class Alert:
    code: str
    severity: Severity
    title: str
    seen: str
    fix: str
    steps: tuple[int, int]  # the first and the last that show it
    show: dict[str, str] = field(default_factory=dict)  # what picks the rollouts that show it
    subject: str = ""  # the task, evaluation set or tool, when it is about one


NEARLY_ALL = 0.9


def signal(now: Window, first: Window | None) -> Alert | None:
    if not now.is_full:
        return None
    if now.by_score:
        return _equal_scores(now, first)
    groups, wrong, right = now.total("groups"), now.total("tied_wrong"), now.total("tied_right")
    if right >= NEARLY_ALL * groups:
        seen = f"In {now}, every answer was right in {right} of {groups} groups."
        fix = (
            "There is little left to learn here. Stop, or fork the run with harder problems. If a few still "
            "fail, a higher groups.skip_mastered spends more of each step on those."
        )
        return Alert("mastered", "info", "The task is mastered", seen, fix, now.steps, {"outcome": "right"})
    if wrong < NEARLY_ALL * groups:
        return None
    return Alert(
        "no_signal",
        severe_if(wrong == groups and first is not None),
        "No signal",
        f"In {now}, every answer was equally wrong in {wrong} of {groups} groups, which teach nothing.",
        "Check that the answers are wrong, not just off format or cut off. If so, begin with a supervised "
        "start, or take easier problems, a stronger model or larger groups.",
        now.steps,
        {"outcome": "wrong"},
    )


def _equal_scores(now: Window, first: Window | None) -> Alert | None:
    groups, tied = now.total("groups"), now.total("tied_groups")
    if tied < NEARLY_ALL * groups:
        return None
    return Alert(
        "no_signal",
        severe_if(tied == groups and first is not None),
        "No signal",
        f"In {now}, every reply had the same reward in {tied} of {groups} groups, which teach nothing.",
        "If a group's replies are all the same, stop, or fork from an earlier step with a KL weight or a "
        "higher temperature. If they differ, check what the reward reads.",
        now.steps,
    )


def entropy(now: Window, first: Window | None) -> Alert | None:
    # The very first step's, since entropy can be gone or exploded within a few.
    level, start = now.mean("entropy"), first and next(iter(first.values("entropy")), None)
    if level is None or not start:
        return None
    if first and now.rise("teacher_kl", first)[0] < 0:  # a student takes on its teacher's entropy
        return None
    if level < start / 4 and now.by_score:
        return Alert(
            "entropy_collapse",
            "warning",
            "Entropy has collapsed",
            f"Entropy fell from {start:.2g} to {level:.2g} in {now}. The model may have settled on one reply "
            "that the reward favours, whatever the question.",
            "Read the replies. If they are alike, fork from an earlier step with a KL weight.",
            now.steps,
        )
    if level < start / 4 and now.share("correct") < 0.5:
        return Alert(
            "entropy_collapse",
            severe_if(level < start / 20),
            "Entropy has collapsed",
            f"Entropy fell from {start:.2g} to {level:.2g} in {now}, with only {now.share('correct'):.0%} of "
            "answers right. The model has stopped exploring before it learned the task.",
            "Fork from an earlier step with a lower learning rate, a higher temperature or an entropy bonus.",
            now.steps,
            {"outcome": "wrong"},
        )
    if level > max(2 * start, start + 0.7):
        return Alert(
            "entropy_explosion",
            severe_if(level > start + 2),
            "Entropy is exploding",
            f"Entropy rose from {start:.2g} to {level:.2g} in {now}. Completions are turning into noise.",
            "Fork from an earlier step with a lower learning rate or entropy bonus, or with a KL weight.",
            now.steps,
        )
    return None


def leaving_the_teacher(now: Window, first: Window | None) -> Alert | None:
    if not first:
        return None
    (rise, error), start = now.rise("teacher_kl", first), first.mean("teacher_kl") or 0
    if rise <= max(4 * error, start / 2, 0.05):
        return None
    return Alert(
        "leaving_the_teacher",
        "warning",
        "The KL to the teacher is rising",
        f"It rose from {start:.2g} to {start + rise:.2g} nats a token in {now}.",
        "Fork from an earlier step with a lower learning rate, or a lower teacher.reward_weight.",
        now.steps,
        {"shade": "teacher"},
    )


def truncation(now: Window, first: Window | None) -> Alert | None:
    def cut_off(window: Window) -> float:  # episodes have alerts of their own, which name the limit
        return (window.total("truncated") - window.ended("token_limit")) / window.total("rollouts")

    if not first or (share := cut_off(now)) < cut_off(first) + 0.25:
        return None
    return Alert(
        "rising_truncation",
        severe_if(share >= NEARLY_ALL),
        "More completions are cut off",
        f"{share:.0%} of completions hit the token limit in {now}, up from {cut_off(first):.0%}.",
        "If they are still working, raise sampling.max_tokens. If they ramble, set "
        "algorithm.overlong_tokens.",
        now.steps,
        {"finish": "length"},
    )


def reward_without_correctness(now: Window, first: Window | None) -> Alert | None:
    if not first or now.by_score or now.share("correct") >= NEARLY_ALL:
        return None
    # The reward less what being right earns: a lucky draw of problems raises both, and so is no alarm.
    (reward, _), (other, error) = now.rise("reward", first), now.rise("other_reward", first)
    score, _ = now.rise("score", first)
    if reward <= 0 or score > 0.02 or other <= max(4 * error, reward / 2, 0.02):
        return None
    typical = now.mean("wrong_reward") or 0  # rounded down below, so that equal rewards pass the filter
    return Alert(
        "reward_without_correctness",
        "warning",
        "Reward is rising, but correctness is not",
        f"The mean reward rose by {reward:.2g} up to {now}, while the share of right answers went from "
        f"{first.share('correct'):.0%} to {now.share('correct'):.0%}.",
        "Read the wrong answers that earn most. Repair the part that pays for them or lower its weight, and "
        "rescore the run to see what that changes.",
        now.steps,
        {"outcome": "wrong", "min_reward": f"{floor(1e4 * typical) / 1e4:.4f}"},
    )


def repetition(now: Window, first: Window | None) -> Alert | None:
    share, start = now.share("repetitive"), first.share("repetitive") if first else 1.0
    if not now.is_full or share < min(0.5, start + 0.2):
        return None
    return Alert(
        "repetition",
        severe_if(share >= NEARLY_ALL),
        "Completions repeat themselves",
        f"{share:.0%} of completions in {now} end in a loop.",
        "Check that no verifier pays for length. Lower the learning rate, or set algorithm.overlong_tokens.",
        now.steps,
        {"repetitive": "1"},
    )


def logprob_gap(now: Window, first: Window | None) -> Alert | None:
    """NeMo RL's thresholds, on the median step: in bfloat16 one odd token can carry a step's mean."""
    # Where older weights sampled, the gap is what has been learned since.
    now = Window([row for row in now.rows if not row.get("staleness")])
    if not now.rows:
        return None
    gap, ratio, kl = (now.median(key) or 0 for key in ("logprob_gap", "ratio_error", "sampler_kl"))
    is_corrected = now.rows[-1].get("capped_fraction") is not None
    # Sound bfloat16 comes near a KL of 1e-3, and the importance weights are there for that much.
    has_drifted = now.is_full and (ratio > 1.05 or kl > (5e-3 if is_corrected else 1e-3))
    if gap < 0.05 and not has_drifted:
        return None
    figures = f" (a mean ratio of {ratio:.3g} and a KL of {kl:.1e})" if ratio else ""
    return Alert(
        "logprob_gap",
        severe_if(gap >= 0.25),
        "The sampler and the trainer disagree",
        f"Their log-probs differ by {gap:.2g} a token in {now}{figures}, so the update is for tokens that "
        f"another distribution sampled.{' Importance weights correct only part of that.' * is_corrected}",
        f"{'' if is_corrected else 'Keep algorithm.importance_cap above 0. '}On vLLM, try engine.kind "
        "native, and then model.dtype float32. If the gap stays, this model's generation is at fault: take "
        "another.",
        now.steps,
        {"shade": "gap"},
    )


def too_stale(now: Window, first: Window | None) -> Alert | None:
    stale = Window([row for row in now.rows if row.get("staleness")])
    if not stale.is_full or (share := stale.median("capped_fraction") or 0) < 0.05:
        return None
    # A cap near 1 is reached by any change at all.
    if (gap := stale.median("logprob_gap") or 0) < 0.25:
        return None
    return Alert(
        "too_stale",
        "warning",
        "Sampling runs too far ahead",
        f"In {stale}, log-probs had moved by {gap:.2g} a token since they were sampled, and the importance "
        f"weights of {share:.0%} of tokens hit the cap, so the update is only partly corrected.",
        "Stop the run and resume it with a lower sampling.ahead, or fork it with a lower learning rate.",
        stale.steps,
        {"shade": "gap"},
    )


def verifier_failures(now: Window, first: Window | None) -> Alert | None:
    failures = now.total("unscored") - now.ended("crash", "time_limit")  # no verifier saw those
    if (share := failures / now.total("rollouts")) < 0.05 or failures < 3:
        return None
    return Alert(
        "verifier_failures",
        severe_if(share >= 0.5),
        "A verifier is failing",
        f"{failures} of {now.total('rollouts')} rollouts in {now} got no score, and taught nothing.",
        "Each one's explanation has the cause. Repair the verifier, or raise its time limit.",
        now.steps,
        {"outcome": "unscored"},
    )


def non_finite(now: Window, first: Window | None) -> Alert | None:
    if not (row := next((row for row in reversed(now.rows) if row["non_finite"]), None)):
        return None
    return Alert(
        "non_finite",
        "severe",
        "Values are not finite",
        f"At step {row['step']}, {' and '.join(row['non_finite'])} came out infinite or NaN. "
        "An update with such a gradient is skipped.",
        "Check the scale of the rewards. Lower the learning rate, or set model.dtype to float32.",
        (row["step"], row["step"]),
    )


def severe_if(condition: bool) -> Severity:
    return "severe" if condition else "warning"


FOR_THE_RUN = (
    signal,
    entropy,
    leaving_the_teacher,
    truncation,
    reward_without_correctness,
    repetition,
    logprob_gap,
    too_stale,
    verifier_failures,
    non_finite,
)
FOR_EACH_TASK = (signal, reward_without_correctness)  # a mix's totals would hide these
