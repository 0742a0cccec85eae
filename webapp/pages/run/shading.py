"""A rollout's tokens, each shaded by its probability, its entropy, the sampler's gap or a teacher."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from html import escape
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

from django.utils.safestring import SafeString, mark_safe
from tokenizers import Tokenizer

from rlcore.errors import UserError
from webapp.runs.evaluations import ready_of
from webapp.runs.models import Rollout, Run
from webapp.runs.rows import whole_rows

_TOKENS_ON_A_PAGE = 10_000
_MOST_TOKENS_IN_A_CHARACTER = 8
_BY_TOKEN = ("token_ids", "logprobs", "entropies", "trainer_logprobs", "teacher_logprobs")


@dataclass(frozen=True)
class Scale:
    """The five shades of one per-token value."""

    title: str
    meaning: str
    edges: tuple[float, ...]  # between its five shades
    labels: tuple[str, ...]  # from the faintest shade
    falling: bool = False

    def shade(self, value: float) -> int:
        place = bisect_right(self.edges, value)
        return len(self.edges) - place if self.falling else place


SCALES = {
    "probability": Scale(
        "Probability",
        "The sampler's, after temperature, top-k and top-p. Stronger is less likely.",
        (0.05, 0.25, 0.6, 0.9),
        ("≥ 90%", "≥ 60%", "≥ 25%", "≥ 5%", "< 5%"),
        falling=True,
    ),
    "entropy": Scale(
        "Entropy",
        "In nats. Stronger is where the model had more choice.",
        (0.2, 0.7, 1.5, 3),
        ("< 0.2", "≥ 0.2", "≥ 0.7", "≥ 1.5", "≥ 3"),
    ),
    "gap": Scale(
        "Gap",
        "Between the sampler's and the trainer's log-probability. Should be faint.",
        (1e-4, 1e-3, 0.01, 0.1),
        ("< 0.0001", "≥ 0.0001", "≥ 0.001", "≥ 0.01", "≥ 0.1"),
    ),
}
_WITH_TEACHER = {
    "teacher": Scale(
        "Teacher",
        "The teacher's log-probability minus the sampler's. Stronger is where the teacher disagrees.",
        (-3, -1.5, -0.5, -0.1),
        ("≥ -0.1", "≥ -0.5", "≥ -1.5", "≥ -3", "< -3"),
        falling=True,
    ),
    **SCALES,
}


@dataclass(frozen=True)
class Shaded:
    """One rollout's shaded tokens, or a note on why it has none."""

    html: SafeString | None = None
    note: str = ""
    first: int = 0  # the tokens on show
    end: int = 0
    total: int = 0
    turns: Mapping[int, SafeString] = field(default_factory=dict)  # an episode's, by their messages' places


@dataclass(frozen=True)
class Shading:
    """The shaded tokens of a page's rollouts, on the scale called `name`."""

    name: str = ""
    problem: str = ""  # why no rollout is shaded
    rollouts: dict[int, Shaded] = field(default_factory=dict)  # by id
    scales: Mapping[str, Scale] = field(default_factory=SCALES.copy)  # that the run has

    @property
    def scale(self) -> Scale | None:
        return self.scales.get(self.name)


def shading(run: Run, rollouts: Sequence[Rollout], name: str, first: int = 0) -> Shading:
    """The rollouts share a page's worth of tokens, from the `first` of each."""
    scales = _WITH_TEACHER if run.config.has_teacher else SCALES
    own = _shading(run, rollouts, name, first) if name in scales and run.kind.is_ours else Shading()
    return replace(own, scales=scales)


def _shading(run: Run, rollouts: Sequence[Rollout], name: str, first: int) -> Shading:
    if not rollouts:
        return Shading(name)
    try:
        tokenizer = _tokenizer(run)
        rows = whole_rows(run.path, rollouts)
    except UserError as error:
        return Shading(name, str(error))
    except (OSError, ValueError, KeyError, TypeError):
        return Shading(
            name, f"The tokens cannot be read from {run.path}. Restore the run directory to see them."
        )
    room = _TOKENS_ON_A_PAGE // len(rollouts)
    shaded = {r.pk: _shaded(row, tokenizer, name, first, room) for r, row in zip(rollouts, rows, strict=True)}
    return Shading(name, rollouts=shaded)


def pieces(tokenizer: Tokenizer, ids: Sequence[int], first: int = 0) -> Iterator[tuple[slice, str]]:
    """The text of each token from the `first`, or of those that only together make whole characters."""
    context, start = max(0, first - 1), first  # some decoders treat the start of a text differently
    for end in range(first + 1, len(ids) + 1):
        text = tokenizer.decode(list(ids[context:end]), skip_special_tokens=False)
        if text.endswith("\ufffd") and end < len(ids) and end - start < _MOST_TOKENS_IN_A_CHARACTER:
            continue
        yield (
            slice(start, end),
            text[len(tokenizer.decode(list(ids[context:start]), skip_special_tokens=False)) :],
        )
        context, start = start, end


def _shaded(row: Mapping[str, Any], tokenizer: Tokenizer, name: str, first: int, room: int) -> Shaded:
    if row["token_ids"] is None:
        return Shaded(
            note="This group's tokens were not kept: the run keeps them for a sample of its groups "
            "(sampling.token_detail)."
        )
    turns = _turns(row) if row.get("ending") else {0: row}
    measured = {"entropy": "entropies", "gap": "trainer_logprobs"}.get(name)
    if measured and turns and all(turn.get(measured) is None for turn in turns.values()):
        why = (
            f"is left out of the loss ({row['left_out'].replace('_', ' ')})"
            if row.get("left_out")
            else "had nothing to teach"
        )
        return Shaded(
            note=f"{SCALES[name].title} was not measured: this rollout {why}, so the trainer skipped it."
        )
    *starts, total = accumulate((len(turn["token_ids"]) for turn in turns.values()), initial=0)
    end = first = first if first < total else 0
    spans: dict[int, list[str]] = {}
    for start, (place, turn) in zip(starts, turns.items(), strict=True):
        for tokens, text in pieces(tokenizer, turn["token_ids"], max(0, first - start)):
            if spans and end - first >= room:
                break
            spans.setdefault(place, []).append(_span(turn, tokens, text, name))
            end = start + tokens.stop
    html = {place: mark_safe("".join(own)) for place, own in spans.items()}
    if row.get("ending"):
        return Shaded(first=first, end=end, total=total, turns=html)
    return Shaded(html.get(0, mark_safe("")), first=first, end=end, total=total)


def _turns(row: Mapping[str, Any]) -> dict[int, Mapping[str, Any]]:
    """The tokens that the model wrote in an episode, and their values, by the place of each turn."""
    turns: dict[int, Mapping[str, Any]] = {}
    for branch in [row, *row.get("branches", ())]:
        ends = accumulate(segment["length"] for segment in branch["segments"])
        for segment, end in zip(branch["segments"], ends, strict=True):
            if segment["trainable"]:
                own = slice(end - segment["length"], end)
                turns[segment["message"]] = {key: branch[key][own] for key in _BY_TOKEN if branch.get(key)}
    return dict(sorted(turns.items()))


def _span(row: Mapping[str, Any], tokens: slice, text: str, name: str) -> str:
    values, count = _values(row, tokens), tokens.stop - tokens.start
    hover = ", ".join(f"{key} {value:.3g}" for key, value in values.items())
    if count > 1:
        hover += f", over {count} tokens"
    shade = _WITH_TEACHER[name].shade(values[name]) if name in values else 4  # it was not finite
    return f'<span class="s{shade}" title="{hover}">{escape(text, quote=False)}</span>'


def decoded(run: Run, rollout: Rollout) -> str | None:
    """An episode's text exactly as the model read and wrote it, or None if its tokens cannot be had."""
    try:
        tokenizer, [row] = _tokenizer(run), whole_rows(run.path, [rollout])
        sequences = [[*chain(b["prompt_ids"], b["token_ids"])] for b in [row, *row["branches"]]]  # type: ignore[arg-type]
    except (UserError, OSError, ValueError, KeyError, TypeError):
        return None
    texts = tokenizer.decode_batch(sequences, skip_special_tokens=False)
    return "\n\n===== A new conversation or a rewritten context: =====\n\n".join(texts) or None


def _values(row: Mapping[str, Any], tokens: slice) -> dict[str, float]:
    sampler, entropy, trainer, teacher = (
        sum(row[key][tokens]) if row.get(key) and None not in row[key][tokens] else math.nan
        for key in ("logprobs", "entropies", "trainer_logprobs", "teacher_logprobs")
    )
    values = {"probability": math.exp(sampler), "entropy": entropy, "gap": abs(trainer - sampler)}
    values["teacher"] = teacher - sampler
    return {key: value for key, value in values.items() if math.isfinite(value)}


def _tokenizer(run: Run) -> Tokenizer:
    folders = filter(None, [run.path / "tokenizer", run.path / "model", ready_of(run).get("model_folder")])
    file = next(filter(Path.is_file, (Path(folder) / "tokenizer.json" for folder in folders)), None)
    if file is None:
        raise UserError(
            "Tokens cannot be shown without the model's tokenizer.json. Copy it into "
            f"{run.path / 'tokenizer'}."
        )
    return _load(file, file.stat().st_mtime)


@lru_cache(maxsize=2)
def _load(file: Path, modified: float) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(file))
    except Exception as error:  # the library raises nothing narrower
        raise UserError(f"{file} cannot be read ({error}). Replace it with the model's own.") from None
