"""Brings what earlier releases stored in a run directory to the shapes in records.py.

Nothing is rewritten on disk. The database indexes the same records, so its readers come here too.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from rlcore.config import RunConfig
from rlcore.config.sources import REWARD_MODEL, Source
from rlcore.rundir.events import Event
from rlcore.rundir.records import Ready

_SAMPLES, _SAMPLE_BYTES = 256, 4096


def event(stored: Event) -> Event:
    """The event with the fields that need no config filled in."""
    if stored.kind == "checkpoint":
        return replace(stored, data={"checksums": {}} | stored.data)
    return replace(stored, data=end(stored.data)) if stored.kind == "end" else stored


def end(data: Mapping[str, Any]) -> dict[str, Any]:
    """An `end` event's data. Those without a code had only a status and a sentence."""
    if data["status"] != "failed":
        code = "alert" if data["reason"] else {"stopped": "interrupted"}.get(data["status"], "finished")
    elif data.get("micro_batch_tokens"):
        code = "micro_batch"
    elif (data["reason"] or "").startswith("One of the run's processes died"):
        code = "lost_rank"
    else:
        code = "crash" if data.get("traceback") else "user_error"
    return {"code": code, **data}


def evaluation(data: Mapping[str, Any], config: RunConfig) -> dict[str, Any]:
    """An `eval` event's data. Those that do not say how they were sampled were of one greedy answer each."""
    is_known = data.get("temperature", 0) is not None  # another trainer's logs do not say
    nucleus = {"top_p": 1.0, "top_k": 0} if is_known else dict.fromkeys(("top_p", "top_k"))
    return {"samples": 1, "temperature": 0, **nucleus, "max_tokens": config.sampling.max_tokens, **data}


def row(stored: Mapping[str, Any]) -> Mapping[str, Any]:
    """A rollout or an answer. Those without a score were graded as right or wrong, with one sample each."""
    if "score" in stored:
        return stored
    return {"sample": 0, "score": None if stored["correct"] is None else float(stored["correct"]), **stored}


def is_whole_verdict(verdict: Mapping[str, Any] | None) -> bool:
    """Whether a stored verdict has today's fields. One that has not is computed again from the rows."""
    return bool(verdict and "method" in verdict and "summary" in verdict)


def measures(data: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The `measures` of a step or an evaluation. Without them, only a reward model's score could lead."""
    if "measures" in data:
        return data["measures"]
    summaries = {data["set"]: data} if data.get("set") else data.get("tasks", {})
    led = [task for task, own in summaries.items() if own.get("led_by")]
    return [{"task": task, "basis": "reward_model", "deciders": []} for task in led]


def ready(data: Mapping[str, Any], config: RunConfig) -> Ready:
    """A `ready` event's data, with its `commits` and all that its `tasks` and `sets` used."""
    if "commits" in data:
        return cast(Ready, data)
    # The commits were left in the name of the model's folder, and in the reward models' identities.
    found = {config.model.name: Path(data.get("model_folder", "")).name, **data.get("reward_models", {})}
    commits = {f"{n}@main": c for n, c in found.items() if re.fullmatch("[0-9a-f]{40}", c) and n[0] != "/"}
    tasks = dict(zip(config.task_labels, config.tasks, strict=True))
    sets = dict(zip(config.set_labels, config.eval.sets, strict=True))
    if "tasks" in data:
        used = {
            key: {label: _used(own, sources.get(label)) for label, own in data[key].items()}
            for key, sources in (("tasks", tasks), ("sets", sets))
        }
    else:  # it recorded only its files, and its config has nothing on auto
        unknown: dict[str, Any] = {"rows": None, "sha256": None, "python": {}, "modules": {}, "graders": []}
        named = {
            label: {"source": task.source, "template": task.template, "verifiers": [task.verifier], **unknown}
            for label, task in tasks.items()
        }
        used = {"tasks": named, "sets": {}}
    return cast(Ready, {**data, **used, "commits": commits})


def _used(stored: Mapping[str, Any], source: Source | None) -> dict[str, Any]:
    """A task that recorded no graders let its first verifier decide, and hashed no imported modules."""
    verifiers = zip(source.all_verifiers, stored["verifiers"], strict=False) if source else ()
    graders = [
        each.model_dump()
        | {"name": name, "decides": place == 0 and name != REWARD_MODEL}
        | ({"threshold": source.threshold} if source and place == 0 and each.threshold is None else {})
        | ({"sha256": stored["python"][name]} if name in stored["python"] else {})
        for place, (each, name) in enumerate(verifiers)
    ]
    return {"modules": {}, "graders": graders, **stored}


def began_plain(readies: Iterable[Event]) -> bool:
    """Whether a run began when only plain questions and answers were read. Its order rests on those rows."""
    return any("tasks" not in each.data for each in readies)


def has_other_weights(began: Mapping[str, Any], files: Iterable[Path]) -> bool:
    """Whether they differ from those of a run that recorded a `model_digest`, and no `model_hashes`."""
    return "model_digest" in began and began["model_digest"] != sampled_digest(files)


def sampled_digest(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        size = path.stat().st_size
        with path.open("rb") as file:
            for start in range(0, size, size // _SAMPLES + 1):
                file.seek(start)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()
