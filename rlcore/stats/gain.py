"""Where a change came from: answers that were cut off, their format, or the rest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import itemgetter
from statistics import fmean
from typing import Any

from rlcore.stats.paired import UNCLEAR, Answer, Matched, accuracy_change, mean_change, restricted
from rlcore.units import percent

CAUSES = ("truncation", "format", "other")
_MOST, _NEARLY_ALL = 1 / 2, 2 / 3  # of the change
_NONE_FINISHED = "No problem was finished on both sides, so nothing else can be compared."
# The caveat's word; what was learned; what a gain is from; what a loss is from.
_WORDS = {
    "format": ("format", "the answer format", "the answer format", "right answers in the wrong format"),
    "truncation": ("truncation", "to finish in time", "finishing in time", "answers that were cut off"),
    "both": (
        "format and truncation",
        "the answer format and to finish in time",
        "the answer format and finishing in time",
        "answers that were cut off or in the wrong format",
    ),
}


def is_cut_off(answer: Answer) -> bool:
    """At the run's token limit, or in any turn at an agent's own."""
    return answer["finish_reason"] == "length" or bool(answer.get("cut_turns"))


def _why_wrong(answer: Answer) -> str:
    if is_cut_off(answer):
        return "truncation"
    return "format" if answer["lenient_correct"] else "other"


def explain(matched: Sequence[Matched], change: Mapping[str, Any]) -> dict[str, Any]:
    """The verdict's fields that say where its `change` came from."""
    if matched[0][1][0]["finish_reason"] is None:  # another trainer's logs do not say why an answer is wrong
        return dict.fromkeys(("gain_by", "change_by", "lenient", "caveat", "summary"))
    gain_by, change_by = dict.fromkeys(CAUSES, 0), dict.fromkeys(CAUSES, 0.0)
    for by_cause in filter(None, map(_shares, matched)):
        main = _largest(by_cause)
        gain_by[main] += 1 if by_cause[main] > 0 else -1
        for cause, part in by_cause.items():
            change_by[cause] += part
    change_by = {cause: total / len(matched) for cause, total in change_by.items()}
    lenient = accuracy_change(matched, _leniently_right, change["method"] == "bootstrap")
    caveat, summary = _words(matched, change, change_by, lenient)
    return {
        "gain_by": gain_by,
        "change_by": change_by,
        "lenient": lenient,
        "caveat": caveat,
        "summary": summary,
    }


def explain_score(matched: Sequence[Matched], change: Mapping[str, Any]) -> dict[str, str]:
    """A caveat and a summary, when most of a clear change in the mean score goes with being cut off."""
    if change["conclusion"] == UNCLEAR:
        return {}
    total, moved = change["after"] - change["before"], 0.0
    for old, new in matched:
        worse, better = (old, new) if total > 0 else (new, old)
        fewer = max(0.0, fmean(map(is_cut_off, worse)) - fmean(map(is_cut_off, better)))
        moved += fewer * (fmean(row["score"] for row in new) - fmean(row["score"] for row in old))
    if moved / len(matched) / total <= _MOST:
        return {}
    evidence = _NONE_FINISHED
    if finished := restricted(matched, lambda row: not is_cut_off(row)):
        rest = mean_change(finished, itemgetter("score"))
        evidence = (
            f"Without cut-off answers ({len(finished)} of {len(matched)} problems), the mean score went from "
            f"{rest['before']:.3g} to {rest['after']:.3g}: {rest['conclusion']}."
        )
    word, _, gained, lost = _WORDS["truncation"]
    claim = f"Most of the gain is from {gained}." if total > 0 else f"Most of the loss is from {lost}."
    return {"caveat": f"mostly {word}", "summary": f"{claim} {evidence}"}


def main_cause(sides: Matched) -> str | None:
    """What `gain_by` counts the problem under; None if it did not change."""
    return _largest(by_cause) if (by_cause := _shares(sides)) else None


def _largest(by_cause: Mapping[str, float]) -> str:
    return max(by_cause, key=lambda cause: abs(by_cause[cause]))


def _leniently_right(answer: Answer) -> bool:
    return bool(answer["correct"] or answer["lenient_correct"])


def _uses_tools(side: Sequence[Answer]) -> bool:
    """Whether any call reached its tool. An index of the rows has that as `uses_tools`, without the calls."""
    errors = (call["error"] for row in side for call in row.get("calls") or ())
    return any(row.get("uses_tools") for row in side) or any(each in (None, "exception") for each in errors)


def _shares(sides: Matched) -> dict[str, float]:
    """One problem's change, shared between the kinds of wrong answer that its better side has less of."""
    old, new = (sum(row["correct"] for row in side) / len(side) for side in sides)
    if old == new:
        return {}
    worse, better = sides if new > old else sides[::-1]
    if _uses_tools(better) and not _uses_tools(worse):  # without them, no room or format would have helped
        return {"other": new - old}
    had, has = (Counter(_why_wrong(row) for row in side if not row["correct"]) for side in (worse, better))
    fewer = {cause: max(0.0, had[cause] / len(worse) - has[cause] / len(better)) for cause in CAUSES}
    # A cut-off answer can be right too, so the limit explains only as many as no longer reach it.
    cut, still_cut = ([row for row in side if is_cut_off(row)] for side in (worse, better))
    finished = max(0.0, len(cut) / len(worse) - len(still_cut) / len(better))
    if (unexplained := fewer["truncation"] - finished) > 0:
        in_format = fmean(bool(row["lenient_correct"]) for row in cut if not row["correct"])
        fewer["truncation"] = finished
        fewer["format"] += unexplained * in_format
        fewer["other"] += unexplained * (1 - in_format)
    return {cause: (new - old) * part / sum(fewer.values()) for cause, part in fewer.items()}


def _words(
    matched: Sequence[Matched], change: Mapping[str, Any], by: Mapping[str, float], lenient: Mapping[str, Any]
) -> tuple[str | None, str | None]:
    """A label and a sentence or two, when most of a clear change is not in what the model can solve."""
    if change["conclusion"] == UNCLEAR:
        return None, None
    total = change["after"] - change["before"]
    shares = {"format": by["format"] / total, "truncation": by["truncation"] / total}
    cause = max(shares, key=shares.__getitem__)
    if shares[cause] <= _MOST or min(shares.values()) >= 1 - _NEARLY_ALL:
        cause, shares["both"] = "both", sum(shares.values())
    if shares[cause] <= _MOST:
        return None, None

    rest: Mapping[str, Any] | None = lenient
    reading = "Read leniently"
    if cause != "format":
        finished = restricted(matched, lambda row: not is_cut_off(row) or _leniently_right(row))
        sampled = change["method"] == "bootstrap"
        rest = accuracy_change(finished, _leniently_right, sampled) if finished else None
        reading = f"Read leniently and without cut-off answers ({len(finished)} of {len(matched)} problems)"
    evidence = _NONE_FINISHED
    if rest:
        still = "still " * (rest["conclusion"] == change["conclusion"])
        evidence = (
            f"{reading}, accuracy went from {percent(rest['before'])} to {percent(rest['after'])}: "
            f"{still}{rest['conclusion']}."
        )

    word, learned, gained, lost = _WORDS[cause]
    # A rest that is unclear but large may well be real, so "only" needs it to be small too.
    if shares[cause] >= _NEARLY_ALL and not (rest and rest["conclusion"] == change["conclusion"]):
        claim = f"The model only learned {learned}." if total > 0 else f"The loss is only from {lost}."
        return f"{word} only", f"{claim} {evidence}"
    claim = f"Most of the gain is from {gained}." if total > 0 else f"Most of the loss is from {lost}."
    return f"mostly {word}", f"{claim} {evidence}"
