"""What TRL's GRPOTrainer writes with `log_completions`: at each logging step, the last batch that it sampled.

That may be an evaluation's, which then takes the place of the step's own, or one that an earlier file has.
"""

import json
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from rlcore.errors import UserError
from rlcore.imported.logs import LoggedStep, Logs, Progress, Sample, Unreadable, decoded_turns, number
from rlcore.imported.trl_state import State, base_model, read_state
from rlcore.imported.trl_table import Row, Table, completion_text, message_text, messages_of, read_table
from rlcore.imported.weights import explains, recover
from rlcore.types import Problem

_FILES = "completions_*.parquet"
_REFERENCES = ("reference", "ground_truth", "golden_answer", "gold_answer", "gold", "solution", "answer")
_MOST_EVIDENCE = 12  # batches that the weights are worked out from


class TrlLogs(Logs):
    """`folder` is the trainer's `output_dir`, or a folder that holds only copies of the files."""

    trainer = "TRL"

    def __init__(self, folder: Path, completions: Path) -> None:
        super().__init__(folder)
        self._completions, self._state = completions, State()
        self._earlier: dict[int, Path] = {}  # the file before each step's

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        if any(folder.glob(_FILES)):
            return cls(folder.parent if folder.name == "completions" else folder, folder)
        return cls(folder, folder / "completions") if any(folder.glob(f"completions/{_FILES}")) else None

    def files(self) -> dict[Path, int]:
        named = ((path.stem.removeprefix("completions_"), path) for path in self._completions.glob(_FILES))
        ordered = sorted((int(step), path) for step, path in named if step.isdecimal())
        self._earlier = {step: path for (_, path), (step, _) in pairwise(ordered)}
        return {path: step for step, path in ordered}

    def progress(self, outdated: Sequence[int]) -> Progress:
        state = self._state = read_state(self.folder, outdated)
        finished = state.step == state.max_steps and state.step >= max(self._earlier, default=0)
        return Progress(state.metrics, state.max_steps, finished, base_model(self.folder))

    def study(self, file: Path, step: int) -> None:
        if not (table := read_table(file)).rows:
            return
        if problems := self._evaluated(table, step):
            self.evidence.setdefault(
                "evaluated", [_digest(run[0]["prompt"]) for run in table.runs()[-problems:]]
            )
        elif not self.evidence.get("group_size"):
            self.evidence["group_size"] = table.group_size(None)
        # A column that has ever differed within a group is not the problem's, as an extracted answer is not.
        groups = table.groups(self.evidence.get("group_size"))
        differing = (n for n in table.columns if any(row[n] != g[0][n] for g in groups for row in g))
        self.evidence["per_sample"] = sorted({*self.evidence.get("per_sample", ()), *differing})
        self._study_weights(table, file)

    def read(self, step: int, files: Sequence[Path]) -> LoggedStep:
        table = read_table(files[0])
        if not table.rows:
            return LoggedStep()
        problems = self._evaluated(table, step)
        with suppress(Unreadable):  # a batch may serve several steps
            if not problems and step in self._earlier and _same(read_table(self._earlier[step]), table):
                return LoggedStep()
        # What a short evaluation leaves of the step's own batch does not speak for the step.
        groups = table.runs()[-problems:] if problems else table.groups(self.evidence.get("group_size"))
        weights = self._weights(table)
        extras = [name for name in table.columns if name not in weights]
        shared = [name for name in extras if name not in self.evidence["per_sample"]]
        samples = [[_sample(row, weights, extras, shared, not problems) for row in g] for g in groups]
        return LoggedStep(answers=samples) if problems else LoggedStep(rollouts=samples)

    def notes(self) -> list[str]:
        weights, notes = self.reading.get("weights", {}), []
        formula = " + ".join(name if w == 1 else f"{w:g} \u00d7 {name}" for name, w in weights.items())
        if self.evidence.get("unexplained"):
            notes.append(
                f"The reward here is {formula}, which does not give all the advantages that TRL logged. TRL "
                "does not log its reward weights, so its own total may differ."
            )
        elif "scaling" in self.evidence and (len(weights) > 1 or set(weights.values()) - {1}):
            notes.append(f"The reward is {formula}. These weights give the advantages that TRL logged.")
            if assumed := [name for name in weights if name not in self.evidence["varied"]]:
                notes[-1] += (
                    f" A weight of 1 is assumed for {' and '.join(assumed)}, which no group varies in."
                )
        logged, problems = (
            len(self.evidence.get("evaluated", ())),
            max(self._state.evaluated.values(), default=0),
        )
        if 0 < logged < problems:
            notes.append(f"TRL logs only the last {logged:,} of an evaluation's {problems:,} problems.")
        if self._state.step < 0:
            notes.append(
                "There is no trainer_state.json yet, which TRL saves with a checkpoint. It has the loss, "
                "entropy and length, and says which files hold an evaluation in place of a step's rollouts."
            )
        return notes

    def _evaluated(self, table: Table, step: int) -> int:
        """How many problems at the end of the file are an evaluation's."""
        if step <= self._state.step and (step or step in self._state.evaluated):
            return self._state.evaluated.get(step, 0)
        prompts, known = [_digest(run[0]["prompt"]) for run in table.runs()], self.evidence.get("evaluated")
        if not step:
            return len(prompts)
        return len(known) if known and prompts[-len(known) :] == known else 0

    def _weights(self, table: Table) -> dict[str, float]:
        """A function that a resumed run has added gets the usual weight."""
        known = self.reading.get("weights", {})
        named = [name for name in table.floats if name in known or name in self._state.rewards]
        return {name: known.get(name, 1.0) for name in named or table.floats}

    def _study_weights(self, table: Table, file: Path) -> None:
        """Works them out again whenever a batch holds something that those so far do not account for."""
        evidence, size = self.evidence, self.evidence.get("group_size")
        named = [name for name in table.floats if name in self._state.rewards]
        names = named or table.floats
        known = self.reading.setdefault("weights", dict.fromkeys(names, 1.0))
        if not (batch := table.scored(names, size)):
            return
        varied = {*evidence.get("varied", ()), *(n for n, v in zip(names, batch.varies, strict=True) if v)}
        settled = "scaling" in evidence and sorted(varied) == evidence["varied"]
        fits = list(known) == (named or names[: len(known)])
        if settled and fits and explains(list(known.values()), evidence["scaling"], batch):
            return
        evidence["varied"], used = sorted(varied), evidence.setdefault("files", [])
        if len(used) >= _MOST_EVIDENCE and evidence.get("unexplained"):
            return
        batches = [batch]
        for name in used[-_MOST_EVIDENCE:]:
            with suppress(Unreadable):
                batches += filter(None, [read_table(file.with_name(name)).scored(names, size)])
        used.append(file.name)
        found = recover(batches, [len(names)] if named else range(1, len(names) + 1))
        evidence["unexplained"] = not found
        if found:
            weights, evidence["scaling"] = found
            # A column beyond those that the advantages need may be a reward that has not varied yet.
            for name in names[len(weights) :]:
                if name in varied:
                    break
                weights.append(1.0)
            self.reading["weights"] = dict(zip(names, weights, strict=False))
        if not named:
            self._drop_problem_columns(table, varied)

    def _drop_problem_columns(self, table: Table, varied: set[str]) -> None:
        """A last column with several values, but only one in each group, is something like a difficulty."""
        weights = self.reading["weights"]
        for name in list(weights)[:0:-1]:
            if name in varied or {number(row.get(name)) for row in table.rows} <= {0, None}:
                break
            if len({number(row.get(name)) for row in table.rows}) > 1:
                del weights[name]


def refuse_without_completions(folder: Path) -> None:
    """Says what is missing, if the folder is a trainer's `output_dir`."""
    if (folder / "completions").is_dir() or folder.name == "completions":
        raise UserError(
            f"TRL has logged no completions in {folder} yet. It does so every logging_steps steps. "
            "Try again then, or wait for them with --follow."
        )
    if any(folder.glob("checkpoint-*/trainer_state.json")):
        raise UserError(
            f"{folder} has a trainer's checkpoints, but no completions/ folder. Train with "
            "GRPOConfig(log_completions=True), and TRL 0.28 or later."
        )


def _sample(
    row: Row, weights: dict[str, float], extras: list[str], shared: list[str], trains: bool
) -> Sample:
    """`shared` are those of the `extras` that are the same throughout a group, and so are the problem's."""
    columns = {name: row[name] for name in shared}
    reference = next((columns[name] for name in _REFERENCES if columns.get(name) is not None), "")
    prefill, messages = "", messages_of(row["prompt"])
    if messages:
        turns = [(str(each.get("role")), message_text(each)) for each in messages]
        prompt = "\n\n".join(f"{role}: {text}" for role, text in turns)
        if len(turns) > 1 and turns[-1][0] == "assistant":
            prefill = turns.pop()[1]
        question, history = turns[-1][1], tuple(turns[:-1])
    else:
        prompt = str(row["prompt"])
        question, history = decoded_turns(prompt)
    problem = Problem(
        question,
        reference if isinstance(reference, str) else json.dumps(reference, default=str),
        history=history,
        columns={"prompt": messages or prompt, **columns},
        prefill=prefill,
        # Problems may share a prompt. An evaluation's must keep their ids, whatever else happens to be equal.
        variant=_digest(columns) if trains and set(columns) - set(_REFERENCES) else "",
    )
    scores = {name: (weight, _as_typed(row[name])) for name, weight in weights.items()}
    logged = {name: row[name] for name in extras}
    advantage = _as_typed(row["advantage"]) or 0.0
    return Sample(problem, prompt, completion_text(row["completion"]), scores, advantage, logged=logged)


def _as_typed(value: Any) -> float | None:
    """Scores have been through float32, which turns 0.1 into 0.10000000149."""
    if (found := number(value)) is None:
        return None
    return float(str(np.float32(found))) if abs(found) < 1e38 and float(np.float32(found)) == found else found


def _same(one: Table, other: Table) -> bool:
    sampled = ([(row["prompt"], row["completion"]) for row in table.rows] for table in (one, other))
    return next(sampled) == next(sampled)


def _digest(value: Any) -> str:
    return f"{zlib.crc32(json.dumps(value, default=str).encode()):08x}"
