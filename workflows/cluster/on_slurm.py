"""Generate, convert, tune and report, on workers that dask-jobqueue asks SLURM for.

Run it from a clone: python -m workflows.cluster.on_slurm FOLDER
The cluster's settings are Dask's `jobqueue.slurm`: see jobqueue.yaml beside this file.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import dask.config
from dask_jobqueue import SLURMCluster
from distributed import Client
from sklearn.datasets import dump_svmlight_file

import bigridge as br
from data_generators import Text

LOOPBACK = "127.0.0.1"


def _setting(key: str) -> Any:
    return dask.config.get(f"jobqueue.slurm.{key}")


def listening_options() -> dict[str, Any]:
    """Dask listens on every network by default. Keep to loopback where nothing is configured."""
    scheduler = {"dashboard_address": f"{LOOPBACK}:0"} | _setting("scheduler-options")
    worker = ["--dashboard-address", f"{LOOPBACK}:0"]
    has_interface = _setting("interface") or "interface" in scheduler
    if not has_interface and scheduler.setdefault("host", LOOPBACK) in (LOOPBACK, "localhost"):
        worker += ["--host", LOOPBACK]  # without it, a worker only says that it is on loopback
    worker += _setting("worker-extra-args")
    return {"scheduler_options": scheduler, "worker_extra_args": worker}


@contextmanager
def workers_in_jobs(jobs: int, shared: Path) -> Iterator[Client]:
    """So many jobs for as long as the block lasts, with another for each that ends."""
    with SLURMCluster(**listening_options()) as cluster, Client(cluster) as client:
        # With `scale`, a job that reached its time limit would not be replaced.
        cluster.adapt(minimum_jobs=jobs, maximum_jobs=jobs)
        # Workers share a conversion only if they see its temporary files, which /tmp would hide.
        temporary = dask.config.get("temporary-directory", None) or str(shared)
        with dask.config.set({"temporary-directory": temporary}):
            yield client


def generate(path: Path, rows: int, columns: int) -> None:
    with path.open("wb") as file:
        for X, y in Text(rows, columns, per_row=50).blocks():
            dump_svmlight_file(X, y, file)


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--rows", type=click.IntRange(min=10), default=1_000_000, show_default=True)
@click.option("--columns", type=click.IntRange(min=50), default=1_000_000, show_default=True)
@click.option("--jobs", type=click.IntRange(min=1), default=2, show_default=True)
def main(folder: Path, rows: int, columns: int, jobs: int) -> None:
    """Write documents.svm, documents.zarr, model.zarr and report.html in FOLDER, replacing any
    that are there. Every node must see FOLDER.
    """
    if not all(map(_setting, ("cores", "memory"))):
        raise click.UsageError(
            "Dask's configuration lacks jobqueue.slurm.cores or jobqueue.slurm.memory.\n"
            f"Copy {Path(__file__).with_name('jobqueue.yaml')} to ~/.config/dask/ and edit it."
        )
    folder.mkdir(parents=True, exist_ok=True)
    raw, model_path, report = (
        folder / name for name in ("documents.svm", "model.zarr", "report.html")
    )
    click.echo(f"Generating {rows:,} documents over {columns:,} words.")
    generate(raw, rows, columns)

    with workers_in_jobs(jobs, folder) as client:
        click.echo(f"Asked SLURM for {jobs} jobs. Dashboard: {br.dashboard_link(client)}")
        client.wait_for_workers(1)  # for as long as the queue takes
        data = br.convert(raw, folder / "documents.zarr", overwrite=True)
        train, test = data[: rows * 4 // 5], data[rows * 4 // 5 :]
        model = br.RidgeCV(checkpoint=folder / "checkpoints", verbose=True).fit(train)
        model.save(model_path, overwrite=True)
        click.echo(f"Chose alpha = {model.alpha_:.3g}. Held-out R² = {model.score(test):.3f}.")

    command = ["bigridge", "report", str(model_path), "--out", str(report), "--overwrite"]
    subprocess.run([sys.executable, "-m", *command], check=True)


if __name__ == "__main__":
    main()
