"""The ranks of a run. Rank 0 builds an object, the others its twins, and all make the same calls."""

from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import torch.distributed as dist

T = TypeVar("T")
P = ParamSpec("P")
_WAIT = timedelta(days=30)  # for rank 0 to download, grade or wait for a server; the watch sees a death


class World:
    """A team of one, unless torch's process group has been started for it."""

    def __init__(self, joined: bool = False) -> None:
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if joined else (0, 1)
        # On the CPU, where a waiting rank neither spins nor holds up a GPU.
        self.group: Any = dist.new_group(backend="gloo", timeout=_WAIT) if joined else None
        self._in_call = False

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def build(self, kind: Callable[..., T], *args: Any) -> T:
        """Each rank makes `kind(team, *args)`, whose methods may then be marked `together`."""
        return self.call((kind, args, {}), lambda: kind(self, *args))

    def call(self, order: Any, own_part: Callable[[], T]) -> T:
        if self.size == 1 or not self.is_main or self._in_call:
            return own_part()
        dist.broadcast_object_list([order], src=0, group=self.group)
        self._in_call = True
        try:
            return own_part()
        finally:
            self._in_call = False

    def dismiss(self) -> None:
        self.call(None, lambda: None)

    def follow(self) -> None:
        """Do as rank 0 does, until it dismisses the team."""
        twin = None
        while order := self._next_order():
            what, args, kwargs = order
            if isinstance(what, str):
                getattr(twin, what)(*args, **kwargs)
            else:
                twin = what(self, *args)

    def _next_order(self) -> Any:
        box = [None]
        dist.broadcast_object_list(box, src=0, group=self.group)
        return box[0]


class _Member(Protocol):
    world: World


M = TypeVar("M", bound=_Member)


def collective(method: Callable[Concatenate[M, P], T]) -> Callable[Concatenate[M, P], T]:
    """When rank 0 calls it, every rank does. Its arguments are pickled, and rank 0's result is returned."""

    @wraps(method)
    def call(self: M, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.world.call((method.__name__, args, kwargs), lambda: method(self, *args, **kwargs))

    return call
