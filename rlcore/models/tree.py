"""The prefix tree: token sequences merged so that each distinct prefix is one node."""

from collections.abc import Sequence
from dataclasses import dataclass

from rlcore.types import Tokens


@dataclass(frozen=True)
class PrefixTree:
    """Nodes are numbered depth first, so node `i` is an ancestor of those in `range(i, ends[i])`."""

    tokens: list[int]
    depths: list[int]  # a node's position id
    parents: list[int]  # -1 for a first token
    ends: list[int]
    paths: list[list[int]]  # for each sequence, in the order given, the node of each of its tokens

    @classmethod
    def of(cls, sequences: Sequence[Tokens]) -> "PrefixTree":
        tree = cls([], [], [], [], [[] for _ in sequences])
        previous: Tokens = ()
        path: list[int] = []
        # In sorted order, whatever a sequence shares with any earlier one it shares with the last.
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            shared = common_length(previous, sequence)
            for node in path[shared:]:
                tree.ends[node] = len(tree)
            path = path[:shared]
            for token in sequence[shared:]:
                tree.parents.append(path[-1] if path else -1)
                tree.depths.append(len(path))
                path.append(len(tree))
                tree.tokens.append(token)
                tree.ends.append(0)
            tree.paths[index], previous = path, sequence
        for node in path:
            tree.ends[node] = len(tree)
        return tree

    def __len__(self) -> int:
        return len(self.tokens)

    def ancestors(self, node: int) -> list[int]:
        """From the root down to the node's parent."""
        above = []
        while (node := self.parents[node]) >= 0:
            above.append(node)
        return above[::-1]


def common_length(first: Tokens | str, second: Tokens | str) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))


def pack(
    sequences: Sequence[Tokens],
    budget: int,
    *,
    shared: bool = True,
    free_prefix: bool = False,
    stretches: bool = False,
) -> list[list[int]]:
    """Split the sequences' indices into batches that each compute at most `budget` tokens.

    Sequences that share most go together. Unshared ones are padded to the batch's longest.
    A sequence over the budget gets a batch to itself. With `free_prefix`, what all of a batch's sequences
    begin with does not count, so that a prefix that fills the budget is still computed once for several.

    A batch that `stretches` also takes a sequence that is mostly shared with the one before, up to twice its
    longest. A long chain of branches is then computed about once, and not once for every few of them.
    """
    order = sorted(range(len(sequences)), key=lambda i: sequences[i] if shared else len(sequences[i]))
    batches: list[list[int]] = [[]]
    size = longest = 0
    for index in order:
        sequence, batch = sequences[index], batches[-1]
        common = common_length(sequences[batch[-1]], sequence) if batch and shared else 0
        size = size + len(sequence) - common if shared else len(sequence) * (len(batch) + 1)
        longest = max(longest, len(sequence))
        free = common_length(sequences[batch[0]], sequence) if batch and shared and free_prefix else 0
        is_chained = stretches and 2 * common > len(sequence) and size <= 2 * longest
        if batch and size - free > budget and not is_chained:
            batches.append([index])
            size = longest = len(sequence)
        else:
            batch.append(index)
    return batches if sequences else []
