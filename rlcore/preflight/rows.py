"""Checks how a dataset was read, and that the model is shown the whole of each problem."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from rlcore.datasets import Dataset, Summary, layouts, library, upgrade
from rlcore.datasets.choices import LETTERS, VARIABLES, find_options
from rlcore.datasets.conversation import MEDIA
from rlcore.datasets.question import part_text, passage_columns, shows
from rlcore.datasets.repeats import is_id
from rlcore.formats.cells import cell_text, column_name, is_blank, keyword_of, unpacked
from rlcore.preflight.findings import Finding
from rlcore.tasks.assignment import Assignment
from rlcore.types import Problem

_SAMPLE = 300
# These differ because the references do, and would give them away.
_WORKING = re.compile(
    r"(.*_)?(answer|solution|response|output|explanation|rationale|reasoning|working)s?|code"
)
# What a left-out column may be called that the question rests on, in a shape that the import does not take.
_SOURCE = re.compile(
    r"context|ctx|passage|paragraph|article|document|evidence|excerpt|premise|background|table"
)
_GIVES_AWAY = re.compile(r"answer|solution|explanation|rationale|negative")
_MANY, _MANY_SHARE = 3, 0.05  # public sets have a few questions twice, with the answer written two ways


def check_rows(assignment: Assignment) -> Iterator[Finding]:
    if not isinstance(dataset := assignment.task, Dataset):
        return
    sample = [dataset[index] for index in range(0, dataset.size, -(-dataset.size // _SAMPLE))]
    yield from _check_media(assignment, dataset.summary, sample)
    if dataset.summary.holds != "problems":
        return
    outdated = list(_check_stored(assignment, dataset.summary, sample))
    yield from outdated
    is_built_in = not all(each.is_reward for each in assignment.verifiers)
    is_for_environment = bool(assignment.config.environment or assignment.config.agent)
    yield from _check_tools_column(assignment, dataset.summary, sample)
    if is_for_environment:  # it gets every column, and shows the model what it likes
        yield from _describe_environments_rows(assignment, dataset.summary)
    else:
        yield from _check_shared_prompts(assignment, dataset, is_built_in)
    if is_built_in and assignment.verifier_names != ["reward_model"]:
        yield from _check_leak(assignment, dataset.summary, sample)
    if is_built_in and not (outdated or is_for_environment):
        yield from _check_left_out(assignment, sample)


def _describe_environments_rows(assignment: Assignment, summary: Summary) -> Iterator[Finding]:
    player = "agent" if assignment.config.agent else "environment"
    if summary.copies:
        yield Finding(
            "info",
            "rows_are_copies",
            f"The {summary.rows:,} rows of {assignment.label} are copies of {summary.rows - summary.copies}, "
            f"so each is taken to stand for a problem that the {player} draws itself.",
            "If a row decides the problem, remove its copies, or held-out problems will be trained on.",
            f"{assignment.key}.source",
        )
    hinted = assignment.offer.hinted if assignment.offer else ()
    hint = "convert it in the agent" if assignment.config.agent else "give it a type hint in reset()"
    for odd in (each for each in summary.odd_cells if keyword_of(each.column) not in hinted):
        yield Finding(
            "warning",
            "numbers_as_text",
            f'The {player} of {assignment.label} gets the whole column "{odd.column}" as text, because '
            f'{summary.unit} {odd.line} has "{odd.text}", which would not stay the same as a number.',
            f"If it needs numbers, write each one plainly, as in 1200.5, or {hint}.",
            f"{assignment.key}.source",
        )
    if not summary.prompt_column and player == "environment":
        yield Finding(
            "info",
            "rows_have_no_prompt",
            f"{assignment.label} has no prompt column, so the model is asked only what reset() returns.",
            "If one of its columns is the prompt, name it.",
            f"{assignment.key}.prompt_column",
        )


def _check_tools_column(assignment: Assignment, summary: Summary, sample: list[Problem]) -> Iterator[Finding]:
    """Tool-calling datasets list each row's schemas, but a schema cannot be run."""
    config, shown = assignment.config, map(column_name, summary.shown_columns)
    if config.environment or config.agent or "tools" in shown:
        return
    cells = ((each, unpacked(layouts.normalised(dict(each.columns)).get("tools"))) for each in sample)
    tools = [(each, tool) for each, cell in cells if isinstance(cell, list) for tool in cell]
    schemas = [(each, tool.get("function", tool)) for each, tool in tools if isinstance(tool, dict)]
    if any(
        isinstance(schema, dict) and str(schema.get("name", "")) not in each.asks for each, schema in schemas
    ):
        yield Finding(
            "warning",
            "tools_column",
            f'The model is not told of the tools in the column "tools" of {assignment.label}. It can call '
            "only those that the task's settings name.",
            "Name them under tools. To have calls graded without running them, show the column with "
            f"prompt_format, as in {_example(summary, 'tools')}.",
            f"{assignment.key}.tools",
        )


def _check_media(assignment: Assignment, summary: Summary, sample: list[Problem]) -> Iterator[Finding]:
    columns = upgrade.media_of(summary, sample)
    places = [f"in the {_columns(columns)}"] if columns else []
    if skipped := sum(reason.count for reason in summary.reasons if reason.text == MEDIA):
        places.append(f"in the messages of {skipped:,} skipped row{'s' * (skipped > 1)}")
    if places:
        yield Finding(
            "error",
            "media_in_rows",
            f"{assignment.label} has images, audio or video {' and '.join(places)}. Rollscope trains on "
            "text alone, so the model would never see them.",
            "Remove the rows that need them, and any such column that the rest can do without.",
            f"{assignment.key}.source",
        )


def _check_shared_prompts(assignment: Assignment, dataset: Dataset, is_built_in: bool) -> Iterator[Finding]:
    summary = dataset.summary
    if not (count := summary.disagreeing + summary.conflicts):
        return
    shown = {*summary.shown_columns, summary.prompt_column, summary.reference_column, "messages", "extra"}
    # An older version dropped those rows, so any of its other columns may be the cause.
    suspects = _differing(dataset) if summary.disagreeing else summary.columns
    spare = (name for name in suspects if name not in shown and column_name(name) not in summary.varies_in)
    unseen = [name for name in spare if not is_id(name) and not _WORKING.fullmatch(column_name(name))]
    total = summary.rows + summary.conflicts
    is_many = count >= max(_MANY, _MANY_SHARE * total)
    # To a judge each reference is one good reply, and to a function it may be a game's secret.
    if (assignment.verifier_names == ["judge"] or not is_built_in) and not (unseen and is_many):
        return
    if not is_many and not summary.disagreeing:  # they are reported as skipped
        return
    message = (
        f"{count:,} of the {total:,} rows of {assignment.label} {'have' if count > 1 else 'has'} the prompt "
        "of an earlier row and another reference, so one answer cannot be right for both."
    )
    fix = "Correct the references, or add what tells the rows apart to the prompt with prompt_format."
    if unseen:
        message += f" The model does not see the {_columns(unseen)}."
        fix = f"Build the prompt with prompt_format, as in {_example(summary, unseen[0])}."
    key = f"{assignment.key}.prompt_format"
    yield Finding("error" if is_many and is_built_in else "warning", "shared_prompts", message, fix, key)


def _differing(dataset: Dataset) -> list[str]:
    """The columns in which rows with one prompt and two references differ, the most often first."""
    rows = [dataset[index].columns for index in dataset.summary.disagreeing_rows]
    counts = Counter(
        name
        for first, later in zip(rows[::2], rows[1::2], strict=True)
        for name in {**first, **later}
        if first.get(name) != later.get(name)
    )
    return [name for name, _ in counts.most_common()]


def _check_leak(assignment: Assignment, summary: Summary, sample: list[Problem]) -> Iterator[Finding]:
    """Only a prompt_format can show the reference's column, other than as one of the shuffled options."""
    if not summary.reference_column or summary.layout in layouts.COMPOSITE:  # tests may be shown
        return
    column, shown = column_name(summary.reference_column), [*map(column_name, summary.shown_columns)]
    if not getattr(assignment.config, "prompt_format", None) and (
        column == column_name(summary.prompt_column)
        or (column == "correct_answer" and summary.suits == "choice")
    ):
        return
    for name in shown:
        is_whole = name == column or column.startswith(f"{name}.")
        is_part = name.startswith((f"{column}.", f"{column}[")) and all(map(_shows_reference, sample))
        if is_whole or is_part:
            yield Finding(
                "error",
                "reference_in_prompt",
                f"The prompt_format of {assignment.label} names {{{name}}}, which holds the reference, so "
                "every prompt gives its answer away.",
                f"Remove {{{name}}} from it, or name another reference column. If it is a target that the "
                "model should reach, grade with a reward function of your own.",
                f"{assignment.key}.prompt_format",
            )
            return


def _are_positions(sample: list[Problem], options: int) -> bool:
    marks = {*map(str, range(options + 1)), *LETTERS[:options]}
    return all(problem.reference.upper() in marks for problem in sample)


def _shows_reference(problem: Problem) -> bool:
    texts = items if isinstance(items := unpacked(problem.reference), list) else [problem.reference]
    return any(cell_text(text) in problem.asks for text in texts)


def _may_be_needed(name: str, cell: object, reference: str) -> bool:
    """Whether it looks like a passage, or like a list of options of which the reference is an index."""
    items = unpacked(cell)
    if _SOURCE.search(name) and not _GIVES_AWAY.search(name) and not is_id(name):
        return len(cell_text(cell).split()) > 5
    is_texts = isinstance(items, list) and len(items) > 1 and all(isinstance(item, str) for item in items)
    is_index = is_texts and reference in map(str, range(len(items) + 1)) and reference not in items
    return is_index and bool(re.search("answer|choice|option|candidate|alternative", name))


def _check_left_out(assignment: Assignment, sample: list[Problem]) -> Iterator[Finding]:
    """A prompt of the user's own is sent as it is, even where it leaves out the options or the passage."""
    options: Counter[tuple[str, ...]] = Counter()
    passages: Counter[str] = Counter()
    key, summary = f"{assignment.key}.prompt_format", assignment.summary
    assert summary
    used = {column_name(name) for name in (*summary.shown_columns, summary.reference_column or "")}
    for problem in sample:
        row, prompt = layouts.normalised(dict(problem.columns)), " ".join(problem.asks.split())
        with suppress(ValueError):
            if (
                (found := find_options(row))
                and found.columns not in VARIABLES
                and not (found.are_vague and not _are_positions(sample, len(found.texts)))
            ):
                by_position = problem.reference not in found.texts and found.named_by(problem.reference)
                options[found.columns] += bool(by_position) and not shows(prompt, found.texts)
            alike = (name for name in row if _may_be_needed(name, row[name], problem.reference))
            spare = (name for name in dict.fromkeys([*passage_columns(row), *alike]) if name not in used)
            parts = (
                name
                for name in spare
                if not is_blank(row[name]) and name not in (found.columns if found else ())
            )
            passages.update(name for name in parts if not shows(prompt, [part_text(row[name], name)[:200]]))
    for columns in (columns for columns, count in options.items() if 2 * count > len(sample)):
        example = _example(summary, columns[0] if len(columns) == 1 else "choices")
        yield Finding(
            "error",
            "options_not_shown",
            f"The answers of {assignment.label} pick among the options in its {_columns(columns)}, which "
            "the prompt does not show.",
            f"Add them with prompt_format, as in {example}.",
            key,
        )
    unseen = [name for name, count in passages.items() if 2 * count > len(sample)]
    if unseen and not getattr(assignment.config, "prompt_format", None):
        yield Finding(
            "warning",
            "column_not_shown",
            f"The prompts of {assignment.label} are sent without its {_columns(unseen)}.",
            f"If the model needs that, use prompt_format, as in {_example(summary, unseen[0])}.",
            key,
        )


def _check_stored(assignment: Assignment, summary: Summary, sample: list[Problem]) -> Iterator[Finding]:
    """An older library version keeps its rows, which may lack what a new import of its file would have."""
    if not upgrade.is_outdated(summary):
        return
    version = library.find(assignment.config.source)
    found = upgrade.shortfall(summary, version.read_as, sample)
    faults = [f"its prompts lack what is in the {_columns(found.lost_columns)}"] if found.lost_columns else []
    if found.reference_column:
        faults.append(
            f'its references are the "{summary.reference_column}" and not the "{found.reference_column}"'
        )
    if found.has_unanswered:
        faults.append('some of its references are "proof" or "notfound", which no answer matches')
    if faults:
        yield Finding(
            "error" if found.lost_columns or found.reference_column else "warning",
            "outdated_version",
            f"{version.source} keeps the rows that an earlier release read, and {', and '.join(faults)}.",
            "Import it again and use the new version: read it again on its page, or run "
            f"`rollscope data convert {version.source} --save {version.name}`.",
            f"{assignment.key}.source",
        )


def _columns(names: Iterable[str]) -> str:
    quoted = [f'"{name[:40]}"' for name in names]
    shown = quoted[:8] + [f"{len(quoted) - 8} more"] * (len(quoted) > 8)
    return f"column {shown[0]}" if len(shown) == 1 else f"columns {', '.join(shown[:-1])} and {shown[-1]}"


def _example(summary: Summary, column: str) -> str:
    parts = [summary.prompt_column, column]
    names = parts if re.search("choice|option", column, re.IGNORECASE) else reversed(parts)
    return '"' + "\\n\\n".join(f"{{{name}}}" for name in names) + '"'


def check_reading(assignment: Assignment) -> Iterator[Finding]:
    """Says how a file was read, where the reader had a choice to make. A plain file gets no finding."""
    if not assignment.summary:
        return
    reading = assignment.summary.reading
    is_notable = {
        "encoding": reading.encoding not in (None, "utf-8"),
        "sheet": len(reading.sheets) > 1,
        "header_row": (reading.header_row or 1) > 1,
        "decimal": bool(reading.decimal),
    }
    if chosen := [
        name for name in is_notable if is_notable[name] and not getattr(assignment.config, name, None)
    ]:
        facts = "; ".join(f"{label.lower()} {value}" for label, value in reading.describe())
        yield Finding(
            "info",
            "file_reading",
            f"{assignment.label} is read with: {facts}.",
            f"If that is wrong, set {' or '.join(chosen)}.",
            f"{assignment.key}.{chosen[0]}",
        )
