"""The policy that the KL term pulls towards: the one that the run started with."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rlcore.models.policy import Policy
from rlcore.models.weights import Weights, shard

Reference = Callable[[], AbstractContextManager[Policy]]


def starting_adapter(policy: Policy, weights: Weights) -> Reference:
    """The policy itself, with its adapter as it is now put back for a while. A new one leaves the base."""
    values = list(weights.trained.values())
    others = [shard(value).clone() for value in values]

    def swap() -> None:
        for value, other in zip(values, others, strict=True):
            own = shard(value).clone()
            shard(value).copy_(other)
            other.copy_(own)

    @contextmanager
    def reference() -> Iterator[Policy]:
        swap()
        try:
            yield policy
        finally:
            swap()

    return reference
