"""Quantities as the pages and the command line write them."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    """The count with its noun, as in "1 pair" and "1,200 pairs"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def describe_rate(share: float | None, interval: Sequence[float]) -> str:
    """A share with its interval, as in "62.0% (55.1% to 68.4%)"."""
    return "unscored" if share is None else f"{share:.1%} ({interval[0]:.1%} to {interval[1]:.1%})"


def duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def percent(share: float) -> str:
    """Whole, unless that would make 199 of 200 look like all, or 1 of 500 like none."""
    decimals = next((count for count in range(4) if 0 < round(100 * share, count) < 100), 0)
    return f"{share:.{decimals}%}"


def digits_apart(values: Sequence[float], least: int) -> int:
    """Returns how many significant digits it takes for these values to read differently."""
    enough = (n for n in range(least, 9) if len({f"{value:.{n}g}" for value in values}) == len(set(values)))
    return next(enough, 9)
