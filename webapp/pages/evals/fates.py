"""What became of a problem over many evaluations, and whether its reference is in doubt."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import ceil
from typing import Any

from django.db.models import QuerySet

from rlcore.config.sources import DatasetSource
from rlcore.config.verifiers import READS_ANSWER
from rlcore.verifiers.exact import normalised
from rlcore.verifiers.math.numbers import read_number
from rlcore.verifiers.registry import PER_ROW
from webapp.runs.evaluations import graders_of
from webapp.runs.models import Run

FATES = ("learned", "forgotten", "unsteady", "never-solved", "always-solved", "unscored")
_LATEST_ROLLOUTS = 20_000  # that are searched, which bounds the cost
_SOLVED = 0.5  # of a problem's samples
_FEWEST, _AGREEING = 3, 2 / 3  # samples, and their share of all that gave an answer


@dataclass(frozen=True)
class Consensus:
    """A wrong answer that `count` of a problem's `answered` samples agree on."""

    answer: str
    count: int
    answered: int


def fate(shares: Sequence[float | None]) -> str:
    """Returns one of FATES, from the share of right samples at each evaluation (None if none was scored)."""
    scored = [share for share in shares if share is not None]
    if not any(scored):
        return "never-solved" if scored else "unscored"
    solved = [share >= _SOLVED for share in scored]
    if all(solved):
        return "always-solved"
    # One lucky or unlucky answer at the end of a long run is neither learning nor forgetting.
    lately = ceil(len(solved) / 4)
    held = sum(solved[-lately:])
    if not solved[0] and lately - held <= lately // 10:
        return "learned"
    if held <= lately // 10 and (solved[0] or sum(solved) >= max(2, lately)):
        return "forgotten"
    return "unsteady"


def consensus(wrong: Mapping[str, int], right: int) -> Consensus | None:
    """The wrong answer that a problem's samples agree on, given how often each was extracted."""
    answered = right + sum(wrong.values())
    needed = max(_FEWEST, _AGREEING * answered)
    if answered - right < needed:
        return None
    counts: Counter[object] = Counter()
    for answer, count in wrong.items():
        counts[_meaning(answer)] += count
    [(meaning, count)] = counts.most_common(1)
    if count < needed:
        return None
    spellings = (answer for answer in wrong if _meaning(answer) == meaning)
    return Consensus(max(spellings, key=wrong.__getitem__), count, answered)


@lru_cache(maxsize=4096)
def _meaning(answer: str) -> object:
    number = read_number(answer)
    return number.value if number else normalised(answer)


@dataclass(frozen=True)
class Problem:
    """One problem's results over a run."""

    id: str
    task: str
    last_step: int
    counts: dict[int, tuple[int, int]]  # by step: right and scored samples
    fate: str
    doubt: Consensus | None


@dataclass
class _Tally:
    task: str = ""
    outcomes: dict[int, list[bool | None]] = field(default_factory=lambda: defaultdict(list))  # by step
    wrong: list[str] = field(default_factory=list)  # the extracted answers


@lru_cache(maxsize=4)
def evaluated(run: Run, name: str, steps: tuple[int, ...], _version: object) -> list[Problem]:
    """Returns an evaluation set's problems. They are cached, so `_version` must change with the answers."""
    config = run.config
    asked = config.eval.sets[config.set_labels.index(name)] if name in config.set_labels else config.eval
    # Nearby checkpoints repeat a greedy mistake, so such answers are one opinion however many there are.
    return _problems(
        run, run.answers.filter(step__in=steps, set=name), name, config.temperature_of(asked) > 0
    )


def first_searched_step(run: Run) -> int:
    sampling = run.config.sampling
    return max(
        1, run.step + 1 - max(1, _LATEST_ROLLOUTS // (sampling.prompts_per_step * sampling.group_size))
    )


def doubted_in_training(run: Run) -> list[Problem]:
    return by_doubt(_problems(run, run.rollouts.filter(step__gte=first_searched_step(run)), "", True))


def by_doubt(problems: list[Problem]) -> list[Problem]:
    """Those in doubt, the most agreed on first."""
    ranked = [((p.doubt.count / p.doubt.answered, p.doubt.count), p) for p in problems if p.doubt]
    return [problem for _, problem in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def _problems(run: Run, samples: QuerySet[Any], set_name: str, sampled: bool) -> list[Problem]:
    tallies: dict[str, _Tally] = defaultdict(_Tally)
    rows = samples.values_list("problem_id", "task", "step", "correct", "extracted")
    for problem, task, step, judged, extracted in rows.iterator():
        correct = None if task in run.unjudged else judged
        tally = tallies[problem]
        tally.task = task
        tally.outcomes[step].append(correct)
        if extracted and correct is False:
            tally.wrong.append(extracted)

    verifiers, problems = _doubtable(run, set_name) if sampled else {}, []
    for problem, tally in sorted(tallies.items()):
        counts = {
            step: (own.count(True), len(own) - own.count(None))
            for step, own in sorted(tally.outcomes.items())
        }
        end = fate([right / scored if scored else None for right, scored in counts.values()])
        verifier = verifiers.get(tally.task, "")
        doubt = None if end == "learned" else _doubt(tally, verifier)  # it came round to the reference
        problems.append(Problem(problem, tally.task, max(counts), counts, end, doubt))
    return problems


def _doubtable(run: Run, set_name: str) -> dict[str, str]:
    """The deciding verifier of each task whose references someone wrote. A built-in task computes its own."""
    config, graders = run.config, graders_of(run, set_name)
    labels, sources = (
        (config.set_labels, config.eval.sets) if set_name else (config.task_labels, config.tasks)
    )
    return {
        label: next((each["name"] for each in graders[label] if each["decides"]), "")
        if label in graders
        else "math"
        for label, source in zip(labels, sources, strict=True)
        if isinstance(source, DatasetSource)
    }


def _doubt(tally: _Tally, verifier: str) -> Consensus | None:
    """Only a final answer can contradict a reference: the same failing program does not."""
    if verifier not in (*READS_ANSWER, PER_ROW):
        return None
    found = consensus(Counter(tally.wrong), sum(own.count(True) for own in tally.outcomes.values()))
    # Where rows name their own verifiers, only a number is sure to be a final answer.
    return found if found and (verifier != PER_ROW or read_number(found.answer)) else None
