"""What the kinds of run share whose model is a policy: their setup, their scores and how to prompt it."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from rlcore.config.episodes import BUILT_IN_TOOLS
from rlcore.config.sources import BUILT_IN
from rlcore.config.tasks import TaskConfig
from rlcore.errors import UserError
from rlcore.formats.markdown import code_block, code_span
from rlcore.formats.templates import TEMPLATES, Template
from rlcore.formats.tools import with_tools_described
from rlcore.kinds.base import Ignored, Setup
from rlcore.models.qlora import BITSANDBYTES_CONFIG
from rlcore.rundir import RunDir, current_events, read_rows
from rlcore.rundir.events import Event
from rlcore.rundir.records import Ready
from rlcore.types import Problem
from rlcore.units import counted, describe_rate

PAIR_SETTINGS = Ignored(
    ("reward_model", "dpo", "*.chosen_column", "*.rejected_column"), "The run reads no preference pairs"
)
TEACHER_SETTINGS = Ignored(("teacher",), "The run is no distillation")
SFT_SETTINGS = Ignored(("sft",), "The run is not supervised")
START_SETTINGS = Ignored(("supervised_start",), "Only GRPO has a supervised start")
SETUP = Setup(
    recipe="quickstart",
    given="Problems with a checker",
    does="GRPO: the model tries each one, and learns from its better tries.",
    source="sum_digits",
    task_noun="task",
    sample_does="samples and grades a few groups",
    sample_purpose="see whether the model can learn from these tasks",
)
_STEPS_SEARCHED = 50  # for a prompt of each task
_LOAD_WHOLE = """from transformers import AutoModelForCausalLM, AutoTokenizer

folder = "."  # where this file is
model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)"""
_LOAD_ADAPTER = """from peft import PeftConfig, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

folder = "."  # where this file is
adapter = PeftConfig.from_pretrained(folder)
base = AutoModelForCausalLM.from_pretrained(adapter.base_model_name_or_path, revision=adapter.revision)
model, tokenizer = PeftModel.from_pretrained(base, folder), AutoTokenizer.from_pretrained(folder)"""
_LOAD_ON_NF4 = f"""from peft import PeftConfig, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

folder = "."  # where this file is
adapter = PeftConfig.from_pretrained(folder)
nf4 = BitsAndBytesConfig({", ".join(f"{key}={value!r}" for key, value in BITSANDBYTES_CONFIG.items())})
base = AutoModelForCausalLM.from_pretrained(
    adapter.base_model_name_or_path, revision=adapter.revision, quantization_config=nf4
)
model, tokenizer = PeftModel.from_pretrained(base, folder), AutoTokenizer.from_pretrained(folder)"""
_TEXT = """before = {before!r}
after = {after!r}
question = {question!r}
inputs = tokenizer(before + question + after, add_special_tokens={special}, return_tensors="pt")"""
_CHAT = """question = {question!r}
turns = [{{"role": "user", "content": {before!r} + question}}]
{system}inputs = tokenizer.apply_chat_template(
    turns, add_generation_prompt=True, enable_thinking={thinking}, return_dict=True, return_tensors="pt"
)"""
_SYSTEM_TURN = '# turns.insert(0, {"role": "system", "content": "YOUR SYSTEM PROMPT"})\n'
_QUESTION = "What is 17 + 25?"
_CODE = """{loading}

{encoding}
tokens = model.generate(**inputs, max_new_tokens={limit}, do_sample=False)[0, inputs.input_ids.shape[1] :]
print(tokenizer.decode(tokens, skip_special_tokens=True))"""


def evaluation_line(data: dict[str, Any]) -> str:
    """The figures of an evaluation of graded answers, for the terminal."""
    if data.get("withheld"):
        return f"no score. {data['withheld']}"
    accuracy = describe_rate(data["accuracy"], data["accuracy_interval"])
    formatted = "" if data.get("any_format") else describe_rate(data["format_rate"], data["format_interval"])
    if (k := data.get("samples", 1)) > 1:
        passed = data["pass_at"][str(k)]
        accuracy = f"avg@{k} {accuracy}  pass@{k} {'unscored' if passed is None else format(passed, '.1%')}"
    faults = {"cut off": data.get("truncated"), "unscored": data.get("unscored")}
    answers = ", ".join(f"{count} {fault}" for fault, count in faults.items() if count)
    figures = f"{'accuracy ' * (k == 1)}{accuracy}{f'  format {formatted}' * (not data.get('any_format'))}"
    if data.get("led_by") == "score" and data["score"] is not None:
        interval = data["score_interval"] and " ({:.3f} to {:.3f})".format(*data["score_interval"])
        figures = f"mean score {data['score']:.3f}{interval or ''}"
    if "teacher_kl" in data:
        interval = data["teacher_kl_interval"] and " ({:.3f} to {:.3f})".format(*data["teacher_kl_interval"])
        figures = f"KL to the teacher {data['teacher_kl']:.3f}{interval or ''}"
    trained = f", {data['trained_on']:,} of which the model was trained on" if data.get("trained_on") else ""
    return f"{figures}  on {data['n']} problems{trained}" + (f" (answers: {answers})" if answers else "")


def card_score(data: dict[str, Any]) -> str:
    """The figures of an evaluation of graded answers, as a sentence."""
    if data.get("withheld") or (data["accuracy"] is None and data.get("score") is None):
        return "Too many answers got no score for a figure to be given."
    if "teacher_kl" in data:
        bounds = data["teacher_kl_interval"]
        return (
            f"Reverse KL to the teacher {data['teacher_kl']:.3g} nats a token"
            f"{' (95% interval {:.3g} to {:.3g})'.format(*bounds) if bounds else ''} on {data['n']:,} "
            "problems. That says how like the teacher the model is, and not how good."
        )
    if data.get("led_by") == "score":
        interval = data["score_interval"] and " (95% interval {:.3g} to {:.3g})".format(
            *data["score_interval"]
        )
        return (
            f"Mean score {data['score']:.3g}{interval or ''} on {data['n']:,} problems. "
            "A policy can raise it by exploiting the reward's flaws."
        )
    (low, high), k, temperature = data["accuracy_interval"], data.get("samples", 1), data.get("temperature")
    passed = data["pass_at"][str(k)] if k > 1 else None
    nucleus = f", top-p {data['top_p']:g}" if (data.get("top_p") or 1) < 1 else ""
    nucleus += f", top-k {data['top_k']}" if data.get("top_k") else ""
    return (
        f"{f'avg@{k}' if k > 1 else 'Accuracy'} {data['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%})"
        f"{'' if passed is None else f', pass@{k} {passed:.1%}'} on {data['n']:,} problems, "
        f"{f'sampled at temperature {temperature:g}{nucleus}' if temperature else 'answered greedily'}."
    )


def card_usage(run: RunDir, ready: Ready, is_adapter: bool) -> Iterator[str]:
    """The card's section on prompting the model as each of its tasks did."""
    config, steps = run.config, current_events(run.path, "step")
    yield "## How to prompt it"
    yield "Prompts unlike those of training may fare worse."
    for label, task in zip(config.task_labels, config.tasks, strict=True):
        if not (used := ready.get("tasks", {}).get(label)):  # an optional one that was left out
            continue
        name = used["template"]
        template = TEMPLATES.get(name, TEMPLATES["plain"])
        is_chat = ready.get("chat_template", True) and not template.reminder
        yield f"### {code_span(label)}"
        if task.agent:
            yield (
                "An agent wrote every prompt, and ran any tools. Serve the model, and give that program its "
                "address. Without it, the scores above do not apply."
            )
            continue
        if task.episode_parts:
            yield from _episode_usage(run, steps, label, task)
        if row := _generated_row(run, steps, label, task):
            before, question, after = row["prompt"].rpartition(row["question"])
            encoding = _TEXT.format(before=before, after=after, question=question, special=not is_chat)
            yield "Training used this exact text, worked examples included."
        else:
            encoding = _made_up_prompt(task, template, is_chat, config.model.thinking)
            if task.episode_parts:
                encoding = _with_tools(encoding)
            yield (
                "The question is made up. The card holds no rows, worked examples, system prompt, prompt "
                "format or instruction of the run's own: add those that training had."
            )
        loading, limit = _LOAD_ADAPTER if is_adapter else _LOAD_WHOLE, config.sampling.max_tokens
        if is_adapter and ready.get("quantize"):  # bitsandbytes takes a GPU if there is one
            loading, encoding = _LOAD_ON_NF4, f"{encoding}.to(model.device)"
        if ready.get("wrapper"):
            loading = loading.replace("AutoModelForCausalLM", "AutoModelForImageTextToText")
        yield code_block(_CODE.format(loading=loading, encoding=encoding, limit=limit), "python")
        if template.asks == "answer":
            yield f"The answer comes as {code_span(template.state('...'))}."
        if stops := config.sampling.stop + (() if is_chat else template.stop):
            yield f"Cut the reply at the first of {code_span(json.dumps(stops))}."


def _episode_usage(run: RunDir, steps: list[Event], label: str, task: TaskConfig) -> Iterator[str]:
    """Users' tools are given by name only, as their descriptions are the users' own wording."""
    row = next(_rows_of(run, steps, label), {})
    names = [code_span(tool["function"]["name"]) for tool in row.get("tools", ())]
    given = ["an environment"] * bool(task.environment) + [f"the tools {', '.join(names)}"] * bool(names)
    yield (
        f"It was trained in episodes of up to {counted(task.turn_limit, 'turn')}, with "
        f"{' and '.join(given) or 'tools'}. Its scores were measured so, and it may do far worse without. "
        "The code below gets only its first turn. Your program must run each call, add the result to the "
        "conversation, and generate again."
    )
    [offer] = with_tools_described([{"role": "system", "content": ""}], [{"name": "..."}])
    if offer["content"].splitlines()[-1] in row.get("prompt", ""):
        yield (
            "Its chat template has no format for tools. So pass none to it, and end the system prompt with "
            "this, with each tool's JSON schema on a line of its own:"
        )
        yield code_block(offer["content"], "text")
        yield "Send each result as the user's turn, between `<tool_response>` and `</tool_response>`."


def _with_tools(encoding: str) -> str:
    given = (
        "tools = None  # YOUR TOOLS: the functions or JSON schemas of training, if the template takes them"
    )
    offered = encoding.replace("turns, add_generation_prompt", "turns, tools=tools, add_generation_prompt")
    return encoding if offered == encoding else f"{given}\n{offered}"


def _rows_of(run: RunDir, steps: list[Event], label: str) -> Iterator[dict[str, Any]]:
    with suppress(UserError, LookupError):  # the rows are damaged
        for event in islice(steps, _STEPS_SEARCHED):
            yield from (row for row in read_rows(run.path, event) if row["task"] == label)


def _generated_row(run: RunDir, steps: list[Event], label: str, task: TaskConfig) -> dict[str, Any] | None:
    """A rollout of a built-in task in its built-in wording, which has nothing of the user's in it."""
    if task.source not in BUILT_IN or task.system:
        return None
    if task.instruction not in (None, BUILT_IN[task.source].model_fields["instruction"].default):
        return None
    if not set(task.episode_parts.values()).issubset(BUILT_IN_TOOLS):
        return None
    return next((row for row in _rows_of(run, steps, label) if row["question"] in row["prompt"]), None)


def _made_up_prompt(task: TaskConfig, template: Template, is_chat: bool, thinking: bool) -> str:
    """Code that lays a question out as training did, with placeholders for the user's wording."""
    worded = template.worded(task.instruction and "YOUR INSTRUCTION", task.system and "YOUR SYSTEM PROMPT")
    *system, asked = (turn["content"] for turn in worded.messages(Problem(_QUESTION, "")))
    before, question, after = asked.rpartition(_QUESTION)
    if is_chat:  # not every chat template takes a system turn
        return _CHAT.format(
            question=question, before=before, system=_SYSTEM_TURN * bool(system), thinking=thinking
        )
    user, assistant = template.labels
    before, after = "\n\n".join([*system, f"{user} {before}"]), f"{after}\n\n{assistant}"
    return _TEXT.format(before=before, after=after, question=question, special=True)
