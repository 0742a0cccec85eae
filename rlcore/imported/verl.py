"""What verl writes to `rollout_data_dir` and `validation_data_dir`: a file of JSON Lines for each step."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from rlcore.algo.advantages import group_advantages
from rlcore.errors import UserError
from rlcore.imported.logs import LoggedStep, Logs, Sample, Unreadable, decoded_turns, number
from rlcore.types import Problem

Row = dict[str, Any]
_NEEDED = ("input", "output", "score")
_NOT_EXTRA = (*_NEEDED, "gts", "step", "uid", "request_id")
_NAMED_FOR_VALIDATION = re.compile(r"(?<![a-z])(val|valid|validation|eval|evals|evaluation|test)(?![a-z])")
_UID = re.compile(r"(?P<group>.+)_(?P<episode>\d+)_\d+")  # and which of the episode's outputs it is
_PADDING = re.compile(r"pad[0-9a-f]{32}_")  # rows that only fill a batch up


class VerlLogs(Logs):
    """`folder` is one of those two folders, or holds them."""

    trainer = "verl"

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        return cls(folder) if any(map(_steps, [folder, *folder.glob("*/")])) else None

    def files(self) -> dict[Path, int]:
        found = {
            each: steps for each in [self.folder, *sorted(self.folder.glob("*/"))] if (steps := _steps(each))
        }
        self._validation = {
            each for each, steps in found.items() if _is_validation(each, steps, len(found) == 1)
        }
        for same in (self._validation, found.keys() - self._validation):
            if len(same) > 1:
                raise UserError(
                    f"{self.folder} holds the logs of more than one run, in "
                    f"{' and '.join(sorted(each.name for each in same)[:4])}. Give one of those folders."
                )
        return {path: step for steps in found.values() for path, step in steps.items()}

    def study(self, file: Path, step: int) -> None:
        # Where a reward function returns a plain number, verl logs that as `acc`, whatever its scale.
        accuracies = {number(row.get("acc")) for row in _rows(file)}
        self.evidence["graded"] = self.evidence.get("graded", False) or bool(accuracies - {0, 1, None})
        # Its newer trainer logs `acc` only in validation.
        role = "answers" if file.parent in self._validation else "rollouts"
        self.evidence[role] = self.evidence.get(role, True) and accuracies != {None}
        roles = [self.evidence[each] for each in ("rollouts", "answers") if each in self.evidence]
        self.reading["judged"] = all(roles) and not self.evidence["graded"]

    def read(self, step: int, files: Sequence[Path]) -> LoggedStep:
        groups = {file.parent in self._validation: self._groups(file) for file in files}
        return LoggedStep([*map(_with_advantages, groups.get(False, ()))], groups.get(True, ()))

    def notes(self) -> list[str]:
        judged = " An answer counts as right if its `acc` is 1." * self.reading.get("judged", False)
        return [f"verl logs no advantages, so those here are GRPO's, from each group's rewards.{judged}"]

    def _groups(self, file: Path) -> list[list[Sample]]:
        """Rows may have been shuffled to balance the ranks. Without a uid, equal problems share a group."""
        groups: dict[object, dict[object, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for index, row in enumerate(_rows(file)):
            uid = row["uid"] if isinstance(row.get("uid"), str) else ""
            if _PADDING.match(uid):
                continue
            if parts := _UID.fullmatch(uid):
                groups[parts["group"]][parts["episode"]].append(row)
            else:
                groups[row["input"], json.dumps(row.get("gts"))][index].append(row)
        is_validation = file.parent in self._validation
        return [[self._sample(rows, is_validation) for rows in group.values()] for group in groups.values()]

    def _sample(self, outputs: list[Row], is_validation: bool) -> Sample:
        prompt, row = outputs[0]["input"], outputs[-1]
        truth, (question, history) = row.get("gts"), decoded_turns(prompt)
        reference = "" if truth is None else truth if isinstance(truth, str) else json.dumps(truth)
        columns = {"prompt": prompt} | ({} if truth is None else {"ground_truth": truth})
        is_judged = self.reading.get("judged") and number(row.get("acc")) is not None
        return Sample(
            Problem(question, reference, history=history, columns=columns),
            prompt,
            "\n\n".join(each["output"] for each in outputs),
            {name: (1.0, score) for name, score in _scores(row, is_validation).items()},
            correct=bool(row["acc"]) if is_judged else None,
            extracted=None if row.get("pred") is None else str(row["pred"]),
            logged={key: value for key, value in row.items() if key not in _NOT_EXTRA},
        )


def _scores(row: Row, is_validation: bool) -> dict[str, float | None]:
    """A reward function's own `score` takes the place of verl's total, which DAPO's penalty is part of."""
    score, penalty = number(row["score"]), number(row.get("overlong_reward"))
    if score is None or penalty is None:
        return {"score": number(row.get("reward", score)) if is_validation else score}
    plain = row.get("acc")  # the score before the penalty, if the function returned only a number
    has_penalty = isinstance(plain, float) and math.isclose(score, plain + penalty, abs_tol=1e-6)
    return {"score": score - penalty * has_penalty, "overlong_reward": penalty}


def _with_advantages(group: list[Sample]) -> list[Sample]:
    advantages = iter(group_advantages([s.reward for s in group if s.reward is not None], "standardized"))
    return [each if each.reward is None else replace(each, advantage=next(advantages)) for each in group]


def _steps(folder: Path) -> dict[Path, int]:
    return {path: int(path.stem) for path in folder.glob("*.jsonl") if path.stem.isdecimal()}


def _is_validation(folder: Path, steps: dict[Path, int], is_alone: bool) -> bool:
    """The two folders' files look alike, but only validation comes before the first step, and skips steps."""
    taken, name = set(steps.values()), folder.name.lower()
    if 0 in taken:
        return True
    is_named = bool(_NAMED_FOR_VALIDATION.search(name)) and not re.search("rollout|train", name)
    skips = sum(step + 1 in taken for step in taken) < (len(taken) - 1) / 2
    if not is_alone and (is_named or skips):
        return True
    try:  # verl adds this key in validation, but a reward function may return it too
        return (is_named or skips) and "reward" in next(_rows(min(steps)), {})
    except (UserError, OSError):
        return False


def _rows(path: Path) -> Iterator[Row]:
    place = 0
    with path.open("rb") as file:
        for place, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except ValueError:
                raise Unreadable(
                    f"{path} is half written or damaged: line {place} is not whole JSON."
                ) from None
            keys = list(row) if isinstance(row, dict) else []
            lacking = [key for key in _NEEDED if key not in keys]
            if lacking or not (isinstance(row["input"], str) and isinstance(row["output"], str)):
                raise UserError(
                    f"Line {place} of {path} lacks {' and '.join(lacking) or 'text in input and output'}, so "
                    f"it is from another version of verl, or from another trainer. Its keys are "
                    f"{', '.join(keys) or 'none'}. Rollscope reads what verl writes to "
                    "trainer.rollout_data_dir: input, output and score, with gts if it is there."
                )
            if row.get("acc") in ("True", "False"):  # as its older trainer writes NumPy's booleans
                row["acc"] = row["acc"] == "True"
            yield row
    if not place:
        raise Unreadable(f"{path} is half written: it is empty.")
