"""The commands and their flags. Each imports what it needs when it runs, so `--help` is quick."""

import io
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from rlcore.errors import UserError
from rlcore.system.garbage import spare_the_libraries
from rollscope.commands import accounts

app = typer.Typer(
    help="Train a language model with GRPO, see every rollout, and know whether it really got better.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
data = typer.Typer(help="Work with datasets.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(data, name="data")
app.add_typer(accounts.app)

Config = Annotated[
    str, typer.Argument(metavar="RECIPE_OR_TOML", help="A recipe, such as quickstart, or a TOML file.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a setting, as in --set sampling.temperature=0.7."
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Start although preflight finds errors.")]
NoEval = Annotated[
    bool, typer.Option("--no-eval", help="Do not evaluate the saved weights. Their card then has no score.")
]
Host = Annotated[str, typer.Option(help="The dashboard's address; 0.0.0.0 opens it to other machines.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The dashboard's port.")]
Follow = Annotated[
    bool, typer.Option("--follow", help="Print its steps until it ends. Exits with 1 unless it finishes.")
]
ApiJson = Annotated[bool, typer.Option("--json", help="Print the API's answer.")]
_RUN = "The run's number, or the address of its page."
_RUN_OR_LOGS = "A run directory, finished or not, or the folder of TRL's or verl's logs."
Export = Literal["metrics", "rollouts", "evals", "sets", "alerts", "verdict", "preferences"]


@app.command()
def serve(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    no_worker: Annotated[
        bool, typer.Option("--no-worker", help="Leave training to `rollscope worker`.")
    ] = False,
) -> None:
    """Start the dashboard and one worker, and print a sign-in link."""
    from rollscope.commands.serve import run_server

    run_server(host, port, with_worker=not no_worker)


@app.command()
def worker() -> None:
    """Start one more worker, which trains a queued run on each of its GPUs, or one on the CPU."""
    from rollscope.commands.serve import run_worker

    run_worker()


@app.command()
def link(host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Print a new sign-in link for the dashboard."""
    from rollscope.commands.serve import print_link

    print_link(host, port)


@app.command()
def train(
    config: Config,
    out: Annotated[
        Path,
        typer.Option(
            metavar="DIR", help="The run directory. A run in it is resumed, or extended to more steps."
        ),
    ],
    overrides: Overrides = None,
    force: Force = False,
) -> None:
    """Train one run without the dashboard."""
    from rollscope.commands.train import run_training

    run_training(config, out, overrides or [], force)


@app.command("eval")
def evaluate(
    config: Annotated[
        str | None,
        typer.Argument(
            metavar="RECIPE_OR_TOML_OR_RUN_DIR",
            help="Whose held-out problems and sets to answer. Not needed with --model and --source.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the answers go; by default a new folder in evals/."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="M", help="A hub id or a folder, instead of the config's or run's.")
    ] = None,
    step: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="The run's step: by default its latest, 0 for its starting model."
        ),
    ] = None,
    source: Annotated[
        str | None, typer.Option(metavar="S", help="Answer this dataset or built-in task instead.")
    ] = None,
    samples: Annotated[int | None, typer.Option(metavar="K", help="Answers to each problem.")] = None,
    temperature: Annotated[
        float | None,
        typer.Option(metavar="T", help="By default 0 for one sample, and the config's for more."),
    ] = None,
    top_p: Annotated[
        float | None, typer.Option(metavar="P", help="For sampled answers. By default the config's.")
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(metavar="N", help="For sampled answers. By default the config's.")
    ] = None,
    overrides: Overrides = None,
    force: Force = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as one JSON object.")] = False,
) -> None:
    """Evaluate a model, or one of a run's, without training."""
    from rollscope.commands.evaluate import run_eval

    choices = {"model": model, "source": source, "samples": samples, "temperature": temperature}
    choices |= {"top_p": top_p, "top_k": top_k}
    run_eval(config, out, step, choices, overrides or [], force, as_json)


@app.command()
def merge(
    source: Annotated[
        str,
        typer.Argument(metavar="RUN_DIR_OR_ADAPTER", help="A LoRA run, or an adapter's folder or hub id."),
    ],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder for the merged model.")],
    step: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The run's step: by default its latest.")
    ] = None,
    dtype: Annotated[
        Literal["float32", "bfloat16"],
        typer.Option(help="bfloat16 is half the size, but can round a small update away."),
    ] = "float32",
    no_eval: NoEval = False,
) -> None:
    """Merge a LoRA adapter into its base, to make a whole model, and evaluate that."""
    from rollscope.commands.merge import run_merge

    run_merge(source, out, step, dtype, not no_eval)


@app.command()
def push(
    context: typer.Context,
    directory: Annotated[Path, typer.Argument(metavar="RUN", help="A run directory.")],
    repo: Annotated[str, typer.Argument(metavar="REPO", help="A repository on the hub, as owner/name.")],
    step: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="That step's model, instead of the final one.")
    ] = None,
    best: Annotated[bool, typer.Option("--best", help="The model with the best held-out score.")] = False,
    merge: Annotated[bool, typer.Option("--merge", help="Merge the adapter into its base first.")] = False,
    dtype: Annotated[
        Literal["float32", "bfloat16"],
        typer.Option(help="Of a whole model. bfloat16 is half the size, but can round a small update away."),
    ] = "float32",
    public: Annotated[
        bool, typer.Option("--public", help="Make a public repository, or upload into one.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Upload without asking.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the card and the files, and upload nothing.")
    ] = False,
    no_eval: NoEval = False,
) -> None:
    """Upload a run's model to a private repository on the Hugging Face hub, after listing its files."""
    from rollscope.commands.push import Push, run_push

    run_push(directory, repo, Push(**{name: context.params[name] for name in Push.__dataclass_fields__}))


@app.command("import")
def import_(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help=_RUN_OR_LOGS)],
    follow: Annotated[
        bool, typer.Option("--follow", help="Wait for the run, and keep up with it until it finishes.")
    ] = False,
    name: Annotated[
        str | None, typer.Option(metavar="N", help="For the list of runs; by default the folder's.")
    ] = None,
    host: Annotated[str, typer.Option(help="The dashboard's address, for the printed link.")] = "127.0.0.1",
    port: Port = 8000,
    rebuild: Annotated[
        bool,
        typer.Option("--rebuild", help="Index it again from the start. Also for the dashboard's own runs."),
    ] = False,
) -> None:
    """Show a run that is trained elsewhere in the dashboard. Its directory stays where it is."""
    from rollscope.commands.import_run import run_import

    run_import(directory, follow, name, host, port, rebuild)


@app.command()
def check(
    config: Config,
    overrides: Overrides = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Also load the model, and sample and grade a few groups.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as one JSON object.")] = False,
) -> None:
    """Say whether a run can work, before it costs anything. Exits with 1 on any error."""
    from rollscope.commands.check import run_check

    run_check(config, overrides or [], sample, as_json)


@app.command()
def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print the checks as one JSON object.")] = False,
) -> None:
    """Check this machine, with no download. Exits with 1 if a default run would fail on it."""
    from rollscope.commands.doctor import run_doctor

    run_doctor(as_json)


@app.command()
def grade(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Rows of response, reference and optionally prompt.")
    ],
    verifier: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="math, exact, choice, code, instructions, judge, reward_model, reasoning_gym, FILE.py:fn or "
            "plugin:NAME.",
        ),
    ],
    threshold: Annotated[float | None, typer.Option(help="The lowest score that counts as correct.")] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="M", help="For reward_model: a run's directory, a hub id or a folder."),
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="L", help="For a classifier with several labels: the one to score.")
    ] = None,
    reads: Annotated[
        Literal["conversation", "reply"] | None,
        typer.Option(help="What the reward model is given; by default what suits it."),
    ] = None,
) -> None:
    """Grade a file of responses, and print one JSON line for each."""
    from rollscope.commands.grade import run_grade

    run_grade(file, verifier, threshold, model, label, reads)


@app.command()
def rescore(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A run directory, finished or not.")],
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change a reward, as in --set tasks.0.verifiers.1.weight=0.5."
        ),
    ] = None,
    every: Annotated[int, typer.Option(min=1, metavar="N", help="Read only one step in N.")] = 1,
    regrade: Annotated[bool, typer.Option("--regrade", help="Also run the unchanged verifiers.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write every rescored rollout there, as JSON Lines.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")] = False,
) -> None:
    """Show what other verifiers or weights would have changed on a run's rollouts. It samples nothing."""
    from rollscope.commands.rescore import run_rescore

    run_rescore(directory, overrides or [], every, regrade, out, as_json)


@app.command()
def survey(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A run directory, finished or not.")],
    question: Annotated[str, typer.Argument(metavar="QUESTION", help="One that yes or no answers.")],
    sample: Annotated[int, typer.Option(metavar="N", help="How many rollouts the judge reads.")] = 200,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")] = False,
) -> None:
    """Ask the judge a question of a sample of a run's rollouts, and print the share of yes by step."""
    from rollscope.commands.rescore import run_survey

    run_survey(directory, question, sample, as_json)


@data.command()
def convert(
    context: typer.Context,
    source: Annotated[
        str, typer.Argument(metavar="FILE", help="A file, a hub dataset's id, library:NAME or FILE.py:fn.")
    ],
    subset: Annotated[str | None, typer.Option(help="A hub dataset's config.")] = None,
    split: Annotated[str | None, typer.Option(help="A hub dataset's split.")] = None,
    sheet: Annotated[str | None, typer.Option(help="A workbook's sheet.")] = None,
    header_row: Annotated[int | None, typer.Option(help="The row that names the columns, from 1.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Of a text file, such as cp1250.")] = None,
    decimal: Annotated[
        str | None, typer.Option(metavar="point|comma", help="Whether numbers are written 2.5 or 2,5.")
    ] = None,
    prompt_column: Annotated[str | None, typer.Option(help="The column with the prompts.")] = None,
    prompt_format: Annotated[
        str | None, typer.Option(help="Builds the prompt from columns, as in '{context} {question}'.")
    ] = None,
    reference_column: Annotated[
        str | None, typer.Option(help="The column with the references, or none.")
    ] = None,
    first_option: Annotated[
        int | None, typer.Option(metavar="0|1", help="The answer that means the first option.")
    ] = None,
    chosen_column: Annotated[str | None, typer.Option(help="The column with the better replies.")] = None,
    rejected_column: Annotated[str | None, typer.Option(help="The column with the worse replies.")] = None,
    save: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also keep it in the library, as library:NAME.")
    ] = None,
) -> None:
    """Print a dataset as canonical JSON Lines, and on stderr what was detected and skipped."""
    from rollscope.commands.convert import run_convert

    run_convert(**context.params)


@app.command(hidden=True)
def job(kind: str, folder: Path) -> None:
    """Internal: a worker's short job."""
    from rollscope.commands.job import run_job

    run_job(kind, folder)


@app.command()
def export(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help=_RUN_OR_LOGS)],
    what: Export,
    form: Annotated[Literal["jsonl", "csv"], typer.Option("--format", help="JSON Lines, or CSV.")] = "jsonl",
    follow: Annotated[
        bool, typer.Option("--follow", help="Go on printing rows until the run finishes.")
    ] = False,
) -> None:
    """Print a run's metrics, rollouts, evaluations, sets' scores, alerts, verdict or preference pairs."""
    from rollscope.commands.export import run_export

    run_export(directory, what, form, follow)


@app.command()
def report(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A run directory, finished or not.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The file to write.")],
    answers: Annotated[
        int, typer.Option(min=0, max=1000, metavar="N", help="The most problems to show; 0 for none.")
    ] = 40,
    no_notes: Annotated[
        bool, typer.Option("--no-notes", help="Leave out the flags and notes from the dashboard.")
    ] = False,
) -> None:
    """Write a run's verdict, curves and changed answers as one HTML file that opens offline."""
    from rollscope.commands.report import run_report

    run_report(directory, out, answers, not no_notes)


@app.command()
def submit(
    config: Config,
    overrides: Overrides = None,
    name: Annotated[
        str | None, typer.Option(metavar="N", help="For the list of runs; by default the recipe's or file's.")
    ] = None,
    force: Force = False,
    no_upload: Annotated[
        bool, typer.Option("--no-upload", help="Take every data file's path as one on the server.")
    ] = False,
    follow: Follow = False,
    as_json: ApiJson = False,
) -> None:
    """Queue a run on the dashboard at ROLLSCOPE_URL. Data files on this machine are uploaded."""
    from rollscope.remote.submit import run_submit

    run_submit(config, overrides or [], name, force, not no_upload, follow, as_json)


@app.command()
def status(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help=_RUN)] = None,
    follow: Follow = False,
    as_json: ApiJson = False,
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


def main() -> None:
    spare_the_libraries()
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # ours is the only one
    # Idle OpenMP threads spin for long by default, which stalls training whenever a browser or a
    # second run wants a core. With a much shorter spin than this, they fall asleep between a pass's products.
    os.environ.setdefault("GOMP_SPINCOUNT", "30000")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a notice may quote text that the terminal cannot show
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="rollscope")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
