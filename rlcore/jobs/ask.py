"""A worker's short job: puts one question to a run's starting model and to a trained one."""

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch

from rlcore.config import RunConfig, to_data, validate
from rlcore.engines.native.opening import open_native
from rlcore.errors import UserError
from rlcore.formats.answers import reply_of
from rlcore.formats.templates import TEMPLATES, Template
from rlcore.jobs.ask_episode import TypedTask, problems_of
from rlcore.kinds import kind_of
from rlcore.models.ancestry import makers_of
from rlcore.models.commits import commits_of, pinned
from rlcore.models.hub import download
from rlcore.models.loading import eos_ids, for_short_job, load_frozen
from rlcore.models.metadata import load_metadata
from rlcore.models.prompts import Prompter, RefusedPrompt
from rlcore.models.turns import TurnEncoder
from rlcore.plugins import is_object
from rlcore.rescoring.problems import is_file
from rlcore.rollouts.episode_records import episode_fields
from rlcore.rundir import RunDir, last_ready
from rlcore.system.memory import lack_of_room
from rlcore.tasks.assignment import open_assignment
from rlcore.tasks.mix import Copies, pick_examples, set_problems
from rlcore.types import Completion, Nucleus, Problem, Progress, Request

_ROWS_COMPARED = 20


def run_ask(request: dict[str, Any], progress: Progress) -> dict[str, Any]:
    """`task` is an index into the config's tasks, or None to ask the question as it is.

    The task's tools, environment or agent are used only with `plays`, which says that they may be.
    """
    run = next(makers_of(request["folder"]), None)
    if run and validate(request["config"]).python_objects:
        request = request | {"config": _without_objects(validate(request["config"]), run)}
    with pinned(commits_of(run) if run else {}):
        return _ask(request, run, progress)


def _without_objects(config: RunConfig, run: RunDir) -> dict[str, Any]:
    """A question is not graded, so a built-in verifier can stand in, with the templates that the run used."""
    data, ready = to_data(config), last_ready(run)
    used = [
        *(ready["tasks"].get(label) for label in config.task_labels),
        *(ready["sets"].get(label) for label in config.set_labels),
    ]
    for table, then in zip([*data["tasks"], *data["eval"].get("sets", [])], used, strict=True):
        table["template"] = then["template"] if then else table["template"]
        for each, key in [(table, "verifier"), *((own, "name") for own in table.get("verifiers", []))]:
            each[key] = "judge" if is_object(each[key]) else each[key]  # it too needs no reference
    return data


def _ask(request: dict[str, Any], run: RunDir | None, progress: Progress) -> dict[str, Any]:
    config, limit = for_short_job(validate(request["config"])), request["max_tokens"]
    if not os.path.isdir(request["folder"]):  # noqa: PTH112 - never raises
        raise UserError(f"The weights of step {request['step']} are no longer kept. Ask a later step.")
    tokenizer, context = load_metadata(Path(request["folder"]))
    progress("Writing the prompt")
    index, question, task = request["task"], request["question"], None
    examples: list[Problem] = []
    with _or_without_a_task():
        if index is not None and config.tasks[index].episode_parts and run:
            rows = list(islice(problems_of(config, index, run), _ROWS_COMPARED))
            task = TypedTask(config, index, run, rows, _among(rows, question))
            template, problem = task.assignment.template(task.problem), task.problem
        else:
            template, examples, problem = _wording(config, index, question, run)
        if task and request.get("plays"):
            progress("Starting the tools")
            task.start()
    try:
        prompt = Prompter(config, tokenizer, context).prompt(template, problem, examples, 0)
    except RefusedPrompt as error:
        raise UserError(
            f"The model's chat template refuses the prompt: {error}. Ask without a task."
        ) from None
    if context and len(prompt.token_ids) + limit > context:
        raise UserError(
            f"The prompt's {len(prompt.token_ids):,} tokens and a limit of {limit:,} do not fit the model's "
            f"context of {context:,}. Shorten the question, or lower the token limit."
        )
    # What tools and an environment add to the prompt has as much room as all of it had in training.
    room = len(prompt.token_ids) + (config.sampling.max_prompt_tokens if request.get("plays") else 0)
    longest = min(room + limit, context or sys.maxsize)
    lengths = {"max_prompt_tokens": longest - limit, "max_tokens": limit}
    config = config.model_copy(update={"sampling": config.sampling.model_copy(update=lengths)})
    nucleus = Nucleus(request.get("top_p") or 1.0, request.get("top_k") or 0)
    # Both models get the same random numbers, so that less of a difference between them is chance.
    asked = Request(
        prompt.token_ids,
        1,
        request["temperature"],
        limit,
        prompt.stop,
        request["seed"],
        prompt.last_line,
        nucleus=nucleus,
    )
    answers, seen = [], prompt.text
    for step, name in ((0, config.model.name), (request["step"], request["folder"])):
        folder = download(name, progress, config.model.revision)
        progress(f"Asking the model of step {step}" if step else "Asking the starting model")
        completion = _answer(folder, config, tokenizer, asked, task, longest)
        gc.collect()  # one model goes before the next comes
        torch.cuda.empty_cache()
        episode = completion.episode
        text = completion.text if episode else prompt.prefill + completion.text
        answer = {
            "step": step,
            "text": text,
            "extracted": template.extract(reply_of(text)) if template.asks == "answer" else None,
            "length": len(completion.written),
            "finish_reason": completion.finish_reason,
        }
        if episode:
            seen = episode.prompt or seen
            trouble = episode.failure or episode.forfeit
            answer |= {**episode_fields(episode), "episode_reward": None, "explanation": trouble}
        answers.append(answer)
    played = {"lacks": task.lacks, "unplayed": task.unplayed} if task else {}
    return {"prompt": seen, "answers": answers, **played}


@contextmanager
def _or_without_a_task() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{error.message} The question can still be asked without a task.") from None


def _wording(
    config: RunConfig, index: int | None, question: str, run: RunDir | None
) -> tuple[Template, list[Problem], Problem]:
    """The run's template and worked examples, and the question as one of the task's problems.

    The browser has no Python file run, so what one of those gave comes from the record.
    """
    if index is None:
        return TEMPLATES["plain"], [], Problem(question, "")
    recorded = last_ready(run).get("worked_examples", {}).get(config.task_labels[index]) if run else None
    examples = [Problem(**each) for each in recorded or ()]
    if is_file(config.tasks[index].source):
        if not run:
            raise UserError("The task's problems come from a Python file, and the run's record is gone.")
        rows = list(islice(problems_of(config, index, run), _ROWS_COMPARED))
        typed = TypedTask(config, index, run, rows, problem := _among(rows, question))
        return typed.assignment.template(problem), examples, problem
    task = open_assignment(config, kind_of(config).reads, index, reads_only=True)
    sets = [
        open_assignment(config, kind_of(config).reads, len(config.tasks) + i, reads_only=True)
        for i, each in enumerate(config.eval.sets)
        if not is_file(each.source)
    ]
    evaluated = Copies(chain(*(set_problems(config, each) for each in sets)))
    if len(sets) == len(config.eval.sets) or recorded is None:
        examples = pick_examples(config, task, lambda each: bool(evaluated.of(each)), lambda notice: None)
    rows = list(islice(task.task.shuffled(""), _ROWS_COMPARED))
    template = task.template(rows[0])
    return template, [each for each in examples if task.template(each) == template], _among(rows, question)


def _among(rows: Sequence[Problem], question: str) -> Problem:
    """The question, with what all of these rows put around theirs."""
    first, *others = rows or [Problem(question, "")]
    shared = [turn for turn in first.history if all(turn in other.history for other in others)]
    prefill = first.prefill if all(other.prefill == first.prefill for other in others) else ""
    return Problem(question, "", history=tuple(shared), prefill=prefill)


def _answer(
    folder: Path, config: RunConfig, tokenizer: Any, asked: Request, task: TypedTask | None, longest: int
) -> Completion:
    try:
        policy, _ = load_frozen(folder, config)
        ends = eos_ids(policy.model, tokenizer)
        engine, _ = open_native(policy, tokenizer, ends)
        if task and task.assignment.offer:
            # A copy, since a tokenizer serves one thread at a time. Each turn brings its template's stops.
            encoder = TurnEncoder(deepcopy(tokenizer), ends, config.model.thinking)
            with _or_without_a_task():
                if played := task.play(engine, encoder, replace(asked, stop=config.sampling.stop), longest):
                    return played
        [(_, [completion])] = engine.generate([asked])
    except (MemoryError, RuntimeError) as error:
        if lack_of_room(error):
            raise UserError("The model does not fit in the memory left. Ask when no run is going.") from error
        raise
    return completion
