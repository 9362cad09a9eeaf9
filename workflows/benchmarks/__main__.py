"""python -m workflows.benchmarks [PART...]"""

import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np
import scipy.sparse as sp

from workflows.benchmarks import (
    clicks,
    cluster,
    completion,
    completion_scale,
    elastic_net,
    from_files,
    genotypes,
    glmnet,
    hashed,
    kernel,
    logistic,
    long_rows,
    matrix_market,
    nightly,
    passes,
    scale,
    soak,
    speed,
    split,
    tables,
    text,
    tuning,
    workloads,
)
from workflows.benchmarks.measuring import Figure, describe_machine

Matrices = Mapping[str, Callable[[], tuple[sp.csr_array, np.ndarray]]]
MATRICES: Matrices = {
    "wide": workloads.wide,
    "tall": workloads.tall,
    "counts": partial(workloads.counts, 160_000),
    "movers": workloads.movers,
    "codes": workloads.codes,
    "small": partial(workloads.text, 20_000, 50_000, 28),
    "tiny": partial(workloads.text, 1000, 5000, 100),
    "medium": elastic_net.matrix,
    "wide, ten times as full": partial(workloads.text, 200_000, 2_000_000, 1170),
}
PARTS_BY_MATRIX: dict[str, dict[str, Callable[[speed.Workload], Iterator[Figure | str]]]] = {
    "wide": {
        "peers": speed.peer_settings,
        "fit": speed.one_fit,
        "scipy": speed.from_memory,
        "logistic": logistic.one_fit,
        "path": speed.many_penalties,
        "glmnet": glmnet.many_penalties,
        "convert": speed.conversion,
        "svd": tuning.decomposition,
        "folds": tuning.five_folds,
        "stream": passes.streaming,
        "bandwidth": passes.bandwidth,
        "pass-cost": passes.cost_on_workers,
        "passes": cluster.many_passes,
    },
    "tall": {"peers": speed.peer_settings, "scipy": speed.from_memory, "loo": tuning.leave_one_out},
    "counts": {"counts": speed.raw_counts},
    "small": {"tune": tuning.default_tuning, "tuned": tuning.tuned_passes},
    "movers": {"tuned": tuning.tuned_passes},
    "codes": {"tuned-logistic": logistic.tuned},
    "tiny": {"peers": speed.peer_settings, "small": speed.small_fit},
    "medium": {"elastic-net": elastic_net.one_fit},
    "wide, ten times as full": {
        "workers": cluster.against_threads,
        "workers-memory": cluster.memory_with_workers,
    },
}
PARTS_IN_A_FOLDER: dict[str, tuple[str, Callable[[Path], Iterator[Figure | str]]]] = {
    "flights": ("A table shaped like flights", from_files.flights),
    "one-row": ("One row of a frame of flights", from_files.one_row),
    "start": ("A table of 100 rows", from_files.start_up),
    "complete-scale": ("Ratings, from a CSV file", completion_scale.netflix_sized),
    "long-rows": ("A one-hot table of 50 columns", long_rows.one_hot),
    "hashed": ("Counts in 2²² columns", hashed.within_the_limit),
    "split-factors": ("Completion with factors in parts", split.factors),
    "split-vectors": ("Ridge with vectors in parts, on two workers", split.vectors),
    "split-cost": ("A pass with vectors in parts, on workers", split.cost_on_workers),
    "clicks": ("Clicks, with a fifth held out", clicks.against_implicit),
    "clicks-scale": ("Clicks, from a store", clicks.at_scale),
    "nightly": ("A day's clicks added, from yesterday's model and cold", nightly.started_and_cold),
    "kernel": ("Exact kernel ridge, RBF on 10 dense columns", kernel.exact),
    "kernel-centres": ("Kernel ridge on centres", kernel.on_centres),
    "table": ("A CSV table", tables.large_table),
    "words": ("A table of free text", text.free_text),
    "mtx": ("A Matrix Market file", matrix_market.matrix_market),
    "reml": ("Genotypes, 10,000 × 40,000", genotypes.against_bolt),
    "reml-seeds": ("Genotypes, 5,200 × 6,000", genotypes.against_dense),
    "reml-scale": ("Genotypes, 50,000 × 200,000", genotypes.beyond_memory),
    "soak": ("Commands that are killed and run again", soak.killed_and_resumed),
}
PARTS = (
    *dict.fromkeys(name for parts in PARTS_BY_MATRIX.values() for name in parts),
    *("complete", "scale", "lasso-scale", "logistic-scale", *PARTS_IN_A_FOLDER),
)
ONLY_BY_NAME = "billions"  # it takes about 45 minutes, and 63 GB of disk


def measure(
    parts: Collection[str],
    parent: Path | None = None,
    repeats: int = 3,
    matrices: Matrices = MATRICES,
    sizes: Sequence[scale.Size] = scale.TENFOLD,
) -> Iterator[str | Figure]:
    """The report, line by line. Its files go in a temporary folder under `parent`."""
    yield describe_machine()
    yield speed.METHOD
    with tempfile.TemporaryDirectory(prefix="bigridge-benchmarks-", dir=parent) as folder:
        if {"scale", "lasso-scale", "logistic-scale"} & set(parts):
            scale.require_disk(sizes[-1], Path(folder))
        if ONLY_BY_NAME in parts:
            scale.require_disk(scale.BILLIONS, Path(folder))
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
            yield from completion.against_peers(Path(folder), repeats)
            yield from completion.with_defaults()
        for size in [*sizes] * ("scale" in parts) + [scale.BILLIONS] * (ONLY_BY_NAME in parts):
            text = size.generator
            yield _heading((text.rows, text.columns), size.nnz, text.dtype)
            yield from scale.write_and_fit(size, Path(folder))
        if "lasso-scale" in parts:
            yield from elastic_net.lasso_path(scale.stored(sizes[-1], Path(folder)))
        if "logistic-scale" in parts:
            yield from logistic.at_scale(scale.stored(sizes[-1], Path(folder)))
        for name, (heading, in_folder) in PARTS_IN_A_FOLDER.items():
            if name in parts:
                with tempfile.TemporaryDirectory(dir=folder) as own:
                    yield f"\n{heading}"
                    yield from in_folder(Path(own))


def _heading(shape: tuple[int, int], nnz: int, dtype: str) -> str:
    return f"\n{shape[0]:,} × {shape[1]:,} with {nnz:,} {dtype} nonzeros"


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, ONLY_BY_NAME]))
@click.option("--repeats", default=3, type=click.IntRange(min=1), help="Runs for each median.")
@click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where temporary files go.",
)
def main(parts: tuple[str, ...], repeats: int, folder: Path | None) -> None:
    """Measure the named parts, or all but billions. The exit code is 1 if an answer is wrong."""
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
