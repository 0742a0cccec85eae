"""`rollscope eval`: evaluates a model, and compares a run's with where it started."""

import secrets
import sys
from contextlib import redirect_stdout
from datetime import datetime
from pathlib import Path
from typing import Any

from rlcore import RunConfig, RunDir, UserError
from rlcore.config import RECIPES, validate
from rlcore.config.files import read_config
from rlcore.console.messages import verdict_lines
from rlcore.kinds import kind_of, require_ours
from rlcore.kinds.eval.config import evaluation_of, for_evaluating, only_graded
from rlcore.models.commits import at_commit, commits_of, pinned
from rlcore.rundir import (
    evaluations_at,
    hold_snapshot,
    last_ready,
    read_rows,
    recorded_measures,
    upgrade,
)
from rlcore.rundir.events import Event, json_line
from rlcore.rundir.records import EvalRow
from rlcore.stats.verdict import compare, why_no_verdict
from rlcore.verifiers.identity import are_played_alike, grading_difference, recorded_graders
from rollscope.commands.train import run_config


def run_eval(
    given: str | None,
    out: Path | None,
    step: int | None,
    choices: dict[str, Any],
    overrides: list[str],
    force: bool,
    as_json: bool,
) -> None:
    """Evaluates a model. `choices` are the keyword arguments of `evaluation_of`."""
    origin = RunDir(given) if given and given not in RECIPES and Path(given).is_dir() else None
    if origin:
        require_ours(origin.config, "Give a config, and name the folder of its weights with --model.")
    is_named = choices["model"] is not None or any(each.startswith("model.name") for each in overrides)
    if step is not None and (is_named or not origin):
        raise UserError("--step picks one of a run's own models. Give a run directory, and no --model.")
    if not given and None in (choices["model"], choices["source"]) and not overrides:
        raise UserError("Give a recipe, a TOML file or a run directory; or both --model and --source.")
    data = _config_of(origin, is_named) if origin else read_config(given) if given else {}
    if origin and not is_named and not kind_of(origin.config).cannot_answer:  # which `evaluation_of` refuses
        step, model = _model_of(origin, step)
        choices = choices | {"model": model}
    config = validate(evaluation_of(data, overrides, **choices))
    out = out or Path("evals", f"{datetime.now().astimezone():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")

    # An adapter's base and the reward models are the run's too, though no setting names their commits.
    commits = commits_of(origin) if origin and not is_named else {}
    with redirect_stdout(sys.stderr if as_json else sys.stdout), pinned(commits):
        print(f"Evaluating {f'step {step} of {given}' if step is not None else config.model.name}.")
        run = run_config(config, out, force, resume=f"Run the same command with --out {out} to resume.")
        results = [_result(run, event, origin) for event in evaluations_at(run.path, 0).values()]
        for result in results if origin and origin.config.steps else ():
            _print_comparison(result)
        print(f"The answers are in {out}. Read them with: rollscope export {out} evals")
    if as_json:
        report = {"directory": str(out), "model": config.model.name, "step": step, "evaluations": results}
        sys.stdout.buffer.write(json_line(report))


def _config_of(run: RunDir, is_model_named: bool) -> dict[str, Any]:
    data = for_evaluating(run.config if is_model_named else at_commit(run.config, last_ready(run)))
    return only_graded(data, run.config, last_ready(run))


def _model_of(run: RunDir, step: int | None) -> tuple[int | None, str]:
    config = run.config
    if step == 0 or (step is None and not config.steps):
        return step, config.model.name
    if step is None and not (step := max(run.snapshots(), default=0)):
        raise UserError(
            f"{run.path} has saved no weights yet. Wait for its next evaluation or checkpoint, "
            "or evaluate its starting model with --step 0."
        )
    return step, str(hold_snapshot(run, step))


def _result(run: RunDir, event: Event, origin: RunDir | None) -> dict[str, Any]:
    result: dict[str, Any] = {"set": None, **event.data, "caveats": []}
    name = result["set"] or ""
    if not origin or kind_of(origin.config).reads == "pairs":  # ranked pairs are no baseline for answers
        return result
    if not (first := evaluations_at(origin.path, 0).get(_name_in(origin.config, run.config, name))):
        return result
    before, after, measures = (
        read_rows(origin.path, first),
        read_rows(run.path, event),
        recorded_measures(event.data),
    )
    then = upgrade.evaluation(first.data, origin.config)
    names = {"temperature": "temperature", "top_p": "top-p", "top_k": "top-k", "max_tokens": "token limit"}
    result["caveats"] = [
        f"The {what} was {then[key]:g} then and is {result[key]:g} now, which may explain a change."
        for key, what in names.items()
        if then[key] != result[key]
    ]
    old, new = (
        recorded_graders(last_ready(each), at.data.get("set", ""))
        for each, at in ((origin, first), (run, event))
    )
    if difference := grading_difference(before, old, after, new, measures):
        if _templates(origin, before, first) != _templates(run, after, event):
            reason = (
                f"The run asked for another answer format, and {difference}. For a baseline, add --step 0."
            )
            return result | {"verdict": None, "no_verdict": reason}
        if not are_played_alike(old, new):
            reason = (
                f"The two were not graded alike: {difference}. For a verdict, evaluate with and without "
                "--step 0, give each folder to `rollscope import`, and compare them in the dashboard."
            )
            return result | {"verdict": None, "no_verdict": reason}
        from rlcore.jobs.regrade import regraded

        before = regraded(run.config, name, before)
        result["caveats"].append(
            f"The grader differs from the run's: {difference}. So the run's first answers were graded again, "
            "and this one grader judges both sides."
        )
    verdict = compare(before, after, measures)
    return (
        result
        | {"verdict": verdict}
        | ({} if verdict else {"no_verdict": why_no_verdict(before, after, measures)})
    )


def _templates(run: RunDir, rows: list[EvalRow], evaluation: Event) -> set[str]:
    used = last_ready(run)["sets" if evaluation.kind == "set" else "tasks"]
    return {used[row["task"]]["template"] for row in rows}


def _name_in(origin: RunConfig, config: RunConfig, name: str | None) -> str:
    """What the run calls the same set: a label has a number only beside its namesakes."""
    if not name:
        return ""
    own = config.eval.sets[config.set_labels.index(name)]
    sets = zip(origin.set_labels, origin.eval.sets, strict=True)
    alike = [label for label, each in sets if each.origin == own.origin]
    return name if name in alike or not alike else alike[0]


def _print_comparison(result: dict[str, Any]) -> None:
    name, verdict = result["set"] or "the held-out problems", result["verdict"]
    if not verdict:
        otherwise = "The run did not score these problems. For a baseline, add --step 0."
        print(f"No verdict on {name}. {result.get('no_verdict', otherwise)}")
        return
    print(*verdict_lines(verdict, f"Verdict on {name}, against the run's first evaluation"), sep="\n")
    if verdict["unmatched"]:
        print(f"It rests on {verdict['n']:,} problems; {verdict['unmatched']:,} are in only one of the two.")
    for caveat in result["caveats"]:
        print(caveat)
