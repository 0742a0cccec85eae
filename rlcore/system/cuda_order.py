"""Prints the GPUs' UUIDs in the order that CUDA numbers them.

A program of its own, because the driver reads CUDA_VISIBLE_DEVICES once and then stays loaded.
"""

import ctypes
import sys
from uuid import UUID


def main() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    count, device, uuid = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if status := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        sys.exit(f"CUDA error {status}")
    for ordinal in range(count.value):
        if status := cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda.cuDeviceGetUuid_v2(uuid, device):
            sys.exit(f"CUDA error {status}")
        print(UUID(bytes=uuid.raw))


if __name__ == "__main__":
    main()
