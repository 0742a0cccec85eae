"""The `choice` verifier, and how it finds a question's lettered options and the one that a reply chooses."""

import re
from string import ascii_uppercase

from rlcore.types import Problem, Score
from rlcore.verifiers.base import MISSING_REFERENCE, NO_ANSWER, Verifier, failure

Options = dict[str, str]  # each letter's text
_DRESSED = re.compile(r"\\(?:text\w*|math(?:rm|bf|sf)|mbox|boxed)\s*\{((?:[^{}]|\{[^{}]*\})*)\}")
_NOISE = re.compile(r"\\[()\[\]]|[*`$\"\u201c\u201d]|__|<\|\w+\|>")
_SPACE = re.compile(r"(?:\\q?quad|\\[,;: ]|~|[^\S\n])+")
_LETTER = re.compile(r"[(\[{']? ?([A-Za-z]) ?[)\]}']?[.:]?")
_LINE_LABEL = re.compile(r"^ ?(?:- )?[(\[]?([A-Za-z])[.):\]](?: |$)", re.MULTILINE)
_INLINE_LABEL = re.compile(r"(?<!\S)\(?([A-Za-z])[.):] ")
# In a marked reply, a mention of option C is «C», or «C¦ if it is by the option's text alone.
_MARK = "«[A-Z][»¦]"
_ONLY_MARKS = rf"(?:{_MARK}|[^\w«\n]|\b(?:or|and|option|choice)\b)*"
_CAPITAL = r"(?<![\w'\u2019\u00b0^\\])(?<!\w\.)[A-Z](?![\w'\u2019+#]|\.\w)"
_ARTICLE = r"(?<![Oo]ption )[AI] (?!(?:is|or|and|because|since|as|seems|would|must)\b)[^\W\d]"
_SMALL = r"(?<!\w)\([a-z]\)|(?:^|(?<=is )|(?<=: )|(?<=or )|(?<=\n))[a-z](?=\)|[.,]?(?:\n|$)|[.,] | or\b)"
# Where a letter is a label, and not an initial as in "John F. Kennedy".
_LABEL_START = r"(?:^|(?<=\n)|(?<=\bis )|(?<=: )|(?<=\b[Oo]ption )|(?<=\b[Cc]hoice )|(?<=[(\[]))"
_STATED = re.compile(
    r"\b(?:answer|(?:correct|right|best) (?:option|choice|one))"
    r"(?:(?: to [\w ]{1,30}?)? (?:is|(?:would|must|should) be)\b ?:?| ?[:=])"
    r"|\bI(?:'d|'ll| would| will)? (?:choose|pick|select|go with)\b",
    re.IGNORECASE,
)
_CONCLUDED = re.compile(r"\b(?:so|therefore|thus|hence)\b", re.IGNORECASE)
_AFFIRMED = re.compile(rf"{_MARK}\W* is (?:the )?(?:correct|right|best|answer)\b")
_LEADING = re.compile(
    r"[^\w«]*(?:(?:option|choice) \W?)?«[A-Z](?:»(?:[^\w ]| [^\w]| because\b| since\b)|¦[.\n])",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(
    r"[.!;](?:\s|$)|\n|\b(?:because|since|which|while|whereas|rather than)\b"
    r"|, as\b|[,(] ?not\b|(?:and|but) not\b"
)
_DENIED = re.compile(
    rf"(?:\b(?:not|never|neither|except|but)|n['\u2019]t)\b[^«]{{0,12}}«"
    rf"|{_MARK}\W* (?:is (?:not (?:the )?(?:correct|right|answer|it)|wrong|incorrect)|isn['\u2019]t)\b",
    re.IGNORECASE,
)
_ALTERNATIVE = re.compile(
    rf"(?:(?:^|[.!;,(\n]) ?or|\b(?:maybe|perhaps|possibly|(?:could|might|may)(?: also)? be))\b[^«.\n]{{0,16}}"
    rf"({_MARK})|({_MARK})\W* (?:is also|(?:could|might|may) (?:also )?be) (?:correct|right|possible)",
    re.IGNORECASE,
)
_LONGEST = 4000  # of a longer reply, only the two ends are read


class ChoiceVerifier(Verifier):
    """Scores 1 if the answer chooses the option whose letter is the reference, and no other."""

    def objection(self, problem: Problem) -> str | None:
        if not problem.reference.strip():
            return MISSING_REFERENCE
        if not (letter := bare_letter(problem.reference)):
            return (
                "the reference is not an option's letter (give a letter such as C, or use the exact verifier)"
            )
        if (options := options_of(problem.question)) and letter not in options:
            return "the reference is the letter of no option in the prompt (correct it, or add the option)"
        return None

    def score_one(self, problem: Problem, answer: str | None) -> Score:
        if objection := self.objection(problem):
            return failure(objection, answer)
        if not answer:
            return NO_ANSWER
        options, right = options_of(problem.question), str(bare_letter(problem.reference))
        reference = f"The reference is {right}" + (f' ("{options[right][:80]}").' if options else ".")
        match chosen(answer, options):
            case []:
                sought = f"a letter from A to {max(options)}, or an option's text" if options else "a letter"
                return Score(0.0, "no_answer", None, f"No choice found: looked for {sought}. {reference}")
            case [letter]:
                # Datasets do repeat an option, and then either letter is right.
                is_right = letter == right or bool(options.get(letter) and options[letter] == options[right])
                return Score(float(is_right), "ok", letter, f"Chose {letter}. {reference}")
            case letters:
                named = f"{', '.join(letters[:-1])} and {letters[-1]}"
                return Score(0.0, "ok", answer, f"Names {named}, by letter or text, and not one. {reference}")


def undressed(text: str) -> str:
    """Without Markdown's and LaTeX's typesetting."""
    for _ in range(3):
        text = _DRESSED.sub(r"\1", text)
    return _SPACE.sub(" ", _NOISE.sub("", text)).strip()


def bare_letter(text: str) -> str | None:
    """The capital of `C`, `(c)` or `**C.**`, when there is nothing else."""
    letter = _LETTER.fullmatch(undressed(text))
    return letter[1].upper() if letter else None


def options_of(question: str) -> Options:
    """The last run of labels from A on, so that worked examples before it do not count."""
    text = undressed(question)
    for pattern in (_LINE_LABEL, _INLINE_LABEL):
        runs: list[list[re.Match[str]]] = []
        for label in pattern.finditer(text):
            if label[1] in "Aa":
                runs.append([label])
            elif runs and ord(label[1]) == ord(runs[-1][-1][1]) + 1:
                runs[-1].append(label)
        if run := next((run for run in reversed(runs) if len(run) > 1), None):
            ends = [*(label.start() for label in run[1:]), len(text)]
            texts = [text[label.end() : end].strip() for label, end in zip(run, ends, strict=True)]
            texts[-1] = texts[-1].partition("\n")[0]  # an instruction may follow
            return {letter: " ".join(t.split()) for letter, t in zip(ascii_uppercase, texts, strict=False)}
    return {}


def chosen(reply: str, options: Options) -> list[str]:
    """The letters that the reply puts forward: one if it commits itself, and several if it hedges.

    The last statement of an answer counts, as the last box does. Other options may be discussed around it.
    """
    if (letter := bare_letter(reply)) and (letter in options or not options):
        return [letter]
    if len(reply) > _LONGEST:
        reply = f"{reply[: _LONGEST // 2]} ...\n... {reply[-_LONGEST // 2 :]}"
    text = _marked(undressed(reply), options)
    for cue in reversed(list(_STATED.finditer(text))):
        if letters := _put_forward(text[cue.end() :]):
            is_alternative = re.search(r"\bor (?:\w+ ){0,3}$", text[: cue.start()], re.IGNORECASE)
            return _letters(text) if is_alternative else letters
    clauses = _CLAUSE_END.split(text)
    if affirmed := [clause for clause in clauses if _AFFIRMED.search(clause)]:
        return _letters(" ".join(affirmed) + _alternatives(text))
    lines = [line for line in text.split("\n") if line.strip()]
    labelled = [line for line in lines if re.match(r"[^\w«]*«.»", line)]
    bare = [line for line in lines if "«" in line and re.fullmatch(_ONLY_MARKS, line)]
    leads = _LEADING.match(text) and (len(labelled) < 2 or lines[0] in bare)  # or it goes through them all
    if leads and len(letters := _put_forward(text)) == 1:
        return letters
    if (cues := list(_CONCLUDED.finditer(text))) and (letters := _put_forward(text[cues[-1].end() :])):
        return letters
    if bare and bare == lines[-1:]:
        return _letters(bare[0])
    letters = _letters(text)
    return [] if len(letters) == 1 and all(_DENIED.search(c) for c in clauses if "«" in c) else letters


def _marked(reply: str, options: Options) -> str:
    """Longer texts are looked for first, so that the option "both A and B" is not a mention of A."""
    texts = {letter: text.rstrip(".,;") for letter, text in options.items() if text.rstrip(".,;")}
    ranked = sorted(texts, key=lambda letter: -len(texts[letter]))
    words = {
        letter: re.escape(texts[letter]).replace(r"\ ", r"\s+") + r"(?![\w/^]|[.,]\d)" for letter in texts
    }
    patterns = [(f"«{o}»", rf"(?<!\w)\(?(?i:{o}[.):,]? [-(]? ?{words[o]})") for o in ranked]
    patterns += [
        (f"«{o}¦", rf"(?<![\w/^])(?<!\d[.,])(?<!-(?=\d))(?{flag}:{words[o]})")
        for length in dict.fromkeys(len(texts[o]) for o in ranked)
        for flag in ("", "i")  # the genotypes Aa and AA differ only in their case
        for o in ranked
        if len(texts[o]) == length and texts[o].upper() not in options
    ]
    if words:  # a label that no option has contradicts the text beside it, as another option's does
        any_text = f"(?i:{'|'.join(words.values())})"
        patterns += [
            (f"«{o}»", rf"{_LABEL_START}\(?(?i:{o})(?=(?:[.):\]]| [-(]) ?{any_text})")
            for o in ascii_uppercase
            if o not in options and re.search(rf"\b{o}\b", reply, re.IGNORECASE)
        ]
    mention = "|".join([*(f"({pattern})" for _, pattern in patterns), _SMALL, rf"(?!{_ARTICLE}){_CAPITAL}"])

    def mark(match: re.Match[str]) -> str:
        if match.lastindex:
            return patterns[match.lastindex - 1][0]
        letter = match[0].strip("()").upper()
        return f"«{letter}»" if letter in options or not options else match[0]

    return re.sub(mention, mark, reply.replace("«", ""))


def _put_forward(text: str) -> list[str]:
    """What the text's first clause names, with whatever the rest lists or offers instead."""
    text = text.lstrip(" ,:\n")
    clause = _CLAUSE_END.split(text, maxsplit=1)[0]
    if "«" not in clause or _DENIED.search(clause):
        return []
    run = re.match(rf"{_ONLY_MARKS}(?![ )]*[\w«])", text, re.IGNORECASE)
    listed = [line for line in text.split("\n") if re.fullmatch(_ONLY_MARKS, line, re.IGNORECASE)]
    return _letters(" ".join([clause, run[0] if run else "", *listed, _alternatives(text)]))


def _alternatives(text: str) -> str:
    return "".join(before or after for before, after in _ALTERNATIVE.findall(text))


def _letters(text: str) -> list[str]:
    return sorted(set(re.findall("«([A-Z])", text)))
