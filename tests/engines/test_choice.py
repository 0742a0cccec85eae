"""What is decided before vLLM starts: the engine, the servers, its memory and the names of the weights."""

import re
import sys
import types
from importlib.machinery import ModuleSpec

import pytest
import torch
import transformers
from safetensors.torch import load_file

from rlcore.engines.choice import choose_engine
from rlcore.engines.vllm import tensors
from rlcore.engines.vllm.process import memory_fraction
from rlcore.engines.vllm.settings import read_settings
from rlcore.errors import UserError
from rlcore.models.loading import load_whole
from rlcore.models.weights import Weights
from tests import tiny
from tests.engines.rigs import SHAPE
from tests.support import nvidia
from tests.support.system import require_compiler

GIB = 1024**3


@pytest.fixture
def installed(monkeypatch):
    """Only its presence is looked at, and that of the compiler that it needs."""
    require_compiler()
    module = types.ModuleType("vllm")
    module.__spec__ = ModuleSpec("vllm", None)
    monkeypatch.setitem(sys.modules, "vllm", module)


@pytest.mark.parametrize(
    ("tables", "on_gpu", "name", "because"),
    [
        ({}, True, "vllm", "has a GPU"),
        ({}, False, "native", "no NVIDIA GPU"),
        ({"model": {"name": "x", "device": "mps"}}, True, "native", "no NVIDIA GPU"),
        ({"model": {"name": "x", "dtype": "float32"}}, True, "native", "float32"),
        ({"eval": {"temperature": 2.5}}, True, "native", "temperature above 2"),
        ({"engine": {"kind": "native"}}, True, "native", "asks for"),
        ({"engine": {"kind": "vllm"}}, False, "vllm", "asks for"),
    ],
)
def test_the_choice_and_its_reason(tables, on_gpu, name, because, installed):
    choice = choose_engine(tiny.config(**tables), on_gpu)
    assert choice.name == name
    assert because in choice.because


def test_what_vllm_cannot_do(installed):
    assert choose_engine(tiny.config(), on_gpu=True, bfloat16=False).name == "native"
    with pytest.raises(UserError, match="no temperature above 2"):
        choose_engine(tiny.config(engine={"kind": "vllm"}, sampling={"temperature": 3}), on_gpu=True)


@pytest.mark.parametrize(
    ("variable", "value", "because"),
    [
        ("CUDA_VISIBLE_DEVICES", "MIG-f39aa248-6f1b", "MIG slice"),
        ("CUDA_VISIBLE_DEVICES", nvidia.uuid(1)[:12], "whole UUID"),
        ("CC", "no-such-compiler", "compiles kernels.*no-such-compiler"),
    ],
)
def test_where_vllm_would_not_start_auto_is_native(
    variable, value, because, installed, tmp_path, monkeypatch
):
    smi = nvidia.install(tmp_path, monkeypatch)
    smi.says(nvidia.row(0, mig="Enabled"), nvidia.row(1))
    listing = f"GPU 0: H100 (UUID: {nvidia.uuid(0)})\n  MIG 1g.10gb Device 1: (UUID: MIG-f39aa248-6f1b)\n"
    (smi.folder / "listing").write_text(listing)
    (smi.folder / "report").write_text("<nvidia_smi_log/>")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", nvidia.uuid(1))
    assert choose_engine(tiny.config(), on_gpu=True).name == "vllm"
    monkeypatch.setenv(variable, value)
    choice = choose_engine(tiny.config(), on_gpu=True)
    assert choice.name == "native"
    assert re.search(because, choice.because)
    with pytest.raises(UserError, match=f"{because}.*set this to native"):
        choose_engine(tiny.config(engine={"kind": "vllm"}), on_gpu=True)


def test_only_colocated_needs_the_extra_and_only_server_needs_a_server(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    monkeypatch.delenv("ROLLSCOPE_VLLM_SERVERS", raising=False)
    assert choose_engine(tiny.config(), on_gpu=True).because == "vLLM is not installed."
    with pytest.raises(UserError, match=r"not installed.*pip install vllm"):
        choose_engine(tiny.config(engine={"kind": "vllm"}), on_gpu=True)
    with pytest.raises(UserError, match="Set ROLLSCOPE_VLLM_SERVERS"):
        choose_engine(tiny.config(engine={"mode": "server"}), on_gpu=True)
    monkeypatch.setenv("ROLLSCOPE_VLLM_SERVERS", "http://127.0.0.1:1/v1/, http://127.0.0.1:2/a")
    assert choose_engine(tiny.config(engine={"mode": "server"}), on_gpu=False).name == "vllm-server"
    assert read_settings().urls == ("http://127.0.0.1:1", "http://127.0.0.1:2/a")


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1:8001", "ftp://127.0.0.1", "http://127.0.0.1:x", "http://me:pw@127.0.0.1", "http://["],
)
def test_a_bad_address_is_refused_and_not_repeated(address, monkeypatch):
    monkeypatch.setenv("ROLLSCOPE_VLLM_SERVERS", f"http://127.0.0.1:1 {address}")
    with pytest.raises(UserError, match="Entry 2") as refusal:
        read_settings()
    assert "me:pw" not in str(refusal.value)


def test_vllm_takes_what_the_trainer_leaves():
    def fraction(free, reserved, asked=None):
        return memory_fraction(free * GIB, 80 * GIB, reserved * GIB, 14 * GIB, asked)

    assert fraction(70, 30) == pytest.approx(0.42)
    assert fraction(70, 30, asked=0.25) == 0.25
    for asked in (0.1, 0.6):
        with pytest.raises(UserError, match=r"between 0\.20 and 0\.50"):
            fraction(70, 30, asked)
    with pytest.raises(UserError, match=r"Too little.*at least 17\.2 GB.*LoRA"):
        fraction(50, 56)


def test_weights_are_sent_as_a_checkpoint_names_them_with_the_tied_layer_too(tmp_path, monkeypatch):
    config = transformers.MixtralConfig(**SHAPE, num_local_experts=4)  # its experts are fused in memory
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "model")
    model, stored = load_whole(tmp_path / "model"), load_file(tmp_path / "model/model.safetensors")
    assert set(stored) - set(model.state_dict())
    monkeypatch.setattr(tensors, "_FILE_BYTES", 100_000)
    tensors.write_tensors(Weights(model, tmp_path), tmp_path, torch.float32)
    files = [load_file(file) for file in tmp_path.glob("*.safetensors")]
    sent = {name: value for file in files for name, value in file.items()}
    assert len(files) > 2
    assert torch.equal(sent.pop("lm_head.weight"), stored["model.embed_tokens.weight"])
    torch.testing.assert_close(sent, stored)
