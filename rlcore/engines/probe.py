"""Checks at start-up that the engine samples from the policy that the trainer scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any, Protocol

from rlcore.engines.base import Engine
from rlcore.errors import UserError
from rlcore.types import ALL_TOKENS, Example, Nucleus, Request, Tokens

# Above 1 the draws reach into the tail, where temperatures differ most and rounding is scaled down.
TEMPERATURE = 1.5
_SAMPLES, _TOKENS = 4, 6
# The first spans a block of vLLM's prefix cache: 16 tokens on a GPU, 128 on a CPU.
_PROMPT_TOKENS = (130, 20)
_CLEARLY = 3  # how many times closer another explanation must be
_MOST_DOUBLINGS = 5  # of the change to an adapter
# Narrow, so that ignoring one shows through any rounding. The last also tells in which order the two apply.
_NUCLEI = (Nucleus(top_p=0.5), Nucleus(top_k=3), Nucleus(0.7, 8))


class Scoring(Protocol):
    """What the probe needs of the trainer."""

    def logprobs(
        self, examples: Sequence[Example], temperature: float, *, nucleus: Nucleus
    ) -> list[list[float]]:
        """The log-probs of each example's trained tokens, under softmax(logits / T) within the nucleus."""

    def perturb(self, on: bool) -> None:
        """Change every trained tensor, or put it back bit for bit. Asked again, an adapter moves more."""


@dataclass(frozen=True)
class _Limits:
    """In mean absolute log-prob."""

    rounding: float  # up to this, a gap needs no explanation
    agreement: float  # beyond this, it is no longer the same model
    unseen: float  # the share of a perturbation's effect that rounding may hide


_FLOAT32, _BFLOAT16 = _Limits(1e-3, 0.02, 0.01), _Limits(0.05, 0.3, 0.25)


@dataclass(frozen=True)
class _Sample:
    examples: list[Example]
    reported: list[float]

    def scored(
        self, trainer: Scoring, temperature: float = TEMPERATURE, nucleus: Nucleus = ALL_TOKENS
    ) -> list[float]:
        rows = trainer.logprobs(self.examples, temperature, nucleus=nucleus)
        return [logprob for row in rows for logprob in row]


def probe_engine(
    engine: Engine,
    trainer: Scoring,
    prompts: Sequence[Tokens],
    exact: bool,
    trains: bool,
    longest: int | None = None,
    pushed: bool = False,
    has_nucleus: bool = False,
) -> dict[str, Any]:
    """What it measured, or a `UserError` that names the fault. The engine is left awake and up to date.

    `longest` bounds a prompt and its completion; without it, they are no longer than the prompts given.
    A model that is only evaluated is `pushed` if the engine could be holding its base instead. The two may
    be closer than rounding, so only a change that the engine must follow tells them apart.
    With `has_nucleus`, the engine must also apply top-p and top-k as the trainer does.
    """
    limits = _FLOAT32 if exact else _BFLOAT16
    requests = _requests(prompts, longest or max(map(len, prompts)) + 1)
    first = _sample(engine, requests)
    narrowed = {
        nucleus: _sample(engine, [replace(each, nucleus=nucleus) for each in requests])
        for nucleus in _NUCLEI * has_nucleus
    }
    if trains:
        engine.sleep()
    expected = first.scored(trainer)
    gap = _gap(first.reported, expected)
    measured = {"temperature": TEMPERATURE, "tokens": len(expected), "gap": gap}
    if gap > limits.rounding:
        _require_temperature_once(first, expected, trainer)
    # Scored now, while the engine sleeps, but judged last: any other fault would show here too.
    nucleus_gaps = {nucleus: _median_gaps(sample, nucleus, trainer) for nucleus, sample in narrowed.items()}
    if trains or pushed:
        measured |= _follow_a_push(engine, trainer, requests, first, expected, limits)
    if not gap <= limits.agreement:
        raise UserError(
            f"The engine and the trainer disagree: their log-probs of the same tokens differ by {gap:.2g} on "
            f"average, where rounding explains up to {limits.agreement}. The engine computes another model "
            "than the one that would be trained. With vLLM, see that it is not quantised, or set this to "
            "native. With the native engine, name another model.",
            "engine.kind",
        )
    for nucleus, (within, whole) in nucleus_gaps.items():
        _require_same_nucleus(nucleus, within, whole, limits)
        measured["nucleus_gap"] = max(within, measured.get("nucleus_gap", 0))
    return measured


def _median_gaps(sample: _Sample, nucleus: Nucleus, trainer: Scoring) -> tuple[float, float]:
    """The gaps to the trainer's log-probs within the nucleus, and to those of the whole vocabulary.

    They are medians, since rounding or a tie now and then moves a likely token across the nucleus's edge.
    """
    within, whole = (
        median(abs(a - b) for a, b in zip(sample.reported, sample.scored(trainer, nucleus=each), strict=True))
        for each in (nucleus, ALL_TOKENS)
    )
    return within, whole


def _require_same_nucleus(nucleus: Nucleus, gap: float, whole: float, limits: _Limits) -> None:
    is_ignored = gap > limits.rounding and _CLEARLY * whole < gap
    if is_ignored or not gap <= limits.agreement:
        raise UserError(
            f"The engine does not apply top-p and top-k as the trainer does. At top_p {nucleus.top_p:g} and "
            f"top_k {nucleus.top_k}, its log-probs are typically {gap:.2g} from the trainer's"
            f"{', and match those of the whole vocabulary' * is_ignored}. Start a vLLM server with "
            "--logprobs-mode processed_logprobs and no logits processor, or set this to native.",
            "engine.kind",
        )


def _require_temperature_once(sample: _Sample, expected: list[float], trainer: Scoring) -> None:
    gap = _gap(sample.reported, expected)

    def explains(logprobs: list[float]) -> bool:
        return _CLEARLY * _gap(sample.reported, logprobs) < gap

    found = f"At temperature {TEMPERATURE} they are {gap:.2g} from the trainer's on average"
    if explains(sample.scored(trainer, 1.0)):
        raise UserError(
            f"The engine reports raw log-probs, from before the temperature. {found}, and match its own at "
            "1. Start a vLLM server with --logprobs-mode processed_logprobs, or set this to native.",
            "engine.kind",
        )
    divided = [logprob / TEMPERATURE for logprob in expected]
    if explains(divided) or explains(sample.scored(trainer, TEMPERATURE**2)):
        raise UserError(
            f"The engine's log-probs show double scaling: the temperature is applied twice. {found}. Start "
            "vLLM with no logits processor or plugin that scales logits, or set this to native.",
            "engine.kind",
        )


def _follow_a_push(
    engine: Engine,
    trainer: Scoring,
    requests: list[Request],
    first: _Sample,
    expected: list[float],
    limits: _Limits,
) -> dict[str, float]:
    gap = _gap(first.reported, expected)
    hidden = max(limits.rounding, _CLEARLY * gap)  # an engine could fall this far behind unnoticed
    trainer.perturb(True)
    try:
        for _ in range(_MOST_DOUBLINGS):
            if _gap(first.scored(trainer), expected) > 4 * hidden:
                break
            trainer.perturb(True)
        engine.weights_updated(0)
        second = _sample(engine, requests)  # the same prompts, so that a cache of them would be hit
        engine.sleep()
        new = second.scored(trainer)
    finally:
        trainer.perturb(False)
    old = second.scored(trainer)
    engine.weights_updated(0)

    moved, behind = _gap(new, old), _gap(second.reported, new)
    lags = behind > max(hidden, limits.unseen * moved)
    # An engine that never took the first push either may be far off both times, but says the same twice.
    deaf = moved > _CLEARLY * limits.rounding and second == first
    found = f"A change of the trainer's weights moved its log-probs by {moved:.2g} on average, and"
    if deaf or (lags and _CLEARLY * _gap(second.reported, old) < behind):
        raise UserError(
            f"The engine samples from stale weights. {found} the engine's did not follow, so it "
            "may be sampling from the base model. Restart a vLLM server, and see that nothing else loads "
            "weights into it; or set this to native.",
            "engine.kind",
        )
    if lags:
        raise UserError(
            f"The engine samples from partly stale weights, or from a stale prefix cache. {found} the "
            f"engine's are still {behind:.2g} away. vLLM may not take all of this model's tensors, or of its "
            "LoRA targets. Set this to native.",
            "engine.kind",
        )
    return {"moved": moved, "gap_after_push": behind}


def _requests(prompts: Sequence[Tokens], longest: int) -> list[Request]:
    tokens = min(_TOKENS, longest // 2)
    ordered = sorted(prompts, key=len)
    return [
        Request(prompt[: min(most, longest - tokens)], _SAMPLES, TEMPERATURE, tokens, seed=most)
        for prompt, most in zip((ordered[-1], ordered[0]), _PROMPT_TOKENS, strict=True)
    ]


def _sample(engine: Engine, requests: list[Request]) -> _Sample:
    groups = dict(engine.generate(requests))
    drawn = [(request.prompt_ids, each) for index, request in enumerate(requests) for each in groups[index]]
    return _Sample(
        [Example.completing(prompt, completion.token_ids) for prompt, completion in drawn],
        [logprob for _, completion in drawn for logprob in completion.logprobs],
    )


def _gap(these: Sequence[float], those: Sequence[float]) -> float:
    return fmean(abs(this - that) for this, that in zip(these, those, strict=True))
