"""Logged groups as a run directory's rows and metrics. What the logs lack is null, or is left out."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from rlcore.formats.repetition import is_repetitive
from rlcore.imported.logs import Groups, Sample, number
from rlcore.stats import measures
from rlcore.stats.measures import Measure
from rlcore.stats.scores import summarize
from rlcore.stats.verdict import compare, why_no_verdict

Row = Any  # a dict like those of rundir/records.py, which has null for some of what they require
_WORDS = re.compile(r"\w{1,12}|\S")  # they stand in for tokens
_LOOPS_WITHIN = 3000  # characters from the end
_NO_TOKENS = ("prompt_ids", "token_ids", "logprobs", "trainer_logprobs", "entropies")


def rollout_rows(step: int, task: str, groups: Groups) -> list[Row]:
    return [
        _row(step, task, sample)
        | {
            "group": place,
            "sample": index,
            "reward": sample.reward,
            "reward_parts": sample.reward_parts,
            "advantage": sample.advantage,
            "left_out": "unscored" if sample.reward is None else None,
            "repetitive": is_repetitive(_WORDS.findall(sample.text[-_LOOPS_WITHIN:])),
            "prompt": sample.prompt,
            "messages": None if index else list(_messages(sample)),
            "segments": [],
            **dict.fromkeys(_NO_TOKENS),
        }
        for place, group in enumerate(groups)
        for index, sample in enumerate(group)
    ]


def answer_rows(step: int, task: str, groups: Groups) -> list[Row]:
    """The answers to a problem that the evaluation has twice count as more samples of it."""
    rows, counts = [], Counter[str]()
    for sample in (sample for group in groups for sample in group):
        index = counts[sample.problem.id]
        counts[sample.problem.id] += 1
        own = {"set": None, "sample": index, "lenient_correct": bool(sample.correct), "token_ids": None}
        rows.append(_row(step, task, sample) | own | {"prompt": None if index else sample.prompt})
    return rows


def step_metrics(task: str, rows: Sequence[Row], judged: bool) -> Row:
    scored = [row for row in rows if row["reward"] is not None]
    groups: dict[int, list[Row]] = defaultdict(list)
    for row in rows:
        groups[row["group"]].append(row)
    tied = [group for group in groups.values() if _is_tied(group)]
    outcomes: Row = {
        "reward": _mean(row["reward"] for row in scored),
        "rollouts": len(rows),
        "unscored": len(rows) - len(scored),
        "groups": len(groups),
        "tied_groups": len(tied),
        "tied_fraction": len(tied) / len(groups),
        "repetitive": sum(row["repetitive"] for row in rows),
        "characters": fmean(len(row["text"]) for row in rows),
        **(_correctness(scored, tied) if judged else {"led_by": "score"}),
    }
    names = dict.fromkeys(name for row in scored for name in row["reward_parts"])
    parts = {name: fmean(row["reward_parts"].get(name, 0.0) for row in scored) for name in names}
    extras = dict.fromkeys(name for row in rows for name in row["logged"])
    means = {name: _mean(number(row["logged"].get(name)) for row in rows) for name in extras}
    return outcomes | {
        "tasks": {task: outcomes | {"reward_parts": parts}},
        "measures": measures.to_record(_measures(task, judged)),
        "logged": {name: mean for name, mean in means.items() if mean is not None},
    }


def evaluation(task: str, rows: Sequence[Row], first: Sequence[Row] | None, judged: bool) -> Row:
    """The data of an `eval` event. `first` has the first evaluation's answers, if this is a later one."""
    measured = _measures(task, judged)
    samples = Counter(Counter(row["problem_id"] for row in rows).values()).most_common(1)[0][0]
    summary = summarize([row | {"formatted": True} for row in rows], samples, measured)
    known: Row = {**summary, **dict.fromkeys(("format_rate", "format_interval", "truncated"))}
    verdict = compare(first, rows, measured) if first else None
    return {
        **known,
        "tasks": {task: known},
        "any_format": True,
        **dict.fromkeys(("temperature", "max_tokens", "seconds")),
        "measures": measures.to_record(measured),
        "verdict": verdict,
        **({"no_verdict": why_no_verdict(first, rows, measured)} if first and not verdict else {}),
    }


def _row(step: int, task: str, sample: Sample) -> Row:
    problem, reward = sample.problem, sample.reward
    return {
        "step": step,
        "task": task,
        "problem_id": problem.id,
        "question": problem.question,
        "reference": problem.reference,
        "prefill": problem.prefill,
        "text": sample.text,
        **dict.fromkeys(("length", "finish_reason", "formatted")),
        "extracted": sample.extracted,
        "correct": None if reward is None else sample.correct,
        "status": _status(reward),
        "explanation": "; ".join(f"{name}: {value!s:.200}" for name, value in sample.logged.items()),
        "score": reward if reward is None or sample.correct is None else float(sample.correct),
        "scores": [
            {"verifier": name, "weight": weight, "score": score, "status": _status(score), "explanation": ""}
            for name, (weight, score) in sample.scores.items()
        ],
        "logged": json.loads(json.dumps(sample.logged, default=str)),  # Parquet has dates and bytes too
    }


def _status(score: float | None) -> str:
    return "abstained" if score is None else "ok"


def _messages(sample: Sample) -> Iterator[dict[str, str]]:
    for role, content in (*sample.problem.history, ("user", sample.problem.question)):
        yield {"role": role, "content": content}


def _is_tied(group: Sequence[Row]) -> bool:
    """Some versions of TRL leave rounding errors in the advantages of equal rewards."""
    return len({row["reward"] for row in group} - {None}) < 2 or not any(row["advantage"] for row in group)


def _correctness(scored: Sequence[Row], tied: Sequence[Sequence[Row]]) -> Row:
    judged = [row for row in scored if row["correct"] is not None]
    marks = [{row["correct"] for row in group} - {None} for group in tied]
    return {
        "correct": sum(row["correct"] for row in judged),
        "unjudged": len(scored) - len(judged),
        "score": _mean(row["score"] for row in judged),
        "wrong_reward": _mean(row["reward"] for row in judged if not row["correct"]),
        "tied_right": marks.count({True}),
        "tied_wrong": marks.count({False}),
    }


def _measures(task: str, judged: bool) -> Mapping[str, Measure]:
    return {task: Measure("correctness" if judged else "reward")}


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
