"""Reading GPUs from a stand-in nvidia-smi."""

import os
import subprocess
import sys

import pytest

from rlcore.preflight.machine import Machine, this_machine
from rlcore.system.gpus import Gpu, read_gpus
from tests.support import nvidia
from tests.support.nvidia import H100, row, uuid
from tests.support.system import require

MIB = 1024**2
LISTING = f"""GPU 0: {H100} (UUID: {uuid(0)})
  MIG 3g.40gb     Device  0: (UUID: MIG-377e0049-554c)
  MIG 1g.10gb     Device  1: (UUID: MIG-f39aa248-6f1b)
GPU 1: {H100} (UUID: {uuid(1)})
"""
SLICE = """<mig_device><index>{}</index>
<fb_memory_usage><total>{} MiB</total><used>{} MiB</used></fb_memory_usage></mig_device>"""
# A driver that numbers two GPUs against the order of the bus.
DRIVER = r"""
#include <string.h>
int cuInit(int flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = 1 - ordinal; return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) {
  memcpy(uuid, "\xa0\xf5\x7f\x03\x34\xab\xa0\x64\xc3\x7c\x7a\x4f\x75\x60\x1c\xc5", 16);
  uuid[0] += device;
  return 0;
}
"""


@pytest.fixture
def smi(tmp_path, monkeypatch):
    return nvidia.install(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("variable", "indices"),
    [
        ("2,0", [2, 0]),
        (" 1, 2", [1, 2]),
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("0,2,-1,1", [0, 2]),
        ("1,7,0", [1]),
        ("1gpu2,2ampere", [1, 2]),
        ("0,1,0", []),
        (f"{uuid(2)},GPU-a0", [2, 0]),
        ("GPU-a1,GPU-a,GPU-a2", [1]),  # a prefix must name one GPU
        ("GPU-b", []),
    ],
)
def test_cuda_visible_devices_is_read_as_cuda_reads_it(variable, indices, smi, monkeypatch):
    smi.has(0, 0, 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    assert [gpu.uuid for gpu in read_gpus().gpus] == list(map(uuid, indices))


@pytest.mark.skipif(sys.platform != "linux", reason="CUDA needs Linux")
def test_unlike_gpus_are_numbered_by_cuda_unless_it_is_told_to_follow_the_bus(smi, monkeypatch, tmp_path):
    compiler = [require("A C compiler", "cc"), "-shared", "-fPIC", "-xc", "-", "-o"]
    subprocess.run([*compiler, tmp_path / "libcuda.so.1"], input=DRIVER.encode(), check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}")
    smi.says(row(0, name="NVIDIA T400", memory=2048), row(1))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert [gpu.name for gpu in read_gpus().gpus] == [H100]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert [gpu.name for gpu in read_gpus().gpus] == ["NVIDIA T400"]


def test_missing_figures_and_a_lost_gpu_leave_the_rest(smi):
    lost = "Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error"
    smi.says(
        row(0, "[N/A]", "NVIDIA GB10", "[N/A]", "[Not Supported]", "[N/A]"), lost, row(2, 512, utilisation=97)
    )
    (smi.folder / "fails").touch()
    reading = read_gpus()
    assert reading.gpus == (
        Gpu(uuid(0), 0, "NVIDIA GB10", None, None, None),
        Gpu(uuid(2), 2, H100, 81559 * MIB, 512 * MIB, 97),
    )
    assert lost in reading.problem


def test_mig_slices_stand_in_for_their_gpu(smi, monkeypatch):
    hidden = "[Insufficient Permissions]"
    smi.says(row(0, hidden, memory=hidden, utilisation="[N/A]", mig="Enabled"), row(1))
    (smi.folder / "listing").write_text(LISTING)
    slices = SLICE.format(0, 40448, 298) + SLICE.format(1, 9984, 13)
    (smi.folder / "report").write_text(
        '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n'
        f"<nvidia_smi_log><gpu><mig_devices>{slices}</mig_devices></gpu></nvidia_smi_log>"
    )
    assert [gpu.memory // MIB for gpu in read_gpus().gpus] == [40448, 9984, 81559]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-f39")
    assert read_gpus().gpus == (
        Gpu("MIG-f39aa248-6f1b", 0, f"{H100} MIG 1g.10gb", 9984 * MIB, 13 * MIB, None),
    )


def test_a_machine_counts_its_visible_gpus_and_servers(smi, monkeypatch):
    smi.has(0, 0, 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    monkeypatch.setenv("ROLLSCOPE_VLLM_SERVERS", "http://127.0.0.1:8001,http://127.0.0.1:8002")
    machine = this_machine()
    assert (machine.gpus, machine.gpu_memory, machine.vllm_servers) == (2, 81559 * MIB, 2)
    assert Machine(memory=1, gpu_memory=0, lacks={}).gpus == 0  # as the first release stored it
