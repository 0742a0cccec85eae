"""What users install: the wheel, its pins, and the files that the images are built from."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PACKAGES = ("rlcore", "rollscope", "webapp", "workers")


def tracked(*paths):
    listed = subprocess.run(["git", "ls-files", "-z", *paths], cwd=ROOT, capture_output=True, text=True)
    if listed.returncode:
        pytest.skip("this is not a git checkout")
    return [name for name in listed.stdout.split("\0") if name and (ROOT / name).exists()]


def pins(file):
    return dict(line.split("==") for line in (ROOT / file).read_text().splitlines() if line[:1].isalnum())


def test_the_pins_agree_with_each_other_and_with_the_ranges():
    base, dev, vllm = (pins(f"requirements{part}.txt") for part in ("", "-dev", "-vllm"))
    everything = base | dev | vllm
    assert all(each.items() <= everything.items() for each in (base, dev, vllm))
    extras = [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
    for lines, pinned in ((PROJECT["dependencies"], base), (extras, everything)):
        for wanted in map(Requirement, lines):
            assert pinned[canonicalize_name(wanted.name)] in wanted.specifier, wanted


def test_nothing_says_to_install_it_by_name_as_it_is_not_on_pypi():
    by_name = re.compile(r"""pip install [\s"'\\]*rollscope(?![\w\[\],]* @ )""")
    files = [
        name for name in tracked("README.md", "docs", *PACKAGES) if name.endswith((".md", ".py", ".html"))
    ]
    assert [name for name in files if by_name.search((ROOT / name).read_text())] == []


@pytest.mark.slow
def test_a_wheel_built_from_the_images_context_holds_every_file_of_the_product(tmp_path):
    admitted = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    for name in tracked(*admitted):
        (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "source" / name, follow_symlinks=False)
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
    ]
    subprocess.run([*build, "./source"], cwd=tmp_path, check=True)
    [wheel] = tmp_path.glob("*.whl")
    with ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    wanted = {*tracked(*PACKAGES), *(f"webapp/{name}" for name in tracked("static"))}
    assert held == wanted - {"webapp/static"}  # the link to static/
