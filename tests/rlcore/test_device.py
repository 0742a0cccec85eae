"""A GPU that cannot be used stops a run, and one that can needs no compiler."""

import subprocess
import sys
import sysconfig

import pytest
import torch

from rlcore.errors import UserError
from rlcore.models.device import choose_device, missing_kernels
from rlcore.preflight.hardware import check_hardware, placement_of
from rlcore.preflight.machine import Machine, this_machine
from rlcore.system.compiler import missing_compiler
from rlcore.system.driver import Driver, driver_mismatch, read_driver, torch_cuda
from tests import tiny
from tests.support import nvidia
from tests.support.system import require_compiler

# A CPU build registers no kernel for CUDA, so PyTorch's own registration is given one to replace.
OVERRIDES = """
import torch
from torch._native import registry
from torch._native.ops.bmm_outer_product import triton_impl as bmm
from rlcore.models.device import set_up_cuda

if not torch.version.cuda:
    plain = torch.library.Library("aten", "IMPL")
    plain.impl("bmm", torch.matmul, "CUDA")
    arguments = bmm._bmm_outer_product_cond, bmm._bmm_outer_product_impl
    registry.register_op_override("triton", "aten", "bmm", "CUDA", *arguments, allow_multiple_override=True)
    registry._register_all_overrides()
for act in (lambda: None, set_up_cuda):
    act()
    print("_native" in torch._C._dispatch_dump("aten::bmm"), torch.backends.cuda.cudnn_sdp_enabled())
"""


@pytest.fixture
def smi(tmp_path, monkeypatch):
    smi = nvidia.install(tmp_path, monkeypatch)
    smi.has(0)
    smi.has_driver("535.104.05", "12.2")
    return smi


def on(device):
    return tiny.config(model={"name": "some/model", "device": device})


def test_the_driver_that_is_needed_follows_from_pytorchs_cuda(smi):
    driver = read_driver()
    assert driver == Driver("535.104.05", "12.2")
    assert "needs NVIDIA driver 580 or later" in driver_mismatch(driver, "13.0")
    assert "535.104.05" in driver_mismatch(driver, "13.0")
    assert "an NVIDIA driver for CUDA 14" in driver_mismatch(driver, "14.1")
    assert "driver 525 or later" in driver_mismatch(Driver("470.82", "11.4"), "12.6")
    assert "built without CUDA. Install a build for CUDA 12" in driver_mismatch(driver, None)
    assert driver_mismatch(driver, "12.8") is None
    assert (
        driver_mismatch(Driver("535.104.05", "13.0"), "13.0") is None
    )  # with NVIDIA's compatibility package
    assert driver_mismatch(Driver(), "13.0") is None
    assert torch_cuda() == torch.version.cuda


@pytest.mark.skipif(torch.cuda.is_available(), reason="PyTorch has a GPU that works")
def test_auto_does_not_take_the_cpu_beside_a_gpu_that_pytorch_cannot_use(smi, monkeypatch):
    smi.has_driver("470.82", "11.4")
    for config in (on("auto"), on("cuda")):
        with pytest.raises(UserError, match=r"build.* for CUDA 11.*set this to cpu"):
            choose_device(config)
        assert "gpu_unusable" in [each.code for each in check_hardware(config, this_machine(), False)]
    assert choose_device(on("cpu"))[0].type == "cpu"
    assert list(check_hardware(on("cpu"), this_machine(), False)) == []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert choose_device(on("auto"))[0].type != "cuda"

    smi.says("Failed to initialize NVML: Driver/library version mismatch")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", nvidia.uuid(0))
    with pytest.raises(UserError, match="version mismatch"):
        choose_device(on("auto"))


def test_a_gpu_that_the_build_has_no_kernels_for():
    built = ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"]
    lacking = [
        each for each in (70, 75, 89, 90, 100, 121, 130) if missing_kernels("", divmod(each, 10), built)
    ]
    assert lacking == [70, 100]


@pytest.mark.slow
def test_set_up_takes_triton_out_of_the_outer_product_and_cudnn_out_of_attention():
    printed = subprocess.check_output([sys.executable, "-c", OVERRIDES], text=True)
    assert printed.splitlines() == ["True True", "False False"]


def test_what_a_compiler_lacks(tmp_path, monkeypatch):
    require_compiler()
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    assert missing_compiler().startswith("Python.h is missing")
    (tmp_path / "Python.h").write_text("#include <absent.h>")
    assert "absent.h" in missing_compiler()
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert missing_compiler().startswith("No C compiler")


@pytest.mark.parametrize(
    ("fault", "for_auto", "code"),
    [({"missing_compiler": "Get one."}, ["warning"], "no_compiler"), ({"sliced": True}, [], "vllm_on_slice")],
)
def test_preflight_knows_where_vllm_would_not_start(fault, for_auto, code):
    machine = Machine(10**12, 80 * 10**9, {}, gpus=1, vllm=True, **fault)
    assert placement_of(on("auto"), machine).engine == "native"
    assert [each.severity for each in check_hardware(on("auto"), machine, False)] == for_auto
    [finding] = check_hardware(tiny.config(engine={"kind": "vllm"}), machine, False)
    assert (finding.severity, finding.code) == ("error", code)
    assert list(check_hardware(on("cpu"), machine, False)) == []
