"""Whether the committed tree installs and works outside its checkout: python benchmarks/install.py.

Each case makes a new virtual environment, starts `rollscope serve` from it, fetches the pages and
every static file, and has the dashboard's worker train Quickstart.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx2
from watching import free_port, running

CHECKOUT = Path(__file__).resolve().parents[1]
CASES = {"wheel": "a wheel, with the pins of requirements.txt", "git": "a git URL, with the newest releases"}


def install(case: str, folder: Path, source: Path) -> Path:
    """Returns the environment's bin/. One that is already there only gets this commit's files."""
    venv = folder / "venv"
    pip: list[str | Path] = [venv / "bin/python", "-m", "pip", "--quiet", "--disable-pip-version-check"]
    used = venv.exists()
    if not used:
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    if case == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", source / "dist", source], check=True)
        wanted: list[str | Path] = [*(source / "dist").glob("*.whl"), "-c", source / "requirements.txt"]
    else:
        wanted = [f"git+{source.as_uri()}"]
    again = ["--force-reinstall", "--no-deps"] * used
    subprocess.run([*pip, "install", "--no-compile", *again, *wanted], check=True, cwd=folder)
    subprocess.run([*pip, "check"], check=True, cwd=folder)
    return venv / "bin"


def browse(client: httpx2.Client, source: Path, run: int) -> tuple[int, int]:
    """How many pages and static files it fetched. Those of the repository must come byte for byte."""
    tabs = client.get(f"/runs/{run}/").raise_for_status().text
    # The menu, and the run's tabs.
    pages = {"/api/docs", *re.findall(rf'<a [^>]*href="(/[a-z]+/|/runs/new/|/runs/{run}/[a-z/]*)"', tabs)}
    html = "".join(client.get(page).raise_for_status().text for page in sorted(pages))
    ours = {f"/{file.relative_to(source)}": file for file in source.glob("static/**/*") if file.is_file()}
    paths = {*ours, *re.findall(r'="(/static/[^"]+)"', html)}
    for path in paths:
        content = client.get(path).raise_for_status().content
        if path in ours and content != ours[path].read_bytes():
            sys.exit(f"{path} differs from the repository's.")
    return len(pages), len(paths)


def check(programs: Path, source: Path, overrides: list[str]) -> str:
    with tempfile.TemporaryDirectory() as home:
        # Nothing may lead it to the checkout, or to a dashboard that is in use.
        unwanted = ("ROLLSCOPE_", "DJANGO_", "DATABASE_URL", "REDIS_URL", "PYTHONPATH")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
        environment["ROLLSCOPE_HOME"] = home

        def output(program: str, *arguments: str) -> str:
            command = [str(programs / program), *arguments]
            return subprocess.check_output(command, cwd=home, env=environment, text=True).strip()

        serve = [str(programs / "rollscope"), "serve", "--port", free_port()]
        with running(serve, "/sign-in/", cwd=home, env=environment) as line:
            link = line.split()[-1]
            address = link.partition("/sign-in/")[0]
            token = output("rollscope", "token", "create", "owner", "install")
            environment |= {"ROLLSCOPE_URL": address, "ROLLSCOPE_TOKEN": token}
            output("rollscope", "submit", "quickstart", "--follow", *(f"--set={each}" for each in overrides))
            with httpx2.Client(
                base_url=address, follow_redirects=True, timeout=300, trust_env=False
            ) as client:
                client.get(link).raise_for_status()
                pages, files = browse(client, source, 1)
        [run] = Path(home).glob("runs/*")
        verdict = json.loads(output("rollscope", "export", str(run), "verdict"))
        versions = re.findall(r"^(?:torch|transformers)==.+", output("python", "-m", "pip", "freeze"), re.M)
    return (
        f"{', '.join(versions)}; {pages} pages and {files} static files; Quickstart ended at "
        f"step {verdict['step']}, from {verdict['before']:.0%} to {verdict['after']:.0%} of {verdict['n']}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CASES, help="; ".join(map(": ".join, CASES.items())))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the environments here, to use again")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="as in steps=1")
    options = parser.parse_args()
    for case in [options.only] if options.only else CASES:
        with tempfile.TemporaryDirectory() as scratch:
            folder, source = (options.keep or Path(scratch)).resolve() / case, Path(scratch) / "source"
            folder.mkdir(parents=True, exist_ok=True)
            subprocess.run(["git", "clone", "--quiet", CHECKOUT, source], check=True)
            print(
                f"From {CASES[case]}: {check(install(case, folder, source), source, options.set)}", flush=True
            )
