"""Every check, in the order that they are reported."""

from collections.abc import Iterator
from functools import partial

from rlcore.doctor import host
from rlcore.doctor.checks import Check, guarded
from rlcore.doctor.engines import NAMES, check_engine
from rlcore.system.gpus import read_gpus


def examine() -> Iterator[Check]:
    """Yield each check as soon as it is done. The engines come last, since they take nearly all the time."""
    yield from guarded("versions", host.check_versions)
    yield from guarded("system", host.check_system)
    reading = read_gpus()
    yield from guarded("GPUs", partial(host.check_gpus, reading))
    yield from guarded("compiler", partial(host.check_compiler, bool(reading.gpus)))
    yield from guarded("sandbox", host.check_sandbox)
    yield from guarded("folders", host.check_folders)
    for kind, name in NAMES.items():
        yield from guarded(name, partial(check_engine, kind, next(iter(reading.gpus), None)))
