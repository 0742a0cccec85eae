"""Finds the rollouts that pass the explorer's search and filters. Within a run, ids rise with the step."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db import connection
from django.db.models import BooleanField, QuerySet
from django.db.models.expressions import RawSQL

from webapp.runs.episode_tags import EpisodeFilter
from webapp.runs.fulltext import (
    MARK,
    POSTGRES_TAGS,
    POSTGRES_VECTOR,
    POSTGRES_WORDS,
    TABLE,
    facet,
    reward_bin,
)
from webapp.runs.models import Rollout, Run

OUTCOMES = {"right": True, "wrong": False, "unscored": None}
LARGEST_ID = 2**63 - 1
_TERM = re.compile(r'"([^"]*)"|(\S+)')
_WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True)
class Search:
    """The words or quoted phrases that a user typed, which are never query syntax. All must be found."""

    terms: tuple[str, ...] = ()  # the words of each must follow each other

    @classmethod
    def typed(cls, text: str) -> "Search":
        text = re.sub("[\u201c\u201d]", '"', text.replace(MARK, " "))
        terms = (quoted or bare for quoted, bare in _TERM.findall(text))
        return cls(tuple(dict.fromkeys(term for term in terms if _WORD.search(term))))

    def matches(self, text: str) -> bool:
        return all(any(Search((term,)).spans(text)) for term in self.terms)

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where the text matches."""
        if not self.terms:
            return iter(())
        phrases = sorted((r"[\W_]+".join(_WORD.findall(term)) for term in self.terms), key=len, reverse=True)
        pattern = rf"(?<![^\W_])(?:{'|'.join(phrases)})(?![^\W_])"
        return (match.span() for match in re.finditer(pattern, text, re.IGNORECASE))


@dataclass(frozen=True)
class Filters:
    """What a rollout must have to be found."""

    first: int | None = None  # step
    last: int | None = None
    task: str = ""
    outcome: str = ""
    finish: str = ""
    min_reward: float | None = None
    max_reward: float | None = None
    repetitive: bool = False
    search: Search = field(default_factory=Search)
    episode: EpisodeFilter = field(default_factory=EpisodeFilter)
    among: tuple[int, ...] | None = None  # ids


class Match(NamedTuple):
    """Where a found rollout is."""

    id: int
    step: int
    group: int


class Finder:
    """Finds a run's rollouts through the database's full-text index."""

    def __init__(self, run: Run, filters: Filters) -> None:
        self._run, self._filters = run, filters
        bounds = {"step__gte": filters.first, "step__lte": filters.last}
        in_steps = run.rollouts.filter(**{name: step for name, step in bounds.items() if step is not None})
        ids = in_steps.order_by("step", "group", "sample").values_list("id", flat=True)
        self._lowest, self._highest = ids.first() or 0, ids.last() or 0

    def find(
        self, most: int, after: int = 0, before: int = LARGEST_ID, backwards: bool = False
    ) -> list[Match]:
        low, high = max(self._lowest, after + 1), min(self._highest, before - 1)
        rows = self._passing().values_list("id", "step", "group")
        if connection.vendor == "postgresql":
            for term in self._filters.search.terms:
                condition = f"{POSTGRES_VECTOR} @@ phraseto_tsquery('simple', {POSTGRES_WORDS.format('%s')})"
                rows = rows.filter(RawSQL(condition, [term], BooleanField()))
            if tags := self._filters.episode.tags:
                condition = f"tags IS NOT NULL AND {POSTGRES_TAGS} @> %s::text[]"
                rows = rows.filter(RawSQL(condition, [tags], BooleanField()))
            rows = rows.filter(id__range=(low, high)).order_by("-id" if backwards else "id")
            return [Match(*row) for row in rows[:most]]
        sql, parameters = rows.query.sql_with_params()
        expression = self._expression()
        with connection.cursor() as cursor:
            cursor.execute(  # CROSS JOIN keeps the index in the outer loop, so the LIMIT ends the search
                f"SELECT r.* FROM {TABLE} CROSS JOIN ({sql}) r ON r.id = {TABLE}.rowid"
                f" WHERE {TABLE} MATCH %s AND {TABLE}.rowid >= %s AND {TABLE}.rowid <= %s"
                f" ORDER BY {TABLE}.rowid {'DESC' if backwards else 'ASC'} LIMIT %s",
                [*parameters, expression, low, high, most],
            )
            return [Match(*row) for row in cursor.fetchall()]

    def _passing(self) -> QuerySet[Rollout]:
        filters, rows = self._filters, self._in_rewards()
        if filters.among is not None:
            rows = rows.filter(id__in=(0, *filters.among))  # an empty list would give no SQL
        if filters.task:
            rows = rows.filter(task=filters.task)
        if filters.outcome:
            rows = rows.filter(correct=OUTCOMES[filters.outcome])
        if filters.outcome == "unscored":  # and not merely without a verifier that says what is right
            rows = rows.filter(reward=None)
        if filters.finish:
            rows = rows.filter(finish_reason=filters.finish)
        return rows.filter(repetitive=True) if filters.repetitive else rows

    def _in_rewards(self) -> QuerySet[Rollout]:
        bounds = {"reward__gte": self._filters.min_reward, "reward__lte": self._filters.max_reward}
        return self._run.rollouts.filter(**{name: at for name, at in bounds.items() if at is not None})

    def _expression(self) -> str:
        """The filters in FTS5's language, where a string in quotes is only ever text."""
        filters, run = self._filters, self._run.pk
        parts = [facet(run, "e", tag) for tag in filters.episode.tags]
        if filters.task:
            parts.append(facet(run, "t", filters.task.encode().hex()))
        if filters.outcome:
            parts.append(facet(run, "c", {"right": 1, "wrong": 0, "unscored": "none"}[filters.outcome]))
        if filters.finish:
            parts.append(facet(run, "f", filters.finish.encode().hex()))
        if filters.repetitive:
            parts.append(facet(run, "r", 1))
        if (filters.min_reward, filters.max_reward) != (None, None):
            # From the rewards that there are, as a bound may lie in a full bin and let none of it pass.
            rewards = self._in_rewards().order_by("reward").values_list("reward", flat=True)
            low, high = rewards.first(), rewards.last()
            bins = ["none"] if low is None or high is None else range(reward_bin(low), reward_bin(high) + 1)
            parts.append(f"({' OR '.join(facet(run, 'w', each) for each in bins)})")
        terms = ['"{}"'.format(term.replace('"', " ")) for term in filters.search.terms]
        return " AND ".join([*terms, *(parts or [facet(run)])])
