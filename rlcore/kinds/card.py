"""The README.md that goes with a run's model: what it is, how it fared and how to prompt it.

People publish the folder that it is in, so it holds none of their rows, wording or folders.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from rlcore.config import RunConfig, to_data
from rlcore.config.episodes import SERVER, is_server
from rlcore.config.fields import flatten
from rlcore.config.files import NAMES_A_FILE, NAMES_A_MODEL, NAMES_A_POLICY, each_value
from rlcore.config.overrides import locate
from rlcore.errors import UserError
from rlcore.formats.markdown import code_block, code_span
from rlcore.kinds import kind_of
from rlcore.kinds.base import Card
from rlcore.models.adapters import ADAPTER_CONFIG
from rlcore.models.ancestry import base_of, makers_of, portable_adapter
from rlcore.models.commits import at_commit, hub_origin, reference, starting_model_folder
from rlcore.models.qlora import trained_on_nf4
from rlcore.rundir import RunDir, current_events, last_ready, read_rows, recorded_measures, upgrade
from rlcore.rundir.events import Event
from rlcore.stats.saved_score import UNSCORED, SavedScore, loss_warning
from rlcore.stats.scores import best_step
from rlcore.stats.verdict import compare, conclusion_of, describe, describe_parts, leading

CARD = "README.md"
HERE = 'folder = "."  # where this file is'  # as each kind's example has it
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_OWN_WORDING = re.compile(r".+\.(system|instruction|prompt_format|rubric)")
_LEFT_OUT = "(left out)"
_ON_NF4 = (
    "It was trained on that base in 4-bit NF4 (QLoRA), so load the base with bitsandbytes, as below. On the "
    "unquantised base it is another model than the one that was evaluated."
)
_FROM_NF4 = (
    "The base was held in 4-bit NF4 for training (QLoRA). These weights are those values, dequantised, plus "
    "the update. Load them as they are: quantising them again may round the update away."
)


def model_card(
    run: RunDir,
    step: int,
    name: str = "",
    merged: bool = False,
    exported: bool = False,
    score: SavedScore | None = None,
) -> str:
    """The card for the run's weights at `step`. With `merged`, for its adapter merged into the base.

    Weights that are merged or `exported` claim only their own `score`, and give the run's beside it.
    """
    config, training = run.config, kind_of(run.config).training
    assert training, "an evaluation leaves no model"
    card, events = training.card, current_events(run.path, "eval", "set")
    ready = last_ready(run)
    base, hub_id = _base(config.model.name)
    origin = hub_origin(config.model.name)
    if revision := origin[1] if origin else at_commit(config, ready).model.revision:
        base += f", revision {code_span(revision)}"
    front = {
        "library_name": "transformers",
        "pipeline_tag": card.pipeline_tag,
        "tags": ["rollscope", card.tag],
    }
    folder = (
        run.snapshots().get(step) if step else starting_model_folder(config, ready) or Path(config.model.name)
    )
    adapter = portable_adapter(folder) if folder and not merged and base_of(folder) else None
    if adapter:  # on any other model than its very base, it would load and be wrong
        own = adapter["base_model_name_or_path"]
        hub_id = own if _HUB_ID.fullmatch(own) else None
        front |= {"library_name": "peft", "tags": [*front["tags"], "lora"]}
    if hub_id:
        front |= {"base_model": hub_id, "base_model_relation": "adapter" if adapter else "finetune"}
    is_on_nf4 = ready.get("quantize") if step else folder and trained_on_nf4(folder)
    form = ["They are a LoRA adapter, merged into its base."] * merged
    parts = [
        # JSON values are YAML too, and need no thought about quoting.
        "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in front.items()), "---"]),
        f"# {code_span(name or ', '.join(config.task_labels))}, step {step}",
        f"The weights after {step:,} of {config.steps:,} steps of {card.method} with Rollscope, from "
        f"{base}. The terms of that model and of the data apply.",
        *([_as_adapter(adapter)] if adapter else form),
        *([_ON_NF4 if adapter else _FROM_NF4] if is_on_nf4 else ()),
        *_extensions(run, step),
        "## Evaluation",
        *(_as_saved(card, score, merged) if merged or exported else ()),
        *_evaluations(run, card, events, step, " during training" * (merged or exported)),
        *card.usage(run, ready, bool(adapter)),
        "## Data",
        "\n".join(_data(config, ready)),
        "## Config",
        "Files and folders are given by name only. System prompts, instructions, prompt formats, rubrics and "
        "trackers are left out.",
        code_block(_public(at_commit(config, ready)), "toml"),
    ]
    if versions := ready.get("versions"):
        parts.append(f"Trained with {', '.join(code_span(' '.join(each)) for each in versions.items())}.")
    return "\n\n".join(parts) + "\n"


def _base(name: str) -> tuple[str, str | None]:
    """The starting model in words, and the hub id that it goes back to through any forks."""
    words = ""
    if makers := list(makers_of(name)):
        words = f"an earlier run's {code_span(Path(name).name)}, which goes back to "
        name = makers[-1].config.model.name
    if not hub_origin(name) and (base := base_of(name)):
        words, name = f"{words}the local adapter {code_span(Path(name).name)} of ", base
    if origin := hub_origin(name):
        name = origin[0]
    if _HUB_ID.fullmatch(name):
        return words + code_span(name), name
    return f"{words}the local model {code_span(Path(name).name)}", None


def _extensions(run: RunDir, step: int) -> Iterator[str]:
    """Those before the step, where they keep its config from giving the same weights."""
    for ready in current_events(run.path, "ready"):
        if (extension := ready.data.get("extension")) and 0 < (ready.step or 0) < step:
            changes = ["a fresh optimizer"] * extension["fresh_optimizer"]
            changes += ["its decay stretched over the new length"] * (
                run.config.optimizer.decay != "constant"
            )
            if changes:
                yield (
                    f"The run had {extension['steps_before']:,} steps, and was extended after step "
                    f"{ready.step:,}, with {' and '.join(changes)}."
                )


def _as_adapter(settings: dict[str, Any]) -> str:
    base = settings["base_model_name_or_path"]
    words = (
        f"This is a LoRA adapter of rank {settings.get('r')} and alpha {settings.get('lora_alpha')}. "
        f"It needs peft, and its base model, {code_span(_short(base))}."
    )
    if _HUB_ID.fullmatch(base):
        return words
    return (
        f"{words} That is a folder where it was trained: elsewhere, copy it too, and correct "
        f"`base_model_name_or_path` in `{ADAPTER_CONFIG}`."
    )


def _as_saved(card: Card, score: SavedScore | None, merged: bool) -> Iterator[str]:
    yield "### These weights, as saved"
    if score:
        if warning := loss_warning(score):
            yield f"**Warning:** {warning}"
        name = score["evaluation"].get("set")
        yield (
            f"Read from these files, which are in {score['saved_in']}, and run in {score['computed_in']} on "
            f"{code_span(name) if name else 'what the run held out'}."
        )
        yield card.score(score["evaluation"])
        yield from _verdict(score["verdict"])
    else:
        yield UNSCORED
    yield (
        f"Any figures below are the run's own, of {'the adapter before merging' if merged else 'its model'}. "
        "They were measured during training, and not on these files."
    )


def _evaluations(run: RunDir, card: Card, events: list[Event], step: int, when: str) -> Iterator[str]:
    first = {event.data.get("set"): event for event in events if event.step == 0}
    things = f"{kind_of(run.config).unit}s"
    for event in (own := [event for event in events if event.step == step]):
        name, data = event.data.get("set"), event.data
        yield f"### {code_span(name) if name else f'Held-out {things}'}{when}"
        yield card.score(data)
        if trained := data.get("trained_on"):
            yield f"An earlier run trained on {trained:,} of these, which flatters the score."
        if step and name in first:
            yield from _verdict(verdict_of(run, first[name], event))
    if not own:
        so = ", so nothing is known about how good these weights are"
        yield f"This step was not evaluated{when or so}."
        return
    held_out = {event.step or 0: event.data for event in events if event.kind == "eval"}
    if step != run.config.steps and step in held_out:
        why = "As its best step," if step == best_step(held_out) else "If it was picked for its score,"
        yield (
            f"This is not the run's final model. {why} it was chosen on these same {things}, so the score "
            f"flatters it. Confirm it on other {things}."
        )
    yield f"These figures speak of this one model, on {things} like these. Another seed gives another model."


def verdict_of(run: RunDir, first: Event, event: Event) -> dict[str, Any] | None:
    """The stored verdict, or if that is not whole, one made anew as far as the rows allow."""
    stored = event.data.get("verdict")
    if not upgrade.is_whole_verdict(stored):
        with suppress(UserError, LookupError):
            return compare(
                read_rows(run.path, first), read_rows(run.path, event), recorded_measures(event.data)
            )
    return stored and {"summary": None, "unscored": 0, "tasks": {}} | stored


def _verdict(verdict: dict[str, Any] | None) -> Iterator[str]:
    if not verdict:
        return
    yield f"Verdict against the starting model: {_sentence(verdict)}"
    if parts := describe_parts(verdict):
        yield f"Its parts: {code_span(parts)}."
    if verdict["conclusion"] == "no clear change":
        yield "That means too little evidence, not that nothing changed."
    if verdict["unscored"]:
        yield f"Problems left out for want of a score: {verdict['unscored']:,}."
    if len(verdict["tasks"]) > 1:
        yield "\n".join(f"- {code_span(task)}: {_sentence(own)}" for task, own in verdict["tasks"].items())


def _sentence(verdict: dict[str, Any]) -> str:
    figures = f"**{conclusion_of(verdict)}**. {describe(verdict)}; p = {leading(verdict)['p_value']:.2g}."
    return f"{figures} {verdict.get('summary') or ''}".strip()


def _data(config: RunConfig, ready: Mapping[str, Any]) -> Iterator[str]:
    for kind, use, labels, sources in (
        ("tasks", "trained on", config.task_labels, config.tasks),
        ("sets", "only evaluated", config.set_labels, config.eval.sets),
    ):
        for label, source in zip(labels, sources, strict=True):
            used = ready.get(kind, {}).get(label, {})
            hashes = {"rows": used.get("sha256"), "file": ready.get("files", {}).get(source.source)}
            hashes |= {code_span(_short(name)): digest for name, digest in used.get("python", {}).items()}
            size = f", {used['rows']:,} rows" if used.get("rows") else ""
            fate = "left out" if kind in ready and not used else use
            yield f"- {code_span(label)}, {fate}: {code_span(_short(source.source))}{size}"
            yield from (f"  - SHA-256 of {what}: `{digest}`" for what, digest in hashes.items() if digest)
    if "teacher_hashes" in ready:
        teacher = str(config.teacher.name)
        commit = ready["commits"].get(reference(teacher, config.teacher.revision))
        yield f"- Teacher {code_span(_short(teacher))}" + (f", at {code_span(commit)}" if commit else "")
    for name, identity in ready.get("reward_models", {}).items():
        yield f"- Reward model {code_span(_short(name))}: {code_span(identity)}"


def without_folders(config: RunConfig) -> dict[str, Any]:
    """A config's data for other people: files and folders by name only, and no trackers."""
    data = to_data(config)
    del data["tracking"]
    for model in (data["model"], data["teacher"]):
        if origin := "name" in model and hub_origin(model["name"]):
            model["name"], model["revision"] = origin
    for key, value in each_value(data).items():
        if key in NAMES_A_POLICY or NAMES_A_MODEL.fullmatch(key) or NAMES_A_FILE.fullmatch(key):
            table, name = locate(data, key)
            table[name] = _short(value)
    for source in [*data.get("tasks", ()), *data["eval"].get("sets", ())]:
        source |= {key: _part(source[key]) for key in ("environment", "agent") if source.get(key)}
        source |= {"tools": list(map(_part, source["tools"]))} if source.get("tools") else {}
    return data


def _part(name: str) -> str:
    """A tool, an environment or an agent. A server's address may be private, or have a key in it."""
    return f"{SERVER}ADDRESS" if is_server(name) and not name.startswith(SERVER) else _short(name)


def _public(config: RunConfig) -> str:
    data = without_folders(config)
    for key in flatten(data):
        if _OWN_WORDING.fullmatch(key):
            table, name = locate(data, key)
            table[name] = _LEFT_OUT
    return tomli_w.dumps(data).strip()


def _short(name: str) -> str:
    if is_server(name) and not name.startswith(SERVER):  # its address may be private
        return f"{SERVER}NAME"
    return Path(name).name if Path(name).is_absolute() else name
