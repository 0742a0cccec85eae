"""Checks a source's verifiers: that they give its references full marks, and which of them decide."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from rlcore.config import RunConfig
from rlcore.config.sources import REWARD_MODEL
from rlcore.config.tasks import TaskConfig
from rlcore.config.verifiers import READS_ANSWER
from rlcore.plugins import is_python
from rlcore.preflight.findings import Finding, severity_of, share_of
from rlcore.tasks.assignment import Assignment
from rlcore.types import Episode, Problem
from rlcore.verifiers.choice import options_of
from rlcore.verifiers.code.reference import read_tests, shown_tests
from rlcore.verifiers.exact import accepted_texts
from rlcore.verifiers.grader import Grader, describe_deciders

_MOST_PROGRAMS = 4  # each is run in the sandbox
_FUNCTION_TRIALS = 8
_PROGRAM_COLUMNS = ("code", "canonical_solution")


def check_references(
    assignment: Assignment, problems: Sequence[Problem], grader: Grader
) -> Iterator[Finding]:
    objections = {problem: grader.objection(problem) for problem in problems}
    if refused := {problem: reason for problem, reason in objections.items() if reason}:
        [(reason, _)] = Counter(refused.values()).most_common(1)
        example = next(problem for problem in refused if refused[problem] == reason)
        cause, bracket, fix = reason.removesuffix(")").rpartition(" (")
        yield Finding(
            severity_of(len(refused), len(problems)),
            "unreadable_references",
            f"The verifier cannot read the reference of {share_of(len(refused), len(problems), assignment)}, "
            f"and such problems are left out: {cause if bracket else reason}. For example "
            f"{example.reference[:80]!r}.",
            f"{fix[0].upper()}{fix[1:]}."
            if bracket
            else "Correct the references, or choose another verifier.",
            f"{assignment.key}.verifier",
        )
    if readable := [problem for problem in problems if problem not in refused]:
        for config in grader.configs:
            yield from _check_own_answers(assignment, readable, replace(grader, configs=[config]))
        if not assignment.offer:  # whose functions are tried on an episode
            yield from check_functions(assignment, readable, grader)
        yield from _check_questions(assignment, readable, grader)


def _check_questions(assignment: Assignment, problems: list[Problem], grader: Grader) -> Iterator[Finding]:
    """Looks for questions that show too much, as all their tests, or too little, as no options."""
    checks = [check for problem in problems for check in grader.checks(problem)]
    if given_away := {c.problem for c in checks if c.config.name == "code" and _shows_every_test(c.problem)}:
        yield Finding(
            "warning",
            "tests_in_prompt",
            f"Every test is in the prompt for {share_of(len(given_away), len(problems), assignment)}, so "
            "they can be hard-coded: a program that only repeats their results gets the full reward.",
            "Add tests that the prompt does not show. Private tests in a base64 pickle are never loaded, so "
            "convert those to JSON.",
            f"{assignment.key}.source",
        )
    if lacking := {c.problem for c in checks if c.config.name == "choice" and not options_of(c.problem.asks)}:
        yield Finding(
            "warning",
            "options_not_found",
            f"No lettered options are in the prompt for {share_of(len(lacking), len(problems), assignment)}, "
            "so the model may not know what each letter stands for.",
            'Put the options in the prompt as lines such as "A. trout", for example with prompt_format.',
            f"{assignment.key}.source",
        )


def _shows_every_test(problem: Problem) -> bool:
    with suppress(ValueError):  # where there is no sandbox, nothing has objected to the reference yet
        tests = read_tests(problem.reference)
        return len(shown_tests(tests, problem.question)) == len(tests)
    return False


def _check_own_answers(assignment: Assignment, problems: list[Problem], grader: Grader) -> Iterator[Finding]:
    """Writes each reference as the template asks for it, and has it graded like any completion."""
    single = [(problem, checks[0]) for problem in problems if len(checks := grader.checks(problem)) == 1]
    written = [
        (problem, assignment.template(problem).state(_one_answer(check.config.name, check.problem)), ())
        for problem, check in single
        if check.config.name in READS_ANSWER and check.problem.reference  # a puzzle may have many answers
    ]
    programs = [(problem, _program(problem)) for problem, check in single if check.config.name == "code"]
    written += [(problem, f"```python\n{code}\n```", ()) for problem, code in programs if code][
        :_MOST_PROGRAMS
    ]
    graded = zip(written, grader.grade(written), strict=True)
    if wrong := [(text, grade.score) for (_, text, _), grade in graded if not grade.score.correct]:
        text, score = wrong[0]
        yield Finding(
            severity_of(len(wrong), len(written)),
            "references_marked_wrong",
            f"For {share_of(len(wrong), len(written), assignment)}, the source's own answer would be marked "
            f"wrong. For example {text[:80]!r}: {score.explanation[:200]}",
            "Make the reference the final answer alone, or choose a template, verifier and threshold "
            "that suit it.",
            f"{assignment.key}.verifier",
        )


def check_functions(
    assignment: Assignment, problems: list[Problem], grader: Grader, episode: Episode | None = None
) -> Iterator[Finding]:
    trials = [
        (p, assignment.template(p).state(p.reference or "Yes."), (0,)) for p in problems[:_FUNCTION_TRIALS]
    ]
    for config in (config for config in grader.configs if is_python(config.name)):
        grades = replace(grader, configs=[config]).grade(trials, episodes=[episode] * len(trials))
        scores = [grade.score for grade in grades]
        if all(score.status in ("error", "timeout") for score in scores):
            yield Finding(
                "error",
                "verifier_fails",
                f"{config.name} fails on the problems of {assignment.label}. {scores[0].explanation}",
                "Make it faster, or raise the verifier's seconds."
                if scores[0].status == "timeout"
                else "Correct the function. It gets prompts, completions and each of the dataset's columns "
                "as lists.",
                f"{assignment.key}.verifier",
            )
        elif len(grader.configs) == 1 and all(score.value is None for score in scores):
            yield Finding(
                "warning",
                "verifier_fails",
                f"{config.name} returns None for all {len(scores)} problems tried, and {assignment.label} "
                "has no other verifier. A rollout with no score teaches nothing.",
                "Return a number, or add a verifier for the rows that this one passes over.",
                f"{assignment.key}.verifier",
            )


def _one_answer(verifier: str, problem: Problem) -> str:
    return accepted_texts(problem.reference)[0] if verifier == "exact" else problem.reference


def _program(problem: Problem) -> str | None:
    programs = (problem.columns.get(name) for name in _PROGRAM_COLUMNS)
    return problem.solution or next((code for code in programs if isinstance(code, str)), None)


def check_deciders(config: RunConfig, task: Assignment) -> Iterator[Finding]:
    if len(task.verifiers) > 1 or task.verifiers[0].is_users:
        fix = "Nothing to fix."
        if not task.decider:
            fix = "For an accuracy, give the task a threshold."
        if task.verifiers[1:] and not any(each.decides for each in task.config.verifiers):
            fix = "To choose what says that an answer is right, turn on that verifier's decides."
        yield Finding(
            "info",
            "verdict_measure",
            f"{task.label}: {describe_deciders(task.verifiers)}",
            fix,
            f"{task.key}.verifiers.0.decides" if task.config.verifiers else f"{task.key}.threshold",
        )
    if config.steps and not any(each.weight for each in task.verifiers):
        message = f"With every weight at 0, each reward of {task.label} is 0."
        yield Finding(
            "error", "useless_weight", message, "Use a weight above 0.", f"{task.key}.verifiers.0.weight"
        )
    for place, each in enumerate(task.verifiers):
        if not each.decides or each.is_reward:
            continue
        if config.steps and each.weight < 0:
            message = f"A weight of {each.weight:g} on {each.name} trains {task.label} towards wrong answers."
            key = f"{task.key}.verifiers.{place}.weight"
            yield Finding("error", "useless_weight", message, "Use a weight above 0.", key)
        if each.threshold is not None and each.threshold <= 0:
            message = (
                f"With a threshold of {each.threshold:g}, every answer to {task.label} counts as correct."
            )
            fix = "Use a threshold above 0, and at most 1."
            yield Finding("error", "useless_threshold", message, fix, f"{task.key}.threshold")
    if not task.decider and [each.name for each in task.verifiers] != [REWARD_MODEL]:
        yield from _check_needs_a_decider(config, task)


def _check_needs_a_decider(config: RunConfig, task: Assignment) -> Iterator[Finding]:
    is_task = isinstance(task.config, TaskConfig)
    settings = {
        f"{task.key}.threshold": task.config.threshold is not None,
        f"{task.key}.format_bonus": getattr(task.config, "format_bonus", 0),
        "groups.shorten_when_solved": is_task and config.groups.shorten_when_solved,
    }
    for key in (key for key, is_set in settings.items() if is_set):
        message = f"No verifier of {task.label} decides what is correct, so {key} does nothing for it."
        yield Finding("warning", "idle_settings", message, "Turn on decides for one of them.", key)
