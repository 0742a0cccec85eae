"""Fills the database with a long, made-up run for benchmarks/workbench.py, through the real schema."""

import math
import random
from collections.abc import Iterator
from datetime import timedelta
from itertools import accumulate, product
from typing import Any

from django.db import connection, transaction

from rlcore.config import validate
from rlcore.stats.scores import summarize, summarize_tasks
from rlcore.stats.verdict import compare
from webapp.runs.columns import pack_metrics
from webapp.runs.models import Answer, Event, Rollout, Run
from webapp.scheduler.queue import enqueue

GROUPS, GROUP_SIZE, PROBLEMS, EVALUATE_EVERY = 10, 10, 200, 50
TASKS = ["arithmetic_chain", "sum_digits"]  # the second has one group in every twentieth step
_DISTINCT_STEPS = 200  # SQL copies their rollouts to the later steps
_RARE_EVERY = 400  # steps between the rollouts that have the rare word, and the other rare traits
_COMMON = "the of we is to and so a then total each number first find that add by has left step subtract cost"
_SYLLABLES = [
    "ba",
    "ket",
    "mi",
    "lor",
    "san",
    "te",
    "vu",
    "pra",
    "den",
    "sho",
    "li",
    "gar",
    "no",
    "fen",
    "ri",
]
_WORDS = _COMMON.split() + ["".join(parts) for count in (2, 3) for parts in product(_SYLLABLES, repeat=count)]
_ZIPF = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def seed(steps: int) -> Run:
    settings = {
        "steps": steps,
        "model": {"name": "made-up/model"},
        "tasks": [{"source": task} for task in TASKS],
        "sampling": {"prompts_per_step": GROUPS, "group_size": GROUP_SIZE},
        "eval": {"problems": PROBLEMS, "every": EVALUATE_EVERY},
    }
    rng = random.Random(0)
    with transaction.atomic():
        run = enqueue(f"{steps:,} steps", validate(settings), None)
        _rollouts(run, steps, rng)
        recorded = [("step", step, _metrics(step / steps, rng)) for step in range(1, steps + 1)]
        recorded = sorted([*recorded, *_evaluations(run, steps, rng)], key=lambda event: event[1])
        Event.objects.bulk_create(
            Event(run=run, seq=seq, kind=kind, step=step, data=data)
            for seq, (kind, step, data) in enumerate(recorded, 1)
        )
        run.status, run.step, run.seq = Run.Status.FINISHED, steps, len(recorded)
        run.evaluation = next({"step": step, **data} for kind, step, data in recorded[::-1] if kind == "eval")
        seconds = sum(data["seconds"] for _, _, data in recorded)
        run.started_at, run.ended_at = run.created_at - timedelta(seconds=seconds), run.created_at
        run.save()
        pack_metrics(run)
    return run


def _sentence(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(_WORDS, cum_weights=_ZIPF, k=words)).capitalize()


def _graded(rng: random.Random, question: str, task: str, chance: float) -> dict[str, Any]:
    correct, numbers = rng.random() < chance, [(rng.randrange(99), rng.randrange(99)) for _ in range(3)]
    cut, answer = not correct and rng.random() < 0.1, "42" if correct else str(rng.randrange(50, 999))
    work = "\n".join(f"{_sentence(rng, rng.randint(6, 20))}: ${a} + {b} = {a + b}$." for a, b in numbers)
    text = work if cut else f"{work}\nSo the answer is \\boxed{{{answer}}}."
    return {
        **{"task": task, "question": question, "reference": "42", "text": text, "length": len(text) // 3},
        **{"finish_reason": "length" if cut else "stop", "extracted": None if cut else answer},
        **{"correct": correct, "formatted": not cut, "score": float(correct), "scores": [], "status": "ok"},
        "explanation": "No answer was found." if cut else f"{answer} is {'' if correct else 'not '}42.",
    }


def _rollouts(run: Run, steps: int, rng: random.Random) -> None:
    distinct = min(steps, _DISTINCT_STEPS)
    rows = []
    for step, group in product(range(1, distinct + 1), range(GROUPS)):
        question, task = f"{_sentence(rng, 18)}?", TASKS[group == 0 and step % 20 == 0]
        graded = [_graded(rng, question, task, 0.5) for _ in range(GROUP_SIZE)]
        mean = sum(row["score"] for row in graded) / GROUP_SIZE
        for sample, row in enumerate(graded):
            parts = {"math": row["score"], "length": -row["length"] / 2000}
            row |= {"reward": sum(parts.values()), "reward_parts": parts, "advantage": row["score"] - mean}
            place = {"step": step, "group": group, "sample": sample, "problem_id": f"{step}-{group}"}
            rows.append(Rollout(run=run, prompt="" if sample else question, **place, **row))
    Rollout.objects.bulk_create(rows)
    names = [f'"{field.column}"' for field in Rollout._meta.fields if field.name not in ("id", "step")]
    with connection.cursor() as cursor:
        for shift in range(distinct, steps, distinct):
            cursor.execute(
                f"INSERT INTO runs_rollout (step, {', '.join(names)}) SELECT step + %s, {', '.join(names)}"
                ' FROM runs_rollout WHERE run_id = %s AND step <= %s ORDER BY step, "group", sample',
                [shift, run.pk, min(distinct, steps - shift)],
            )
    rare = run.rollouts.filter(step__in=range(steps, 0, -_RARE_EVERY), group=3)
    rare.filter(sample=1).update(text="So the quokka, the quokka, the quokka", repetitive=True, reward=-1)
    rare.filter(sample=2).update(correct=None, score=None, reward=None, advantage=None, status="timeout")


def _metrics(progress: float, rng: random.Random) -> dict[str, Any]:
    count, sampling, updating = GROUPS * GROUP_SIZE, rng.uniform(4, 6), rng.uniform(2, 3)
    correct, cut, tied = (
        int(20 + 55 * math.sqrt(progress) + rng.gauss(0, 4)),
        rng.randrange(9),
        rng.randrange(4),
    )
    outcomes = {
        **{"reward": correct / count - rng.random() / 20, "correct": correct, "rollouts": count},
        **{"formatted": count - cut, "truncated": cut, "unscored": 0, "timeouts": 0},
        **{"groups": GROUPS, "tied_groups": tied, "length": rng.gauss(110, 6)},
    }
    return {
        **outcomes,
        **{"loss": rng.gauss(0, 0.02), "entropy": 1 - 0.6 * progress + rng.gauss(0, 0.03), "updates": 1},
        **{"grad_norm": rng.paretovariate(4), "kl": progress * rng.uniform(0.04, 0.05)},
        **{"clip_fraction": rng.random() / 50, "logprob_gap": rng.uniform(1e-6, 3e-6), "non_finite": []},
        **{"seconds": sampling + updating, "sampling_seconds": sampling, "updating_seconds": updating},
        **{"grading_seconds": rng.random(), "tokens_per_second": 11_000 / (sampling + updating)},
        "use": {"taught": count - cut - 10 * tied, "tied": 10 * tied, "truncated": cut, "unscored": 0},
        "tasks": {task: {**outcomes, "reward_parts": {"math": correct / count}} for task in TASKS},
    }


def _evaluations(run: Run, steps: int, rng: random.Random) -> Iterator[tuple[str, int, dict[str, Any]]]:
    questions = [f"{_sentence(rng, 18)}?" for _ in range(PROBLEMS)]
    baseline: list[dict[str, Any]] = []
    for step in sorted({*range(0, steps, EVALUATE_EVERY), steps}):
        rows = [
            _graded(rng, question, TASKS[index % 10 == 0], 0.2 + 0.55 * math.sqrt(step / steps))
            | {"step": step, "problem_id": f"{index:016x}", "sample": 0, "lenient_correct": False}
            for index, question in enumerate(questions)
        ]
        Answer.objects.bulk_create(Answer(run=run, **row) for row in rows)
        baseline = baseline or rows
        summary = {**summarize(rows), "tasks": summarize_tasks(rows, 1, {}), "seconds": rng.uniform(9, 12)}
        yield "eval", step, {**summary, "verdict": compare(baseline, rows) if step else None}
