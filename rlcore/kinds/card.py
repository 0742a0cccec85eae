"""The README.md that goes with a run's model: what it is, how it fared and how to prompt it.

People publish the folder that it is in, so it holds none of their rows, wording or folders.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import tomli_w

from rlcore.config import RunConfig, to_data
from rlcore.config.fields import flatten
from rlcore.config.files import NAMES_A_FILE, NAMES_A_MODEL
from rlcore.config.overrides import locate
from rlcore.config.sources import BUILT_IN
from rlcore.config.tasks import TaskConfig
from rlcore.errors import UserError
from rlcore.formats.templates import TEMPLATES, Template
from rlcore.models.adapters import ADAPTER_CONFIG
from rlcore.models.ancestry import base_of, makers_of, portable_adapter
from rlcore.models.commits import at_commit, hub_origin
from rlcore.rundir import RunDir, current_events, read_rows
from rlcore.rundir.events import Event
from rlcore.stats.length_baselines import describe_baselines
from rlcore.stats.measures import recorded
from rlcore.stats.scores import best_step
from rlcore.stats.verdict import compare, conclusion_of, describe, describe_parts, leading
from rlcore.types import Problem

CARD = "README.md"
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_OWN_WORDING = re.compile(r".+\.(system|instruction|prompt_format|rubric)")
_LEFT_OUT = "(left out)"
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
_SCORING = """from transformers import AutoModelForSequenceClassification, AutoTokenizer

folder = "."  # where this file is
model = AutoModelForSequenceClassification.from_pretrained(folder)
tokenizer = AutoTokenizer.from_pretrained(folder)

prompt, reply = "How do I boil an egg?", "Lower it into boiling water, and wait seven minutes."
{encoding}
print(model(**inputs).logits.item())"""
_AS_CHAT = """turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
inputs = tokenizer.apply_chat_template(turns, return_dict=True, return_tensors="pt")"""
_AS_TWO_TEXTS = 'inputs = tokenizer(prompt, reply, return_tensors="pt")'


def model_card(run: RunDir, step: int, name: str = "", merged: bool = False) -> str:
    """`merged`: it is for a LoRA run's adapter merged into its base."""
    config, events = run.config, current_events(run.path, "ready", "step", "eval", "set")
    ready = next((event.data for event in reversed(events) if event.kind == "ready"), {})
    base, hub_id = _base(config.model.name)
    origin = hub_origin(config.model.name)
    if revision := origin[1] if origin else at_commit(config, ready).model.revision:
        base += f", revision {_literal(revision)}"
    front = {"library_name": "transformers", "pipeline_tag": "text-generation", "tags": ["rollscope", "grpo"]}
    if config.ranks_pairs:
        front |= {"pipeline_tag": "text-classification", "tags": ["rollscope", "reward-model"]}
    folder = run.snapshots().get(step) if step else Path(ready.get("model_folder") or config.model.name)
    adapter = portable_adapter(folder) if folder and not merged and base_of(folder) else None
    if adapter:  # on any other model than its very base, it would load and be wrong
        own = adapter["base_model_name_or_path"]
        hub_id = own if _HUB_ID.fullmatch(own) else None
        front |= {"library_name": "peft", "tags": [*front["tags"], "lora"]}
    if hub_id:
        front |= {"base_model": hub_id, "base_model_relation": "adapter" if adapter else "finetune"}
    form = ["They are a LoRA adapter, merged into its base. The scores below are from before that."] * merged
    method = "Bradley-Terry training on preference pairs" if config.ranks_pairs else "GRPO"
    steps = [event for event in events if event.kind == "step"]
    parts = [
        # JSON values are YAML too, and need no thought about quoting.
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in front.items()), "---"]),
        f"# {_literal(name or ', '.join(config.task_labels))}, step {step}",
        f"The weights after {step:,} of {config.steps:,} steps of {method} with Rollscope, from {base}. "
        "The terms of that model and of the data apply.",
        *([_as_adapter(adapter)] if adapter else form),
        "## Evaluation",
        *_evaluations(run, [event for event in events if event.kind in ("eval", "set")], step),
        *(_scoring(ready) if config.ranks_pairs else _prompting(run, ready, steps, bool(adapter))),
        "## Data",
        "\n".join(_data(config, ready)),
        "## Config",
        "Files and folders are given by name only. System prompts, instructions, prompt formats, rubrics and "
        "trackers are left out.",
        _block(_public(at_commit(config, ready)), "toml"),
    ]
    if versions := ready.get("versions"):
        parts.append(f"Trained with {', '.join(_literal(' '.join(each)) for each in versions.items())}.")
    return "\n\n".join(parts) + "\n"


def _base(name: str) -> tuple[str, str | None]:
    """The starting model in words, and the hub id that it goes back to through any forks."""
    words = ""
    if makers := list(makers_of(name)):
        words = f"an earlier run's {_literal(Path(name).name)}, which goes back to "
        name = makers[-1].config.model.name
    if not hub_origin(name) and (base := base_of(name)):
        words, name = f"{words}the local adapter {_literal(Path(name).name)} of ", base
    if origin := hub_origin(name):
        name = origin[0]
    if _HUB_ID.fullmatch(name):
        return words + _literal(name), name
    return f"{words}the local model {_literal(Path(name).name)}", None


def _as_adapter(settings: dict[str, Any]) -> str:
    base = settings["base_model_name_or_path"]
    words = (
        f"This is a LoRA adapter of rank {settings.get('r')} and alpha {settings.get('lora_alpha')}. "
        f"It needs peft, and its base model, {_literal(_short(base))}."
    )
    if _HUB_ID.fullmatch(base):
        return words
    return (
        f"{words} That is a folder where it was trained: elsewhere, copy it too, and correct "
        f"`base_model_name_or_path` in `{ADAPTER_CONFIG}`."
    )


def _evaluations(run: RunDir, events: list[Event], step: int) -> Iterator[str]:
    first = {event.data.get("set"): event for event in events if event.step == 0}
    things = "pairs" if run.config.ranks_pairs else "problems"
    for event in (own := [event for event in events if event.step == step]):
        name, data = event.data.get("set"), event.data
        yield f"### {_literal(name) if name else f'Held-out {things}'}"
        yield _ranking(data) if run.config.ranks_pairs else _scores(data)
        if trained := data.get("trained_on"):
            yield f"An earlier run trained on {trained:,} of these, which flatters the score."
        if step and name in first:
            yield from _verdict(_verdict_of(run, first[name], event))
    if not own:
        yield "This step was not evaluated, so nothing is known about how good these weights are."
        return
    held_out = {event.step or 0: event.data for event in events if event.kind == "eval"}
    if step != run.config.steps and step in held_out:
        why = "As its best step," if step == best_step(held_out) else "If it was picked for its score,"
        yield (
            f"This is not the run's final model. {why} it was chosen on these same {things}, so the score "
            f"flatters it. Confirm it on other {things}."
        )
    yield f"These figures speak of this one model, on {things} like these. Another seed gives another model."


def _verdict_of(run: RunDir, first: Event, event: Event) -> dict[str, Any] | None:
    """The stored verdict. An earlier release's has no caveats, and is made anew if the rows allow."""
    stored = event.data.get("verdict")
    if not (stored and "summary" in stored):
        with suppress(UserError, LookupError):
            return compare(read_rows(run.path, first), read_rows(run.path, event), recorded(event.data))
    return stored and {"summary": None, "unscored": 0, "tasks": {}} | stored


def _ranking(data: dict[str, Any]) -> str:
    low, high = data["accuracy_interval"]
    return (
        f"It ranks {data['accuracy']:.1%} of {data['n']:,} pairs right (95% interval {low:.1%} to "
        f"{high:.1%}). {describe_baselines(data['length'])}"
    )


def _scores(data: dict[str, Any]) -> str:
    if data.get("withheld") or (data["accuracy"] is None and data.get("score") is None):
        return "Too many answers got no score for a figure to be given."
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
    return (
        f"{f'avg@{k}' if k > 1 else 'Accuracy'} {data['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%})"
        f"{'' if passed is None else f', pass@{k} {passed:.1%}'} on {data['n']:,} problems, "
        f"{f'sampled at temperature {temperature:g}' if temperature else 'answered greedily'}."
    )


def _verdict(verdict: dict[str, Any] | None) -> Iterator[str]:
    if not verdict:
        return
    yield f"Verdict against the starting model: {_sentence(verdict)}"
    if parts := describe_parts(verdict):
        yield f"Its parts: {_literal(parts)}."
    if verdict["conclusion"] == "no clear change":
        yield "That means too little evidence, not that nothing changed."
    if verdict["unscored"]:
        yield f"Problems left out for want of a score: {verdict['unscored']:,}."
    if len(verdict["tasks"]) > 1:
        yield "\n".join(f"- {_literal(task)}: {_sentence(own)}" for task, own in verdict["tasks"].items())


def _sentence(verdict: dict[str, Any]) -> str:
    figures = f"**{conclusion_of(verdict)}**. {describe(verdict)}; p = {leading(verdict)['p_value']:.2g}."
    return f"{figures} {verdict.get('summary') or ''}".strip()


def _scoring(ready: dict[str, Any]) -> Iterator[str]:
    yield "## How to score a reply"
    yield "Higher is better. Only the difference between two replies to the same prompt was trained."
    encoding = _AS_CHAT if ready.get("chat_template", True) else _AS_TWO_TEXTS
    yield _block(_SCORING.format(encoding=encoding), "python")


def _prompting(run: RunDir, ready: dict[str, Any], steps: list[Event], is_adapter: bool) -> Iterator[str]:
    config = run.config
    yield "## How to prompt it"
    yield "Prompts unlike those of training may fare worse."
    for label, task in zip(config.task_labels, config.tasks, strict=True):
        if "tasks" in ready and label not in ready["tasks"]:  # an optional one that was left out
            continue
        name = ready.get("tasks", {}).get(label, {}).get("template", task.template)
        template = TEMPLATES.get(name, TEMPLATES["plain"])
        is_chat = ready.get("chat_template", True) and not template.reminder
        yield f"### {_literal(label)}"
        if row := _generated_row(run, steps, label, task):
            before, question, after = row["prompt"].rpartition(row["question"])
            encoding = _TEXT.format(before=before, after=after, question=question, special=not is_chat)
            yield "Training used this exact text, worked examples included."
        else:
            encoding = _made_up_prompt(task, template, is_chat, config.model.thinking)
            yield (
                "The question is made up. The card holds no rows, worked examples, system prompt, prompt "
                "format or instruction of the run's own: add those that training had."
            )
        loading, limit = _LOAD_ADAPTER if is_adapter else _LOAD_WHOLE, config.sampling.max_tokens
        yield _block(_CODE.format(loading=loading, encoding=encoding, limit=limit), "python")
        if template.asks == "answer":
            yield f"The answer comes as {_literal(template.state('...'))}."
        if stops := config.sampling.stop + (() if is_chat else template.stop):
            yield f"Cut the reply at the first of {_literal(json.dumps(stops))}."


def _generated_row(run: RunDir, steps: list[Event], label: str, task: TaskConfig) -> dict[str, Any] | None:
    """A rollout of a built-in task in its built-in wording, which has nothing of the user's in it."""
    if task.source not in BUILT_IN or task.system or task.instruction:
        return None
    rows = (row for event in islice(steps, _STEPS_SEARCHED) for row in read_rows(run.path, event))
    with suppress(UserError, LookupError):  # the rows are damaged
        return next((row for row in rows if row["task"] == label and row["question"] in row["prompt"]), None)
    return None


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


def _data(config: RunConfig, ready: dict[str, Any]) -> Iterator[str]:
    for kind, use, labels, sources in (
        ("tasks", "trained on", config.task_labels, config.tasks),
        ("sets", "only evaluated", config.set_labels, config.eval.sets),
    ):
        for label, source in zip(labels, sources, strict=True):
            used = ready.get(kind, {}).get(label, {})
            hashes = {"rows": used.get("sha256"), "file": ready.get("files", {}).get(source.source)}
            hashes |= {_literal(_short(name)): digest for name, digest in used.get("python", {}).items()}
            size = f", {used['rows']:,} rows" if used.get("rows") else ""
            fate = "left out" if kind in ready and not used else use
            yield f"- {_literal(label)}, {fate}: {_literal(_short(source.source))}{size}"
            yield from (f"  - SHA-256 of {what}: `{digest}`" for what, digest in hashes.items() if digest)
    for name, identity in ready.get("reward_models", {}).items():
        yield f"- Reward model {_literal(_short(name))}: {_literal(identity)}"


def _public(config: RunConfig) -> str:
    data = to_data(config)
    del data["tracking"]
    if origin := hub_origin(config.model.name):
        data["model"]["name"], data["model"]["revision"] = origin
    for key, value in flatten(data).items():
        table, name = locate(data, key)
        if key == "model.name" or NAMES_A_MODEL.fullmatch(key) or NAMES_A_FILE.fullmatch(key):
            table[name] = _short(value)
        elif _OWN_WORDING.fullmatch(key):
            table[name] = _LEFT_OUT
    return tomli_w.dumps(data).strip()


def _short(name: str) -> str:
    return Path(name).name if Path(name).is_absolute() else name


def _literal(text: str) -> str:
    """As a code span, the one place in a line where Markdown reads no link, tag or emphasis."""
    text, ticks = " ".join(text.split()), _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def _block(text: str, language: str) -> str:
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])
