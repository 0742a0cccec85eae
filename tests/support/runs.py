"""Starts, interrupts and compares tiny runs."""

from functools import partial

import pytest

import rlcore
from rlcore import RunDir

train = partial(rlcore.train, quiet=True)  # without preflight, which takes longer than a tiny run


def interrupt_at(kind, step, error=KeyboardInterrupt):
    def listener(event):
        if (event.kind, event.step) == (kind, step):
            raise error

    return listener


def untimed(run):
    return [{key: value for key, value in row.items() if "second" not in key} for row in run.metrics()]


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


SHORT = {"steps": 2, "eval": {"problems": 4}, "checkpoint": {"every": 1}}


def begin(config, out):
    with pytest.raises(KeyboardInterrupt):
        train(config, out, on_event=interrupt_at("checkpoint", 1))
    return RunDir(out)
