"""Checks which problems a run trains on, and which it is judged by."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from statistics import median_low

from rlcore.config import RunConfig
from rlcore.config.episodes import is_server
from rlcore.config.tasks import TaskConfig
from rlcore.datasets import Dataset
from rlcore.datasets.repeats import digest, is_id, taken_columns, variant
from rlcore.errors import UserError
from rlcore.formats.cells import column_name
from rlcore.kinds import kind_of
from rlcore.models.ancestry import makers_of
from rlcore.models.prompts import RefusedPrompt
from rlcore.plugins import is_python, keywords_taken, reset_keywords
from rlcore.preflight.findings import Finding, Severity, severity_of, share_of
from rlcore.rundir import current_events, read_rows
from rlcore.tasks.assignment import Assignment
from rlcore.tasks.mix import BaseFeeder, Copies, Mix, set_problems
from rlcore.types import Problem, Prompt
from rlcore.units import counted

_FEW_HELD_OUT = 50
_MANY_SKIPPED = 0.05


def check_mix(tasks: Sequence[Assignment]) -> Iterator[Finding]:
    for first, second in combinations(tasks, 2):
        same_rows = first.summary and second.summary and first.summary.sha256 == second.summary.sha256
        if same_rows or first.config.origin == second.config.origin:
            alike = _treatment(first) == _treatment(second)
            yield Finding(
                "error" if alike else "warning",
                "duplicate_source",
                f"{first.config.source} is listed twice in the mix, as tasks {first.index + 1} and "
                f"{second.index + 1}{'' if alike else ', asked or graded in different ways'}.",
                "If another source was meant, name it. To give this one more weight, list it once with a "
                "fraction above 1.",
                f"{second.key}.source",
            )
    for task in tasks:
        if isinstance(task.config, TaskConfig) and task.config.count == 1:
            yield Finding(
                "warning",
                "count_of_one",
                f"{task.label} has a count of 1, which is one problem, not all of them.",
                "For the whole source write a fraction of 1.0, with the decimal point.",
                f"{task.key}.count",
            )


def check_skipped(assignment: Assignment) -> Iterator[Finding]:
    if (summary := assignment.summary) and summary.skipped:
        total = summary.rows + summary.skipped
        yield Finding(
            "warning" if summary.skipped > _MANY_SKIPPED * total else "info",
            "rows_skipped",
            f"{assignment.label} has {summary.skipped:,} of its {total:,} rows skipped: "
            f"{summary.describe_skipped()}.",
            "Correct those rows if you want them. `rollscope data convert` and the Datasets page list "
            "them all.",
            f"{assignment.key}.source",
        )


def check_overlap(
    config: RunConfig, tasks: Sequence[Assignment], sets: Sequence[Assignment]
) -> Iterator[Finding]:
    problems = {each.index: set_problems(config, each) for each in sets}
    things = "problems" if kind_of(config).reads == "problems" else "prompts"  # pairs are matched by theirs
    copies = {index: Copies(own) for index, own in problems.items()}
    for task in tasks if sets else ():
        if task.task.size is None:  # a generator has other problems to make
            continue
        shared: dict[int, list[str]] = {index: [] for index in problems}  # an id for each training row
        for problem in task.task.shuffled(""):
            for index, ids in shared.items():
                ids += [copy.id for copy in copies[index].of(problem)[:1]]
        for each in sets:
            if ids := shared[each.index]:
                effect = (
                    "Training leaves them out"
                    if config.steps
                    else "The score will say how many of them the model was trained on"
                )
                yield Finding(
                    "error" if config.steps and 2 * len(ids) > task.task.size else "warning",
                    "eval_overlap",
                    f"{len(set(ids)):,} of the {len(problems[each.index]):,} {things} of the evaluation set "
                    f"{each.label} are also among those of the training task {task.label}. {effect}.",
                    "Evaluate on a split that is apart from the training data. Reworded copies are not "
                    "found.",
                    f"{each.key}.source",
                )


def check_already_trained(config: RunConfig, mix: Mix) -> Iterator[Finding]:
    """Warns of held-out problems that a run which made the starting model may have trained on."""
    for run in makers_of(config.model.name):
        try:
            theirs, first = run.config, current_events(run.path, "eval")[:1]
            safe = {row["problem_id"] for event in first for row in read_rows(run.path, event)}
        except UserError:  # there is no telling
            continue
        origins = [task.origin for task in theirs.tasks]
        shared = (p for p in mix.held_out if config.tasks[p.task].origin in origins)
        if exposed := sum(prompt.problem.id not in safe for prompt in shared):
            yield Finding(
                "warning" if config.steps else "error",
                "maybe_trained_on",
                f"{exposed:,} of the {len(mix.held_out):,} held-out problems were not held out by a run "
                "that made this model, so it may have been trained on them and score too well.",
                f"Use that run's {theirs.eval.problems:,} problems and its eval.seed of {theirs.eval.seed}, "
                "or evaluate on another source.",
                "eval.problems",
            )
            return


def check_twins(mix: Mix) -> Iterator[Finding]:
    """Counts the held-out problems that only a column which may play no part tells from a trained one."""
    for split in mix.splits:
        assignment = split.feeder.assignment
        source, summary = assignment.config, assignment.summary
        if not (summary and split.held_out and (source.environment or source.agent)) or summary.copies:
            continue
        named = reset_keywords(source.environment or "")[0]
        rewards = (
            name
            for each in assignment.verifiers
            if is_python(each.name)
            for name in keywords_taken(each.name)
        )
        columns = [name for name in summary.columns if column_name(name) in summary.varies_in]
        taken = taken_columns(columns, (*named, *rewards))
        # A `reset` that names some columns has likely named all that decide its problem.
        doubtful = [name for name in columns if name not in taken and (named or is_id(name))]
        if not doubtful:
            continue
        deciding = sorted({*summary.varies_in} - {*map(column_name, doubtful)})
        held_out = [_twin_key(prompt.problem, deciding) for prompt in split.held_out]
        trained = {
            _twin_key(p, deciding) for p in assignment.task.shuffled("") if p.split_key not in split.reserved
        }
        # With one kind of row, the id is a seed, or the environment draws the problem.
        if (twins := sum(key in trained for key in held_out)) and len({*trained, *held_out}) > 1:
            fix = "If those do not change the problem, remove them, or the verdict will be too good."
            if source.environment and not is_server(source.environment):
                fix += " If they do, name them among the parameters of reset."
            yield Finding(
                "warning",
                "held_out_twins",
                f"{twins:,} of the {len(held_out):,} held-out problems of {assignment.label} have a twin "
                f"in training, which differs in no more than these columns: {', '.join(doubtful)}.",
                fix,
                f"{assignment.key}.source",
            )


def _twin_key(problem: Problem, columns: Sequence[str]) -> bytes:
    return digest(replace(problem, variant=variant(problem.columns, problem.reference, columns)).split_key)


def check_held_out(config: RunConfig, mix: Mix) -> Iterator[Finding]:
    """Says when too little is held out for a verdict, and when training goes through its rows many times."""
    count, kind = len(mix.held_out), kind_of(config)
    things = f"{kind.unit}s"
    memorises = kind.trains and not kind.has_rollouts  # it is shown the same replies in every pass
    by_score = kind.samples and not any(split.feeder.assignment.decider for split in mix.splits)
    if not count and not mix.sets:
        message = "The run evaluates nothing, so it will have no verdict."
        fix = (
            f"Add {things}: there are too few to hold any out."
            if config.eval.problems
            else f"Hold out 200 {things} or more."
        )
        yield Finding("warning", "no_evaluation", message, fix, "eval.problems")
    elif 0 < count < max(_FEW_HELD_OUT, config.eval.problems * 0.9):
        cause = ", which is half of each source" if count < config.eval.problems else ""
        error = f" An accuracy on them has a standard error of up to {50 / count**0.5:.0f} points."
        yield Finding(
            "warning" if memorises and cause and count < _FEW_HELD_OUT else "info",
            "few_held_out",
            f"Only {counted(count, kind.unit)} {'are' if count > 1 else 'is'} held out{cause}."
            f"{'' if by_score else error}",
            f"{f'Add {things}' if cause else 'Hold out more'}, if a small change matters.",
            "eval.problems",
        )
    each_step = kind.training.batch_size(config) if kind.training else 0
    needed, one_pass = config.steps * each_step, sum(split.quota for split in mix.splits)
    if needed > 2 * one_pass and all(split.feeder.assignment.summary for split in mix.splits):
        fix = f"Trust the held-out {'score' if by_score else 'accuracy'} over the reward, or add problems."
        if memorises:
            fix = (
                f"A {kind.noun} soon learns its {things} by heart. Add {things}, or lower steps to "
                f"{max(1, one_pass // each_step):,}, which is one pass."
            )
        yield Finding(
            "warning" if memorises else "info",
            "many_epochs",
            f"The run goes through its {counted(one_pass, f'training {kind.unit}')} about "
            f"{needed / one_pass:,.0f} times.",
            fix,
            "steps",
        )


def prompts_of(feeder: BaseFeeder, problems: Sequence[Problem]) -> list[Prompt]:
    """The prompts of those problems that the chat template takes."""
    prompts = []
    for problem in problems:
        with suppress(RefusedPrompt):
            prompts.append(feeder.prompt(problem))
    return prompts


def over_the_limit(
    feeder: BaseFeeder, prompts: Sequence[Prompt], things: str
) -> tuple[Severity, str, int] | None:
    """If any of a source's prompts are too long: how grave it is, how many in words, and the most tokens."""
    assignment, task = feeder.assignment, feeder.assignment.task
    longest = [task[index] for index in task.summary.longest] if isinstance(task, Dataset) else []
    most = max((len(prompt.token_ids) for prompt in [*prompts, *prompts_of(feeder, longest)]), default=0)
    if most <= feeder.longest:
        return None
    over = sum(len(prompt.token_ids) > feeder.longest for prompt in prompts)
    which = (
        share_of(over, len(prompts), assignment, things) if over else f"a few {things} of {assignment.label}"
    )
    return severity_of(over, len(prompts)), which, most


def token_counts(prompts: Sequence[Prompt]) -> dict[str, int]:
    """The median and the greatest length, as a report's `prompts` have them."""
    counts = [len(prompt.token_ids) for prompt in prompts] or [0]
    return {"median_tokens": median_low(counts), "most_tokens": max(counts)}


def _treatment(task: Assignment) -> object:
    source = task.config
    played = source.episode_parts and (source.episode_parts, source.turn_limit)
    return task.template_name, source.instruction, source.system, task.verifiers, played
