"""Preflight for LoRA, several GPUs and vLLM, on the published shapes of the recipes' models."""

import json
import re
from dataclasses import replace

import pytest
import torch
from peft import LoraConfig, get_peft_model

from rlcore import load_config
from rlcore.config import RECIPES
from rlcore.models.loading import place
from rlcore.models.lora import add_adapter
from rlcore.models.sizing import Activations
from rlcore.models.tree import PrefixTree
from rlcore.preflight.footprint import Shape, memory_bytes, peak_bytes, saved_bytes
from rlcore.preflight.hardware import check_hardware, placement_of
from rlcore.preflight.machine import Machine
from rlcore.preflight.memory import check_memory
from rlcore.preflight.settings import check_lora
from rlcore.preflight.shape import read_shape
from rlcore.preflight.static import inspect
from tests import tiny

_KEYS = "hidden_size intermediate_size num_attention_heads num_key_value_heads vocab_size tie_word_embeddings"
SHAPES = {"gsm8k-lora": (1536, 8960, 12, 2, 151936, True), "rlzero-math": (3584, 18944, 28, 4, 152064, False)}
COLUMNS = {"gsm8k-lora": ("question", "So.\n#### {}"), "rlzero-math": ("problem", "{}")}


def server(gpus, gigabytes, **more):
    return Machine(10**12, gigabytes * 10**9, {}, gpus=gpus, **more)


def disk_bytes(config, shape):
    """With the download of a bfloat16 model, and rollouts of half the token limit at 70 bytes a token."""
    sampling = config.sampling
    tokens = config.steps * sampling.prompts_per_step * sampling.group_size * sampling.max_tokens // 2
    return 2 * shape.parameters + saved_bytes(config, shape.trained(config)) + 70 * tokens


@pytest.fixture
def shaped(tmp_path):
    def write(recipe):
        shape = dict(zip(_KEYS.split(), SHAPES[recipe], strict=True))
        (tmp_path / "config.json").write_text(
            json.dumps(shape | {"model_type": "qwen2", "num_hidden_layers": 28})
        )
        return tmp_path

    return write


@pytest.mark.parametrize(("recipe", "card"), [("gsm8k-lora", 16), ("rlzero-math", 80)])
def test_a_recipes_stated_needs_are_preflights_own_and_it_passes(recipe, card, shaped, lucky, tmp_path):
    config, shape, summary = load_config(recipe), read_shape(shaped(recipe)), RECIPES[recipe].summary
    needs = re.search(r"(\d+) GPUs? with (\d+) GB .* (\d+) GB of disk", summary)
    gpus, memory, disk = map(int, needs.groups())
    machines = [server(gpus, card, vllm=vllm) for vllm in (False, True)]
    assert 0 <= memory - max(memory_bytes(config, shape, placement_of(config, m)) for m in machines) / 1e9 < 1
    assert disk == pytest.approx(disk_bytes(config, shape) / 1e9, rel=0.05)
    assert (needs[0] in RECIPES[recipe].read().decode(), config.tasks[0].source in summary) == (True, True)
    assert [finding for machine in machines for finding in check_memory(config, tmp_path, machine)] == []

    # The rest of preflight, with a tiny model and rows in the datasets' layout.
    prompt, answer = COLUMNS[recipe]
    rows = [{prompt: f"Double {i}", "answer": answer.format(2 * i), "solution": ""} for i in range(30)]
    local = {"tasks": rows[:20], "sets": rows[20:]}
    task, tested = (
        each.model_copy(
            update={"source": tiny.write_rows(tmp_path / f"{name}.jsonl", own), "subset": None, "split": None}
        )
        for each, (name, own) in zip((*config.tasks, *config.eval.sets), local.items(), strict=True)
    )
    update = {"model": lucky.model.model_copy(update={"device": "auto"}), "tasks": (task,)}
    update["eval"] = config.eval.model_copy(update={"sets": (tested,)})
    update["sampling"] = config.sampling.model_copy(update={"max_tokens": 512})
    findings = inspect(config.model_copy(update=update), machines[1]).findings
    assert [finding for finding in findings if finding.severity != "info"] == []


@pytest.mark.parametrize(
    ("changes", "machine", "severity", "fix"),
    [
        (
            ["hardware.gpus=1"],
            server(8, 80),
            "error",
            "Use LoRA (lora.rank = 16 needs about 19 GB), ask for 4 such",
        ),
        (["hardware.gpus=2"], server(8, 80), "warning", "ask for 4 such GPUs"),
        (["hardware.gpus=1", "lora.rank=16"], server(1, 24), None, ""),
        (["hardware.gpus=1", "lora.rank=16", "algorithm.kl_weight=0.1"], server(1, 24), None, ""),
        (["hardware.gpus=1", "lora.rank=16", "model.dtype=float32"], server(1, 24), "error", "Use QLoRA"),
        (["hardware.gpus=1", "lora.rank=16"], server(1, 6), "error", "more memory"),
        (["hardware.gpus=1", "lora.rank=16"], server(1, 24, vllm=True), "error", "engine.kind to native"),
        (["hardware.gpus=8"], server(8, 24), "error", "Use LoRA"),
        (["hardware.gpus=8", "engine.mode=server"], server(8, 24), None, ""),
        (["hardware.gpus=1", "kind=eval"], server(1, 24), None, ""),
    ],
)
def test_what_a_7b_model_fits_on(changes, machine, severity, fix, shaped):
    config = load_config("rlzero-math", [*changes, "sampling.max_tokens=1024"])
    findings = list(check_memory(config, shaped("rlzero-math"), machine))
    assert [(each.severity, fix in each.fix) for each in findings] == [(severity, True)] * bool(severity)


def test_an_adapter_is_counted_as_peft_builds_it(tmp_path):
    model = tiny.model("qwen2")
    model.save_pretrained(tmp_path)
    adapted = get_peft_model(model, LoraConfig(r=4, target_modules="all-linear"))
    assert 4 * read_shape(tmp_path).per_rank == adapted.get_nb_trainable_parameters()[0]


@pytest.mark.parametrize(
    ("changes", "machine", "codes"),
    [
        ([], server(4, 80), []),
        ([], server(2, 80), ["too_few_gpus"]),
        (["hardware.gpus=", "model.device=cuda"], server(0, 0), ["too_few_gpus"]),
        (["engine.kind=vllm"], server(4, 80), ["vllm_missing"]),
        (["engine.kind=vllm", "engine.mode=server"], server(4, 80, vllm_servers=1), []),
        (["engine.mode=server"], server(4, 80, vllm=True), ["no_vllm_server"]),
        (["sampling.prompts_per_step=3"], server(4, 80), ["idle_ranks"]),
        (["lora.rank=16"], server(4, 80), ["lora_rate_low"]),
        (["lora.rank=16", "optimizer.learning_rate=1e-5"], server(4, 80), []),
        (["lora.alpha=16"], server(4, 80), ["lora_off"]),
    ],
)
def test_hardware_engine_and_lora_settings(changes, machine, codes):
    config = load_config("rlzero-math", changes)
    findings = [*check_hardware(config, machine, is_worker=True), *check_lora(config, None)]
    assert [finding.code for finding in findings if not finding.fatal] == codes


def test_under_torchrun_the_job_gives_the_ranks(shaped, monkeypatch):
    config, node = load_config("rlzero-math", ["hardware.gpus="]), server(2, 80)
    assert [each.severity for each in check_memory(config, shaped("rlzero-math"), node)] == ["error"]
    for name, value in {"WORLD_SIZE": "4", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    assert list(check_memory(config, shaped("rlzero-math"), node)) == []
    assert list(check_hardware(load_config("rlzero-math"), node, is_worker=False)) == []


QWEN3_SMALL = Shape(596_000_000, per_rank=630_784, cached=57_344, layers=28, width=1024, vocabulary=151_936)


@pytest.mark.parametrize("gigabytes", [16, 24, 40, 80])
@pytest.mark.parametrize(("prompts", "tokens", "rank"), [(32, 512, 0), (4, 8000, 0), (4, 8000, 16)])
def test_the_expected_peak_uses_a_gpus_room_and_stays_within_it(gigabytes, prompts, tokens, rank):
    config = tiny.config(sampling={"prompts_per_step": prompts, "max_tokens": tokens}, lora={"rank": rank})
    assert 0.35 < peak_bytes(config, QWEN3_SMALL, gigabytes * 10**9, 100) / (gigabytes * 10**9) < 1


@pytest.mark.parametrize(
    ("spare", "optimizer", "is_needed"),
    [
        (60, {}, False),
        (10, {}, True),
        (60, {"micro_batch_tokens": 16_000}, True),
        (10, {"gradient_checkpointing": "off"}, False),
        (None, {}, False),
    ],
)
def test_layers_are_checkpointed_only_when_a_gpus_memory_needs_it(spare, optimizer, is_needed):
    activations = Activations(28, 1024, spare and spare * 10**9)
    assert activations.need_checkpointing(tiny.config(optimizer=optimizer).optimizer) == is_needed


@pytest.mark.parametrize("rank", [0, 16])
def test_the_activations_that_are_kept_are_a_little_under_those_allowed_for(rank):
    """In bfloat16, on an eighth of Qwen3-0.6B's widths."""
    widths = {"hidden_size": 128, "intermediate_size": 384, "head_dim": 128, "num_key_value_heads": 1}
    policy = replace(tiny.policy("qwen3", num_attention_heads=2, **widths), compute_dtype=torch.bfloat16)
    if rank:
        add_adapter(policy.model, tiny.config(lora={"rank": rank // 8}))
        place(policy, torch.device("cpu"))

    def kept(tokens):
        saved = {}

        def note(tensor):
            saved[tensor.untyped_storage().data_ptr()] = tensor
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor), policy.autocast():
            policy.tree_states(PrefixTree.of([tuple(range(tokens))]))
        return sum(each.untyped_storage().nbytes() for each in saved.values())

    assert 0.7 < (kept(12) - kept(4)) / 8 / Activations(2, 128).per_token(False) <= 1
