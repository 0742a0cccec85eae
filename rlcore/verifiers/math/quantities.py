"""Finds the units that an answer states, and tells whether two answers' units agree."""

import re
from collections import Counter
from dataclasses import dataclass

Unit = frozenset[tuple[str, int]]  # each factor with its power

# Each unit's symbol, and its other spellings. Words also match in any case, and with a final s.
_METRIC = {
    "m": "meter metre",
    "g": "gram gramme",
    "s": "second sec",
    "L": "liter litre l",
    "N": "newton",
    "J": "joule",
    "W": "watt",
    "V": "volt",
    "A": "ampere amp",
    "Hz": "hertz",
    "Pa": "pascal",
    "eV": "electronvolt",
    "mol": "mole",
    "cal": "calorie",
    "\u03a9": "ohm \u2126",
}
_PREFIXES = {
    "n": "nano",
    "\u03bc": "micro",
    "m": "milli",
    "c": "centi",
    "k": "kilo",
    "M": "mega",
    "G": "giga",
}
_CURRENCIES = {"$": "dollar usd buck", "¢": "cent penny pennies pence", "€": "euro eur", "¥": "yen yuan"}
_CURRENCIES |= {"\u20b9": "rupee", "£": "pound gbp lb lbs"}  # "pounds" may be either
_CALENDAR = {"day": "", "week": "wk", "month": "", "year": "yr"}
_OTHERS = {
    **{"min": "minute", "h": "hour hr hrs", "decade": "", "century": "centuries"},
    **{"in": "inch inches", "ft": "foot feet", "yd": "yard", "mi": "mile", "acre": "", "ha": "hectare"},
    **{"kg": "kilo", "oz": "ounce", "ton": "tonne", "gal": "gallon", "qt": "quart", "pint": "", "cup": ""},
    **{"tsp": "teaspoon", "tbsp": "tablespoon", "atm": "atmosphere", "bar": "", "psi": "", "erg": ""},
    **{"°": "degree deg", "rad": "radian", "C": "celsius centigrade coulomb", "F": "fahrenheit farad"},
    **{"K": "kelvin", "%": "percent", "bit": "", "byte": "", "kB": "kilobyte KB", "MB": "megabyte"},
    **{"GB": "gigabyte", "TB": "terabyte", "km": "kms"},
}
_SYMBOLS = {
    spelling: symbol
    for symbol, spellings in (
        *(
            (prefix + symbol, [p + w for w in words.split() for p in [word if len(w) > 2 else prefix]])
            for symbol, words in _METRIC.items()
            for prefix, word in {"": "", **_PREFIXES}.items()
        ),
        *((symbol, words.split()) for symbol, words in (_CURRENCIES | _CALENDAR | _OTHERS).items()),
    )
    for spelling in (symbol, *spellings)
}
_SPELLINGS = {
    r"\^ ?\{? ?\\circ ?\}?|\\degree|\u00ba": "°",
    "\u2103": "°C",
    "\u2109": "°F",
    r"\\mu *\u200b?|\u00b5": "\u03bc",
    r"\\Omega": "\u03a9",
    r"\\%|\bper cent\b": "%",
    r"\\cdot|\u00b7": "*",
    r"(?<=W)h\b": "*h",
    r"(?<![a-z])mph\b": "mi/h",
    r"(?<![a-z])kph\b": "km/h",
    r"\\[,;: ]|\\q?quad|~": " ",
    r"\\[!()]": "",
    "\u00b2": "^2",
    "\u00b3": "^3",
}
_DRESSING = re.compile(r"\\(?:text|textrm|mathrm|mbox) ?\{((?:[^{}]|\{[^{}]*\})*)\}")
_UPRIGHT = "\u200b"  # stands where \text began: what follows is no variable
_GAP = f"[ {_UPRIGHT}]*"
_VALUE_END = re.compile(
    rf"(?:\d(?:{_GAP}(?:hundred|thousand|million|billion)\b)?|[}})]|\\pi)(?![\d}})]|[.,]\d)"
)
_FACTOR = re.compile(
    rf"(?P<join>{_GAP}(?:(?P<per>/|per\b|an?(?= hour))|\*|(?<=[a-z])-)?{_GAP})"
    r"(?:(?P<shape>square|sq\.?|cubic) )?(?P<name>[^\W\d_]+|[°%$¢€£])"
    rf"(?: ?\^(?P<power>\{{-?\d\}}|-?\d)|{_GAP}(?P<raised>squared|cubed)\b)?"
)
_POWERS = {"square": 2, "sq": 2, "sq.": 2, "squared": 2, "cubic": 3, "cubed": 3}
_CURRENCY_SIGN = re.compile(r"[$€£¥\u20b9](?= ?-?\.?\d| ?\\d?frac)")
_PLAIN = re.compile(r"[-+\u2212]?[\d.,{} ]+(?:[eE][-+]?\d+| ?(?:\\times|[x*\u00d7]) ?10\^\S+)?")
_LONGEST = 400


@dataclass(frozen=True)
class Quantity:
    """An answer's value and the units that it states."""

    value: str  # the text without the unit that ends it, unless that may be algebra
    units: tuple[Unit, ...] = ()

    def agrees(self, other: "Quantity") -> bool:
        """A side that states no unit agrees with any."""
        return not (self.units and other.units) or all(
            any(_same(unit, theirs) for theirs in second.units)
            for first, second in ((self, other), (other, self))
            for unit in first.units
        )


def read_quantity(text: str) -> Quantity:
    """`text` has no math delimiters, so a dollar sign in it is money."""
    if len(text) > _LONGEST:
        return Quantity(text)
    flat = _DRESSING.sub(rf"{_UPRIGHT}\1", text)
    for pattern, spelling in _SPELLINGS.items():
        flat = re.sub(pattern, spelling, flat)
    units, value, end = [], text, 0
    while number := _VALUE_END.search(flat, end):
        factors, end = _factors(flat, number.end())
        if not factors:
            continue
        before, written = flat[: number.end()], flat[number.end() : end]
        # Italic letters may be variables, as in \frac12 mg, 2 m g and 2h.
        is_plain = bool(_PLAIN.fullmatch(before)) and not re.search(r"\bm g\b", written)
        is_sure = bool(re.search(rf"[{_UPRIGHT}°%¢]|[^\W\d]{{3}}", written))
        if not (is_sure or is_plain or re.search(r"[^\W\d]{2}", written)):
            continue
        units.append(frozenset(factors.items()))
        stands_apart = is_sure or (is_plain and (written.startswith(" ") or "/" in written))
        is_last = not flat[end:].strip(f" .{_UPRIGHT}")
        # Percent and degrees are left to the comparison, where they may be factors.
        if stands_apart and is_last and list(factors) not in (["%"], ["°"]) and _is_arithmetic(before):
            value = before.replace("*", r"\cdot ")
    if sign := _CURRENCY_SIGN.search(flat):  # in "$18 per hour", the rate is not a second unit
        units = [frozenset({(sign[0], 1), *(f for unit in units[:1] for f in unit if f[1] < 0)})]
    return Quantity(value, tuple(units))


def _factors(text: str, start: int) -> tuple[dict[str, int], int]:
    """The powers of the units that follow `start`, and where they end."""
    powers: Counter[str] = Counter()
    sign = 1
    while factor := _FACTOR.match(text, start):
        name, word = factor["name"], factor["name"].lower()
        as_word = _SYMBOLS.get(word) or _SYMBOLS.get(word.removesuffix("s")) if len(word) > 2 else None
        symbol = _SYMBOLS.get(name) or as_word or (_SYMBOLS.get(word) if word in ("kg", "km", "cm") else None)
        if not symbol or (name == "in" and re.match(rf"{_GAP}[^\W\d]", text[factor.end() :])):
            break
        sign = -1 if factor["per"] else sign
        power = int((factor["power"] or "1").strip("{}"))
        powers[symbol] += sign * power * _POWERS.get(factor["shape"] or factor["raised"], 1)
        start = factor.end()
    return dict(powers), start


def _is_arithmetic(text: str) -> bool:
    return not re.search(
        rf"[^\W\d]|{_UPRIGHT}", re.sub(r"\\[a-zA-Z]+|(?<=\d)[eE](?=[-+]?\d)|x ?10\^", "", text)
    )


def _same(one: Unit, other: Unit) -> bool:
    """One side may leave out what goes without saying: the scale of degrees, or the period of a rate."""
    shorter, longer = sorted((one, other), key=len)
    if not shorter <= longer:
        return False
    is_money = any(symbol in _CURRENCIES for symbol, _ in shorter)
    return all(
        symbol in ("°", "C", "F") if power > 0 else is_money or symbol in _CALENDAR
        for symbol, power in longer - shorter
    )
