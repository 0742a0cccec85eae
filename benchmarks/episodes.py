"""The speed of episodes: python benchmarks/episodes.py {trl,waits,turns}.

trl:    a step on four-turn episodes with instant tools, beside TRL's `environment_factory`.
waits:  sampling with tools that take 0 to 2 seconds, beside the least that it could take.
turns:  the cost of an update for each distinct token, at 4 and 40 turns.

TRL takes only chat templates that it knows, so the model gets Qwen2.5's, and is first taught to follow the
trail of trail.py in it. --keep saves that model for the next time.
"""

import argparse
import asyncio
import gc
import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import datasets
import torch
import trl
from trail import PLACES, PROMPT, Trail, sign
from transformers import PrinterCallback
from transformers.utils import get_json_schema
from trl.chat_template_utils import qwen2_5_chat_template, qwen3_chat_template
from trl_clock import Clock, like_ours, now

import rlcore
from rlcore.algo.advantages import compute_advantages
from rlcore.config import RunConfig, validate
from rlcore.distributed.world import World
from rlcore.envs.base import Outcome
from rlcore.kinds.grpo.run import update_policy
from rlcore.kinds.sampling import Sampling, open_sampling
from rlcore.models.hub import find_model
from rlcore.models.tree import PrefixTree
from rlcore.models.turns import TurnEncoder
from rlcore.rollouts.transcript import Limits, Transcript
from rlcore.tasks.assignment import open_assignments
from rlcore.types import Completion, Group, Message, Request, Rollout, Score, Segment
from rlcore.verifiers.registry import Verifiers

_TOOLS = [get_json_schema(Trail().visit)]
_GROUP, _TOKENS = 8, 400


def walk(draw: Random, calls: int) -> list[Message]:
    """A whole episode, as the model should play it."""
    place = draw.choice(PLACES)
    messages: list[Message] = [{"role": "user", "content": PROMPT.format(place)}]
    for number in range(1, calls + 1):
        call = {"type": "function", "function": {"name": "visit", "arguments": {"place": place}}}
        place = draw.choice(PLACES)
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "content": sign(draw, place, number == calls)})
    return [*messages, {"role": "assistant", "content": f"It ends at the {place}."}]


def taught(name: str, folder: Path) -> Path:
    if not (model := folder / "taught" / "model").exists():
        shutil.copytree(find_model(name), base := folder / "base", dirs_exist_ok=True)
        (base / "chat_template.jinja").write_text(qwen2_5_chat_template)
        rows = [{"messages": walk(Random(row), 1 + row % 3), "tools": _TOOLS} for row in range(120)]
        data = {"kind": "sft", "steps": 30, "model": {"name": base}, "tasks": [{"source": rows}]}
        data |= {"sft": {"rows_per_step": 4}, "optimizer": {"learning_rate": 2e-4, "decay": "linear"}}
        rlcore.train(data | {"eval": {"problems": 0}}, folder / "taught", quiet=True)
    return model


def trails(count: int, wait: float = 0.0, is_shared: bool = False) -> list[dict[str, Any]]:
    prompts = ([{"role": "user", "content": PROMPT.format(PLACES[i % len(PLACES)])}] for i in range(count))
    return [{"prompt": p, "trail": i, "wait": wait, "is_shared": is_shared} for i, p in enumerate(prompts)]


@contextmanager
def opened(model: Path, rows: Sequence[Any], tokens: int = _TOKENS) -> Iterator[tuple[RunConfig, Sampling]]:
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "rows.jsonl")).write_text("\n".join(map(json.dumps, rows)))
        environment = f"{Path(__file__).with_name('trail.py')}:Trail"
        task = {"source": str(source), "environment": environment, "max_turns": 4}
        data = {"model": {"name": str(model)}, "tasks": [task], "eval": {"problems": 0}}
        config = validate(data | {"sampling": {"max_tokens": tokens}, "engine": {"kind": "native"}})
        assignments = open_assignments(config, "problems", {}, _unheard)
        with (
            Verifiers(config) as verifiers,
            open_sampling(config, assignments, verifiers, World(), _unheard, _unheard) as sampling,
        ):
            update_policy(config, sampling.trainer, _play(config, sampling, 1, 2), 1)  # a warm-up
            yield config, sampling


def _play(config: RunConfig, sampling: Sampling, prompts: int, size: int = _GROUP) -> list[Group]:
    drawn = sampling.mix.draw(prompts)
    groups = sampling.collector.collect(drawn, size, 1.0, _TOKENS, str(sampling.mix.drawn), _unheard)
    return [compute_advantages(group, config) for group in groups]


def beside_trl(model: Path, prompts: int, steps: int, micro_batches: Sequence[int]) -> None:
    print("| results | trainer | step | sampling | turns | the model's tokens |\n" + "| --- " * 6 + "|")
    for is_shared, results in ((True, "follow from the call"), (False, "all differ")):
        rows, timed = trails(prompts * steps, is_shared=is_shared), []
        with opened(model, rows) as (config, sampling):
            for step in range(steps):
                started = now()
                groups = _play(config, sampling, prompts)
                sampled = now()
                sampling.engine.sleep()
                update_policy(config, sampling.trainer, groups, 1)
                sampling.engine.weights_updated(step)
                played = [r.completion for group in groups for r in group.rollouts]
                turns = fmean(len(each.episode.replies) for each in played if each.episode)
                timed.append(
                    (now() - started, sampled - started, turns, fmean(len(c.written) for c in played))
                )
        del sampling
        ours = _print_row(results, "Rollscope", timed)
        theirs = []
        for size in micro_batches:
            gc.collect()
            name = f"TRL {trl.__version__}, micro-batches of {size}"
            theirs.append(_print_row(results, name, _with_trl(config, rows, prompts, size)))
        print(f"| | **{min(theirs) / ours:.1f} times as fast** | | | | |", flush=True)


def _print_row(results: str, trainer: str, timed: Sequence[Sequence[float]]) -> float:
    step, sampling, turns, tokens = map(fmean, zip(*timed, strict=True))
    print(
        f"| {results} | {trainer} | {step:.1f} s | {sampling:.1f} s | {turns:.2f} | {tokens:.0f} |",
        flush=True,
    )
    return step


def _with_trl(config: RunConfig, rows: list[Any], prompts: int, micro_batch: int) -> list[tuple[float, ...]]:
    with tempfile.TemporaryDirectory() as out:
        settings = trl.GRPOConfig(
            out,
            max_steps=len(rows) // prompts,
            num_generations=_GROUP,
            max_completion_length=_TOKENS,
            max_tool_calling_iterations=3,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=prompts * _GROUP // micro_batch,
            logging_steps=1,
            **{
                k: v
                for k, v in like_ours(config).items()
                if k not in ("max_length", "train_sampling_strategy")
            },
        )
        trainer = trl.GRPOTrainer(
            config.model.name,
            args=settings,
            train_dataset=datasets.Dataset.from_list(rows),
            environment_factory=Trail,  # type: ignore[arg-type]
            callbacks=[clock := Clock()],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.model(
            torch.ones(2, 64, dtype=torch.long, device=trainer.model.device)
        ).logits.sum().backward()
        trainer.optimizer = torch.optim.AdamW(trainer.model.parameters(), 0.0, fused=True)
        trainer.optimizer.step()  # so that allocating its state is not timed
        trainer.model.zero_grad()
        sampling, generate = [], trainer._generate

        def timed(*arguments: Any) -> Any:
            started, result = now(), generate(*arguments)
            sampling.append(now() - started)
            return result

        trainer._generate = timed  # type: ignore[method-assign, assignment]
        trainer.train()
    logs = zip(clock.seconds, sampling, trainer.state.log_history, strict=False)
    return [(*times, 1 + log["tools/call_frequency"], log["completions/mean_length"]) for *times, log in logs]


def with_waits(model: Path, prompts: int, steps: int) -> None:
    """The model's own work is what sampling takes when the tools are instant."""
    seconds: dict[float, list[tuple[float, float]]] = {0.0: [], 2.0: []}
    for wait, timed in seconds.items():
        with opened(model, trails(prompts * steps, wait)) as (config, sampling):
            for _ in range(steps):
                started, groups = now(), _play(config, sampling, prompts)
                episodes = [r.completion.episode for group in groups for r in group.rollouts]
                timed.append((now() - started, max(each.waiting_seconds for each in episodes if each)))
    work = fmean(each for each, _ in seconds[0.0])
    sampled, waits = map(fmean, zip(*seconds[2.0], strict=True))
    print("| episodes | the model's own work | the slowest episode's waits | sampling | over the longer |")
    print("| --- " * 5 + "|")
    times = " | ".join(f"{each:.1f} s" for each in (work, waits, sampled))
    print(f"| {prompts * _GROUP} | {times} | {sampled / max(work, waits):.2f} |")


def by_turns(model: Path) -> None:
    """The turns are written, not sampled, so that there are exactly so many."""
    print("| history | turns | tokens, turn by turn | distinct tokens | update | for 1,000 distinct |")
    print("| --- " * 6 + "|")
    with opened(model, trails(2), 4096) as (config, sampling):
        tokenizer, [prompt] = sampling.trainer.model.tokenizer, sampling.mix.draw(1)
        for history, template in (("kept", qwen2_5_chat_template), ("rewritten", qwen3_chat_template)):
            tokenizer.chat_template = template
            encoder = TurnEncoder(tokenizer, [tokenizer.eos_token_id], False)
            for turns, size in ((4, 16), (40, 2)):
                walks = (asyncio.run(_written(encoder, tokenizer, Random(i), turns)) for i in range(size))
                completions, each_turn = zip(*walks, strict=True)
                rollouts = tuple(
                    Rollout(c, Score(1, "ok", None, ""), True, advantage=1.0) for c in completions
                )
                started = now()
                update_policy(config, sampling.trainer, [Group(prompt, rollouts)], 1)
                seconds = now() - started
                branches = [each for c in completions for each in c.branches(())]
                distinct = len(PrefixTree.of([each.prompt_ids + each.token_ids for each in branches]))
                figures = (
                    f"{sum(each_turn):,} | {distinct:,} | {seconds:.1f} s | {1000 * seconds / distinct:.1f} s"
                )
                print(f"| {history} | {turns} | {figures} |", flush=True)


async def _written(encoder: TurnEncoder, tokenizer: Any, draw: Random, turns: int) -> tuple[Completion, int]:
    """An episode, and the tokens that it would come to with each turn as a sequence of its own."""
    first, *messages = walk(draw, turns - 1)
    replies, total = iter(messages[::2]), 0

    async def sample(request: Request) -> Completion:
        text = (reply := next(replies))["content"]
        text = text or f"<tool_call>\n{json.dumps(reply['tool_calls'][0]['function'])}\n</tool_call>"
        tokens = (*tokenizer.encode(text), tokenizer.eos_token_id)
        return Completion((Segment(tokens, (0.0,) * len(tokens)),), text, "stop")

    transcript = Transcript(encoder, sample, Request((), 1, 1.0, 4096), Limits(turns, 100, 60, 8192))
    context = encoder.open([first], _TOOLS)
    for result in [*messages[1::2], None]:
        reply = await transcript.reply(context)
        total += len(context.token_ids) + len(reply.completion.token_ids)
        if result:
            context = encoder.extend(context, reply.completion, reply.turn.message, [result])
    return transcript.completion(Outcome()), total


def _unheard(*_: object, **__: object) -> None:
    """A run's notices do not matter here."""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["trl", "waits", "turns"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="one that uses ChatML")
    parser.add_argument("--keep", type=Path, help="a folder for the taught model")
    parser.add_argument(
        "--prompts", type=int, help="in a step, of 8 episodes each: 2 for trl, and 8 for waits"
    )
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument(
        "--micro-batch", type=int, nargs="+", default=[2, 4], help="TRL's. The fastest counts"
    )
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model = taught(given.model, given.keep or Path(scratch))
        if given.what == "trl":
            beside_trl(model, given.prompts or 2, given.steps, given.micro_batch)
        elif given.what == "waits":
            with_waits(model, given.prompts or 8, given.steps)
        else:
            by_turns(model)


if __name__ == "__main__":
    main()
