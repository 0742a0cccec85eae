"""Writes TensorBoard's event file."""

import time
from collections.abc import Iterable
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from rlcore.config.schema import TrackingConfig
from rlcore.monitoring.trackers.points import Point

_PREFIX = "events.out.tfevents."


def write(run: Path, folder: Path, tracking: TrackingConfig, points: Iterable[Point]) -> None:
    """One file takes the place of the earlier attempts', so that any reader finds each step once."""
    for earlier in folder.glob(f"{_PREFIX}*"):
        earlier.unlink()
    now = time.time()
    with (folder / f"{_PREFIX}{now:.6f}.rollscope").open("wb") as file:
        records = RecordWriter(file)
        records.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
        # This tells a TensorBoard that is already running to forget what it read of the earlier files.
        restart = SessionLog(status=SessionLog.START)
        records.write(Event(wall_time=now, step=0, session_log=restart).SerializeToString())
        for point in points:
            values = [Summary.Value(tag=tag, simple_value=value) for tag, value in point.scalars.items()]
            event = Event(wall_time=point.time, step=point.step, summary=Summary(value=values))
            records.write(event.SerializeToString())
            records.flush()
