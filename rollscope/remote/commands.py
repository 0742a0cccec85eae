"""The commands that use a dashboard's API, at ROLLSCOPE_URL and with ROLLSCOPE_TOKEN."""

from typing import Annotated

import typer

app = typer.Typer()

Follow = Annotated[
    bool, typer.Option("--follow", help="Print its steps until it ends. Exits with 1 unless it finishes.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the API's answer.")]
_RUN = "The run's number, or the address of its page."


@app.command()
def submit(
    config: Annotated[
        str, typer.Argument(metavar="RECIPE_OR_TOML", help="A recipe, such as quickstart, or a TOML file.")
    ],
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="N", help="For the list of runs; by default the recipe's or file's.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Start although preflight finds errors.")] = False,
    no_upload: Annotated[
        bool, typer.Option("--no-upload", help="Take every data file's path as one on the server.")
    ] = False,
    follow: Follow = False,
    as_json: AsJson = False,
) -> None:
    """Queue a run on the dashboard at ROLLSCOPE_URL. Data files on this machine are uploaded."""
    from rollscope.remote.submit import run_submit

    run_submit(config, overrides or [], name, force, not no_upload, follow, as_json)


@app.command()
def status(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help=_RUN)] = None,
    follow: Follow = False,
    as_json: AsJson = False,
) -> None:
    """Show one run, or the latest runs, of the dashboard at ROLLSCOPE_URL."""
    from rollscope.remote.status import run_status

    run_status(run, follow, as_json)


@app.command()
def stop(
    run: Annotated[str, typer.Argument(metavar="RUN", help=_RUN)],
    now: Annotated[bool, typer.Option("--now", help="Without saving a checkpoint first.")] = False,
) -> None:
    """Stop a run of the dashboard at ROLLSCOPE_URL, and wait until it has ended."""
    from rollscope.remote.status import run_stop

    run_stop(run, now)
