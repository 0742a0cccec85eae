"""Every kernel compiles for each generation of GPU, within the shared memory that all of them have."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.triton


@pytest.mark.parametrize("capability", [80, 86, 89, 90])
def test_the_kernels_compile(capability, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    built = subprocess.run(
        [sys.executable, "-m", "tests.kernels.building", str(capability)],
        env=environment | {"TRITON_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert built.returncode == 0, built.stderr
    kernels = json.loads(built.stdout)
    assert len({each["name"] for each in kernels}) == 6
    assert all(each["binary"] > 0 and each["shared"] <= 99 * 1024 for each in kernels), kernels
