"""The commands and their flags. Each imports what it needs when it runs, so `--help` is quick."""

import io
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rlcore.errors import UserError

app = typer.Typer(
    help="Train a language model with GRPO, see every rollout, and know whether it really got better.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Host = Annotated[str, typer.Option(help="The dashboard's address; 0.0.0.0 opens it to other machines.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The dashboard's port.")]


class Export(StrEnum):
    metrics = "metrics"
    rollouts = "rollouts"
    evals = "evals"
    verdict = "verdict"


@app.command()
def serve(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    no_worker: Annotated[
        bool, typer.Option("--no-worker", help="Leave training to `rollscope worker`.")
    ] = False,
) -> None:
    """Start the dashboard and one worker, and print a sign-in link."""
    from rollscope.services import run_server

    run_server(host, port, with_worker=not no_worker)


@app.command()
def worker() -> None:
    """Start one more worker, which trains one queued run at a time."""
    from rollscope.services import run_worker

    run_worker()


@app.command()
def link(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Print a new sign-in link for the dashboard."""
    from rollscope.services import print_link

    print_link(host, port)


@app.command()
def train(
    config: Annotated[
        str,
        typer.Argument(
            metavar="RECIPE_OR_TOML", help="quickstart, sum-digits, arithmetic-chain or a TOML file."
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The run directory. An unfinished run in it is resumed.")
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change a setting, as in --set sampling.temperature=0.7."
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", hidden=True)] = False,  # no check can be overridden yet
) -> None:
    """Train one run without the dashboard."""
    from rollscope.training import run_training

    run_training(config, out, overrides or [])


@app.command()
def export(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A run directory, finished or not.")],
    what: Export,
) -> None:
    """Print a run's metrics, rollouts, evaluations or verdict as JSON Lines."""
    from rollscope.exporting import run_export

    run_export(directory, what.value)


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a notice may quote text that the terminal cannot show
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="rollscope")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
