"""Times the native engine on completions of very different lengths, more of them than it samples at once."""

import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path
from random import Random

from speed import random_model, workloads

from rlcore.engines.native.opening import open_native
from rlcore.models.loading import load_frozen
from rlcore.models.metadata import load_metadata
from rlcore.types import Request

SHORTEST, LONGEST, PROMPT_TOKENS, SAMPLES = 16, 512, 100, 4


def requests(prompts: int) -> list[Request]:
    """Their token limits are spread evenly on a logarithmic scale, in a random order."""
    random = Random(0)
    limits = [round(SHORTEST * (LONGEST / SHORTEST) ** (i / (prompts - 1))) for i in range(prompts)]
    random.shuffle(limits)
    return [
        Request(tuple(random.choices(range(2, 40_000), k=PROMPT_TOKENS)), SAMPLES, 1.0, limit, seed=index)
        for index, limit in enumerate(limits)
    ]


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=random_model.SHAPES, default="smollm2-135m")
    parser.add_argument("--prompts", type=int, default=48)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = random_model.write(Path(scratch), given.shape)
        config = workloads.fixed(folder, given.prompts, LONGEST)
        policy = load_frozen(folder / "model", config)[0]
        engine, _ = open_native(policy, load_metadata(folder / "model")[0], frozenset(), config)
        began = time.perf_counter()
        groups = [group for _, group in engine.generate(requests(given.prompts))]
        seconds = time.perf_counter() - began
    tokens = sum(len(each.token_ids) for group in groups for each in group)
    print(f"{tokens:,} tokens in {seconds:.0f} s on {policy.device.type}: {tokens / seconds:,.0f} a second.")
