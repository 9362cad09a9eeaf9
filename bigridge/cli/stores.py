"""The commands that make, describe and check a store."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from bigridge.cli.inputs import RawFiles, reading_facts
from bigridge.cli.outputs import check_place, is_already_done, job_of
from bigridge.cli.results import Result
from bigridge.core.errors import DataError
from bigridge.engine.dataset import ROW_FIELDS
from bigridge.features.summary import columns_by_kind
from bigridge.inputs.resuming import conversion_folder, discard
from bigridge.models.values import decode
from bigridge.store import location
from bigridge.store.anndata import AnnData
from bigridge.store.columns import Columns
from bigridge.store.container import Container
from bigridge.store.foreign import Compressed
from bigridge.store.foreign_zarr import is_anndata, listing_key, open_root

_WEIGHTS = ("row_power_", "column_power_", "counts_", "half_life_")
RECOMMENDERS = {  # with what is shown of each
    "MatrixCompletion": ("rank_", "alpha_", "count_power_", "bias_alpha_", "mean_"),
    "ImplicitALS": ("rank_", "alpha_", "confidence_", *_WEIGHTS, "stopped_early_"),
    "EASE": ("alpha_", *_WEIGHTS, "n_neighbors_"),
}
_OF_REML = ("heritability", "heritability_se", "noise")


def class_of(model_path: str) -> str:
    return str(Container(model_path, "model").description["class"])


def convert(
    sources: Sequence[str],
    store: str,
    like: str | None,
    memory_limit: str | None,
    checkpoint: str | None,
    overwrite: bool,
    **reading: Any,
) -> Result:
    started, files = time.monotonic(), RawFiles(sources, **reading)
    inputs = [*files.paths, *([like] if like else [])]
    check_place(store, inputs)
    if folder := None if checkpoint is None else conversion_folder(checkpoint, store):
        check_place(str(folder), inputs)
    job = job_of(files.identity, like and _identity(like))
    reused = is_already_done(store, "dataset", job, overwrite=overwrite)
    if not reused:
        files.convert(store, job, memory_limit, like, folder, overwrite=overwrite)
    elif folder:
        discard(folder)  # A kill may have come just after the store was published.
    return info(store) | {"reused": reused, "seconds": round(time.monotonic() - started, 2)}


def _identity(path: str) -> str | None:
    url = location.resolve(path)
    return listing_key(url) if is_anndata(url) else Container(url).fingerprint


def verify(path: str) -> Result:
    if is_anndata(url := location.resolve(path)):
        raise DataError(
            f"{url} is an AnnData store, which has none of bigridge's checksums.\n"
            "To read and check all of its matrix, convert it."
        )
    container = Container(path)
    container.verify()
    return {"path": container.url, "kind": container.kind, "intact": True}


def info(path: str) -> Result:
    if is_anndata(url := location.resolve(path)):
        return {"path": url, "kind": "anndata", **_describe_anndata(url)}
    container = Container(path)
    if container.kind == "checkpoint":
        raise DataError(f"{url} holds a checkpoint, and a dataset or a model is needed here.")
    describe = _describe_dataset if container.kind == "dataset" else _describe_model
    result = {"path": container.url, "kind": container.kind, **describe(container)}
    if normalize := container.description.get("normalize"):
        result["normalize"] = normalize
    if "encoding" in container.description:
        result["read_as"] = columns_by_kind(Columns.of_store(container))
    return result


def _describe_anndata(url: str) -> Result:
    """X, and the names that --layer and --target may take."""
    stored = AnnData(open_root(url), url, None)
    matrix = stored.matrix
    if isinstance(matrix, Compressed):
        nnz, dtype, layout = matrix.nnz, matrix.data.dtype, f"sparse by {matrix.axis.name.lower()}"
    else:
        nnz, dtype, layout = None, matrix.dtype, "dense"
    return {
        "rows": stored.shape[0],
        "columns": stored.shape[1],
        "nnz": nnz,
        "dtype": dtype.name,
        "layout": layout,
        "layers": stored.layers,
        "obs": stored.obs_columns,
    }


def _describe_dataset(container: Container) -> Result:
    description, n_targets = container.description, 0
    if "y" in container.manifest:
        y = container.array("y")
        n_targets = y.shape[1] if y.ndim == 2 else 1
    return {
        "rows": description["shape"][0],
        "columns": description["shape"][1],
        "nnz": description["nnz"],
        "dtype": description["dtype"],
        "targets": n_targets,
        "fields": [name for name in (*ROW_FIELDS, "column_ids") if name in container.manifest],
        "index_base": description["index_base"],
        "dropped_entries": description.get("dropped_entries"),
        "dropped_columns": description.get("dropped_columns"),
        **reading_facts(container),
    }


def _describe_model(container: Container) -> Result:
    description = container.description
    saved = description["parameters"] | description["attributes"]

    def value(name: str) -> Any:
        found = decode(saved.get(name), container)
        return found.tolist() if isinstance(found, np.ndarray) else found

    convergence = saved["convergence_"]["convergence"]
    if fitted := RECOMMENDERS.get(description["class"]):
        saved.setdefault("rank_", saved.get("rank"))  # as 0.2.0 had it for implicit ALS
        return {
            "model": description["class"],
            "rows": saved["row_ids_"]["shape"][0],
            "columns": description["n_columns"],
            **{name.rstrip("_"): value(name) for name in fitted},
            **convergence,
        }
    facts = value("_facts_")
    return {
        "model": description["class"],
        "columns": description["n_columns"],
        "index_base": description["index_base"],
        **({"traits": traits} if (traits := description.get("traits")) else {}),
        **({"classes": value("classes_")} if "classes_" in saved else {}),
        "alpha": value("alpha_" if "alpha_" in saved else "alpha"),
        "alphas": value("alphas_"),
        "cv_errors": value("cv_errors_"),
        "cv_method": value("cv_method_"),
        "df": value("df_"),
        **{name: value(f"{name}_") for name in _OF_REML if f"{name}_" in saved},
        "standardize": value("standardize_"),
        "solver": value("solver_"),
        **convergence,
        **{key: scores for key in ("held_out", "latest") if (scores := getattr(facts, key, None))},
    }
