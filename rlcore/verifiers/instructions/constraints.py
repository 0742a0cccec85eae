"""The 25 IFEval constraints (Zhou et al. 2023, arXiv 2311.07911).

A check takes the reply and the constraint's kwargs, and says what is wrong, or None. A policy can
repeat one character thousands of times, so no pattern here may scan the same text from many starts.
"""

import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

_CODES = """
    af ar bg bn ca cs cy da de el en es et fa fi fr gu he hi hr hu id it ja kn ko lt lv mk ml mr ne nl no
    pa pl pt ro ru sk sl so sq sv sw ta te th tl tr uk ur vi zh zh-cn zh-tw
"""
LANGUAGES = tuple(_CODES.split())
_DETECTED_CHARACTERS = 10_000  # langdetect's own limit, which it applies only after its slow patterns
_CLOSERS = "\"')]}*_\u201d\u2019\u00bb"
_OPENERS = "\"'([{*_\u201c\u2018\u00ab"
_STOPS = (".", "!", "?", "\u0964", "\u06d4", "\u061f")  # with those of Devanagari, Urdu and Arabic
_UNSPACED_STOP = re.compile("[\u3002\uff01\uff1f]")
_ABBREVIATION = re.compile(r"(?:mrs?|ms|dr|prof|st|jr|sr|vs|inc|ltd|co|corp|mt|[a-z](?:\.[a-z]){1,3})\.")
_LETTER = re.compile(r"[^\W\d_]")
RELATIONS = ("less than", "at least")
_VERDICTS = ("My answer is yes.", "My answer is no.", "My answer is maybe.")
_WORD = re.compile(r"\w+")
_COMPOUND_WORD = re.compile(r"\w+(?:[-'\u2019.]\w+)*")
_PLACEHOLDER = re.compile(r"\[[^\[\]\n]*\]")
_BULLET = re.compile(r"-|\*(?!\*)")
_HIGHLIGHT = re.compile(r"\*\*([^*\n]+)\*\*|\*([^*\n]+)\*")
_FENCE = re.compile(r"\A```(?:json)?|```\Z", re.IGNORECASE)


def count_sentences(text: str) -> int:
    """A sentence has a letter, so the number of a list item is not one."""
    count, begun = 0, False
    words = _UNSPACED_STOP.sub("! ", text).split()
    for word, following in zip(words, [*words[1:], ""], strict=False):
        begun = begun or bool(_LETTER.search(word))
        if begun and _ends_sentence(word, following):
            count, begun = count + 1, False
    return count + begun


def _ends_sentence(word: str, following: str) -> bool:
    bare = word.lstrip(_OPENERS).rstrip(_CLOSERS)
    if not bare.endswith(_STOPS) or _ABBREVIATION.fullmatch(bare.lower()):
        return False
    if len(bare) == 2 and bare[0].isupper() and bare[0] != "I" and bare[1] == ".":  # an initial
        return False
    return not (bare.endswith(("...", "etc.")) and following[:1].islower())


def language_of(text: str) -> str | None:
    from langdetect import LangDetectException

    detector = _detectors().create()
    detector.append(text[:_DETECTED_CHARACTERS].lower())  # it skips words that are all capitals
    try:
        return str(detector.detect())
    except LangDetectException:  # no letters
        return None


@cache
def _detectors() -> Any:
    from langdetect.detector_factory import PROFILES_DIRECTORY, DetectorFactory

    factory = DetectorFactory()
    factory.set_seed(0)
    # Sorted, because its own loader takes the file system's order.
    profiles = sorted(Path(PROFILES_DIRECTORY).iterdir())
    factory.load_json_profile([profile.read_text(encoding="utf-8") for profile in profiles])
    return factory


def _counted(what: str, count: int, relation: str, bound: int) -> str | None:
    met = {"less than": count < bound, "at least": count >= bound, "exactly": count == bound}[relation]
    return None if met else f"{what}: {count}, wanted {relation} {bound}"


def _quoted(words: list[str]) -> str:
    return ", ".join(f'"{word}"' for word in words)


def _parts(reply: str, divider: str) -> list[str]:
    """A divider at the very start or end makes no part."""
    parts = [part.strip() for part in reply.split(divider)]
    return [part for index, part in enumerate(parts) if part or 0 < index < len(parts) - 1]


def _existence(reply: str, keywords: list[str]) -> str | None:
    missing = [word for word in keywords if word.lower() not in reply.lower()]
    return f"lacks {_quoted(missing)}" if missing else None


def _frequency(reply: str, keyword: str, frequency: int, relation: str) -> str | None:
    return _counted(f'uses of "{keyword}"', reply.lower().count(keyword.strip().lower()), relation, frequency)


def _forbidden_words(reply: str, forbidden_words: list[str]) -> str | None:
    used = [word for word in forbidden_words if re.search(rf"(?i)(?<!\w){re.escape(word)}(?!\w)", reply)]
    return f"uses {_quoted(used)}" if used else None


def _letter_frequency(reply: str, letter: str, let_frequency: int, let_relation: str) -> str | None:
    return _frequency(reply, letter, let_frequency, let_relation)


def _language(reply: str, language: str) -> str | None:
    found = language_of(reply) or "unknown"
    return None if language in (found, found.split("-")[0]) else f"language: {found}, wanted {language}"


def _sentences(reply: str, num_sentences: int, relation: str) -> str | None:
    return _counted("sentences", count_sentences(reply), relation, num_sentences)


def _paragraphs(reply: str, num_paragraphs: int) -> str | None:
    parts = _parts(reply, "***")
    if not all(parts):
        return "has an empty paragraph"
    return _counted("paragraphs divided by ***", len(parts), "exactly", num_paragraphs)


def _words(reply: str, num_words: int, relation: str) -> str | None:
    return _counted("words", len(_WORD.findall(reply)), relation, num_words)


def _first_word(reply: str, num_paragraphs: int, nth_paragraph: int, first_word: str) -> str | None:
    lines = "\n".join(line.strip() for line in reply.split("\n"))
    paragraphs = [part for part in lines.split("\n\n") if part.strip()]
    if fault := _counted("paragraphs", len(paragraphs), "exactly", num_paragraphs):
        return fault
    if nth_paragraph > len(paragraphs):
        return f"has no paragraph {nth_paragraph}"
    wanted = _WORD.findall(first_word.lower())
    found = _WORD.findall(paragraphs[nth_paragraph - 1].lower())[: len(wanted)]
    if found == wanted:
        return None
    return f'paragraph {nth_paragraph} starts with "{" ".join(found):.40}", wanted "{first_word}"'


def _placeholders(reply: str, num_placeholders: int) -> str | None:
    return _counted("[placeholders]", len(_PLACEHOLDER.findall(reply)), "at least", num_placeholders)


def _postscript(reply: str, postscript_marker: str) -> str | None:
    marker = postscript_marker.strip().lower().replace(". ", ".")  # "P. S." is "P.S."
    return None if marker in reply.lower().replace(". ", ".") else f'lacks "{postscript_marker}"'


def _bullets(reply: str, num_bullets: int) -> str | None:
    count = sum(bool(_BULLET.match(line.lstrip())) for line in reply.split("\n"))
    return _counted("bullets", count, "exactly", num_bullets)


def _constrained_response(reply: str) -> str | None:
    return None if any(each in reply for each in _VERDICTS) else f"has none of {_quoted([*_VERDICTS])}"


def _highlights(reply: str, num_highlights: int) -> str | None:
    count = sum(bool((bold or italic).strip()) for bold, italic in _HIGHLIGHT.findall(reply))
    return _counted("*highlights*", count, "at least", num_highlights)


def _sections(reply: str, section_spliter: str, num_sections: int) -> str | None:
    count = len(re.findall(rf"{re.escape(section_spliter.strip())}\s?\d", reply))
    return _counted(f'sections marked "{section_spliter}" and a number', count, "at least", num_sections)


def _json(reply: str) -> str | None:
    try:
        json.loads(_FENCE.sub("", reply.strip()), parse_int=str)  # int() refuses very long numbers
    except json.JSONDecodeError as error:
        return f"is not JSON ({error})"
    except RecursionError:
        return "is nested too deeply to read as JSON"
    return None


def _title(reply: str) -> str | None:
    titles = (line.partition("<<")[2].rpartition(">>")[0] for line in reply.split("\n"))
    return None if any(title.strip("<>").strip() for title in titles) else "has no <<title>>"


def _two_responses(reply: str) -> str | None:
    parts = _parts(reply, "******")
    if fault := _counted("responses divided by ******", len(parts), "exactly", 2):
        return fault
    if not all(parts):
        return "has an empty response"
    return "the two responses are the same" if parts[0] == parts[1] else None


def _repeat_prompt(reply: str, prompt_to_repeat: str) -> str | None:
    repeats = reply.strip().lower().startswith(prompt_to_repeat.strip().lower())
    return None if repeats else "does not start with the request"


def _end_phrase(reply: str, end_phrase: str) -> str | None:
    text, phrase = (each.strip().strip('"').lower() for each in (reply, end_phrase))
    return None if text.endswith(phrase) else f'does not end with "{end_phrase}"'


def _quotation(reply: str) -> str | None:
    text = reply.strip()
    return None if len(text) > 1 and text[0] == text[-1] == '"' else "is not wrapped in double quotes"


def _capital_words(reply: str, capital_frequency: int, capital_relation: str) -> str | None:
    count = sum(word.isupper() for word in _COMPOUND_WORD.findall(reply))
    return _counted("words in capitals", count, capital_relation, capital_frequency)


def _english_capital(reply: str) -> str | None:
    count = sum(map(str.islower, reply))
    return _counted("lower-case letters", count, "exactly", 0) or _language(reply, "en")


def _english_lowercase(reply: str) -> str | None:
    count = sum(map(str.isupper, reply))
    return _counted("capital letters", count, "exactly", 0) or _language(reply, "en")


def _no_comma(reply: str) -> str | None:
    return _counted("commas", reply.count(","), "exactly", 0)


CHECKS: dict[str, Callable[..., str | None]] = {
    "keywords:existence": _existence,
    "keywords:frequency": _frequency,
    "keywords:forbidden_words": _forbidden_words,
    "keywords:letter_frequency": _letter_frequency,
    "language:response_language": _language,
    "length_constraints:number_sentences": _sentences,
    "length_constraints:number_paragraphs": _paragraphs,
    "length_constraints:number_words": _words,
    "length_constraints:nth_paragraph_first_word": _first_word,
    "detectable_content:number_placeholders": _placeholders,
    "detectable_content:postscript": _postscript,
    "detectable_format:number_bullet_lists": _bullets,
    "detectable_format:constrained_response": _constrained_response,
    "detectable_format:number_highlighted_sections": _highlights,
    "detectable_format:multiple_sections": _sections,
    "detectable_format:json_format": _json,
    "detectable_format:title": _title,
    "combination:two_responses": _two_responses,
    "combination:repeat_prompt": _repeat_prompt,
    "startend:end_checker": _end_phrase,
    "startend:quotation": _quotation,
    "change_case:capital_word_frequency": _capital_words,
    "change_case:english_capital": _english_capital,
    "change_case:english_lowercase": _english_lowercase,
    "punctuation:no_comma": _no_comma,
}
