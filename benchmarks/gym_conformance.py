"""States each reasoning-gym generator's own answers in our template, and grades them as a run would.

python benchmarks/gym_conformance.py [PROBLEMS_EACH]
"""

import json
import sys
from collections import Counter
from itertools import islice, pairwise

from rlcore.config import validate
from rlcore.tasks.assignment import open_assignment
from rlcore.types import Problem
from rlcore.verifiers.gym import generator_names
from rlcore.verifiers.registry import Verifiers

_EXAMPLES = ("possible_answer", "example_answer", "example_correct_answer")


def known_answer(problem: Problem) -> str:
    """A puzzle with many answers has no reference, but may come with one of them."""
    examples = (problem.columns["metadata"].get(name) for name in _EXAMPLES)
    found = problem.reference or next(filter(None, examples), "")
    return found if isinstance(found, str) else json.dumps(found)


def main(each: int) -> None:
    counts: Counter[str] = Counter()
    with Verifiers() as verifiers:
        for name in generator_names():
            config = validate({"model": {"name": "a/b"}, "tasks": [{"source": f"reasoning_gym:{name}"}]})
            task = open_assignment(config, "problems", 0)
            problems = list(islice(task.task.shuffled("conformance"), each))
            answers = [(p, answer) for p in problems if (answer := known_answer(p))]
            grader, template = task.grader(verifiers), task.template(problems[0])
            # Each problem's own answer, then the next problem's where that differs, and then nonsense.
            others = [(p, other) for (p, own), (_, other) in pairwise(answers) if other != own]
            own, swapped, nonsense = (
                [g.score for g in grader.grade([(p, f"So:\n{template.state(text)}", ()) for p, text in each])]
                for each in (answers, others, [(p, "no idea") for p in problems])
            )
            faults = {
                "own answers marked wrong": sum(not score.correct for score in own),
                "other problems' answers marked right": sum(score.correct for score in swapped),
                "nonsense marked right": sum(score.correct for score in nonsense),
                "unscored": sum(score.value is None for score in (*own, *swapped, *nonsense)),
                "generators with no known answer": int(not own),
            }
            counts.update({"generators": 1, "own answers": len(own), "other answers": len(swapped), **faults})
            if any(faults.values()):
                print(name, {fault: count for fault, count in faults.items() if count})
    print(dict(counts))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10)
