"""Which pages of the cache are in use, by how many sequences, and which prefix each one ends."""

import heapq
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import count

PAGE = 32  # tokens

_Key = tuple[int, tuple[int, ...]]  # the prefix before a page, by its serial number, and the page's tokens


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


class Pages:
    """Hands out the numbers 1 to `limit`, lowest first, so that memory is touched only as it is needed.

    Number 0 is never given out: the rows that pad a batch write there.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.highest = 0  # ever given out
        self._users: dict[int, int] = {}
        self._free: list[int] = []
        self._kept: OrderedDict[int, None] = OrderedDict()  # unused but remembered, the first to go first
        self._prefixes: dict[_Key, tuple[int, int]] = {}  # the page, and its prefix's serial number
        self._keys: dict[int, _Key] = {}
        self._serials = count(1)

    @property
    def available(self) -> int:
        return self.limit - len(self._users)

    def is_shared(self, page: int) -> bool:
        return self._users[page] > 1

    def take(self) -> int:
        """A page that is `available`. A remembered one is overwritten only when there is no other."""
        if self._free:
            page = heapq.heappop(self._free)
        elif self.highest < self.limit:
            page = self.highest = self.highest + 1
        else:
            page, _ = self._kept.popitem(last=False)
            self._forget(page)
        self._users[page] = 1
        return page

    def share(self, pages: Iterable[int]) -> None:
        for page in pages:
            self._kept.pop(page, None)
            self._users[page] = self._users.get(page, 0) + 1

    def release(self, pages: Sequence[int], keep: bool = False) -> None:
        """With `keep`, those that are remembered stay so until their room is needed."""
        for page in reversed(pages):  # so that a prefix outlasts what follows it
            self._users[page] -= 1
            if self._users[page]:
                continue
            del self._users[page]
            if keep and page in self._keys:
                self._kept[page] = None
            else:
                self._forget(page)
                heapq.heappush(self._free, page)

    def remember(self, tokens: Sequence[int], pages: Sequence[int], to_the_end: bool = False) -> None:
        """Let `find` give out those of the pages that the tokens fill, or all that they reach."""
        serial = 0
        for index in range(pages_for(len(tokens)) if to_the_end else len(tokens) // PAGE):
            key = serial, tuple(tokens[index * PAGE : (index + 1) * PAGE])
            if key not in self._prefixes:
                self._forget(pages[index])  # its old key may hang from a prefix that is gone
                self._prefixes[key], self._keys[pages[index]] = (pages[index], next(self._serials)), key
            serial = self._prefixes[key][1]

    def find(self, tokens: Sequence[int]) -> tuple[list[int], int]:
        """The pages of the longest remembered prefix of the tokens, and its length.

        A last page that it only begins is not to be written to: another sequence may have gone on in it.
        """
        pages: list[int] = []
        serial = length = 0
        while length == len(pages) * PAGE:
            own = tuple(tokens[length : length + PAGE])
            while own and (serial, own) not in self._prefixes:
                own = own[:-1]
            if not own:
                break
            page, serial = self._prefixes[serial, own]
            pages.append(page)
            length += len(own)
        return pages, length

    def _forget(self, page: int) -> None:
        if key := self._keys.pop(page, None):
            del self._prefixes[key]
