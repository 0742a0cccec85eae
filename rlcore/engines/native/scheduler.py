"""Decides which rows are sampled next, and which wait when the cache is full.

Its choices follow from the requests and their tokens alone, never from the clock, so that a resumed run
makes the same batches and rounds in the same way.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rlcore.engines.native.pages import PAGE, Pages, pages_for
from rlcore.engines.rows import Row
from rlcore.types import Request

_READ_AHEAD = 0.25  # of a batch: rows whose prompts are read early, to take a finished row's place at once
_PAGES_TO_GROW = 2  # left free for each row when another prompt is let in


@dataclass(eq=False)
class Branch:
    """Rows that are asked alike and have the same tokens so far, and are computed as one."""

    rows: list[Row]
    tokens: list[int]  # with the prompt. While it is running, the cache holds all but the last
    pages: list[int] = field(default_factory=list)
    state: int = 0  # where its recurrent layers' states are


@dataclass(frozen=True)
class Limits:
    pages: int
    rows: int  # in a batch
    prompt_tokens: int  # read in one pass, unless one prompt is longer
    is_recurrent: bool = False  # every token of a prompt is then read, to get the state after it
    merges_rows: bool = True  # whether rows stay one branch until they draw different tokens


@dataclass
class Batch:
    """The branches to add `steps` tokens to, once these pages and states are copied: (from, to)."""

    steps: int
    branches: list[Branch] = field(default_factory=list)
    page_copies: list[tuple[int, int]] = field(default_factory=list)
    state_copies: list[tuple[int, int]] = field(default_factory=list)


@dataclass
class Prompts:
    """The branches to read once these pages are copied, each with how many of its tokens are cached."""

    branches: list[tuple[Branch, int]] = field(default_factory=list)
    page_copies: list[tuple[int, int]] = field(default_factory=list)


class Scheduler:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._most_running = limits.rows + int(_READ_AHEAD * limits.rows)
        self.pages, self.states = Pages(limits.pages), Pages(self._most_running)
        self._waiting: deque[Branch] = deque()
        self._running: list[Branch] = []  # the oldest first
        self._is_full = False  # until a row finishes, another would only be turned out again
        self._turns: dict[Request, Branch] = {}  # of episodes, queued since the last `admit`

    def add(self, rows: list[Row]) -> None:
        """Queue rows of one request that have the same tokens so far."""
        request, most = rows[0].request, self._limits.rows
        # One row alone must always fit.
        self.pages.limit = max(self.pages.limit, pages_for(len(request.prompt_ids) + request.max_tokens))
        if request.is_continued and len(rows) == 1 and not rows[0].tokens:
            # Each episode asks for its own turns, but those of a group are often at the same point.
            alike = self._turns.get(key := replace(request, seed=0))
            if not alike or len(alike.rows) == most:
                self._waiting.append(alike := Branch([], list(request.prompt_ids)))
                self._turns[key] = alike
            alike.rows.append(rows[0])
            return
        self._waiting += (
            Branch(rows[i : i + most], [*request.prompt_ids, *rows[0].tokens])
            for i in range(0, len(rows), most)
        )

    def unfinished(self) -> list[list[Row]]:
        """The rows of each branch, the oldest first."""
        return [branch.rows for branch in (*self._running, *self._waiting)]

    def admit(self) -> Prompts:
        """The waiting branches to read now."""
        admitted = Prompts()
        self._turns.clear()
        rows, tokens = sum(len(branch.rows) for branch in self._running), 0
        if self._running and (self._is_full or rows >= self._limits.rows):
            return admitted
        while self._waiting:
            branch = self._waiting[0]
            found, cached = self.pages.find(branch.tokens[:-1])  # the last token's logits are needed
            begun = found.pop() if cached % PAGE else None
            rows += len(branch.rows)
            tokens += len(branch.tokens) - (0 if self._limits.is_recurrent else cached)
            self.pages.share(found)
            new = pages_for(len(branch.tokens)) - len(found)
            fits = rows <= self._most_running and new + _PAGES_TO_GROW * rows <= self.pages.available
            if (self._running and not fits) or (admitted.branches and tokens > self._limits.prompt_tokens):
                self.pages.release(found, keep=True)
                break
            branch.pages = found + [self.pages.take() for _ in range(new)]
            if begun:  # if it has just been taken for another, it is still copied before that writes to it
                admitted.page_copies.append((begun, branch.pages[len(found)]))
            branch.state = self.states.take()
            self.pages.remember(branch.tokens, branch.pages)
            self._running.append(self._waiting.popleft())
            admitted.branches.append((branch, cached))
        return admitted

    def batch(self, most_steps: int) -> Batch:
        """The oldest running branches, with room for their next tokens. The youngest make way for them."""
        first_rows = [branch.rows[0] for branch in self._running[: self._limits.rows]]
        batch = Batch(min(most_steps, *(row.request.max_tokens - len(row.tokens) for row in first_rows)))
        while len(batch.branches) < min(len(self._running), self._limits.rows):
            if not self._make_room(self._running[len(batch.branches)], batch):
                self._turn_out(self._running.pop())
        return batch

    def advance(self, branches: Sequence[Branch]) -> list[Row]:
        """Follow the tokens that the branches' rows have just drawn. Returns the rows that have finished."""
        successors = {branch: self._split(branch) for branch in branches}
        finished = [row for branch in branches for row in branch.rows if row.finish_reason]
        self._running = [each for branch in self._running for each in successors.get(branch, [branch])]
        self._is_full &= not finished
        return finished

    def _split(self, branch: Branch) -> list[Branch]:
        request, known = branch.rows[0].request, len(branch.tokens) - len(branch.rows[0].request.prompt_ids)
        alike: dict[object, list[Row]] = defaultdict(list)
        for row in branch.rows:
            if not row.finish_reason:
                alike[row.tokens[-1] if self._limits.merges_rows else id(row)].append(row)
            elif request.is_continued:
                self.pages.remember(branch.tokens + row.tokens[known:-1], branch.pages, to_the_end=True)
        if not alike:
            self._release(branch, keep=request.is_continued)
            return []
        # Forks share every page, even the last, until one of them writes to it.
        parts = list(alike.values())
        for _ in parts[1:]:
            self.pages.share(branch.pages)
            self.states.share([branch.state])
        forks = [
            Branch(rows, branch.tokens + rows[0].tokens[known:], list(branch.pages), branch.state)
            for rows in parts[1:]
        ]
        branch.tokens += parts[0][0].tokens[known:]
        return [Branch(parts[0], branch.tokens, branch.pages, branch.state), *forks]

    def _make_room(self, branch: Branch, batch: Batch) -> bool:
        cached = len(branch.tokens) - 1
        must_copy = cached % PAGE > 0 and self.pages.is_shared(branch.pages[-1])
        new = pages_for(cached + batch.steps) - len(branch.pages)
        if new + must_copy > self.pages.available:
            return False
        if must_copy:
            branch.pages[-1] = _own_copy(self.pages, branch.pages[-1], batch.page_copies)
        if self.states.is_shared(branch.state):
            branch.state = _own_copy(self.states, branch.state, batch.state_copies)
        branch.pages += [self.pages.take() for _ in range(new)]
        batch.branches.append(branch)
        return True

    def _turn_out(self, branch: Branch) -> None:
        """Make it wait. Whatever of it has been overwritten by its next turn is then read again."""
        self.pages.remember(branch.tokens[:-1], branch.pages)
        self._release(branch, keep=True)
        self._waiting.appendleft(branch)
        self._is_full = True

    def _release(self, branch: Branch, keep: bool) -> None:
        self.pages.release(branch.pages, keep)
        self.states.release([branch.state])


def _own_copy(pages: Pages, shared: int, copies: list[tuple[int, int]]) -> int:
    copies.append((shared, pages.take()))
    pages.release([shared])
    return copies[-1][1]
