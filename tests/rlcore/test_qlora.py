"""A frozen base in NF4: its numbers, the runs on it, and what becomes of their adapters."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers

from rlcore import UserError
from rlcore.config import to_data, validate
from rlcore.distributed.loading import load_classifier, load_language_model
from rlcore.distributed.world import World
from rlcore.engines.choice import choose_engine
from rlcore.jobs.merge import merge
from rlcore.jobs.saved_weights import try_to_score
from rlcore.kinds import KINDS
from rlcore.kinds.eval.config import evaluation_of, for_evaluating
from rlcore.models import qlora
from rlcore.models.loading import load_frozen, load_trainable, load_whole
from rlcore.models.nf4 import Nf4Linear, import_bitsandbytes, nf4_layers
from rlcore.models.upload import files_in, gather
from rlcore.preflight.footprint import Placement, memory_bytes, peak_bytes
from rlcore.preflight.machine import Machine
from rlcore.preflight.memory import check_memory
from rlcore.preflight.quantisation import check_quantisation
from rlcore.preflight.shape import read_shape
from rlcore.rundir import last_ready
from tests import tiny
from tests.support.reward_models import classifier
from tests.support.runs import begin, train, untimed

CPU = torch.device("cpu")
EXAMPLES = tiny.examples([((5, 6, 7), (8, 9, 10, 11)), ((5, 6, 7), (12, 13))])
QLORA = {"model": {"quantize": "nf4"}, "lora": {"rank": 4}}
CARD_16_GB = Machine(64 * 10**9, 16 * 10**9, {}, gpus=1, vllm=True)
EIGHT_BILLION = {
    "qwen3": {"intermediate_size": 12288, "num_hidden_layers": 36, "vocab_size": 151936},
    "llama": {"intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256},
}


def changed(config, **changes):
    data = to_data(config)
    return validate(data | {k: data[k] | v if isinstance(v, dict) else v for k, v in changes.items()})


def on(folder, quantize="nf4", dtype="auto", **tables):
    model = {"name": str(folder), "device": "cpu", "quantize": quantize, "dtype": dtype}
    return tiny.config(model=model, **{"lora": {"rank": 4}} | tables)


def logprobs(policy):
    return policy.logprobs(EXAMPLES, 1.0)[0]


def plain(model):
    return torch.cat(
        [tiny.plain_logprobs(model, each.tokens[:3], list(each.tokens[3:]), 1.0) for each in EXAMPLES]
    )


def quietly(*_):
    pass


@pytest.fixture(scope="module")
def short(lucky):
    settings = {"steps": 2, "eval": {"problems": 8}, "checkpoint": {"every": 1}}
    return changed(lucky, **QLORA, **settings, algorithm={"kl_weight": 0.01})


@pytest.fixture(scope="module")
def run(short, tmp_path_factory):
    return train(short, tmp_path_factory.mktemp("qlora"))


@pytest.fixture(scope="module")
def merged(run, tmp_path_factory):
    merge(run.model_path, out := tmp_path_factory.mktemp("merged") / "model", "float32", "", quietly)
    return out


@pytest.mark.parametrize("inputs", [32, 96, 128])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_layer_computes_with_the_nearest_nf4_values_and_keeps_none_for_its_gradient(inputs, dtype):
    import_bitsandbytes()
    from bitsandbytes.functional import get_4bit_type

    torch.manual_seed(0)
    original, levels = torch.nn.Linear(inputs, 48), get_4bit_type("nf4", "cpu")
    blocks = original.weight.detach().view(-1, 64)
    scales = blocks.abs().amax(1, keepdim=True)
    weight = (levels[((blocks / scales)[..., None] - levels).abs().argmin(-1)] * scales).view(48, inputs)
    layer, states, kept = Nf4Linear(original), torch.randn(2, 3, inputs, requires_grad=True), []
    with (
        torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16),
        torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each),
    ):
        output = layer(states)
    expected, tolerance = states @ weight.T + original.bias, 1e-5 if dtype == torch.float32 else 0.05
    assert output.dtype == dtype
    assert torch.allclose(layer.weight, weight)
    assert torch.allclose(output.float(), expected, atol=tolerance)
    gradients = (torch.autograd.grad(each.float().square().sum(), states)[0] for each in (output, expected))
    assert torch.allclose(*gradients, atol=tolerance)
    assert sum(each.nbytes for each in kept) == weight.numel() * 4.5 / 8


@pytest.mark.parametrize("architecture", ["qwen2", "gpt2", "qwen3_5_text", "granitemoehybrid"])
def test_the_weights_are_those_that_transformers_gets_from_the_record(architecture, tmp_path):
    folder = tiny.save(tmp_path, tiny.model(architecture).bfloat16())
    policy, weights = load_trainable(folder, on(folder), CPU)
    settings = transformers.BitsAndBytesConfig(**qlora.BITSANDBYTES_CONFIG)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, quantization_config=settings)
    packed = {name: each.weight for name, each in theirs.named_modules() if hasattr(each, "quant_state")}
    ours = {name.removesuffix(".base_layer"): each for name, each in nf4_layers(policy.model)}
    assert ours.keys() == packed.keys()
    assert all(torch.equal(each.qweight, packed[name].data) for name, each in ours.items())
    assert policy.shares_prefixes
    assert {each.dtype for each in policy.model.parameters()} == {torch.float32}
    assert torch.allclose(logprobs(policy), plain(load_whole(folder, from_nf4=True)), atol=1e-4)
    assert not torch.allclose(logprobs(policy), plain(load_whole(folder)), atol=1e-2)
    logprobs(policy).sum().backward()
    assert all(each.grad.any() for name, each in weights.trained.items() if ".lora_B." in name)


def test_sampling_and_training_take_turns_on_the_same_weights(run, trained):
    ready = last_ready(run)
    assert (ready["quantize"], ready["engine"]) == ("nf4", "native")
    assert max(ready["probe"]["gap"], ready["probe"]["gap_after_push"]) < 1e-4 < ready["probe"]["moved"]
    assert ready["parameters"] - ready["trained_parameters"] == last_ready(trained)["parameters"]
    assert all(row["grad_norm"] > 0 and row["logprob_gap"] < 1e-4 for row in run.metrics())


def test_the_copy_that_samples_in_bfloat16_shares_the_quantised_weights(short):
    model = load_language_model(World(), changed(short, model={"dtype": "bfloat16"}), {}, copy_to_sample=True)
    own, copied = (dict(nf4_layers(each.model)) for each in (model.network, model.sampling_copy))
    assert len(own) == 14
    for name, layer in own.items():
        assert (copied[name].qweight is layer.qweight, copied[name].scales is layer.scales) == (True, True)
        assert layer.scales.dtype == torch.float32
    assert torch.allclose(logprobs(model.network), logprobs(model.sampling_copy), atol=0.05)


def test_a_resumed_run_is_identical(short, run, tmp_path):
    begin(short, tmp_path)
    resumed = train(short, tmp_path)
    assert untimed(resumed) == untimed(run)
    files = ((each.model_path / "adapter_model.safetensors").read_bytes() for each in (run, resumed))
    assert len(set(files)) == 1


def test_an_adapter_gets_the_base_that_it_was_trained_on_wherever_it_goes(run, merged, tmp_path):
    gather(run.model_path, tmp_path)  # as it is pushed
    assert qlora.RECORD in files_in(tmp_path)
    shutil.copy(run.model_path / "adapter_config.json", tmp_path)  # a push names no local base
    asked, _ = load_frozen(tmp_path, on(tmp_path, "auto", kind="eval"))
    forked, weights = load_trainable(tmp_path, on(tmp_path, "auto"), CPU)
    in_full, _ = load_trainable(tmp_path, on(tmp_path, "auto", lora={}), CPU)
    unquantised, _ = load_frozen(tmp_path, on(tmp_path, "none", kind="eval"))
    assert [any(nf4_layers(each.model)) for each in (asked, forked, in_full)] == [True, True, False]
    expected = plain(transformers.AutoModelForCausalLM.from_pretrained(merged))
    for policy in (asked, forked, in_full):
        assert torch.allclose(logprobs(policy), expected, atol=1e-4)
    assert not torch.allclose(logprobs(unquantised), expected, atol=1e-2)
    weights.save(tmp_path / "fork")
    assert qlora.trained_on_nf4(tmp_path / "fork")


def test_a_merged_model_is_not_quantised_again_unless_that_is_asked_for(run, merged):
    def quantize(model, *overrides):
        return evaluation_of(for_evaluating(run.config), overrides, model=str(model))["model"]["quantize"]

    assert (quantize(run.config.model.name), quantize(merged)) == ("nf4", "auto")
    assert quantize(merged, "model.quantize=nf4") == "nf4"
    assert [each.code for each in check_quantisation(on(merged), merged, CARD_16_GB)] == ["quantised_again"]
    score, _ = try_to_score(run, 2, merged, quietly)
    assert score["evaluation"]["accuracy"] == score["own_evaluation"]["accuracy"]


def test_the_cards_example_loads_the_base_in_nf4(run, merged, monkeypatch):
    card = (run.model_path / "README.md").read_text()
    assert "trained on that base in 4-bit NF4" in card
    monkeypatch.chdir(run.model_path)
    exec("\n".join(card.partition("```python\n")[2].split("\n\n")[:2]), names := {})
    names["model"].train()  # or bitsandbytes may repack its weights, which it cannot for so narrow a model
    assert names["base"].is_loaded_in_4bit
    assert torch.allclose(plain(names["model"]).float(), plain(load_whole(merged)), atol=1e-4)


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bert"])
def test_a_reward_model_is_saved_as_it_scored_and_its_adapter_can_be_found_again(architecture, tmp_path):
    if architecture == "bert":
        classifier(folder := tmp_path / "base")
    else:
        folder = tiny.save(tmp_path / "base", tiny.model(architecture).bfloat16())
    config = on(folder, kind="reward_model", tasks=[{"source": "helpful_replies"}])
    model = load_classifier(World(), config, {})
    assert any(nf4_layers(model.network.model))
    for name, value in model.weights.trained.items():
        if ".lora_B." in name:
            torch.nn.init.normal_(value, std=0.02)
    expected = model.network.logits(EXAMPLES)
    model.weights.save(saved := tmp_path / "saved")
    model.tokenizer.save_pretrained(saved)
    whole = transformers.AutoModelForSequenceClassification.from_pretrained(saved)
    found = torch.cat([whole(torch.tensor([each.tokens])).logits for each in EXAMPLES])
    assert torch.allclose(found, expected, atol=1e-5)
    assert qlora.is_merged_from_nf4(saved)
    for name, value in model.read_saved(saved).items():
        model.weights.trained[name].data.copy_(value)
    assert torch.allclose(model.network.logits(EXAMPLES), expected, atol=1e-4)


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"grpo"}))
def test_every_other_kind_runs_in_nf4(kind, lucky, ranking, preferring, distilling, imitating, tmp_path):
    config = {
        "eval": changed(lucky, kind="eval"),
        "reward_model": ranking,
        "dpo": preferring,
        "distill": distilling,
        "sft": imitating,
    }[kind]
    run = train(changed(config, **QLORA, steps=1, eval={"problems": 4}), tmp_path / "run")
    assert last_ready(run)["quantize"] == "nf4"
    if config.steps:
        assert next(run.metrics())["grad_norm"] > 0
        assert qlora.trained_on_nf4(run.model_path)


def test_training_needs_an_adapter():
    with pytest.raises(UserError, match=r"lora.rank: .* needs a LoRA adapter"):
        on("some/model", lora={})


@pytest.mark.parametrize("engine", [{"kind": "vllm"}, {"mode": "server"}])
def test_the_native_engine_samples_and_vllm_is_refused(engine, run):
    config = tiny.config(model={"name": "some/model", "quantize": "nf4"}, lora={"rank": 4})
    assert "NF4" in choose_engine(config, on_gpu=True).because
    fork = on(run.model_path, "auto", engine=engine)
    with pytest.raises(UserError, match="NF4"):
        choose_engine(qlora.settled(fork, run.model_path), on_gpu=True)
    assert [each.code for each in check_quantisation(fork, run.model_path, CARD_16_GB)] == ["vllm_with_nf4"]


def test_without_bitsandbytes_one_message_says_how_to_get_it(short, run, monkeypatch, tmp_path):
    lacking = replace(CARD_16_GB, lacks={"bitsandbytes": "It is not installed."})
    [finding] = check_quantisation(on(run.model_path, "auto"), run.model_path, lacking)
    assert (finding.severity, finding.code) == ("error", "bitsandbytes_missing")
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    import_bitsandbytes.cache_clear()
    with pytest.raises(UserError, match="pip install bitsandbytes"):
        train(short, tmp_path / "run")
    with pytest.raises(UserError, match="pip install bitsandbytes"):
        merge(run.model_path, tmp_path / "merged", "float32", "", quietly)
    assert not (tmp_path / "merged").exists()


@pytest.mark.parametrize(("family", "billions"), [("qwen3", 8.19), ("llama", 8.03)])
def test_grpo_on_an_8b_model_with_2048_token_completions_fits_16_gb(family, billions, tmp_path):
    shared = {"hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    settings = {"model_type": family, "tie_word_embeddings": False, **shared, **EIGHT_BILLION[family]}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    shape, full = read_shape(tmp_path), tiny.config(sampling={"max_tokens": 2048})
    adapted = changed(full, lora={"rank": 16})
    config = changed(adapted, model={"quantize": "nf4"})
    assert shape.parameters / 1e9 == pytest.approx(billions, abs=0.005)
    assert not list(check_memory(config, tmp_path, CARD_16_GB))
    assert 11e9 < memory_bytes(config, shape, Placement(on_gpu=True)) < 13e9
    assert peak_bytes(config, shape, 16 * 10**9, prompt_tokens=1024) < 16e9
    for other, advice in (
        (full, "QLoRA (model.quantize = nf4 with lora.rank = 16 needs about 12 GB)"),
        (adapted, "QLoRA (model.quantize = nf4 needs about 12 GB)"),
        (changed(full, kind="eval"), "uantise it (model.quantize = nf4 needs about 11 GB)"),
    ):
        [finding] = check_memory(other, tmp_path, CARD_16_GB)
        assert advice in finding.fix


@pytest.mark.slow
def test_two_ranks_make_the_update_of_one(short, run, tmp_path):
    config = changed(short, hardware={"cpu_processes": 2})
    sharded = train(config, tmp_path)
    assert (last_ready(sharded)["ranks"], last_ready(sharded)["quantize"]) == (2, "nf4")
    for key in ("reward", "grad_norm"):
        assert [row[key] for row in sharded.metrics()] == pytest.approx(
            [row[key] for row in run.metrics()], rel=1e-3
        )
    assert qlora.trained_on_nf4(sharded.model_path)


@pytest.mark.slow
def test_a_layer_with_an_adapter_traces_as_one_graph_and_keeps_no_weight(short):
    policy, _ = load_trainable(Path(short.model.name), short, CPU)
    block, states, kept = policy.model.model.layers[0].mlp, torch.randn(1, 5, 32, requires_grad=True), []
    compiled = torch.compile(block, backend="aot_eager_decomp_partition", fullgraph=True, dynamic=True)
    with torch.autocast("cpu", torch.bfloat16):
        expected = block(states)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda each: kept.append(each) or each, lambda each: each
        ):
            found = compiled(states)
    gradients = (torch.autograd.grad(each.float().sum(), states)[0] for each in (found, expected))
    assert torch.allclose(found, expected, atol=1e-2)
    assert torch.allclose(*gradients, atol=1e-2)
    assert 0 < max(each.numel() for each in kept) < 32 * 64


@pytest.mark.slow
def test_bitsandbytes_fetches_no_kernels_and_says_nothing(tmp_path):
    (tmp_path / "kernels.py").write_text("def get_kernel(*_, **__):\n    raise SystemExit('fetched')\n")
    code = (
        "from rlcore.models.nf4 import import_bitsandbytes as load; import sys; sys.path.append(sys.argv[1])"
    )
    done = subprocess.run([sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "gpus", [pytest.param(1, marks=pytest.mark.cuda), pytest.param(2, marks=pytest.mark.cuda(2))]
)
def test_on_a_gpu_the_fast_paths_sample_from_the_weights_that_are_trained(gpus, short, tmp_path):
    config = changed(short, model={"device": "cuda"}, hardware={"gpus": gpus, "fast_paths": "compiled"})
    run = train(config, tmp_path)
    ready = last_ready(run)
    assert (ready["quantize"], ready["engine"]) == ("nf4", "native")
    paths = ["CUDA graphs", "compiled decoding", *["compiled layers"] * (gpus == 1)]
    assert [ready["fast_paths"][name] for name in paths] == [None] * len(paths)
    assert all(row["grad_norm"] > 0 and row["logprob_gap"] < 0.05 for row in run.metrics())


@pytest.mark.cuda
def test_on_a_gpu_loading_takes_less_than_the_model_would_in_16_bits(tmp_path):
    model = tiny.model(hidden_size=1024, intermediate_size=4096, initializer_range=0.02).bfloat16()
    config = changed(on(tiny.save(tmp_path, model)), model={"device": "cuda"}, hardware={"fast_paths": "off"})
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    load_language_model(World(), config, {}, copy_to_sample=True)
    assert torch.cuda.max_memory_allocated() - before < model.num_parameters()
