"""The words under which an episode is indexed, one for each filter by tool, error or ending that finds it."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from django.db.models import Case, Q, When

from rlcore.rundir.transcript import ERRORS, NO_TOOL

ERROR_FILTERS = {"any": "Some error", "none": "No error", **ERRORS, "invalid": "Invalid call"}
MARKS = ("forfeit", "cut_turns")  # the fields of which a verdict asks only whether they are empty


def is_marked(field: str) -> Case:
    return Case(When(tags__contains=f" {_tag(field)} ", then=True), default=False)


class EpisodeFilter(NamedTuple):
    """What an episode must have. With a tool, the error is that of a call to this tool."""

    tool: str = ""
    error: str = ""
    ending: str = ""

    @property
    def tags(self) -> list[str]:
        """An episode passes if it has them all."""
        calls = [(NO_TOOL, ""), ("", self.error)] if self.tool == NO_TOOL else [(self.tool, self.error)]
        return [_tag(*each) for each in calls if any(each)] + [_tag(self.ending)] * bool(self.ending)

    @property
    def condition(self) -> Q:
        """For rows that another index has already narrowed down, such as one evaluation's answers."""
        return Q(*(("tags__contains", f" {tag} ") for tag in self.tags))


def tags_of(episode: Mapping[str, Any]) -> str:
    """Each has a space on either side, so that SQL can look for a whole one."""
    calls, found = episode["calls"], set()
    for tool in {"", *(call["tool"] or "" for call in calls)}:
        errors = {call["error"] for call in calls if call["error"] and tool in ("", call["tool"])}
        errors |= {"", "any" if errors else "none", *["invalid"] * bool(errors - {"exception"})}
        found |= {_tag(tool, error) for error in errors if tool or error}
    if all(call["error"] not in (None, "exception") for call in calls):
        found.add(_tag(NO_TOOL, ""))
    found |= {_tag(field) for field in MARKS if episode.get(field)}
    return f" {' '.join(sorted({*found, _tag(episode['ending'])}))} "


def _tag(*parts: str) -> str:
    """A tool's name may have any characters, and an index takes only words."""
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=6).hexdigest()
