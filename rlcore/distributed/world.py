"""The ranks of a run. Rank 0 builds an object, the others build replicas, and all make the same calls."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import torch.distributed as dist

T = TypeVar("T")
P = ParamSpec("P")
_WAIT = timedelta(days=30)  # for rank 0 to download, grade or wait for a server; the heartbeat sees a death


@dataclass(frozen=True)
class _Replica:
    """Stands for what `World.build` made, in a call that goes to the other ranks."""

    index: int


class World:
    """This process and the run's other ranks. Until torch's process group is `joined`, there are none."""

    def __init__(self, joined: bool = False) -> None:
        self.rank, self.size = (dist.get_rank(), dist.get_world_size()) if joined else (0, 1)
        # On the CPU, where a waiting rank neither spins nor holds up a GPU.
        self.group: Any = dist.new_group(backend="gloo", timeout=_WAIT) if joined else None
        self._built: list[Any] = []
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

    def build(self, make: Callable[..., T], *args: Any) -> T:
        """Have each rank call `make(world, *args)`. Where an argument was built so, a rank gets its own."""
        built = self.call(make, args, {}, lambda: make(self, *args))
        if self.size > 1:
            self._built.append(built)
        return built

    def call(self, what: Any, args: tuple[Any, ...], kwargs: dict[str, Any], own: Callable[[], T]) -> T:
        """Send the other ranks a function to build with, or a method's name, and do this rank's part."""
        if self.size == 1 or not self.is_main or self._in_call:
            return own()
        replicas = {id(each): _Replica(index) for index, each in enumerate(self._built)}
        order = what, [replicas.get(id(each), each) for each in args], kwargs
        dist.broadcast_object_list([order], src=0, group=self.group)
        self._in_call = True
        try:
            return own()
        finally:
            self._in_call = False

    def dismiss(self) -> None:
        self.call(None, (), {}, lambda: None)

    def follow(self) -> None:
        """Do as rank 0 does, until it dismisses the others."""
        while True:
            order: list[Any] = [None]
            dist.broadcast_object_list(order, src=0, group=self.group)
            what, sent, kwargs = order[0]
            args = [self._built[each.index] if isinstance(each, _Replica) else each for each in sent]
            if what is None:
                return
            if isinstance(what, str):
                getattr(args[0], what)(*args[1:], **kwargs)
            else:
                self.build(what, *args)


class _Member(Protocol):
    world: World


M = TypeVar("M", bound=_Member)


def collective(method: Callable[Concatenate[M, P], T]) -> Callable[Concatenate[M, P], T]:
    """Make every rank call the method when rank 0 does, with pickled arguments. Returns rank 0's result."""

    @wraps(method)
    def call(self: M, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.world.call(method.__name__, (self, *args), kwargs, lambda: method(self, *args, **kwargs))

    return call
