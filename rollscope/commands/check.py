"""`rollscope check`: prints what preflight finds."""

import sys
from dataclasses import asdict
from typing import Any

from rich.filesize import decimal

from rlcore import UserError, load_config
from rlcore.errors import ConfigError
from rlcore.kinds import kind_of
from rlcore.preflight.findings import Finding, from_error, worst_first
from rlcore.preflight.static import hurry, inspect
from rlcore.rundir.events import json_line
from rlcore.units import counted, duration
from rollscope.commands.progress import announcer

_SHORTENED = 100


def run_check(source: str, overrides: list[str], with_sample: bool, as_json: bool) -> None:
    if not with_sample:
        hurry()
    sampled: dict[str, Any] = {}
    rows: list[dict[str, Any]] = []
    episodes: list[dict[str, Any]] = []
    try:
        config = load_config(source, overrides)
    except UserError as error:
        if not as_json:
            raise
        errors = error.errors if isinstance(error, ConfigError) else [error]
        findings = [from_error(each, "invalid_config") for each in errors]
    else:
        inspected = inspect(config)
        findings, rows = inspected.findings, [each for each in inspected.prompts if "sequences" in each]
        episodes = [each for each in inspected.prompts if "episode" in each]
        if with_sample and not any(finding.fatal for finding in findings):
            from rlcore.preflight.sample import sample

            try:
                sampled = sample(config, announcer(sys.stderr.isatty()))
                findings = worst_first([*findings, *(Finding(**each) for each in sampled.pop("findings"))])
            except UserError as error:
                findings = worst_first([*findings, from_error(error, "sample_failed")])
    errors_found = sum(finding.severity == "error" for finding in findings)
    if as_json:
        report = {"findings": list(map(asdict, findings))} | ({"sample": sampled} if sampled else {})
        shown = {name: each for name, each in (("rows", rows), ("episodes", episodes)) if each}
        sys.stdout.buffer.write(json_line(report | shown))
    else:
        for row in rows:
            title = f"The first row of {row['task']}. Its {row['trained_tokens']:,} trained tokens are"
            _print_sequences(title, row["sequences"], sys.stdout.isatty())
        for row in episodes:
            title = f"An episode of {row['task']}, with made-up turns. The trained tokens are"
            _print_sequences(title, row["episode"], sys.stdout.isatty())
        _print_sample(sampled)
        for finding in findings:
            place = f" at {finding.key}" if finding.key else ""
            print(f"{finding.severity} [{finding.code}]{place}\n  {finding.message}\n  Fix: {finding.fix}")
        if not errors_found:
            use = kind_of(config).setup.sample_purpose
            print("No errors." if with_sample else f"No errors. Add --sample to {use}.")
    if errors_found:
        sys.exit(f"Preflight found {counted(errors_found, 'error')}.")


def _print_sequences(title: str, sequences: list[list[dict[str, Any]]], shaded: bool) -> None:
    """A row's control characters do not reach the terminal."""
    start, end, how = ("\x1b[7m", "\x1b[0m", "shaded") if shaded else ("⟦", "⟧", "between ⟦ and ⟧")
    print(f"{title} {how}.\n")
    for sequence in sequences:
        for part in sequence:
            text = "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in part["text"])
            print(f"{start}{text}{end}" if part["trained"] else text, end="")
        print("\n")


def _print_sample(sampled: dict[str, Any]) -> None:
    if not sampled:
        return
    for group in sampled["groups"]:
        reference = f"  reference {_short(group['reference'])}" if group["reference"] else ""
        print(f"{group['task']}: {_short(group['question'])}{reference}")
        ranked = sorted(group["rollouts"], key=lambda rollout: -(rollout["reward"] or 0))
        for rollout in (ranked[0], ranked[-1]):
            mark = {True: "right", False: "wrong", None: "unscored"}[rollout["correct"]]
            if (group["led_by"] == "score" or rollout["correct"] is None) and rollout["score"] is not None:
                mark = f"{rollout['score']:+.3g}"
            played = ""
            if "ending" in rollout:
                turns, calls = counted(rollout["turns"], "turn"), counted(len(rollout["calls"]), "call")
                played = f"  ({turns}, {calls}, {rollout['ending'].replace('_', ' ')})"
            print(f"  {mark:8} {_short(rollout['text'])}{played}")
    cost = sampled["estimate"]
    step = f"{duration(cost['step_seconds'])} a step and " if cost["step_seconds"] else ""
    print(
        f"\nExpect about {step}{duration(cost['run_seconds'])} in all on {cost['device']}, "
        f"{decimal(cost['memory_bytes'])} of memory and {decimal(cost['disk_bytes'])} of disk.\n"
    )


def _short(text: str) -> str:
    """In quotes, so that a model's control characters do not reach the terminal."""
    half = _SHORTENED // 2
    return repr(text if len(text) <= _SHORTENED else f"{text[:half]} ... {text[-half:]}")
