"""The commands and their options. Each imports its work when it runs, so that --help is instant."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from bigridge import __version__
from bigridge.cli.flags import CommandWithHeadings, Decorator, together, under
from bigridge.cli.model_flags import completion_flags, regression_flags
from bigridge.cli.reading_flags import names, reads_any_file, reads_ratings
from bigridge.cli.results import Result, allow_any_text, show
from bigridge.cli.running import NOT_CONVERGED, Where, Work, importing, running

_running = under("Running")
_cluster = under("Running on a cluster")
_output = under("Output")

_overwrites = _output("--overwrite", is_flag=True, help="Replace an existing output.")
_resumes = _running(
    "--checkpoint",
    metavar="DIR",
    help="Save the work here as it goes, and on SIGTERM or SIGUSR1. The same command resumes.",
)
_explains = _output(
    "--verbose", is_flag=True, help="Print each plan: its form, method, preconditioner and memory."
)
_runs = together(
    _running(
        "--memory-limit",
        metavar="SIZE",
        help="Peak memory in total, such as 2GB.  [default: half the machine's]",
    ),
    _running(
        "--threads",
        type=click.IntRange(min=1),
        metavar="N",
        help="Threads to use, in each worker if there are --workers.  [default: one a core]",
    ),
    _cluster(
        "--workers",
        type=click.IntRange(min=1),
        metavar="N",
        help="Start this many worker processes on this machine.",
    ),
    _cluster("--scheduler", metavar="ADDRESS|FILE", help="Run on this Dask cluster."),
    _cluster(
        "--dashboard",
        metavar="HOST:PORT",
        help="Where the dashboard of --workers listens.  [default: 127.0.0.1:8787]",
    ),
    _cluster(
        "--performance-report",
        type=click.Path(dir_okay=False),
        metavar="FILE.html",
        help="Save Dask's report of the work on a cluster.",
    ),
)
_does_work = together(_runs, _overwrites)
_writes_a_table = click.option(
    "--out", required=True, metavar="FILE", help="Where to write: CSV, or .parquet."
)
_no_offset = click.option(
    "--no-offset",
    is_flag=True,
    default=None,
    help="Take every row's offset as 0, and so its exposure as 1, though the model has one.",
)


def _top(help: str) -> Decorator:
    return click.option("--top", type=click.IntRange(min=1), default=10, metavar="K", help=help)


def _cutoffs(context: Any, parameter: Any, values: tuple[str, ...]) -> list[int] | None:
    words: list[Any] = [word for value in values for word in value.split(",")]
    return [click.IntRange(min=1).convert(word, parameter, context) for word in words] or None


def _ids(flag: str, help: str) -> Decorator:
    in_a_file = click.option(
        f"{flag}-file", metavar="FILE", help=f"Read {flag} from a file, one to a line."
    )
    return together(names(flag, help, "ID,...", click.option), in_a_file)


def _reported(command: Callable[..., Result]) -> Callable[..., None]:
    """Run a command with progress and plain errors, and print what it returns."""

    @_output("--quiet", is_flag=True, help="Show no progress.")
    @_output("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
    @wraps(command)
    def run(quiet: bool, as_json: bool, **options: Any) -> None:
        where = Where(*(options.pop(name, None) for name in Where._fields))
        resumes = any(options.get(name) is not None for name in ("checkpoint", "shards"))
        verbose = options.pop("verbose", False)
        data = " ".join(options.get("sources", ())) or options.get("model_path")
        work = Work(f"bigridge {command.__name__}", data, resumes, options.get("memory_limit"))
        with running(where, work, quiet=quiet, verbose=verbose):
            result = command(**options)
        show(result, as_json=as_json)
        if command.__name__ in ("fit", "complete") and not result["converged"]:
            raise SystemExit(NOT_CONVERGED)

    return run


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="bigridge")
def main() -> None:
    """Ridge regression, classifiers and recommenders for sparse data too large for memory.

    Exit codes: 0 done, 2 bad usage or input, 3 did not converge, 75 stopped and can resume,
    1 anything else.
    """
    allow_any_text()


main.command_class = CommandWithHeadings


@main.command(short_help="Convert files to a store.")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("store")
@click.option("--like", metavar="STORE|MODEL", help="Use the columns of this dataset or model.")
@reads_any_file
@_resumes
@_does_work
@_reported
def convert(**options: Any) -> Result:
    """Convert files to a store, which later commands read without parsing.

    Each SOURCE is a file, a folder or a glob: tables, triplets, svmlight, Matrix Market, NumPy or
    AnnData. Text may be compressed (.gz, .bz2, .xz).
    """
    with importing():
        from bigridge.cli import stores

    return stores.convert(**options)


@main.command()
@click.argument("path", metavar="STORE|MODEL")
@_reported
def info(path: str) -> Result:
    """Describe a dataset or a model."""
    with importing():
        from bigridge.cli import stores

    return stores.info(path)


@main.command()
@click.argument("path", metavar="STORE|MODEL")
@_reported
def verify(path: str) -> Result:
    """Check all of a dataset or a model against its checksums."""
    with importing():
        from bigridge.cli import stores

    return stores.verify(path)


@main.command(short_help="Fit a regression or a classifier.")
@click.argument("sources", metavar="DATA...", nargs=-1, required=True)
@click.option("--out", required=True, metavar="MODEL", help="Where to write the model.")
@regression_flags
@reads_any_file
@_resumes
@_does_work
@_explains
@_reported
def fit(**options: Any) -> Result:
    """Fit a model, and choose its penalty unless --alpha gives it.

    DATA is a store, or raw files, which are converted to a temporary one.
    """
    with importing():
        from bigridge.cli import fitting

    return fitting.fit(**options)


@main.command(short_help="Fit a recommender to ratings or clicks.")
@click.argument("sources", metavar="DATA...", nargs=-1, required=True)
@click.option("--out", required=True, metavar="MODEL", help="Where to write the model.")
@completion_flags
@reads_ratings
@_resumes
@_does_work
@_explains
@_reported
def complete(**options: Any) -> Result:
    """Fit a recommender to ratings or clicks, and choose the penalties that are not given.

    DATA is a store, or a log: files with a user, an item, and perhaps a rating or a count and a
    time. Those columns are found by their names and content.
    """
    with importing():
        from bigridge.cli import completing

    return completing.complete(**options)


@main.command(short_help="Write a model's predictions.")
@click.argument("model_path", metavar="MODEL")
@click.argument("sources", metavar="DATA...", nargs=-1, required=True)
@_writes_a_table
@_no_offset
@reads_any_file
@_does_work
@_reported
def predict(**options: Any) -> Result:
    """Write predictions, and score them if the data has targets or ratings.

    DATA is a store, or raw files. For a regression they are lined up with the model's columns.
    For a recommender they hold pairs of ids, each of which gets its rating or its score.
    """
    with importing():
        from bigridge.cli import completing, predicting, stores

    is_recommender = stores.class_of(options["model_path"]) in stores.RECOMMENDERS
    return (completing if is_recommender else predicting).predict(**options)


@main.command(short_help="Score a model on held-out data.")
@click.argument("model_path", metavar="MODEL")
@click.argument("sources", metavar="DATA...", nargs=-1, required=True)
@click.option(
    "--top",
    multiple=True,
    callback=_cutoffs,
    metavar="K,...",
    help="Score each row's first K columns.  [default: 10, for a model of clicks]",
)
@_no_offset
@reads_any_file
@_runs
@_reported
def evaluate(top: list[int] | None, **options: Any) -> Result:
    """Score a model on held-out data, beside the best constant or the most popular columns.

    DATA is read as for predict. A model of ratings is scored by its errors or, with --top, by
    how it ranks.
    """
    with importing():
        from bigridge.cli import completing, predicting, ranking, stores

    kind = stores.class_of(options["model_path"])
    if top is None and kind == "MatrixCompletion":
        return completing.evaluate(**options)
    if top is None and kind not in stores.RECOMMENDERS:
        return predicting.evaluate(**options)
    return ranking.evaluate(top=top, **options)


@main.command(short_help="Write the best items for each user.")
@click.argument("model_path", metavar="MODEL")
@_top("How many columns (items) to list for each row (user).  [default: 10]")
@_writes_a_table
@_ids("--rows", "The rows to recommend for.  [default: all of the fit's, or of --history]")
@_ids("--columns", "The columns that may be recommended.  [default: all]")
@click.option("--history", multiple=True, metavar="DATA", help="Entries that came after the fit.")
@click.option("--keep-seen", is_flag=True, help="Let a row get the columns that it has, too.")
@_output(
    "--shards",
    type=click.Choice(["csv", "parquet"]),
    help="Make --out a folder of such files. Workers write them, and the same command resumes.",
)
@reads_ratings
@_resumes
@_does_work
@_reported
def recommend(**options: Any) -> Result:
    """Recommend to each row (user) the best columns (items) that it does not have.

    A model of ratings ranks by how likely an item is to be picked and how well it would be rated.
    """
    with importing():
        from bigridge.cli import ranking

    return ranking.recommend(**options)


@main.command()
@click.argument("model_path", metavar="MODEL")
@_top("How many similar columns to list for each.  [default: 10]")
@_writes_a_table
@_ids("--columns", "The columns to find similar ones for.  [default: all]")
@_does_work
@_reported
def similar(**options: Any) -> Result:
    """Write the columns (items) that are most like each one."""
    with importing():
        from bigridge.cli import ranking

    return ranking.similar(**options)


@main.command(short_help="Write a model's coefficients or factors by name.")
@click.argument("model_path", metavar="MODEL")
@_writes_a_table
@click.option(
    "--data",
    "sources",
    multiple=True,
    metavar="DATA",
    help="The model's training data, to add standard errors.",
)
@reads_any_file
@_does_work
@_reported
def coefficients(**options: Any) -> Result:
    """Write a model's coefficients, or a recommender's factors or weights, by name.

    For genotypes, a name that ends in neither .csv nor .parquet gets a file for plink2 --score.
    """
    with importing():
        from bigridge.cli import coefficients

    return coefficients.write_coefficients(**options)


@main.command()
@click.argument("model_path", metavar="MODEL")
@click.option("--out", required=True, metavar="FILE.html", help="Where to write the report.")
@click.option(
    "--data",
    "sources",
    multiple=True,
    metavar="DATA",
    help="Held-out data, to add scores and plots. It is read as for evaluate.",
)
@_no_offset
@reads_any_file
@_does_work
@_reported
def report(**options: Any) -> Result:
    """Explain a model in one self-contained HTML file."""
    with importing():
        from bigridge.cli import reporting

    return reporting.report(**options)
