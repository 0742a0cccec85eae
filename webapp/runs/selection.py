"""The runs that an address or a form names."""

import re

from django.db.models import QuerySet
from django.http import QueryDict
from django.urls import reverse

from webapp.runs.models import Run

MOST_COMPARED = 24
_MOST_NAMED = 500


def named(query: QueryDict, name: str = "runs") -> list[int]:
    """The numbers in `runs=1,2&runs=3`, each once, in that order."""
    words = re.split(r"[\s,]+", ",".join(query.getlist(name)))
    return list(dict.fromkeys(int(w) for w in words if re.fullmatch(r"[0-9]{1,18}", w)))[:_MOST_NAMED]


def with_parents() -> QuerySet[Run]:
    return Run.existing().select_related("parent", "owner").defer("log_tail", "parent__log_tail")


def fetch(pks: list[int]) -> list[Run]:
    """Those that exist, in that order, each knowing its place in the queue."""
    found = with_parents().in_bulk(pks)
    queue = Run.objects.filter(status=Run.Status.QUEUED).order_by("pk").values_list("pk", flat=True)
    for position, pk in enumerate(queue, 1):
        if pk in found:
            found[pk].position = position
    return [found[pk] for pk in pks if pk in found]


def address(page: str, runs: list[Run]) -> str:
    return f"{reverse(page)}?runs={','.join(str(run.pk) for run in runs)}"
