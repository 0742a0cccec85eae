"""Vision wrappers, mixtures of experts, hybrids and quantised checkpoints: what is trained and saved."""

import json
import shutil
from functools import cache

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from rlcore import UserError
from rlcore.config import to_data, validate
from rlcore.distributed.world import World
from rlcore.engines.vllm.tensors import checkpoint_tensors
from rlcore.jobs.merge import merge
from rlcore.models.loading import load_frozen, load_trainable, load_whole
from rlcore.models.metadata import load_metadata
from rlcore.models.network import layers_of
from rlcore.models.nf4 import nf4_layers
from rlcore.models.weights import Perturbation
from rlcore.preflight.shape import read_shape
from rlcore.training.checkpoint import read_checkpoint
from tests import tiny
from tests.support import wrappers
from tests.support.released import STORED
from tests.support.runs import train
from tests.support.wrappers import OTHERS, WRAPPERS, own_class, tensors

PAIR = ((3, 4, 5), (7, 8, 9))
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return cache(lambda kind: wrappers.save(tmp_path_factory.mktemp(kind), kind))


def config_of(folder, dtype="float32", **tables):
    return tiny.config(model={"name": str(folder), "device": "cpu", "dtype": dtype}, **tables)


def changed(folder, out, **lora):
    """A policy whose trained weights have all moved, saved in `out`."""
    policy, weights = load_trainable(folder, config_of(folder, lora=lora), CPU)
    before = logprobs(policy)
    Perturbation(weights).set(True)
    assert (logprobs(policy) - before).abs().max() > 0.01
    weights.save(out)
    return policy, weights


@torch.no_grad()
def logprobs(policy):
    return policy.logprobs(tiny.examples([PAIR]), 1.0)[0]


def assert_same(policy, stock):
    torch.testing.assert_close(
        tiny.plain_logprobs(stock.eval(), *PAIR, 1.0), logprobs(policy), atol=1e-3, rtol=0
    )


def is_tower(name):
    return any(part in name for part in ("vision", "visual", "multi_modal"))


@pytest.mark.parametrize("kind", [*WRAPPERS, *OTHERS])
def test_a_whole_model_is_saved_and_pushed_under_its_own_names_with_its_towers(kind, saved, tmp_path):
    policy, weights = changed(saved(kind), tmp_path)
    assert not any(map(is_tower, policy.model.state_dict()))
    assert len(layers_of(policy.model)) == policy.model.config.get_text_config().num_hidden_layers
    base, ours = tensors(saved(kind)), tensors(tmp_path)
    assert ours.keys() == base.keys()
    assert all(torch.equal(ours[name], base[name]) for name in filter(is_tower, base))
    assert (tmp_path / "preprocessor_config.json").exists() == (kind in WRAPPERS)
    configs = [json.loads((each / "config.json").read_text()) for each in (saved(kind), tmp_path)]
    assert configs[0]["architectures"] == configs[1]["architectures"]
    assert_same(policy, own_class(kind).from_pretrained(tmp_path))
    pushed = dict(checkpoint_tensors(weights))
    assert all(torch.equal(pushed[name], ours[name]) for name in base if not is_tower(name))


@pytest.mark.parametrize("kind", [*WRAPPERS, *OTHERS])
def test_an_adapter_leaves_towers_and_experts_alone_and_loads_on_the_own_class(kind, saved, tmp_path):
    policy, weights = changed(saved(kind), tmp_path / "adapter", rank=2)
    stock = PeftModel.from_pretrained(
        own_class(kind).from_pretrained(saved(kind), dtype=torch.float32), tmp_path / "adapter"
    )
    factors = {name.removeprefix("base_model.model.") for name in stock.state_dict() if ".lora_" in name}
    assert factors == weights.trained.keys()
    assert not any(is_tower(name) or ".experts." in name or ".gate." in name for name in factors)
    assert_same(policy, stock)
    shape, frozen = read_shape(saved(kind)), [p for p in policy.model.parameters() if not p.requires_grad]
    assert shape.parameters == pytest.approx(sum(map(torch.numel, frozen)), rel=0.04)
    assert 2 * shape.per_rank == pytest.approx(sum(map(torch.numel, weights.trained.values())), rel=0.12)
    merge(tmp_path / "adapter", tmp_path / "merged", "float32", "", lambda *_: None)
    assert tensors(tmp_path / "merged").keys() == tensors(saved(kind)).keys()
    assert (tmp_path / "merged/preprocessor_config.json").exists() == (kind in WRAPPERS)
    assert_same(policy, own_class(kind).from_pretrained(tmp_path / "merged"))


@pytest.mark.parametrize("kind", ["gemma3", "gemma4"])
def test_named_targets_are_the_decoders_also_when_the_adapter_is_continued(kind, saved, tmp_path):
    lora = {"rank": 2, "targets": ["q_proj", "v_proj"]}
    policy, weights = changed(saved(kind), tmp_path, **lora)
    assert len(weights.trained) == 2 * 2 * 2
    continued, _ = load_trainable(tmp_path, config_of(tmp_path, lora=lora), CPU)
    assert torch.equal(logprobs(continued), logprobs(policy))


@pytest.mark.parametrize(
    ("kind", "target", "message"),
    [
        ("gemma3", "fc1", "text decoder has no layer named fc1. Choose among down_proj, gate_proj, k_proj"),
        ("gemma3", "lm_head", "output layer cannot be adapted"),
        ("qwen3_moe", "up_proj", "up_proj is among the experts.* among k_proj, o_proj, q_proj, v_proj,"),
        ("qwen3_moe", "gate", "routers"),
    ],
)
def test_a_target_that_cannot_be_adapted_is_named(kind, target, message, saved):
    with pytest.raises(UserError, match=message):
        load_trainable(saved(kind), config_of(saved(kind), lora={"rank": 2, "targets": [target]}), CPU)


def test_shared_experts_are_adapted_and_peft_does_not_take_them_for_the_fused_ones(tmp_path):
    base = wrappers.save(tmp_path / "base", "glm4_moe", num_hidden_layers=4)  # peft shortens 20 names or more
    changed(base, tmp_path / "first", rank=2)
    policy, weights = changed(tmp_path / "first", tmp_path / "second", rank=2)
    assert any("shared_experts" in name for name in weights.trained)
    assert load_frozen(tmp_path / "second", config_of(base, "bfloat16"))[1].adapter
    stock = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    assert_same(policy, PeftModel.from_pretrained(stock, tmp_path / "second"))


def foreign(model, folder, **settings):
    theirs = get_peft_model(model, LoraConfig(r=2, **{"init_lora_weights": False} | settings))
    theirs.save_pretrained(folder)
    return theirs


@pytest.mark.parametrize("targets", ["all-linear", ["q_proj"]])
def test_an_adapter_of_the_text_only_class_is_read_and_saved_for_the_own_class(targets, saved, tmp_path):
    base, folder = saved("qwen3_5"), tmp_path / "theirs"
    theirs = foreign(
        AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32), folder, target_modules=targets
    )
    assert_same(load_frozen(folder, config_of(folder))[0], theirs)
    policy, weights = load_trainable(folder, config_of(folder, lora={"rank": 2}), CPU)
    assert_same(policy, theirs)
    weights.save(tmp_path / "ours")
    stock = own_class("qwen3_5").from_pretrained(base, dtype=torch.float32)
    assert_same(policy, PeftModel.from_pretrained(stock, tmp_path / "ours"))


@pytest.mark.parametrize("was_trained", [True, False])
def test_a_continued_adapter_keeps_what_it_had_learned_in_a_tower(was_trained, saved, tmp_path):
    stock, folder = own_class("gemma3").from_pretrained(saved("gemma3")), tmp_path / "theirs"
    foreign(stock, folder, target_modules=["q_proj"], init_lora_weights=not was_trained)
    changed(folder, tmp_path / "ours", rank=2)
    theirs, ours = (load_file(each / "adapter_model.safetensors") for each in (folder, tmp_path / "ours"))
    assert ours.keys() == {name for name in theirs if was_trained or not is_tower(name)}
    assert all(torch.equal(ours[name], theirs[name]) for name in filter(is_tower, ours))
    load_whole(tmp_path / "ours")


def test_an_adapter_of_fused_experts_is_merged_but_not_continued(saved, tmp_path):
    stock = AutoModelForCausalLM.from_pretrained(saved("qwen3_moe"), dtype=torch.float32)
    theirs = foreign(stock, tmp_path, target_modules="all-linear")
    assert_same(load_frozen(tmp_path, config_of(tmp_path))[0], theirs)
    assert load_frozen(tmp_path, config_of(tmp_path, "bfloat16"))[1].adapter is None
    with pytest.raises(UserError, match="more than plain LoRA"):
        load_trainable(tmp_path, config_of(tmp_path, lora={"rank": 2}), CPU)


def test_towers_that_the_files_lack_are_not_made_up_and_a_decoder_must_be_whole(saved, tmp_path):
    folder = shutil.copytree(saved("qwen3_5"), tmp_path / "base")
    text = {name: value for name, value in tensors(saved("qwen3_5")).items() if not is_tower(name)}
    wrappers.rewrite(folder, text)
    changed(folder, tmp_path / "out")
    assert tensors(tmp_path / "out").keys() == text.keys()
    del text["model.language_model.norm.weight"]
    wrappers.rewrite(folder, text)
    with pytest.raises(UserError, match=r"lack model\.language_model\.norm\.weight"):
        load_whole(folder)


def test_a_chat_template_that_only_the_processor_has_is_used(saved, tmp_path):
    folder = shutil.copytree(saved("mistral3"), tmp_path / "base")
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": tiny.CHAT_TEMPLATE}))
    tokenizer, context = load_metadata(folder)
    assert (tokenizer.chat_template, context) == (tiny.CHAT_TEMPLATE, 262_144)


@pytest.mark.parametrize("kind", ["gpt_oss", "mistral3", "qwen3_moe"])
def test_a_quantised_checkpoint_is_dequantised_and_saved_as_ordinary_weights(kind, saved, tmp_path):
    folder = shutil.copytree(saved(kind), tmp_path / "base")
    is_fp8 = kind != "gpt_oss"
    meant = wrappers.quantise_fp8(folder, kind == "qwen3_moe") if is_fp8 else wrappers.quantise_mxfp4(folder)
    policy, weights = load_trainable(folder, config_of(folder), CPU)
    assert {(each.dtype, each.requires_grad) for each in policy.model.parameters()} == {(torch.float32, True)}
    weights.save(tmp_path / "out")
    torch.testing.assert_close(tensors(tmp_path / "out"), meant, check_dtype=False, atol=0, rtol=0)
    assert "quantization_config" not in (tmp_path / "out/config.json").read_text()
    assert_same(policy, own_class(kind).from_pretrained(tmp_path / "out"))


@pytest.mark.parametrize("kind", [*WRAPPERS, *OTHERS])
def test_an_adapter_on_a_base_in_nf4_merges_into_the_model_that_was_trained(kind, saved, tmp_path):
    folder = shutil.copytree(saved(kind), tmp_path / "base")
    if kind == "mistral3":
        wrappers.quantise_fp8(folder, False)
    config = tiny.config(model={"name": str(folder), "device": "cpu", "quantize": "nf4"}, lora={"rank": 4})
    policy, weights = load_trainable(folder, config, CPU)
    assert any(nf4_layers(policy.model))
    Perturbation(weights).set(True)
    weights.save(tmp_path / "adapter")
    merge(tmp_path / "adapter", tmp_path / "merged", "float32", "", lambda *_: None)
    assert_same(policy, own_class(kind).from_pretrained(tmp_path / "merged"))
    assert_same(load_frozen(tmp_path / "adapter", config_of(folder))[0], load_whole(tmp_path / "merged"))


def test_another_quantisation_is_refused_before_the_weights_are_read(saved, tmp_path):
    folder = shutil.copytree(saved("qwen3_moe"), tmp_path / "base")
    wrappers.rewrite(folder, {}, quantization_config={"quant_method": "awq"})
    with pytest.raises(UserError, match=r"quantised with awq.* Name the model that it was quantised from"):
        load_metadata(folder)


@pytest.mark.parametrize(("kind", "rank"), [("gemma3", 0), ("qwen3_5", 2), ("qwen3_moe", 2)])
def test_a_reward_model_trains_and_loads_as_a_classifier(kind, rank, saved, ranking, tmp_path):
    changes = {"steps": 1, "lora": {"rank": rank}, "eval": {"problems": 4}}
    run = train(
        validate(to_data(ranking) | changes | {"model": {"name": str(saved(kind)), "device": "cpu"}}),
        tmp_path,
    )
    _, report = AutoModelForSequenceClassification.from_pretrained(run.model_path, output_loading_info=True)
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]
    base, ours = tensors(saved(kind)), tensors(run.model_path)
    moved = {name for name in base if "lm_head" not in name and not torch.equal(ours[name], base[name])}
    assert moved
    assert not any(map(is_tower, moved))


def test_a_size_that_the_config_leaves_to_its_class_is_counted(tmp_path):
    text = {
        "model_type": "gemma3_text",
        "hidden_size": 2560,
        "intermediate_size": 10240,
        "num_hidden_layers": 34,
    }
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text}))
    assert read_shape(tmp_path).parameters == pytest.approx(3.88e9, rel=0.01)  # Gemma 3 4B's decoder


def narrow(folder, kind):
    """A model in the shape that tests/stored/wrappers was trained from."""
    return wrappers.save(folder, kind, hidden_size=4, intermediate_size=4)


@pytest.mark.parametrize(
    ("file", "targets"),
    [("gemma3-full", []), ("gemma3-lora", ["q_proj"]), ("qwen3_5-lora", ["q_proj", "in_proj_qkv"])],
)
def test_a_released_checkpoint_with_towers_or_of_the_text_only_class_is_read(file, targets, tmp_path):
    base, path = narrow(tmp_path, file.partition("-")[0]), STORED / f"wrappers/{file}.pt"
    lora = {"rank": int(bool(targets)), "targets": targets}
    policy, weights = load_trainable(base, config_of(base, lora=lora), CPU)
    optimizer = torch.optim.AdamW(policy.model.parameters())
    read_checkpoint(path, policy.model, optimizer, World())
    stored, ours = torch.load(path), list(weights.trained.values())
    torch.testing.assert_close(ours, [value for name, value in stored["model"].items() if not is_tower(name)])
    moments = [state["exp_avg"] for _, state in sorted(stored["optimizer"]["state"].items())]
    torch.testing.assert_close(
        [optimizer.state[weight]["exp_avg"] for weight in ours], moments, atol=0, rtol=0
    )


def test_a_released_adapter_of_the_text_only_class_is_evaluated(tmp_path):
    base, folder = narrow(tmp_path / "base", "qwen3_5"), tmp_path / "adapter"
    settings = shutil.copytree(STORED / "wrappers/qwen3_5-adapter", folder) / "adapter_config.json"
    settings.write_text(settings.read_text().replace("/data/inputs/qwen3_5", str(base)))
    policy, _ = load_frozen(folder, config_of(folder))
    stock = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    assert (tiny.plain_logprobs(stock, *PAIR, 1.0) - logprobs(policy)).abs().max() > 0.005
    assert_same(policy, PeftModel.from_pretrained(stock, folder))


def test_the_card_loads_an_adapter_on_the_class_that_it_is_named_for(saved, vary, tmp_path):
    short = {"steps": 1, "eval": {"problems": 2}, "sampling": {"prompts_per_step": 1, "max_tokens": 2}}
    run = train(vary(model={"name": str(saved("qwen3_5"))}, lora={"rank": 2}, **short), tmp_path)
    code = (run.model_path / "README.md").read_text().partition("```python\n")[2].partition("```")[0]
    assert "base = AutoModelForImageTextToText.from_pretrained" in code
