"""What an import counts of pairs, beyond what it counts of any row."""

import hashlib
import heapq
from array import array
from collections import Counter
from dataclasses import replace

from rlcore.datasets.pairs.reading import Columns, Pair
from rlcore.datasets.summary import Pairs, Summary
from rlcore.datasets.tally import Tally, lengths
from rlcore.formats.cells import column_name


class PairTally:
    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self._layouts: Counter[str] = Counter()
        self._notes = Tally()
        self._chosen, self._rejected, self._whole = array("I"), array("I"), array("I")
        self._margins, self._margins_digest = 0, hashlib.sha256()

    def keep(self, line: int, pair: Pair) -> None:
        self._layouts[pair.layout] += 1
        for note in pair.notes:
            self._notes.skip(line, note)
        self._chosen.append(len(pair.chosen))
        self._rejected.append(len(pair.rejected))
        self._whole.append(
            sum(len(said) for _, said in pair.turns) + max(self._chosen[-1], self._rejected[-1])
        )
        self._margins += pair.margin is not None
        self._margins_digest.update(f"{pair.margin} ".encode())

    def added_to(self, summary: Summary) -> Summary:
        spelling = {column_name(name): name for name in summary.columns}
        sizes = (self._chosen, self._rejected)
        pairs = Pairs(
            chosen_column=spelling.get(self.columns.chosen, self.columns.chosen),
            rejected_column=spelling.get(self.columns.rejected, self.columns.rejected),
            chosen_lengths=lengths(self._chosen),
            rejected_lengths=lengths(self._rejected),
            chosen_longer=sum(chosen > rejected for chosen, rejected in zip(*sizes, strict=True)),
            chosen_shorter=sum(chosen < rejected for chosen, rejected in zip(*sizes, strict=True)),
            margins=self._margins,
            margins_sha256=self._margins_digest.hexdigest() if self._margins else None,
            notes=self._notes.reasons(),
        )
        longest = tuple(heapq.nlargest(20, range(summary.rows), key=self._whole.__getitem__))
        layout = " and ".join(name for name, _ in self._layouts.most_common())
        return replace(summary, layout=layout, longest=longest, holds="pairs", pairs=pairs)
