"""Makes an evaluation out of any config, for `rollscope eval` and the dashboard's short form."""

from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any

from rlcore.config.files import to_data
from rlcore.config.overrides import apply_overrides, locate
from rlcore.config.schema import RunConfig
from rlcore.config.sources import full_source_name
from rlcore.config.validate import validate
from rlcore.config.verifiers import TEACHER
from rlcore.errors import UserError
from rlcore.kinds import kind_named
from rlcore.models.qlora import is_merged_from_nf4
from rlcore.rundir.records import Ready, Used


def evaluation_of(
    data: dict[str, Any],
    overrides: Iterable[str] = (),
    *,
    model: str | None = None,
    source: str | None = None,
    samples: int | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    top_k: int | None = None,
    max_tokens: int | None = None,
    problems: int | None = None,
) -> dict[str, Any]:
    """Config data that evaluates what `data` does, or else `source`. What is None stays as it is."""
    kind, overrides = kind_named(data.get("kind")), list(overrides)
    if kind.cannot_answer:
        raise UserError(kind.cannot_answer)
    data = deepcopy(data) | {"kind": "eval"}
    has_problems = (
        data.get("tasks") or data.get("eval", {}).get("sets") if kind.reads == "demonstrations" else True
    )
    if not (has_problems or source or overrides):
        raise UserError(
            "This run holds out demonstrations, which have no answers to check. Name some problems for its "
            "model to answer, as with --source."
        )
    if kind.reads == "pairs":
        if source is None and not any(each.startswith(("eval.sets", "tasks")) for each in overrides):
            raise UserError(
                f"A {kind.noun} holds out pairs, which are ranked and not answered. Name some problems for "
                "its model to answer, as with --source."
            )
        data = {key: value for key, value in data.items() if key not in ("tasks", "eval", kind.name)}
    table, name = locate(data, "model.name")
    is_renamed = any(each.startswith("model.name") for each in overrides)
    if is_other := is_renamed or model not in (None, table.get(name)):
        table.pop("revision", None)  # it is the other model's
    if model is not None:
        table[name] = model
    if source is not None:
        _only(data, source)
    apply_overrides(data, overrides)
    data = to_data(validate(data))
    is_chosen = any(each.startswith("model.quantize") for each in overrides)
    if is_other and not is_chosen and is_merged_from_nf4(Path(data["model"]["name"])):
        data["model"]["quantize"] = "auto"  # the run's setting was for its base, and would undo the merge
    held_out = data["eval"]
    tables = [*([held_out] if held_out["problems"] else []), *held_out.get("sets", [])]
    for table in tables:
        if samples is not None and (samples > 1) != (table["samples"] > 1):
            table.pop("temperature", None)  # one sample is greedy and several are not, unless it is given
        if max_tokens is not None:
            table.pop("max_tokens", None)
        chosen = {"samples": samples, "temperature": temperature, "problems": problems}
        table |= {name: value for name, value in chosen.items() if value is not None}
    sampled = [table for table in tables if table["samples"] > 1 or table.get("temperature")]
    for name, value in (("top_p", top_p), ("top_k", top_k)):
        for table in tables:
            if table not in sampled:
                table.pop(name, None)
        for table in (sampled or tables) if value is not None else ():  # if all are greedy, it is refused
            table[name] = value
    if max_tokens is not None:
        data["sampling"]["max_tokens"] = max_tokens
    return data


def _only(data: dict[str, Any], source: str) -> None:
    """The tasks stay, unevaluated, so that the source is asked and graded as they are."""
    table, name = locate(data, "eval.sets")
    sets = table[name] if isinstance(table.get(name), list) else []
    # A set of the config's own is asked and graded as it was there.
    own = [
        each for each in sets if isinstance(each, dict) and _full(str(each.get("source"))) == _full(source)
    ]
    table[name] = own[:1] or [
        {"source": source, **({"template": "auto", "verifier": "auto"} if data.get("tasks") else {})}
    ]
    table["problems"] = 0


def _full(source: str) -> str:
    try:
        return full_source_name(source)
    except ValueError:  # a built-in task, or a mistake that the schema will explain
        return source


def only_graded(data: dict[str, Any], config: RunConfig, ready: Ready) -> dict[str, Any]:
    """The run's config data without its demonstrations, which ask for nothing that could be graded."""
    return with_verifiers(data, config, ready) if kind_named(config.kind).reads == "demonstrations" else data


def with_verifiers(data: dict[str, Any], config: RunConfig, ready: Ready) -> dict[str, Any]:
    """The run's config data with only the tasks and sets that had a verifier, and not just a teacher."""
    tasks = _graded(data["tasks"], config.task_labels, ready.get("tasks", {}))
    sets = _graded(data["eval"].get("sets", []), config.set_labels, ready.get("sets", {}))
    # Each task that stays holds out what it did in the run.
    each, extra = divmod(config.eval.problems, len(config.tasks))
    problems = sum(each + (index < extra) for index, table in enumerate(data["tasks"]) if table in tasks)
    return data | {"tasks": tasks, "eval": data["eval"] | {"sets": sets, "problems": problems}}


def _graded(tables: list[Any], labels: list[str], used: dict[str, Used]) -> list[Any]:
    pairs = zip(labels, tables, strict=True)
    return [table for label, table in pairs if label in used and {*used[label]["verifiers"]} - {TEACHER}]


def for_evaluating(config: RunConfig) -> dict[str, Any]:
    """A run's config data, less what only its training needed.

    One GPU holds what several would, as each samples from a whole copy; and the run may still be holding its
    vLLM server.
    """
    engine = {} if config.engine.mode == "server" else {"kind": config.engine.kind}
    return to_data(config) | {"lora": {}, "engine": engine, "hardware": {}, "tracking": {}}
