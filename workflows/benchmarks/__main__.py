"""python -m workflows.benchmarks [PART...]"""

import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import Path

import click
import numpy as np
import scipy.sparse as sp

from data_generators import Text
from workflows.benchmarks import completion, completion_scale, scale, speed, tuning, workloads
from workflows.benchmarks.measuring import Figure, describe_machine

Matrices = Mapping[str, Callable[[], tuple[sp.csr_array, np.ndarray]]]
MATRICES: Matrices = {
    "wide": workloads.wide,
    "tall": workloads.tall,
    "small": partial(workloads.text, 20_000, 50_000, 28),
}
PARTS_BY_MATRIX = {
    "wide": {
        "fit": speed.one_fit,
        "path": speed.many_penalties,
        "convert": speed.conversion,
        "svd": tuning.decomposition,
        "folds": tuning.five_folds,
    },
    "tall": {"loo": tuning.leave_one_out},
    "small": {"tune": tuning.default_tuning},
}
REGRESSION_PARTS = (*(name for parts in PARTS_BY_MATRIX.values() for name in parts), "scale")
PARTS = (*REGRESSION_PARTS, "complete", "complete-scale")


def measure(
    parts: Collection[str],
    parent: Path | None = None,
    repeats: int = 3,
    matrices: Matrices = MATRICES,
    large: Text = scale.FULL_SIZE,
) -> Iterator[str | Figure]:
    """The report, line by line. Its files go in a temporary folder under `parent`."""
    yield describe_machine()
    yield speed.METHOD
    with tempfile.TemporaryDirectory(prefix="bigridge-benchmarks-", dir=parent) as folder:
        if "scale" in parts:
            scale.require_disk(large, Path(folder))
        if "complete-scale" in parts:
            completion_scale.require_disk(completion_scale.FULL_SIZE, Path(folder))
        for matrix, available in PARTS_BY_MATRIX.items():
            if chosen := [part for name, part in available.items() if name in parts]:
                with tempfile.TemporaryDirectory(dir=folder) as own:
                    workload = speed.Workload(*matrices[matrix](), Path(own), repeats)
                    yield _heading(workload.X.shape, workload.X.nnz, workload.X.dtype.name)
                    for part in chosen:
                        yield from part(workload)
        if "complete" in parts:
            yield "\nRatings, with a tenth held out"
            yield from completion.against_cmfrec(repeats)
            yield from completion.with_defaults()
        if "scale" in parts:
            yield _heading((large.rows, large.columns), large.rows * large.per_row, large.dtype)
            yield from scale.larger_than_memory(large, Path(folder))
        if "complete-scale" in parts:
            yield "\nRatings, from a CSV file"
            yield from completion_scale.netflix_sized(Path(folder))


def _heading(shape: tuple[int, int], nnz: int, dtype: str) -> str:
    return f"\n{shape[0]:,} × {shape[1]:,} with {nnz:,} {dtype} nonzeros"


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--repeats", default=3, type=click.IntRange(min=1), help="Runs for each median.")
@click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where temporary files go.",
)
def main(parts: tuple[str, ...], repeats: int, folder: Path | None) -> None:
    """Measure the named parts, or all of them. The exit code is 1 if an answer is wrong."""
    wrong = False
    try:
        for line in measure(parts or PARTS, folder, repeats):
            click.echo(line)
            wrong |= isinstance(line, Figure) and line.is_answer and not line.met
    except OSError as error:
        raise click.ClickException(str(error)) from error
    if wrong:
        raise click.ClickException("An answer is wrong.")


if __name__ == "__main__":
    main()
