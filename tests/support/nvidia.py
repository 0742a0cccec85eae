"""A stand-in for NVIDIA's nvidia-smi program, which prints what a test gives it in that program's formats."""

import os

H100 = "NVIDIA H100 80GB HBM3"
_PROGRAM = """#!/bin/sh
cd "$(dirname "$0")"
[ -e hangs ] && exec sleep 600
case "$1" in "") cat header;; -L) cat listing;; -q) cat report;; *) cat rows;; esac
[ ! -e fails ]
"""


def uuid(index):
    return f"GPU-a{index}f57f03-34ab-a064-c37c-7a4f75601cc5"


def row(index, used=0, name=H100, memory=81559, utilisation=0, mig="Disabled"):
    return f"{index}, {uuid(index)}, {memory}, {used}, {utilisation}, {mig}, {name}"


class NvidiaSmi:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "nvidia-smi").write_text(_PROGRAM)
        (folder / "nvidia-smi").chmod(0o755)
        self.path = f"{folder}{os.pathsep}{os.environ['PATH']}"

    def says(self, *rows):
        (self.folder / "draft").write_text("".join(f"{line}\n" for line in rows))
        (self.folder / "draft").replace(self.folder / "rows")

    def has_driver(self, version, cuda):
        header = f"| NVIDIA-SMI {version}       Driver Version: {version}      CUDA Version: {cuda}     |\n"
        (self.folder / "header").write_text(header)

    def has(self, *used):
        """One GPU for each figure, in MiB."""
        self.says(*(row(index, each) for index, each in enumerate(used)))


def install(folder, monkeypatch):
    smi = NvidiaSmi(folder / "bin")
    monkeypatch.setenv("PATH", smi.path)
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    return smi
